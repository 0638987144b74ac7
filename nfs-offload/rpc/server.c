#include "nfs-offload/rpc/server.h"

#include <stdlib.h>

#include "dataplane/cores.h"
#include "dataplane/log.h"
#include "nfs-offload/rpc/call.h"
#include "nfs-offload/rpc/transports.h"

struct listener {
	struct rpc_listener rpc;
	/* One of the two. */
	struct connection_listener *rdma;
	struct socket_set *sockets;
};

static struct rpc_listener *listeners;
static unsigned int cores_draining;
static void (*on_stopped)(void);

const char *rpc_transport_name(enum rpc_transport transport)
{
	static const char *const names[] = {
		[RPC_RDMA] = "rdma",
		[RPC_TCP] = "tcp",
		[RPC_UDP] = "udp",
	};

	return names[transport];
}

struct rpc_listener *rpc_listen(enum rpc_transport transport, const struct endpoint *local,
				const struct rpc_program *const *programs)
{
	struct listener *listener = calloc(1, sizeof(*listener));
	struct rpc_listener **last = &listeners;

	if (!listener) {
		error_set("no memory for a listener");
		return NULL;
	}
	listener->rpc = (struct rpc_listener){ transport, *local, programs, NULL };
	if (transport == RPC_RDMA)
		listener->rdma = connection_listen(local, &rdma_server_ops, (void *)programs);
	else
		listener->sockets = socket_set_open(&listener->rpc);
	if (!listener->rdma && !listener->sockets) {
		free(listener);
		return NULL;
	}
	while (*last)
		last = &(*last)->next;
	*last = &listener->rpc;
	return *last;
}

void rpc_unlisten(struct rpc_listener *listener)
{
	struct listener *self = container_of(listener, struct listener, rpc);
	struct rpc_listener **place = &listeners;

	while (*place != listener)
		place = &(*place)->next;
	*place = listener->next;
	if (self->rdma)
		connection_unlisten(self->rdma);
	else
		socket_set_close(self->sockets);
	free(self);
}

struct rpc_listener *rpc_listeners(void)
{
	return listeners;
}

static void unlisten_all(void)
{
	while (listeners)
		rpc_unlisten(listeners);
}

static void core_drained(struct task *task)
{
	(void)task;
	if (--cores_draining == 0)
		on_stopped();
}

int rpc_start(void)
{
	for (unsigned int i = 0; i < CORES_MAX; i++)
		rpc_cores[i] = (struct rpc_core){
			.calls.object_size = sizeof(struct call),
			.stream_buffers.object_size = STREAM_BUFFER_BYTES,
			.drained = core_drained,
		};
	budgets_start();
	rpc_set_admission(NULL);
	return duplicates_create();
}

static void drain(struct task *task)
{
	(void)task;
	links_stop();
}

static void stop_core(struct core *core)
{
	cores_draining++;
	core_post(core, &rpc_cores[core_index(core)].task, drain);
}

void rpc_stop(void (*stopped)(void))
{
	on_stopped = stopped;
	unlisten_all();
	stop_core(control_core());
	for (unsigned int i = 0; i < poll_core_count(); i++)
		if (poll_core(i) != control_core())
			stop_core(poll_core(i));
}

void rpc_free(void)
{
	unlisten_all();
	for (unsigned int i = 0; i < CORES_MAX; i++) {
		pool_trim(&rpc_cores[i].calls);
		pool_trim(&rpc_cores[i].stream_buffers);
	}
	duplicates_destroy();
}
