#include "nfs-offload/rpc/link.h"

#include <stdlib.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "nfs-offload/rpc/budget.h"
#include "nfs-offload/rpc/server.h"

COUNTER(rpc_connections_dropped,
	"Connections closed because the peer broke the protocol or stalled")

struct rpc_core rpc_cores[CORES_MAX];

static bool (*admission)(const struct in6_addr *ip);

void rpc_set_admission(bool (*admits)(const struct in6_addr *ip))
{
	admission = admits;
}

bool link_is_stranger(struct link *link)
{
	if (likely(core_now() < link->admitted_until))
		return false;
	if (admission && !admission(&link->rpc.peer.ip))
		return true;
	link->admitted_until = core_now() + SECOND;
	return false;
}

void *link_create(size_t size, const struct transport *transport,
		  const struct rpc_program *const *programs)
{
	static const struct rpc_program *const no_programs[] = { NULL };
	static atomic_uint_least64_t last_id;
	struct rpc_core *home = rpc_core_self();
	struct link *link = home->stopping ? NULL : calloc(1, size);

	if (!link)
		return NULL;
	link->rpc.transport = transport->kind;
	link->rpc.core = core_self();
	link->rpc.id = ++last_id;
	link->transport = transport;
	link->programs = programs ? programs : no_programs;
	link->home = home;
	/* RFC 8166, 3.3.3: one credit, until a reply grants more. */
	link->credits = transport->kind == RPC_RDMA ? 1 : UINT32_MAX;
	link->request_limit = RPC_REQUEST_MAX;
	link->granted = SIZE_MAX;
	link->references = 1;
	TAILQ_INIT(&link->sent);
	TAILQ_INIT(&link->queued);
	LIST_INSERT_HEAD(&home->links, link, sibling);
	return link;
}

void link_close(struct link *link, const char *reason)
{
	if (link->closing)
		return;
	link->closing = true;
	if (reason) {
		count(&rpc_connections_dropped);
		log_event("dropped %s peer %s: %s", rpc_transport_name(link->rpc.transport),
			  endpoint_text(&link->rpc.peer).text, reason);
	}
	link->transport->close(link);
}

void link_ended(struct link *link)
{
	link->closing = true;
	link->ended = true;
	if (!link->calls)
		link_finish(link);
	requests_fail_all(link);
}

static void report_if_drained(struct rpc_core *home)
{
	if (home->stopping && LIST_EMPTY(&home->links))
		core_post(control_core(), &home->task, home->drained);
}

static void finish(struct task *task)
{
	struct link *link = container_of(task, struct link, finish);

	if (link->rpc.closed)
		link->rpc.closed(&link->rpc);
	budget_leave(link);
	LIST_REMOVE(link, sibling);
	report_if_drained(link->home);
	rpc_connection_put(&link->rpc);
}

/* In a task, so that a program is never told from inside its own `rpc_reply`. */
void link_finish(struct link *link)
{
	core_post(link->rpc.core, &link->finish, finish);
}

void links_stop(void)
{
	struct rpc_core *home = rpc_core_self();
	struct link *link;

	home->stopping = true;
	LIST_FOREACH(link, &home->links, sibling)
		link_close(link, NULL);
	report_if_drained(home);
}

void rpc_visit_connections(void (*visit)(const struct rpc_connection *connection, void *context),
			   void *context)
{
	const struct link *link;

	LIST_FOREACH(link, &rpc_core_self()->links, sibling)
		if (*link->programs && !link->closing && link->rpc.transport != RPC_UDP)
			visit(&link->rpc, context);
}

void rpc_connection_get(struct rpc_connection *connection)
{
	link_of(connection)->references++;
}

void rpc_connection_put(struct rpc_connection *connection)
{
	struct link *link = link_of(connection);

	if (--link->references == 0)
		free(link);
}

static void drop(struct task *task)
{
	struct link *link = container_of(task, struct link, drop);

	link_close(link, NULL);
	rpc_connection_put(&link->rpc);
}

void rpc_connection_drop(struct rpc_connection *connection)
{
	struct link *link = link_of(connection);

	if (atomic_exchange(&link->dropped, true))
		return;
	rpc_connection_get(connection);
	core_post(connection->core, &link->drop, drop);
}
