/* The lock manager of version 3 mounts: NLM version 4 (RFC 1813, appendix II; X/Open XNFS). */
#pragma once

#include "nfs-offload/fs/fs.h"
#include "nfs-offload/v3/monitor.h"

extern const struct rpc_program nlm_program;

/* For `monitor_start`. */
void nlm_drop_host(struct host *host);

/* The rest is between `nlm.c`, which speaks the protocol, and `nlm_owner.c`. Control core only. */

enum { NLM_NULL, NLM_TEST, NLM_LOCK, NLM_CANCEL, NLM_UNLOCK, NLM_GRANTED };

enum nlm_status {
	NLM4_GRANTED,
	NLM4_DENIED,
	NLM4_DENIED_NOLOCKS,
	NLM4_BLOCKED,
	NLM4_DENIED_GRACE_PERIOD,
	NLM4_DEADLCK,
	NLM4_ROFS,
	NLM4_STALE_FH,
	NLM4_FBIG,
	NLM4_FAILED,
};

/* The longest cookie or owner handle. */
enum { NLM_OPAQUE_MAX = 1024 };

/* A request whose file has been found. */
struct nlm_request {
	/* NULL, except for a lock, if the host has none. */
	struct host *host;
	struct fs_handle handle;
	struct fs_id file;
	/* `nlm_lock` may take it over, and then sets it to NULL. */
	struct fs_hold *hold;
	uint32_t pid;
	struct xdr_bytes owner_handle;
	struct lock_span span;
	/* As the client gave it: 0 stands for the end of the file. */
	uint64_t length;
	bool blocking;
};

/* Who is in the way. */
struct nlm_holder {
	uint32_t pid;
	struct lock_span span;
	uint32_t name_length;
	uint8_t name[NLM_OPAQUE_MAX];
};

enum nlm_status nlm_test(const struct nlm_request *request, struct nlm_holder *holder);
enum nlm_status nlm_lock(struct nlm_request *request);
enum nlm_status nlm_cancel(const struct nlm_request *request);
enum nlm_status nlm_unlock(const struct nlm_request *request);
