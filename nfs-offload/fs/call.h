/* One file operation in progress: who asks, and what came of it. `fs.h` has the operations. */
#pragma once

#include <time.h>

#include "dataplane/address.h"
#include "dataplane/worker.h"
#include "nfs-offload/fs/handle.h"

enum { FS_PENDING = 1, FS_GROUPS_MAX = 16 };
enum { FS_MAY_EXECUTE = 1, FS_MAY_WRITE = 2, FS_MAY_READ = 4 };

/* Stands for the export's anonymous user or group, as for AUTH_NONE. */
#define FS_ANONYMOUS UINT32_MAX

/* As the client sent it, before squashing. */
struct fs_user {
	uint32_t uid, gid;
	uint32_t group_count;
	uint32_t groups[FS_GROUPS_MAX];
};

/* Borrowed bytes with no terminator. */
struct fs_name {
	const char *bytes;
	uint32_t length;
};

/* The same through every export and link: the key for locks and opens. */
struct fs_id {
	uint64_t device, inode;
};

struct fs_attr {
	/* Type and permissions, as in `st_mode`. 0 means that these attributes are not known. */
	uint32_t mode;
	uint32_t links, uid, gid;
	uint64_t size, used_bytes;
	uint32_t device_major, device_minor;
	uint64_t fsid;
	struct fs_id id;
	/* Differs after every change. */
	uint64_t change;
	struct timespec atime, mtime, ctime;
};

/* A file just before an operation changed it. */
struct fs_before {
	bool known;
	uint64_t size, change;
	struct timespec mtime, ctime;
};

/* No other client's change falls between the two, though a local program's may. */
struct fs_change {
	struct fs_before before;
	struct fs_attr after;
};

enum {
	FS_SET_MODE = 1 << 0,
	FS_SET_UID = 1 << 1,
	FS_SET_GID = 1 << 2,
	FS_SET_SIZE = 1 << 3,
	FS_SET_ATIME = 1 << 4,
	FS_SET_MTIME = 1 << 5,
};

struct fs_set {
	unsigned int which;
	uint32_t mode, uid, gid;
	uint64_t size;
	/* A `tv_nsec` of UTIME_NOW asks for the server's time. */
	struct timespec atime, mtime;
};

struct fs_hold;

/* Embedded in a request. Only the first group needs setting, and operations leave it alone. */
struct fs_call {
	void (*done)(struct fs_call *call, int status);
	struct in6_addr client;
	/* The call came by TCP or UDP from a port above 1023. */
	bool unprivileged_port;
	/* FS_MAY_READ and FS_MAY_WRITE that an open by this user has established; usually 0. */
	uint8_t granted;
	struct fs_user user;

	/*
	 * Results. Every operation first marks `attr`, `before`, `dir` and `to_dir` as unknown,
	 * and one that fails may still set them.
	 */
	uint32_t length;
	bool eof, created;
	uint8_t rights;
	uint8_t stability;
	uint64_t verifier;
	uint64_t offset;
	struct fs_attr attr;
	struct fs_before before;
	struct fs_change dir, to_dir;
	struct fs_handle handle;
	struct fs_hold *hold;

	/* Private to fs/. */
	uint64_t inner[88];
};
