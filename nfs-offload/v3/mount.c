/* MOUNT version 3 (RFC 1813, appendix I). */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "dataplane/log.h"
#include "dataplane/port.h"
#include "nfs-offload/v3/codec.h"
#include "nfs-offload/v3/programs.h"

enum { MOUNT_NULL, MOUNT_MNT, MOUNT_DUMP, MOUNT_UMNT, MOUNT_UMNTALL, MOUNT_EXPORT, MOUNT_COUNT };
enum { MOUNT_PATH_MAX = 1024 };
/* The list is only for `showmount -a`, so the oldest entry gives way. */
enum { MOUNTS_REMEMBERED = 1024 };

struct mount_call {
	struct fs_call fs;
	struct fs_name path;
};

static struct {
	pthread_mutex_t mutex;
	struct mount {
		struct in6_addr client;
		/* NULL in a free slot. */
		char *path;
	} mounts[MOUNTS_REMEMBERED];
	unsigned int next_slot;
	struct cidr neighbours[PORTS_MAX * PORT_ADDRESSES_MAX];
	size_t neighbour_count;
} listed = { .mutex = PTHREAD_MUTEX_INITIALIZER };

void mount_set_neighbours(const struct cidr *subnets, size_t count)
{
	pthread_mutex_lock(&listed.mutex);
	memcpy(listed.neighbours, subnets, count * sizeof(*subnets));
	listed.neighbour_count = count;
	pthread_mutex_unlock(&listed.mutex);
}

static void clear_slot(struct mount *mount)
{
	free(mount->path);
	mount->path = NULL;
}

void mount_free(void)
{
	for (unsigned int i = 0; i < MOUNTS_REMEMBERED; i++)
		clear_slot(&listed.mounts[i]);
}

/* Forgets the client's mount of `path`, or all of them. */
static void forget(const struct in6_addr *client, const struct fs_name *path)
{
	pthread_mutex_lock(&listed.mutex);
	for (struct mount *mount = listed.mounts; mount < listed.mounts + MOUNTS_REMEMBERED;
	     mount++)
		if (mount->path && ip_equal(&mount->client, client) &&
		    (!path || (strlen(mount->path) == path->length &&
			       memcmp(mount->path, path->bytes, path->length) == 0)))
			clear_slot(mount);
	pthread_mutex_unlock(&listed.mutex);
}

static void remember(const struct in6_addr *client, const struct fs_name *path)
{
	struct mount *mount;

	forget(client, path);
	pthread_mutex_lock(&listed.mutex);
	mount = &listed.mounts[listed.next_slot++ % MOUNTS_REMEMBERED];
	clear_slot(mount);
	*mount = (struct mount){ *client, strndup(path->bytes, path->length) };
	pthread_mutex_unlock(&listed.mutex);
}

/* MOUNT has only some of NFS's errors. */
static enum nfs3_status mount_status_of(int result)
{
	enum nfs3_status status = nfs3_status_of(result);

	if (status == NFS3ERR_STALE)
		return NFS3ERR_NOENT;
	return status > NFS3ERR_NAMETOOLONG ? NFS3ERR_IO : status;
}

static void mounted(struct fs_call *fs, int result)
{
	struct mount_call *call = container_of(fs, struct mount_call, fs);
	struct rpc_call *rpc = rpc_call_of_scratch(call);

	xdr_put_u32(&rpc->results, mount_status_of(result));
	if (result == 0) {
		nfs3_put_handle(&rpc->results, &fs->handle);
		xdr_put_u32(&rpc->results, 1);
		xdr_put_u32(&rpc->results, RPC_AUTH_SYS);
		remember(&fs->client, &call->path);
	} else {
		log_event("refused to let %s mount %.*s: %s", ip_text(&fs->client).text,
			  (int)call->path.length, call->path.bytes,
			  result == -EACCES ? "no export admits that client and port to it"
					    : strerror(-result));
	}
	rpc_reply(rpc);
}

static void start_mount(struct rpc_call *rpc, struct fs_name path)
{
	struct mount_call *call = (struct mount_call *)rpc->scratch;
	int result;

	call->path = path;
	call->fs.done = mounted;
	nfs_identify(&call->fs, rpc);
	result = fs_mount(&call->fs, path);
	if (result != FS_PENDING)
		mounted(&call->fs, result);
}

static void put_list_item(struct xdr_out *out, const char *text)
{
	xdr_put_bool(out, true);
	xdr_put_string(out, text);
}

static void put_mounts(struct xdr_out *out)
{
	for (unsigned int i = 0; i < MOUNTS_REMEMBERED; i++) {
		if (!listed.mounts[i].path)
			continue;
		put_list_item(out, ip_text(&listed.mounts[i].client).text);
		xdr_put_string(out, listed.mounts[i].path);
	}
	xdr_put_bool(out, false);
}

static void put_clients(struct xdr_out *out, const struct export_rule *rule)
{
	if (rule->kind != CLIENT_NEIGHBOUR)
		put_list_item(out, rule->client);
	else
		for (size_t i = 0; i < listed.neighbour_count; i++)
			put_list_item(out, cidr_text(&listed.neighbours[i]).text);
}

static void put_exports(struct xdr_out *out)
{
	const struct export_table *table = exports_current();

	for (size_t i = 0; i < table->count; i++) {
		const struct export_folder *folder = &table->folders[i];

		put_list_item(out, folder->path);
		for (size_t rule = 0; rule < folder->rule_count; rule++)
			put_clients(out, &folder->rules[rule]);
		xdr_put_bool(out, false);
	}
	xdr_put_bool(out, false);
}

static void serve(struct rpc_call *rpc)
{
	struct fs_name path = { 0 };

	if (rpc->procedure == MOUNT_MNT || rpc->procedure == MOUNT_UMNT)
		path = nfs_name(&rpc->args);
	if (rpc->args.failed || path.length > MOUNT_PATH_MAX) {
		rpc_refuse(rpc, RPC_GARBAGE_ARGS);
		return;
	}
	switch (rpc->procedure) {
	case MOUNT_MNT:
		start_mount(rpc, path);
		return;
	case MOUNT_UMNT:
	case MOUNT_UMNTALL:
		forget(&rpc->connection->peer.ip, path.bytes ? &path : NULL);
		break;
	case MOUNT_DUMP:
	case MOUNT_EXPORT:
		pthread_mutex_lock(&listed.mutex);
		(rpc->procedure == MOUNT_DUMP ? put_mounts : put_exports)(&rpc->results);
		pthread_mutex_unlock(&listed.mutex);
		break;
	}
	rpc_reply(rpc);
}

const struct rpc_program mount_program = {
	.number = MOUNT_PROGRAM,
	.version = MOUNT_VERSION,
	.procedure_count = MOUNT_COUNT,
	.over_udp = true,
	.serve = serve,
};
