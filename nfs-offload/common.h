/* What every NFS version and side protocol does alike, between RPC and the file operations. */
#pragma once

#include "nfs-offload/fs/fs.h"
#include "nfs-offload/rpc/rpc.h"

enum { NFS_PROGRAM = 100003, NFS_TCP_PORT = 2049, NFS_RDMA_PORT = 20049 };

/* The bits of ACCESS (RFC 1813, 3.3.4; RFC 5661, 18.1). */
enum {
	NFS_ACCESS_READ = 0x01,
	NFS_ACCESS_LOOKUP = 0x02,
	NFS_ACCESS_MODIFY = 0x04,
	NFS_ACCESS_EXTEND = 0x08,
	NFS_ACCESS_DELETE = 0x10,
	NFS_ACCESS_EXECUTE = 0x20,
};

/* Tells the file operations who is calling. */
static inline void nfs_identify(struct fs_call *fs, const struct rpc_call *rpc)
{
	const struct rpc_connection *connection = rpc->connection;
	const struct rpc_credentials *credentials = &rpc->credentials;

	fs->client = connection->peer.ip;
	fs->unprivileged_port =
		connection->transport != RPC_RDMA && connection->peer.port >= IPPORT_RESERVED;
	fs->granted = 0;
	fs->user.uid = credentials->uid;
	fs->user.gid = credentials->gid;
	fs->user.group_count = credentials->group_count;
	for (uint32_t i = 0; i < credentials->group_count; i++)
		fs->user.groups[i] = credentials->groups[i];
}

/* What `fs_access` found, as the bits of ACCESS. */
static inline uint32_t nfs_access_allowed(const struct fs_call *fs)
{
	bool folder = S_ISDIR(fs->attr.mode);
	bool execute = fs->rights & FS_MAY_EXECUTE;
	uint32_t allowed = fs->rights & FS_MAY_READ ? NFS_ACCESS_READ : 0;

	if (execute)
		allowed |= folder ? NFS_ACCESS_LOOKUP : NFS_ACCESS_EXECUTE;
	if (fs->rights & FS_MAY_WRITE && (execute || !folder))
		allowed |= NFS_ACCESS_MODIFY | NFS_ACCESS_EXTEND | (folder ? NFS_ACCESS_DELETE : 0);
	return allowed;
}

/* Of any length: the file operations refuse a long one with the proper error. */
static inline struct fs_name nfs_name(struct xdr_in *in)
{
	struct xdr_bytes name = xdr_opaque(in, UINT32_MAX);

	return (struct fs_name){ (const char *)name.bytes, name.length };
}

enum nfs_type { NFS_REG = 1, NFS_DIR, NFS_BLK, NFS_CHR, NFS_LNK, NFS_SOCK, NFS_FIFO };

static inline enum nfs_type nfs_type_of(uint32_t mode)
{
	enum { SHIFT = 12 };
	static const uint8_t types[(S_IFMT >> SHIFT) + 1] = {
		[S_IFREG >> SHIFT] = NFS_REG,  [S_IFDIR >> SHIFT] = NFS_DIR,
		[S_IFBLK >> SHIFT] = NFS_BLK,  [S_IFCHR >> SHIFT] = NFS_CHR,
		[S_IFLNK >> SHIFT] = NFS_LNK,  [S_IFSOCK >> SHIFT] = NFS_SOCK,
		[S_IFIFO >> SHIFT] = NFS_FIFO,
	};

	return types[(mode & S_IFMT) >> SHIFT];
}

/* The S_IFMT bits for a type, or 0. */
static inline uint32_t nfs_format_of(uint32_t type)
{
	static const uint16_t formats[] = {
		[NFS_REG] = S_IFREG,  [NFS_DIR] = S_IFDIR, [NFS_BLK] = S_IFBLK,
		[NFS_CHR] = S_IFCHR,  [NFS_LNK] = S_IFLNK, [NFS_SOCK] = S_IFSOCK,
		[NFS_FIFO] = S_IFIFO,
	};

	return type < RTE_DIM(formats) ? formats[type] : 0;
}
