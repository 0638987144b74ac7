/* Extended attributes (RFC 8276), which are confined to the `user.` namespace. */
#include <sys/xattr.h>

#include "nfs-offload/fs/identity.h"
#include "nfs-offload/fs/turn.h"

#include <linux/xattr.h>

enum { PREFIX_LENGTH = XATTR_USER_PREFIX_LEN };

/* Also acts as the user. Call `identity_restore` either way. */
static int prepare(struct fs_call *call, struct name_text *full)
{
	struct fs_name name = op_of(call)->xattr.name;

	if (name.length > FS_NAME_MAX - PREFIX_LENGTH)
		return -ENAMETOOLONG;
	if (!name.length || memchr(name.bytes, '\0', name.length))
		return -EINVAL;
	memcpy(full->text, XATTR_USER_PREFIX, PREFIX_LENGTH);
	*(char *)mempcpy(&full->text[PREFIX_LENGTH], name.bytes, name.length) = '\0';
	return target_assume_user(target_of(call), call);
}

static int get_value(struct fs_call *call)
{
	const struct op *op = op_of(call);
	struct name_text name;
	int status = prepare(call, &name);

	if (status == 0) {
		ssize_t length = getxattr(fd_path(target_of(call)->fd).text, name.text,
					  op->xattr.to, op->xattr.length);

		call->length = MAX(length, 0);
		status = status_of(length) ?: call->length > op->xattr.length ? -ERANGE : 0;
	}
	identity_restore();
	return status;
}

static int start_getxattr(struct fs_call *call)
{
	return op_block_briefly(call, get_value, NULL);
}

int fs_getxattr(struct fs_call *call, const struct fs_handle *file, struct fs_name name,
		void *value, uint32_t room)
{
	struct op *op = op_begin(call);

	op->xattr.name = name;
	op->xattr.to = value;
	op->xattr.length = room;
	return op_run(call, file, 0, start_getxattr);
}

static int change_value(struct fs_call *call)
{
	const struct op *op = op_of(call);
	struct fd_path path = fd_path(target_of(call)->fd);
	struct name_text name;
	int status = prepare(call, &name);

	if (status == 0 && op->xattr.from)
		status = status_of(setxattr(path.text, name.text, op->xattr.from, op->xattr.length,
					    op->xattr.flags));
	else if (status == 0)
		status = status_of(removexattr(path.text, name.text));
	identity_restore();
	return status;
}

static int start_change(struct fs_call *call)
{
	return target_is_changeable(target_of(call))
		       ?: turn_alter(call, target_of(call), change_value, NULL);
}

int fs_setxattr(struct fs_call *call, const struct fs_handle *file, struct fs_name name,
		const void *value, uint32_t length, int flags)
{
	struct op *op = op_begin(call);

	op->xattr.name = name;
	op->xattr.from = value ?: "";
	op->xattr.length = length;
	op->xattr.flags = flags;
	return op_run(call, file, 0, start_change);
}

int fs_removexattr(struct fs_call *call, const struct fs_handle *file, struct fs_name name)
{
	struct op *op = op_begin(call);

	op->xattr.name = name;
	op->xattr.from = NULL;
	return op_run(call, file, 0, start_change);
}

static int list_names(struct fs_call *call)
{
	char *names = op_of(call)->xattr.to, *kept = names;
	ssize_t length = listxattr(fd_path(target_of(call)->fd).text, names, FS_XATTR_MAX);

	for (const char *name = names; length > 0 && name < names + length;) {
		size_t size = strlen(name) + 1;

		if (strncmp(name, XATTR_USER_PREFIX, PREFIX_LENGTH) == 0) {
			memmove(kept, name + PREFIX_LENGTH, size - PREFIX_LENGTH);
			kept += size - PREFIX_LENGTH;
		}
		name += size;
	}
	call->length = kept - names;
	return status_of(length);
}

static int start_listxattr(struct fs_call *call)
{
	return target_of(call)->rights & FS_MAY_READ ? op_block_briefly(call, list_names, NULL)
						     : -EACCES;
}

int fs_listxattr(struct fs_call *call, const struct fs_handle *file, char *names)
{
	op_begin(call)->xattr.to = names;
	return op_run(call, file, NEED_RIGHTS | NEED_FRESH, start_listxattr);
}
