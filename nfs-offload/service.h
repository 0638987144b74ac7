/* The NFS server as a whole: exports, cache, RPC programs and listeners. Control core only. */
#pragma once

#include "nfs-offload/rpc/rpc.h"

/* Its strings must last until `nfs_service_free`. */
struct nfs_config {
	/* Lines of exports(5), from --export. */
	const char *const *export_lines;
	unsigned int export_line_count;
	/* NULL: none. */
	const char *exports_file;
	/* 0: what the EAL has room for. */
	uint64_t cache_bytes;
	/* NULL: /var/lib/rnicd. */
	const char *state_dir;
	/* 0: NFS_DEFAULT_LEASE_SECONDS. */
	unsigned int lease_seconds;
};

enum { NFS_DEFAULT_LEASE_SECONDS = 90 };

/*
 * Serves on every address that the ports have or get later. With neither an export line nor a file
 * there is no NFS service, and all of these succeed. Call it after the RDMA layer has started and
 * before `cores_run`. Returns 0, or -1 with an error. Call `nfs_service_free` either way.
 */
int nfs_service_start(const struct nfs_config *config);

bool nfs_service_is_serving(void);

/*
 * Reads the exports again on a worker. Calls `done`, possibly before it returns, with NULL or with
 * the reason why the old exports stay.
 */
void nfs_service_reload(void (*done)(void *context, const char *error), void *context);
/* A `done` that logs the outcome. */
void nfs_service_log_reload(void *context, const char *error);

/* Add and remove a listener, and tell the portmapper. They return 0, or -1 with an error. */
int nfs_service_listen(enum rpc_transport transport, const struct endpoint *local);
int nfs_service_unlisten(enum rpc_transport transport, const struct endpoint *local);

/*
 * Closes the listeners and connections and writes the cache back, while the cores run. Then calls
 * `stopped`, possibly before it returns, with 0 or with -1 and an error if data was not stored.
 */
void nfs_service_stop(void (*stopped)(int result));

/* Once the cores have stopped, and before the RDMA layer and the dataplane do. */
void nfs_service_free(void);
