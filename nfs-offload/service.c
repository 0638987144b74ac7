#include "nfs-offload/service.h"

#include "dataplane/log.h"
#include "dataplane/port.h"
#include "nfs-offload/common.h"
#include "nfs-offload/rpc/server.h"
#include "nfs-offload/v3/nlm.h"
#include "nfs-offload/v3/portmap.h"
#include "nfs-offload/v3/programs.h"
#include "nfs-offload/v3/protocol.h"
#include "nfs-offload/v4/nfs4.h"

/* Every listener serves them all, so a client that has only RDMA can reach MOUNT too. */
static const struct rpc_program *const programs[] = {
	&nfs3_program, &nfs4_program, &nfsacl_program, &mount_program, &nlm_program,
	&nsm_program,  NULL,
};

static const struct listener {
	enum rpc_transport transport;
	uint16_t port;
} listeners[] = {
	{ RPC_TCP, NFS_TCP_PORT },
	{ RPC_RDMA, NFS_RDMA_PORT },
	{ RPC_TCP, SIDE_PORT },
	{ RPC_UDP, SIDE_PORT },
};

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
	struct portmap_entry entries[RTE_DIM(listeners) * RTE_DIM(programs)];
	size_t count = 0;

	for (const struct listener *on = listeners; on < listeners + RTE_DIM(listeners); on++) {
		if (!rpc_listen(on->transport, &(struct endpoint){ .port = on->port }, programs))
			return -1;
		/* The side protocols are the ones that work over UDP. */
		for (size_t i = 0; programs[i]; i++)
			if (programs[i]->over_udp == (on->port == SIDE_PORT))
				entries[count++] =
					(struct portmap_entry){ programs[i], on->transport,
								on->port };
	}
	return portmap_start(entries, count);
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
	service.observer.changed = follow_subnets;
	port_observe(&service.observer);
	follow_subnets(&service.observer, NULL);
	service.serving = true;
	return 0;
}

static void reloaded(void *context __rte_unused, const char *error)
{
	if (error)
		log_event("keeping the old exports: %s", error);
	else
		log_event("reloaded the exports");
}

void nfs_service_reload(void)
{
	if (service.serving)
		exports_reload(reloaded, NULL);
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
