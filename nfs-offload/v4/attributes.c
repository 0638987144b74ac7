#include "nfs-offload/v4/attributes.h"

#include "nfs-offload/v4/client.h"
#include "nfs-offload/v4/locations.h"
#include "nfs-offload/v4/pseudo.h"

enum { WORD_BITS = 32, WORDS = 3, UNKNOWN_BIT = 127 };
enum { SET_TO_CLIENT_TIME4 = 1, CHANGE_TYPE_IS_TIME_METADATA = 3, ID_DIGITS_MAX = 10 };

#define TRUE_ATTRS                                                                                 \
	(ATTR(LINK_SUPPORT) | ATTR(SYMLINK_SUPPORT) | ATTR(CANSETTIME) | ATTR(CASE_PRESERVING) |   \
	 ATTR(CHOWN_RESTRICTED) | ATTR(HOMOGENEOUS) | ATTR(NO_TRUNC))
/* False, none or an empty list. A file has one handle per export, so handles are not unique. */
#define ZERO_ATTRS                                                                                 \
	(ATTR(FH_EXPIRE_TYPE) | ATTR(NAMED_ATTR) | ATTR(UNIQUE_HANDLES) | ATTR(ACLSUPPORT) |       \
	 ATTR(CASE_INSENSITIVE) | ATTR(FS_LAYOUT_TYPES))
#define FILE_ATTRS                                                                                 \
	(ATTR(TYPE) | ATTR(CHANGE) | ATTR(SIZE) | ATTR(FSID) | ATTR(FILEID) | ATTR(MODE) |         \
	 ATTR(NUMLINKS) | ATTR(OWNER) | ATTR(OWNER_GROUP) | ATTR(RAWDEV) | ATTR(SPACE_USED) |      \
	 ATTR(TIME_ACCESS) | ATTR(TIME_METADATA) | ATTR(TIME_MODIFY) | ATTR(MOUNTED_ON_FILEID))
#define SERVER_ATTRS                                                                               \
	(ATTR(SUPPORTED_ATTRS) | ATTR(LEASE_TIME) | ATTR(RDATTR_ERROR) | ATTR(FILEHANDLE) |        \
	 ATTR(FS_LOCATIONS) | ATTR(MAXFILESIZE) | ATTR(MAXREAD) | ATTR(MAXWRITE) |                 \
	 ATTR(TIME_DELTA) | ATTR(SUPPATTR_EXCLCREAT) | ATTR(CLONE_BLKSIZE) |                       \
	 ATTR(CHANGE_ATTR_TYPE))
#define MINOR_2_ATTRS                                                                              \
	(ATTR(CHANGE_ATTR_TYPE) | ATTR(CLONE_BLKSIZE) | ATTR(MODE_UMASK) | ATTR(XATTR_SUPPORT))

attribute_set nfs4_supported_attributes(uint32_t minor_version)
{
	attribute_set all = TRUE_ATTRS | ZERO_ATTRS | FILE_ATTRS | SERVER_ATTRS | VOLUME_ATTRS |
			    WRITE_ONLY_ATTRS;

	return minor_version >= 2 ? all : all & ~MINOR_2_ATTRS;
}

attribute_set nfs4_get_attribute_set(struct xdr_in *in)
{
	uint32_t count = xdr_u32(in);
	attribute_set set = 0;

	for (uint32_t i = 0; i < count && !in->failed; i++) {
		attribute_set word = xdr_u32(in);

		set |= i < WORDS ? word << i * WORD_BITS
				 : (attribute_set)(word != 0) << UNKNOWN_BIT;
	}
	return set;
}

void nfs4_put_attribute_set(struct xdr_out *out, attribute_set set)
{
	xdr_put_u32(out, (set != 0) + (set >> WORD_BITS != 0) + (set >> 2 * WORD_BITS != 0));
	for (; set; set >>= WORD_BITS)
		xdr_put_u32(out, (uint32_t)set);
}

struct attribute_list nfs4_get_attribute_list(struct xdr_in *in)
{
	struct attribute_list list = { .set = nfs4_get_attribute_set(in) };

	list.values = xdr_opaque(in, UINT32_MAX);
	return list;
}

static void put_time(struct xdr_out *out, struct timespec time)
{
	xdr_put_u64(out, time.tv_sec);
	xdr_put_u32(out, time.tv_nsec);
}

/* Under AUTH_SYS, owners are decimal numbers (RFC 5661, 5.9). */
static void put_id(struct xdr_out *out, uint32_t id)
{
	char digits[ID_DIGITS_MAX];
	size_t start = sizeof(digits);

	do
		digits[--start] = (char)('0' + id % 10);
	while (id /= 10);
	xdr_put_opaque(out, digits + start, sizeof(digits) - start);
}

static void put_file_attribute(struct xdr_out *out, unsigned int number, const struct fs_attr *attr)
{
	switch (number) {
	case FATTR4_TYPE:
		return xdr_put_u32(out, nfs_type_of(attr->mode));
	case FATTR4_CHANGE:
		return xdr_put_u64(out, attr->change);
	case FATTR4_SIZE:
		return xdr_put_u64(out, attr->size);
	case FATTR4_FSID:
		xdr_put_u64(out, attr->fsid);
		return xdr_put_u64(out, 0);
	case FATTR4_MODE:
		return xdr_put_u32(out, attr->mode & ALLPERMS);
	case FATTR4_NUMLINKS:
		return xdr_put_u32(out, attr->links);
	case FATTR4_OWNER:
		return put_id(out, attr->uid);
	case FATTR4_OWNER_GROUP:
		return put_id(out, attr->gid);
	case FATTR4_RAWDEV:
		xdr_put_u32(out, attr->device_major);
		return xdr_put_u32(out, attr->device_minor);
	case FATTR4_SPACE_USED:
		return xdr_put_u64(out, attr->used_bytes);
	case FATTR4_TIME_ACCESS:
		return put_time(out, attr->atime);
	case FATTR4_TIME_METADATA:
		return put_time(out, attr->ctime);
	case FATTR4_TIME_MODIFY:
		return put_time(out, attr->mtime);
	default: /* FILEID and MOUNTED_ON_FILEID */
		return xdr_put_u64(out, attr->id.inode);
	}
}

static void put_other_attribute(struct xdr_out *out, unsigned int number,
				const struct attribute_source *source)
{
	attribute_set supported = nfs4_supported_attributes(source->minor_version);
	const struct fs_volume *volume = source->volume;

	switch (number) {
	case FATTR4_SUPPORTED_ATTRS:
		return nfs4_put_attribute_set(out, supported);
	case FATTR4_SUPPATTR_EXCLCREAT:
		return nfs4_put_attribute_set(out, supported & EXCLUSIVE_CREATE_ATTRS);
	case FATTR4_LEASE_TIME:
		return xdr_put_u32(out, nfs4_lease_seconds);
	case FATTR4_RDATTR_ERROR:
		return xdr_put_u32(out, source->read_error);
	case FATTR4_FILEHANDLE:
		return xdr_put_opaque(out, source->handle->bytes, source->handle->length);
	case FATTR4_FS_LOCATIONS:
		return nfs4_put_locations(
			out, source->connection,
			nfs4_file_system_path(&source->connection->peer.ip, source->handle));
	case FATTR4_MAXFILESIZE:
		return xdr_put_u64(out, FS_SIZE_MAX);
	case FATTR4_MAXREAD:
	case FATTR4_MAXWRITE:
		return xdr_put_u64(out, FS_IO_MAX);
	case FATTR4_TIME_DELTA:
		return put_time(out, (struct timespec){ .tv_nsec = 1 });
	case FATTR4_CHANGE_ATTR_TYPE:
		return xdr_put_u32(out, CHANGE_TYPE_IS_TIME_METADATA);
	case FATTR4_CLONE_BLKSIZE:
		return xdr_put_u32(out, PAGE_BYTES);
	case FATTR4_FILES_AVAIL:
		return xdr_put_u64(out, volume->available_files);
	case FATTR4_FILES_FREE:
		return xdr_put_u64(out, volume->free_files);
	case FATTR4_FILES_TOTAL:
		return xdr_put_u64(out, volume->total_files);
	case FATTR4_SPACE_AVAIL:
		return xdr_put_u64(out, volume->available_bytes);
	case FATTR4_SPACE_FREE:
		return xdr_put_u64(out, volume->free_bytes);
	case FATTR4_SPACE_TOTAL:
		return xdr_put_u64(out, volume->total_bytes);
	case FATTR4_MAXLINK:
		return xdr_put_u32(out, volume->link_max);
	case FATTR4_MAXNAME:
		return xdr_put_u32(out, volume->name_max);
	case FATTR4_XATTR_SUPPORT:
		return xdr_put_bool(out, volume->has_xattrs);
	default:
		return xdr_put_bool(out, TRUE_ATTRS >> number & 1);
	}
}

size_t nfs4_put_attributes(struct xdr_out *out, attribute_set wanted,
			   const struct attribute_source *source)
{
	wanted &= nfs4_supported_attributes(source->minor_version) & ~WRITE_ONLY_ATTRS;
	nfs4_put_attribute_set(out, wanted);

	size_t start = xdr_put_blank(out) + XDR_UNIT;

	for (uint64_t low = (uint64_t)wanted; low; low &= low - 1) {
		unsigned int number = rte_bsf64(low);

		if ((uint64_t)FILE_ATTRS >> number & 1)
			put_file_attribute(out, number, source->attr);
		else
			put_other_attribute(out, number, source);
	}
	for (uint64_t high = wanted >> 64; high; high &= high - 1)
		put_other_attribute(out, 64 + rte_bsf64(high), source);
	xdr_patch_u32(out, start - XDR_UNIT, xdr_position(out) - start);
	return start;
}

static bool get_id(struct xdr_in *in, uint32_t *id)
{
	struct xdr_bytes text = xdr_opaque(in, NFS4_OPAQUE_MAX);
	uint64_t value = 0;

	if (!text.length || text.length > ID_DIGITS_MAX)
		return false;
	for (uint32_t i = 0; i < text.length; i++) {
		if (text.bytes[i] < '0' || text.bytes[i] > '9')
			return false;
		value = value * 10 + text.bytes[i] - '0';
	}
	*id = value;
	return value < UINT32_MAX;
}

static bool get_time(struct xdr_in *in, struct timespec *time)
{
	*time = (struct timespec){ .tv_nsec = UTIME_NOW };
	if (xdr_up_to(in, SET_TO_CLIENT_TIME4) != SET_TO_CLIENT_TIME4)
		return true;
	time->tv_sec = (time_t)xdr_u64(in);
	time->tv_nsec = xdr_u32(in);
	return (uint64_t)time->tv_nsec < SECOND;
}

static enum nfs4_status parse_values(struct xdr_in *in, attribute_set given, struct fs_set *set,
				     uint32_t *umask)
{
	if (given & ATTR(SIZE))
		set->size = xdr_u64(in);
	if (given & ATTR(MODE))
		set->mode = xdr_u32(in);
	if ((given & ATTR(OWNER) && !get_id(in, &set->uid)) ||
	    (given & ATTR(OWNER_GROUP) && !get_id(in, &set->gid)))
		return NFS4ERR_BADOWNER;
	if ((given & ATTR(TIME_ACCESS_SET) && !get_time(in, &set->atime)) ||
	    (given & ATTR(TIME_MODIFY_SET) && !get_time(in, &set->mtime)))
		return NFS4ERR_INVAL;
	if (given & ATTR(MODE_UMASK)) {
		if (!umask || given & ATTR(MODE))
			return NFS4ERR_INVAL;
		set->mode = xdr_u32(in);
		*umask = xdr_u32(in) & ACCESSPERMS;
	}
	if (xdr_left(in))
		return NFS4ERR_BADXDR;
	if (set->size > FS_SIZE_MAX)
		return NFS4ERR_FBIG;
	return set->mode & ~ALLPERMS ? NFS4ERR_INVAL : NFS4_OK;
}

enum nfs4_status nfs4_parse_attributes(const struct attribute_list *list, uint32_t minor_version,
				       struct fs_set *set, uint32_t *umask)
{
	static const struct {
		attribute_set attributes;
		unsigned int field;
	} settable[] = {
		{ ATTR(SIZE), FS_SET_SIZE },
		{ ATTR(MODE) | ATTR(MODE_UMASK), FS_SET_MODE },
		{ ATTR(OWNER), FS_SET_UID },
		{ ATTR(OWNER_GROUP), FS_SET_GID },
		{ ATTR(TIME_ACCESS_SET), FS_SET_ATIME },
		{ ATTR(TIME_MODIFY_SET), FS_SET_MTIME },
	};
	struct xdr_in in = xdr_in_of(list->values.bytes, list->values.length);
	attribute_set read_only = list->set;

	*set = (struct fs_set){ 0 };
	if (list->set & ~nfs4_supported_attributes(minor_version))
		return NFS4ERR_ATTRNOTSUPP;
	for (size_t i = 0; i < RTE_DIM(settable); i++) {
		if (list->set & settable[i].attributes)
			set->which |= settable[i].field;
		read_only &= ~settable[i].attributes;
	}
	if (read_only)
		return NFS4ERR_INVAL;

	enum nfs4_status status = parse_values(&in, list->set, set, umask);

	return in.failed ? NFS4ERR_BADXDR : status;
}

attribute_set nfs4_applied_at_creation(attribute_set given, const struct fs_set *set,
				       const struct fs_attr *made)
{
	if (made->uid != set->uid)
		given &= ~ATTR(OWNER);
	if (made->gid != set->gid)
		given &= ~ATTR(OWNER_GROUP);
	return given;
}

void nfs4_put_change(struct xdr_out *out, const struct fs_before *before,
		     const struct fs_attr *after)
{
	/* What is not known holds leftovers of another call. */
	uint64_t change = after->mode ? after->change : 0;

	xdr_put_bool(out, before->known && after->mode); /* atomic */
	xdr_put_u64(out, before->known ? before->change : change);
	xdr_put_u64(out, change);
}
