/* The operations of NFSv4.2 on a file's blocks. Each works on the file once it is written back. */
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "nfs-offload/fs/identity.h"
#include "nfs-offload/fs/turn.h"

/* Reads and writes of the destination wait meanwhile. The client asks again for the rest. */
#define COPY_BYTES_MAX (64 * MIB)

static int seek_file(struct fs_call *call)
{
	const struct op *op = op_of(call);
	int fd = inode_read_fd(inode_of(call));

	if (fd < 0)
		return fd;
	/* Reads name their offsets, so moving the shared position does no harm. */
	off_t found = lseek(fd, (off_t)op->data.offset, op->data.mode);
	int status = status_of(found);

	op_report(call);
	call->offset = found;
	call->eof = call->offset >= call->attr.size;
	return status;
}

static int seek_stored(struct fs_call *call)
{
	return op_block(call, seek_file, NULL);
}

static int start_seek(struct fs_call *call)
{
	int status = target_may_read(target_of(call), call);

	if (status == 0 && op_of(call)->data.offset > FS_SIZE_MAX)
		status = -ENXIO;
	return status ?: turn_store(call, target_of(call), seek_stored);
}

int fs_seek(struct fs_call *call, const struct fs_handle *file, uint64_t offset, bool hole)
{
	struct op *op = op_begin(call);

	op->data.offset = offset;
	op->data.mode = hole ? SEEK_HOLE : SEEK_DATA;
	return op_run(call, file, NEED_RIGHTS | NEED_FRESH, start_seek);
}

static int change_blocks(struct fs_call *call)
{
	const struct op *op = op_of(call);
	const struct target *file = target_of(call);
	int fd = reopen(file->fd, O_WRONLY);

	if (fd < 0)
		return fd;
	int status = target_assume_user(file, call)
			     ?: status_of(fallocate(fd, op->data.mode, (off_t)op->data.offset,
						    (off_t)op->data.length));

	identity_restore();
	close(fd);
	if (op->data.mode & FALLOC_FL_PUNCH_HOLE)
		turn_invalidate(file->inode, op->data.offset, op->data.length);
	return status;
}

static int start_fallocate(struct fs_call *call)
{
	const struct op *op = op_of(call);
	int status = target_may_write(target_of(call), call);

	if (status == 0 && !range_fits(op->data.offset, op->data.length, FS_SIZE_MAX))
		status = -EFBIG;
	return status ?: turn_alter(call, target_of(call), change_blocks, NULL);
}

static int run_fallocate(struct fs_call *call, const struct fs_handle *file, int mode,
			 uint64_t offset, uint64_t length)
{
	struct op *op = op_begin(call);

	op->data.mode = mode;
	op->data.offset = offset;
	op->data.length = length;
	return op_run(call, file, NEED_RIGHTS, start_fallocate);
}

int fs_allocate(struct fs_call *call, const struct fs_handle *file, uint64_t offset,
		uint64_t length)
{
	return run_fallocate(call, file, 0, offset, length);
}

int fs_deallocate(struct fs_call *call, const struct fs_handle *file, uint64_t offset,
		  uint64_t length)
{
	return run_fallocate(call, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
			     length);
}

static int copy_blocks(struct fs_call *call, int from, int to, const struct fs_span *span)
{
	off_t from_offset = (off_t)span->from_offset, to_offset = (off_t)span->to_offset;
	ssize_t copied = copy_file_range(from, &from_offset, to, &to_offset,
					 MIN(span->length, COPY_BYTES_MAX), 0);

	call->length = MAX(copied, 0);
	call->verifier = cache_verifier();
	/* The client then copies by itself. */
	return copied < 0 && errno == EXDEV ? -EOPNOTSUPP : status_of(copied);
}

static int clone_blocks(int from, int to, const struct fs_span *span)
{
	struct file_clone_range range = { .src_fd = from,
					  .src_offset = span->from_offset,
					  .src_length = span->length,
					  .dest_offset = span->to_offset };

	return status_of(ioctl(to, FICLONERANGE, &range));
}

static int duplicate(struct fs_call *call)
{
	const struct op *op = op_of(call);
	const struct target *source = &op->targets[0], *destination = &op->targets[1];
	struct fs_span span = *op->copy.span;
	struct fs_attr attr;

	target_attr(source, &attr);
	if (!range_fits(span.from_offset, span.length, attr.size))
		return -EINVAL;
	span.length = span.length ?: attr.size - span.from_offset;
	if (!range_fits(span.to_offset, span.length, FS_SIZE_MAX))
		return -EFBIG;
	int from = reopen(source->fd, O_RDONLY), to = reopen(destination->fd, O_WRONLY);
	int status = MIN(from, 0) ?: MIN(to, 0) ?: target_assume_user(destination, call);

	if (status == 0)
		status = op->copy.clones ? clone_blocks(from, to, &span)
					 : copy_blocks(call, from, to, &span);
	identity_restore();
	turn_invalidate(destination->inode, span.to_offset, span.length);
	if (from >= 0)
		close(from);
	if (to >= 0)
		close(to);
	return status;
}

static int source_stored(struct fs_call *call)
{
	return turn_alter(call, &op_of(call)->targets[1], duplicate, NULL);
}

static int start_duplicate(struct fs_call *call)
{
	struct op *op = op_of(call);
	int status =
		target_may_read(&op->targets[0], call) ?: target_may_write(&op->targets[1], call);

	return status ?: turn_store(call, &op->targets[0], source_stored);
}

static int run_duplicate(struct fs_call *call, const struct fs_handle *from,
			 const struct fs_handle *to, const struct fs_span *span, bool clones)
{
	struct op *op = op_begin(call);

	op->copy.span = span;
	op->copy.clones = clones;
	op->handles[1] = to;
	return op_run(call, from, NEED_RIGHTS | NEED_FRESH, start_duplicate);
}

int fs_copy(struct fs_call *call, const struct fs_handle *from, const struct fs_handle *to,
	    const struct fs_span *span)
{
	return run_duplicate(call, from, to, span, false);
}

int fs_clone(struct fs_call *call, const struct fs_handle *from, const struct fs_handle *to,
	     const struct fs_span *span)
{
	return run_duplicate(call, from, to, span, true);
}
