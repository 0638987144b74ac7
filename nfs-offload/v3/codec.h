/* The data types that version 3's procedures share (RFC 1813, 2.6). */
#pragma once

#include "nfs-offload/common.h"
#include "nfs-offload/v3/protocol.h"

/*
 * For a result of the file operations, and for these of our own:
 *   -ETOOSMALL    not even one entry fits the reply
 *   -EPROTOTYPE   MKNOD cannot make this type
 */
enum { ETOOSMALL = ENOBUFS };
enum nfs3_status nfs3_status_of(int result);

static inline void nfs3_handle(struct xdr_in *in, struct fs_handle *handle)
{
	struct xdr_bytes bytes = xdr_opaque(in, FS_HANDLE_MAX);

	fs_handle_set(handle, bytes.bytes, bytes.length);
}

static inline void nfs3_put_handle(struct xdr_out *out, const struct fs_handle *handle)
{
	xdr_put_opaque(out, handle->bytes, handle->length);
}

struct timespec nfs3_time(struct xdr_in *in);
/* sattr3. */
void nfs3_settings(struct xdr_in *in, struct fs_set *set);

/* fattr3. */
void nfs3_put_attr(struct xdr_out *out, const struct fs_attr *attr);
/* post_op_attr. `attr` may be NULL or unknown. */
void nfs3_put_attr_if_known(struct xdr_out *out, const struct fs_attr *attr);
/* wcc_data. */
void nfs3_put_change(struct xdr_out *out, const struct fs_before *before,
		     const struct fs_attr *after);
