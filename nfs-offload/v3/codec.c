#include "nfs-offload/v3/codec.h"

#include <errno.h>

enum { DONT_CHANGE, SET_TO_SERVER_TIME, SET_TO_CLIENT_TIME };
enum { WCC_ATTR_BYTES = 24 };

enum nfs3_status nfs3_status_of(int result)
{
	static const uint16_t statuses[] = {
		[EPERM] = NFS3ERR_PERM,
		[ENOENT] = NFS3ERR_NOENT,
		[ENXIO] = NFS3ERR_NXIO,
		[EACCES] = NFS3ERR_ACCES,
		[EILSEQ] = NFS3ERR_ACCES,
		[ETXTBSY] = NFS3ERR_ACCES,
		[EBUSY] = NFS3ERR_ACCES,
		[EEXIST] = NFS3ERR_EXIST,
		[EXDEV] = NFS3ERR_XDEV,
		[ENODEV] = NFS3ERR_NODEV,
		[ENOTDIR] = NFS3ERR_NOTDIR,
		[ELOOP] = NFS3ERR_NOTDIR,
		[EISDIR] = NFS3ERR_ISDIR,
		[EINVAL] = NFS3ERR_INVAL,
		[EMEDIUMTYPE] = NFS3ERR_INVAL,
		[EFBIG] = NFS3ERR_FBIG,
		[E2BIG] = NFS3ERR_FBIG,
		[ENOSPC] = NFS3ERR_NOSPC,
		[EROFS] = NFS3ERR_ROFS,
		[EMLINK] = NFS3ERR_MLINK,
		[ENAMETOOLONG] = NFS3ERR_NAMETOOLONG,
		[ENOTEMPTY] = NFS3ERR_NOTEMPTY,
		[EDQUOT] = NFS3ERR_DQUOT,
		[ESTALE] = NFS3ERR_STALE,
		[EBADF] = NFS3ERR_BADHANDLE,
		[ECANCELED] = NFS3ERR_NOT_SYNC,
		[ESPIPE] = NFS3ERR_BAD_COOKIE,
		[EOPNOTSUPP] = NFS3ERR_NOTSUPP,
		[ETOOSMALL] = NFS3ERR_TOOSMALL,
		[EPROTOTYPE] = NFS3ERR_BADTYPE,
		[EAGAIN] = NFS3ERR_JUKEBOX,
		[ENOMEM] = NFS3ERR_JUKEBOX,
		[EMFILE] = NFS3ERR_JUKEBOX,
		[ENFILE] = NFS3ERR_JUKEBOX,
	};
	unsigned int error = -result;

	if (likely(result == 0))
		return NFS3_OK;
	return error < RTE_DIM(statuses) && statuses[error] ? statuses[error] : NFS3ERR_IO;
}

struct timespec nfs3_time(struct xdr_in *in)
{
	struct timespec time;

	time.tv_sec = xdr_u32(in);
	time.tv_nsec = xdr_up_to(in, SECOND - 1);
	return time;
}

static unsigned int optional_word(struct xdr_in *in, uint32_t *value, unsigned int flag)
{
	if (!xdr_bool(in))
		return 0;
	*value = xdr_u32(in);
	return flag;
}

static unsigned int optional_time(struct xdr_in *in, struct timespec *time, unsigned int flag)
{
	uint32_t how = xdr_up_to(in, SET_TO_CLIENT_TIME);

	if (how == DONT_CHANGE)
		return 0;
	*time = how == SET_TO_CLIENT_TIME ? nfs3_time(in)
					  : (struct timespec){ .tv_nsec = UTIME_NOW };
	return flag;
}

void nfs3_settings(struct xdr_in *in, struct fs_set *set)
{
	*set = (struct fs_set){ 0 };
	set->which |= optional_word(in, &set->mode, FS_SET_MODE);
	set->mode &= ALLPERMS;
	set->which |= optional_word(in, &set->uid, FS_SET_UID);
	set->which |= optional_word(in, &set->gid, FS_SET_GID);
	if (xdr_bool(in)) {
		set->size = xdr_u64(in);
		set->which |= FS_SET_SIZE;
	}
	set->which |= optional_time(in, &set->atime, FS_SET_ATIME);
	set->which |= optional_time(in, &set->mtime, FS_SET_MTIME);
}

static void store_time(uint8_t *to, struct timespec time)
{
	store_be32(to, time.tv_sec);
	store_be32(to + 4, time.tv_nsec);
}

/* Every READ and WRITE reply has these, so they take one bounds check and not twenty. */
void nfs3_put_attr(struct xdr_out *out, const struct fs_attr *attr)
{
	uint8_t *to = xdr_reserve(out, NFS3_ATTR_BYTES);

	if (unlikely(!to))
		return;
	store_be32(to, nfs_type_of(attr->mode));
	store_be32(to + 4, attr->mode & ALLPERMS);
	store_be32(to + 8, attr->links);
	store_be32(to + 12, attr->uid);
	store_be32(to + 16, attr->gid);
	store_be64(to + 20, attr->size);
	store_be64(to + 28, attr->used_bytes);
	store_be32(to + 36, attr->device_major);
	store_be32(to + 40, attr->device_minor);
	store_be64(to + 44, attr->fsid);
	store_be64(to + 52, attr->id.inode);
	store_time(to + 60, attr->atime);
	store_time(to + 68, attr->mtime);
	store_time(to + 76, attr->ctime);
}

void nfs3_put_attr_if_known(struct xdr_out *out, const struct fs_attr *attr)
{
	bool known = attr && attr->mode;

	xdr_put_bool(out, known);
	if (likely(known))
		nfs3_put_attr(out, attr);
}

void nfs3_put_change(struct xdr_out *out, const struct fs_before *before,
		     const struct fs_attr *after)
{
	bool known = before->known && after->mode;
	uint8_t *to;

	xdr_put_bool(out, known);
	if (known && (to = xdr_reserve(out, WCC_ATTR_BYTES))) {
		store_be64(to, before->size);
		store_time(to + 8, before->mtime);
		store_time(to + 16, before->ctime);
	}
	nfs3_put_attr_if_known(out, after);
}
