#include "nfs-offload/service.h"

#include "dataplane/log.h"
#include "dataplane/port.h"
#include "nfs-offload/cache/cache.h"
#include "nfs-offload/common.h"
#include "nfs-offload/rpc/server.h"
#include "nfs-offload/v3/nlm.h"
#include "nfs-offload/v3/portmap.h"
#include "nfs-offload/v3/programs.h"
#include "nfs-offload/v3/protocol.h"
#include "nfs-offload/v4/nfs4.h"

/* NFS's own ports serve everything, so a client that has only RDMA can reach MOUNT too. */
static const struct rpc_program *const programs[] = {
	&nfs3_program, &nfs4_program, &nfsacl_program, &mount_program, &nlm_program,
	&nsm_program,  NULL,
};
static const struct rpc_program *const side_programs[] = { &mount_program, &nlm_program,
							   &nsm_program, NULL };

static struct {
	bool fs_started, rpc_started, serving;
	struct port_observer observer;
	void (*stopped)(int result);
} service;

static void follow_subnets(struct port_observer *observer __rte_unused,
			   struct port *changed __rte_unused)
{
	struct cidr subnets[PORTS_MAX * PORT_ADDRESSES_MAX];
	size_t count = 0;

	for (unsigned int number = 0; number < port_count(); number++) {
		const struct port_address *addresses = port_at(number)->addresses;

		for (unsigned int slot = 0; slot < PORT_ADDRESSES_MAX; slot++)
			if (addresses[slot].used)
				subnets[count++] = addresses[slot].cidr;
	}
	exports_set_neighbours(subnets, count);
	mount_set_neighbours(subnets, count);
}

static int start_listening(void)
{
	const struct endpoint side = { .port = SIDE_PORT };

	if (!rpc_listen(RPC_TCP, &side, side_programs) ||
	    !rpc_listen(RPC_UDP, &side, side_programs) ||
	    !rpc_listen(RPC_TCP, &(struct endpoint){ .port = NFS_TCP_PORT }, programs) ||
	    !rpc_listen(RPC_RDMA, &(struct endpoint){ .port = NFS_RDMA_PORT }, programs))
		return -1;
	return portmap_start(programs);
}

int nfs_service_start(const struct nfs_config *config)
{
	unsigned int lease_seconds = config->lease_seconds ?: NFS_DEFAULT_LEASE_SECONDS;
	const struct fs_config fs_config = {
		.exports = { config->export_lines, config->export_line_count,
			     config->exports_file },
		.cache_bytes = config->cache_bytes,
		.numa_node = port_count() ? port_at(0)->numa_node : -1,
		.state_dir = config->state_dir,
	};

	if (!config->export_line_count && !config->exports_file)
		return 0;
	service.fs_started = fs_start(&fs_config) == 0;
	service.rpc_started = service.fs_started && rpc_start() == 0;
	if (!service.rpc_started || start_listening() < 0 || nfs4_start(lease_seconds) < 0 ||
	    monitor_start(lease_seconds * SECOND, nlm_drop_host) < 0)
		return -1;
	rpc_fit_cache((uint64_t)cache_page_count() * PAGE_BYTES);
	rpc_set_admission(exports_may_admit);
	service.observer.changed = follow_subnets;
	port_observe(&service.observer);
	follow_subnets(&service.observer, NULL);
	service.serving = true;
	return 0;
}

bool nfs_service_is_serving(void)
{
	return service.serving;
}

static int check_serving(void)
{
	return service.serving
		       ? 0
		       : error_set(
				 "there is no NFS service: start rnicd with --export or --exports");
}

void nfs_service_log_reload(void *context __rte_unused, const char *error)
{
	if (error)
		log_event("keeping the old exports: %s", error);
	else
		log_event("reloaded the exports");
}

void nfs_service_reload(void (*done)(void *context, const char *error), void *context)
{
	if (check_serving() < 0)
		done(context, error_text());
	else
		exports_reload(done, context);
}

static struct rpc_listener *find_listener(enum rpc_transport transport,
					  const struct endpoint *local)
{
	struct rpc_listener *listener = rpc_listeners();

	while (listener &&
	       (listener->transport != transport || listener->local.port != local->port ||
		!ip_equal(&listener->local.ip, &local->ip)))
		listener = listener->next;
	return listener;
}

int nfs_service_listen(enum rpc_transport transport, const struct endpoint *local)
{
	if (check_serving() < 0)
		return -1;
	if (find_listener(transport, local))
		return error_set("already listening on %s %s", rpc_transport_name(transport),
				 endpoint_text(local).text);
	if (!rpc_listen(transport, local, local->port == SIDE_PORT ? side_programs : programs))
		return -1;
	portmap_refresh();
	return 0;
}

int nfs_service_unlisten(enum rpc_transport transport, const struct endpoint *local)
{
	struct rpc_listener *listener = find_listener(transport, local);

	if (!listener)
		return error_set("not listening on %s %s", rpc_transport_name(transport),
				 endpoint_text(local).text);
	if (listener->programs != programs && listener->programs != side_programs)
		return error_set("the portmapper's listeners cannot be removed");
	rpc_unlisten(listener);
	portmap_refresh();
	return 0;
}

/* The stop runs from the last of these functions to the first. */

static void fs_stopped(void *context __rte_unused, int status)
{
	service.stopped(
		status ? error_set("some written data could not be stored: %s", strerror(-status))
		       : 0);
}

static void nfs4_stopped(void)
{
	fs_stop(fs_stopped, NULL);
}

static void monitor_stopped(void)
{
	nfs4_stop(nfs4_stopped);
}

static void rpc_stopped(void)
{
	monitor_stop(monitor_stopped);
}

static void portmap_stopped(void)
{
	rpc_stop(rpc_stopped);
}

void nfs_service_stop(void (*stopped)(int result))
{
	if (!service.serving) {
		stopped(0);
		return;
	}
	service.serving = false;
	service.stopped = stopped;
	port_unobserve(&service.observer);
	portmap_stop(portmap_stopped);
}

void nfs_service_free(void)
{
	if (service.serving)
		port_unobserve(&service.observer);
	if (service.rpc_started) {
		nfs4_free();
		monitor_free();
		mount_free();
		rpc_free();
	}
	if (service.fs_started)
		fs_destroy();
	service = (typeof(service)){ 0 };
}
