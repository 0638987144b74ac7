#include "nfs-offload/cache/transfer.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "dataplane/counter.h"
#include "nfs-offload/cache/disk.h"

COUNTER(nfs_disk_read_bytes, "Bytes read from exported files")
COUNTER(nfs_disk_direct_bytes, "Bytes written back with direct I/O")
COUNTER(nfs_disk_buffered_bytes, "Bytes written back through the kernel's cache")

enum {
	/* Long, because file systems run the writes that extend a file one at a time. */
	WRITE_PAGES_MAX = IOV_MAX,
	/*
	 * A shorter run with a ragged edge is one buffered write, which saves a trip to the disk.
	 */
	DIRECT_PAGES_MIN = 16,
};

/* The kernel pins and maps each piece by itself, so neighbours in memory become one. */
static void add_piece(struct disk_transfer *transfer, uint8_t *bytes, size_t length)
{
	struct iovec *next = &transfer->pieces[transfer->piece_count];

	if (transfer->piece_count && (uint8_t *)next[-1].iov_base + next[-1].iov_len == bytes) {
		next[-1].iov_len += length;
	} else {
		*next = (struct iovec){ bytes, length };
		transfer->piece_count++;
	}
}

static size_t pages_spanned(const struct disk_transfer *transfer)
{
	size_t end = transfer->offset % PAGE_BYTES;

	for (unsigned int i = 0; i < transfer->piece_count; i++)
		end += transfer->pieces[i].iov_len;
	return howmany(end, PAGE_BYTES);
}

static void skip_bytes(struct disk_transfer *transfer, size_t bytes)
{
	transfer->offset += bytes;
	for (; transfer->piece_count && bytes >= transfer->pieces->iov_len; transfer->pieces++) {
		bytes -= transfer->pieces->iov_len;
		transfer->piece_count--;
	}
	if (transfer->piece_count) {
		transfer->pieces->iov_base = (uint8_t *)transfer->pieces->iov_base + bytes;
		transfer->pieces->iov_len -= bytes;
	}
}

static int read_run(const struct backing_file *file, struct disk_transfer *transfer)
{
	/* What a direct read leaves, or refuses for its alignment, is read the other way. */
	for (bool direct = file->direct >= 0; transfer->piece_count; direct = false) {
		disk->read(direct ? file->direct : file->buffered, transfer);
		if (direct && transfer->result == -EINVAL)
			continue;
		if (transfer->result < 0)
			return (int)transfer->result;
		if (transfer->result == 0)
			break;
		counter_add(&nfs_disk_read_bytes, transfer->result);
		skip_bytes(transfer, transfer->result);
	}
	for (unsigned int i = 0; i < transfer->piece_count; i++)
		memset(transfer->pieces[i].iov_base, 0, transfer->pieces[i].iov_len);
	return 0;
}

int transfer_in(const struct backing_file *file, const struct fill *fill)
{
	struct iovec pieces[RUN_PAGES_MAX];

	for (unsigned int i = 0; i < fill->count; i++) {
		struct disk_transfer transfer = { .offset = (fill->first + i) * PAGE_BYTES,
						  .pieces = pieces };

		for (; i < fill->count && fill->missing[i]; i++) {
			/* The kernel refuses a read that would end past the largest offset. */
			size_t length = MIN((uint64_t)PAGE_BYTES,
					    INT64_MAX - (fill->first + i) * PAGE_BYTES);

			add_piece(&transfer, fill->pages[i]->bytes, length);
		}
		int status = read_run(file, &transfer);

		if (status)
			return status;
	}
	return 0;
}

static bool plan_create(struct plan *plan, size_t pieces)
{
	*plan = (struct plan){ .transfers = reallocarray(NULL, pieces, sizeof(*plan->transfers)),
			       .first_pages = reallocarray(NULL, pieces, sizeof(void *)),
			       .pieces = reallocarray(NULL, pieces, sizeof(*plan->pieces)) };
	return plan->transfers && plan->first_pages && plan->pieces;
}

static void plan_destroy(struct plan *plan)
{
	free(plan->transfers);
	free(plan->first_pages);
	free(plan->pieces);
}

static void plan_page(struct plan *plan, struct outgoing_page *page)
{
	for (unsigned int i = 0; i < ranges_count(&page->bytes); i++) {
		struct range range = page->bytes.at[i];
		uint64_t offset = page->number * PAGE_BYTES + range.start;

		if (!plan->count || offset != plan->end ||
		    page - plan->first_pages[plan->count - 1] == WRITE_PAGES_MAX) {
			plan->first_pages[plan->count] = page;
			plan->transfers[plan->count++] = (struct disk_transfer){
				.offset = offset, .pieces = &plan->pieces[plan->piece_count]
			};
		}
		add_piece(&plan->transfers[plan->count - 1], page->page->bytes + range.start,
			  range.end - range.start);
		plan->piece_count++;
		plan->end = offset + range.end - range.start;
	}
}

/* Plans the neighbouring pages at the start of `pages`, and returns how many they are. */
static size_t plan_run(struct plan *direct, struct plan *buffered, struct outgoing_page *pages,
		       size_t count)
{
	size_t length = 0, whole = 0;

	for (; length < count && pages[length].number == pages->number + length; length++)
		whole += ranges_whole(&pages[length].bytes);
	bool go_direct = direct && (whole == length || whole >= DIRECT_PAGES_MIN);

	for (size_t i = 0; i < length; i++)
		plan_page(go_direct && ranges_whole(&pages[i].bytes) ? direct : buffered,
			  &pages[i]);
	return length;
}

/* Writes what is left of a transfer through the kernel's cache. */
static int write_rest(int fd, struct disk_transfer *transfer)
{
	while (transfer->piece_count) {
		disk->write(fd, transfer, 1);
		if (transfer->result <= 0)
			return transfer->result ? (int)transfer->result : -EIO;
		counter_add(&nfs_disk_buffered_bytes, transfer->result);
		skip_bytes(transfer, transfer->result);
	}
	return 0;
}

/*
 * A direct write was refused for its alignment, or io_uring gave up on it: the disk is not at
 * fault.
 */
static bool was_not_tried(ssize_t result)
{
	return result == -EINVAL || result == -EAGAIN || result == -EINTR || result == -ECANCELED ||
	       result == -ENOMEM;
}

/* Finishes each transfer from the `result` that it has so far. */
static int finish_plan(const struct plan *plan, int fd)
{
	int first_error = 0;

	for (size_t i = 0; i < plan->count; i++) {
		struct disk_transfer *transfer = &plan->transfers[i];
		size_t page_count = pages_spanned(transfer);
		ssize_t status = was_not_tried(transfer->result) ? 0 : transfer->result;

		if (status >= 0) {
			counter_add(&nfs_disk_direct_bytes, status);
			skip_bytes(transfer, status);
			status = write_rest(fd, transfer);
		}
		for (size_t page = 0; status && page < page_count; page++)
			plan->first_pages[i][page].failed = true;
		first_error = first_error ?: (int)status;
	}
	return first_error;
}

bool batch_create(struct batch *batch, size_t room)
{
	*batch = (struct batch){ .pages = reallocarray(NULL, room, sizeof(*batch->pages)),
				 .room = room };
	return batch->pages && plan_create(&batch->direct, room) &&
	       plan_create(&batch->buffered, room * RANGES_MAX);
}

void batch_destroy(struct batch *batch)
{
	plan_destroy(&batch->direct);
	plan_destroy(&batch->buffered);
	free(batch->pages);
}

int transfer_out(const struct backing_file *file, struct batch *batch)
{
	struct plan *direct = &batch->direct, *buffered = &batch->buffered;

	direct->count = direct->piece_count = buffered->count = buffered->piece_count = 0;
	for (size_t i = 0; i < batch->count;)
		i += plan_run(file->direct >= 0 ? direct : NULL, buffered, &batch->pages[i],
			      batch->count - i);
	/* One kind after the other, because the kernel's pages may be larger than ours. */
	if (direct->count)
		disk->write(file->direct, direct->transfers, direct->count);
	int direct_status = finish_plan(direct, file->buffered);
	int buffered_status = finish_plan(buffered, file->buffered);

	return direct_status ?: buffered_status;
}
