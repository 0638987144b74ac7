/* POSIX ACLs, which the kernel keeps in two extended attributes. */
#include <endian.h>
#include <stdlib.h>
#include <sys/xattr.h>

#include "nfs-offload/fs/identity.h"
#include "nfs-offload/fs/turn.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <linux/xattr.h>

enum { ACCESS, DEFAULTS };

static const char *const names[] = { XATTR_NAME_POSIX_ACL_ACCESS, XATTR_NAME_POSIX_ACL_DEFAULT };

struct stored_acl {
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry entries[FS_ACL_MAX];
};

static void acl_of_mode(struct fs_acl *acl, uint32_t mode)
{
	acl->count = 3;
	acl->entries[0] = (struct fs_acl_entry){ ACL_USER_OBJ, mode >> 6 & 7, ACL_UNDEFINED_ID };
	acl->entries[1] = (struct fs_acl_entry){ ACL_GROUP_OBJ, mode >> 3 & 7, ACL_UNDEFINED_ID };
	acl->entries[2] = (struct fs_acl_entry){ ACL_OTHER, mode & 7, ACL_UNDEFINED_ID };
}

static int get_one(const struct target *file, unsigned int kind, struct fs_acl *acl)
{
	struct stored_acl stored;
	ssize_t length = getxattr(fd_path(file->fd).text, names[kind], &stored, sizeof(stored));

	acl->count = 0;
	if (length < (ssize_t)sizeof(stored.header))
		return length >= 0 || errno == ENODATA || errno == EOPNOTSUPP ? 0 : -errno;
	acl->count = (length - sizeof(stored.header)) / sizeof(*stored.entries);
	for (uint32_t i = 0; i < acl->count; i++)
		acl->entries[i] = (struct fs_acl_entry){ le16toh(stored.entries[i].e_tag),
							 le16toh(stored.entries[i].e_perm),
							 le32toh(stored.entries[i].e_id) };
	return 0;
}

static int get_both(struct fs_call *call)
{
	struct fs_acl **acls = op_of(call)->acl.to;
	int status = 0;

	for (unsigned int kind = ACCESS; kind <= DEFAULTS && status == 0; kind++)
		if (acls[kind])
			status = get_one(target_of(call), kind, acls[kind]);
	if (acls[ACCESS] && !acls[ACCESS]->count)
		acl_of_mode(acls[ACCESS], call->attr.mode);
	return status;
}

static int start_getacl(struct fs_call *call)
{
	op_report(call);
	return op_block_briefly(call, get_both, NULL);
}

int fs_getacl(struct fs_call *call, const struct fs_handle *file, struct fs_acl *access,
	      struct fs_acl *defaults)
{
	struct op *op = op_begin(call);

	op->acl.to[ACCESS] = access;
	op->acl.to[DEFAULTS] = defaults;
	return op_run(call, file, NEED_FRESH, start_getacl);
}

/* The kernel wants them by tag, and then by id. */
static uint64_t rank(const struct posix_acl_xattr_entry *entry)
{
	return (uint64_t)le16toh(entry->e_tag) << 32 | le32toh(entry->e_id);
}

static int compare_entries(const void *a, const void *b)
{
	return (rank(a) > rank(b)) - (rank(a) < rank(b));
}

static int set_one(const struct target *file, unsigned int kind, const struct fs_acl *acl)
{
	struct fd_path path = fd_path(file->fd);
	struct stored_acl stored = { .header.a_version = htole32(POSIX_ACL_XATTR_VERSION) };

	if (acl->count > FS_ACL_MAX)
		return -EINVAL;
	if (!acl->count)
		return removexattr(path.text, names[kind]) && errno != ENODATA ? -errno : 0;
	for (uint32_t i = 0; i < acl->count; i++) {
		const struct fs_acl_entry *entry = &acl->entries[i];
		bool named = entry->tag == ACL_USER || entry->tag == ACL_GROUP;

		stored.entries[i] = (struct posix_acl_xattr_entry){
			htole16(entry->tag), htole16(entry->rights),
			htole32(named ? entry->id : (uint32_t)ACL_UNDEFINED_ID)
		};
	}
	qsort(stored.entries, acl->count, sizeof(*stored.entries), compare_entries);
	return status_of(setxattr(path.text, names[kind], &stored,
				  sizeof(stored.header) + acl->count * sizeof(*stored.entries), 0));
}

static int set_both(struct fs_call *call)
{
	const struct fs_acl **acls = op_of(call)->acl.from;
	int status = target_assume_user(target_of(call), call);

	for (unsigned int kind = ACCESS; kind <= DEFAULTS && status == 0; kind++)
		if (acls[kind])
			status = set_one(target_of(call), kind, acls[kind]);
	identity_restore();
	return status;
}

static int start_setacl(struct fs_call *call)
{
	return target_is_changeable(target_of(call))
		       ?: turn_alter(call, target_of(call), set_both, NULL);
}

int fs_setacl(struct fs_call *call, const struct fs_handle *file, const struct fs_acl *access,
	      const struct fs_acl *defaults)
{
	struct op *op = op_begin(call);

	op->acl.from[ACCESS] = access;
	op->acl.from[DEFAULTS] = defaults;
	return op_run(call, file, 0, start_setacl);
}
