/*
 * The control core and the poll core pass a link back and forth: `step` makes the round trips of
 * set-up, `hang_up` goes out when the CM ends it, and `end` comes back when the QP is gone.
 */
#include "rdma/connection.h"

#include <errno.h>
#include <stdlib.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/timer.h"
#include "rdma/numbers.h"
#include "rdma/wire.h"

enum { STAGES = 3, RETRY_COUNT = 7, RNR_RETRY_FOREVER = 7 };

/* 4.3 s. */
enum { ACK_TIMEOUT_MAX = 20 };

/* A peer that lost power never says so. */
#define PROBE_INTERVAL (120 * SECOND)

COUNTER(rdma_connections_opened, "Connections of the daemon's own services")
COUNTER(rdma_connections_closed, "Those of them that have ended")

struct connection_listener {
	struct cm_id *ids[WIRE_KINDS];
	const struct connection_ops *ops;
	void *service;
};

/* How to take the QP to INIT, RTR and RTS. */
struct plan {
	struct ibv_qp_attr attributes[STAGES];
	int masks[STAGES];
	struct path path;
};

struct link {
	struct connection connection;
	const struct connection_ops *ops;
	struct qp_ops qp_ops;
	struct mr_table regions;
	struct core *core;
	struct port *port;
	bool passive;
	struct cm_offer offer;
	struct plan *plan;
	struct task step, hang_up, end;

	/* The poll core's. */
	bool opened, owes_closed, ending;
	struct timer probe;

	/* The control core's. `reason` travels with `hang_up`. */
	struct cm_id *id;
	bool hung_up;
	const char *reason;
	LIST_ENTRY(link) link;
};

static LIST_HEAD(, link) links;

static struct link *link_of_qp(const struct qp *qp)
{
	return container_of(qp->pd, struct link, connection.pd);
}

static void free_link(struct link *link)
{
	mr_table_clear(&link->regions);
	free(link->plan);
	free(link);
}

static void free_on_poll_core(struct task *task)
{
	free_link(container_of(task, struct link, end));
}

static void end_on_control_core(struct task *task)
{
	struct link *link = container_of(task, struct link, end);

	cm_destroy(link->id);
	LIST_REMOVE(link, link);
	/* Behind any other task of this link that is on its way there. */
	core_post(link->core, task, free_on_poll_core);
}

static void end_on_poll_core(struct task *task)
{
	struct link *link = container_of(task, struct link, end);
	struct qp *qp = link->connection.qp;
	void *context = qp ? qp->context : NULL;

	timer_cancel(&link->probe);
	if (qp)
		qp_destroy(qp);
	link->connection.qp = NULL;
	counter_add(&rdma_connections_closed, link->opened);
	if (link->owes_closed)
		link->ops->closed(&link->connection, context,
				  __atomic_load_n(&link->reason, __ATOMIC_RELAXED));
	core_post(control_core(), task, end_on_control_core);
}

static void begin_end(struct link *link)
{
	if (!link->ending)
		core_post(link->core, &link->end, end_on_poll_core);
	link->ending = true;
}

static void qp_failed(struct qp *qp)
{
	struct link *link = link_of_qp(qp);

	if (link->opened && link->ops->failed)
		link->ops->failed(qp);
	begin_end(link);
}

static void stop_qp(struct link *link)
{
	if (link->connection.qp)
		qp_fail(link->connection.qp);
	else
		begin_end(link);
}

static void hang_up_on_poll_core(struct task *task)
{
	stop_qp(container_of(task, struct link, hang_up));
}

static void hang_up(struct link *link, const char *reason)
{
	if (link->hung_up)
		return;
	link->hung_up = true;
	__atomic_store_n(&link->reason, reason, __ATOMIC_RELAXED);
	core_post(link->core, &link->hang_up, hang_up_on_poll_core);
}

static bool create_qp(struct link *link)
{
	link->connection.qp = qp_create(link->connection.wire, link->port, IBV_QPT_RC,
					&link->connection.pd, &link->qp_ops, NULL);
	if (!link->connection.qp) {
		log_event("cannot create a QP on %s for %s: %s", link->port->name,
			  ip_text(&link->connection.remote.ip).text,
			  qp_numbers_are_out(link->port) ? "the port has as many as it can hold"
							 : "out of memory");
		return false;
	}
	link->offer.qpn = link->connection.qp->qpn;
	return true;
}

static bool follow_plan(struct link *link)
{
	struct plan *plan = link->plan;
	uint8_t *timeout = &plan->attributes[STAGES - 1].timeout;
	int result = 0;

	plan->attributes[0].qp_access_flags = link->ops->remote_access;
	/* The peer chose it, and 0 would mean waiting for ever. */
	if (*timeout == 0 || *timeout > ACK_TIMEOUT_MAX)
		*timeout = ACK_TIMEOUT_MAX;
	for (unsigned int i = 0; i < STAGES && result == 0; i++)
		result = qp_modify(link->connection.qp, &plan->attributes[i], plan->masks[i],
				   &plan->path);
	free(plan);
	link->plan = NULL;
	return result == 0;
}

static void probe_peer(struct timer *timer)
{
	qp_probe(container_of(timer, struct link, probe)->connection.qp);
	timer_arm(timer, PROBE_INTERVAL, probe_peer);
}

static void confirm(struct task *task)
{
	struct link *link = container_of(task, struct link, step);

	if ((link->passive ? cm_accept(link->id, &link->offer) : cm_establish(link->id)) < 0)
		hang_up(link, "the peer went away");
}

static void open_on_poll_core(struct task *task)
{
	struct link *link = container_of(task, struct link, step);

	if (link->ending)
		return;
	if ((link->passive && !create_qp(link)) || !follow_plan(link)) {
		stop_qp(link);
		return;
	}
	link->opened = link->ops->opened(&link->connection, link->passive ? &link->offer : NULL);
	link->owes_closed = link->opened;
	if (!link->opened) {
		stop_qp(link);
		return;
	}
	count(&rdma_connections_opened);
	if (link->passive)
		timer_arm(&link->probe, PROBE_INTERVAL, probe_peer);
	core_post(control_core(), task, confirm);
}

static void start_opening(struct link *link, const struct cm_event *event)
{
	struct plan *plan = link->plan = malloc(sizeof(*plan));
	int result = plan ? 0 : -ENOMEM;

	for (unsigned int i = 0; i < STAGES && result == 0; i++) {
		plan->attributes[i].qp_state = IBV_QPS_INIT + i;
		result = cm_qp_attributes(link->id, &plan->attributes[i], &plan->masks[i],
					  &plan->path);
	}
	link->connection.peer = event->offer;
	if (result == 0)
		core_post(link->core, &link->step, open_on_poll_core);
	else
		hang_up(link, "it could not be set up");
}

static const char *reason_for(const struct cm_event *event)
{
	if (event->type == CM_UNREACHABLE)
		return "the peer does not answer";
	if (event->type == CM_DISCONNECTED)
		return "the peer disconnected";
	if (event->status == CM_REJECT_NO_LISTENER)
		return "nothing listens there";
	return event->status == CM_REJECT_PATH_MTU ? "the peer has a smaller MTU"
						   : "the peer refused";
}

static void link_event(struct cm_id *id, const struct cm_event *event)
{
	if (event->type == CM_ACCEPTED)
		start_opening(id->context, event);
	else if (event->type != CM_ESTABLISHED)
		hang_up(id->context, reason_for(event));
}

static struct link *create_link(struct cm_id *id, struct core *core,
				const struct connection_ops *ops, void *service)
{
	struct link *link = malloc(sizeof(*link));

	if (!link)
		return NULL;
	*link = (struct link){
		.connection = { .wire = id->wire,
				.local = id->local,
				.remote = id->remote,
				.service = service,
				.pd = { &link->regions } },
		.ops = ops,
		.qp_ops = { .take_receive = ops->take_receive,
			    .received = ops->received,
			    .sent = ops->sent,
			    .failed = qp_failed },
		.regions.trusted = true,
		.core = core,
		.port = id->port,
		.id = id,
		.reason = "the connection failed or was closed",
	};
	id->handler = link_event;
	id->context = link;
	LIST_INSERT_HEAD(&links, link, link);
	return link;
}

static void take_request(struct cm_id *id, const struct cm_event *event)
{
	const struct connection_listener *listener = id->context;
	struct link *link = create_link(id, poll_core_next(), listener->ops, listener->service);

	if (!link) {
		cm_destroy(id);
		return;
	}
	link->passive = true;
	link->offer = (struct cm_offer){ .responder_resources = event->offer.responder_resources,
					 .initiator_depth = event->offer.initiator_depth,
					 .rnr_retry_count = RNR_RETRY_FOREVER };
	start_opening(link, event);
}

static int listen_on(struct connection_listener *listener, enum wire_kind wire,
		     const struct endpoint *local)
{
	struct cm_id *id = listener->ids[wire] =
		cm_create(wire, CM_CONNECTED, take_request, listener);
	int result = id ? cm_bind(id, local) : -ENOMEM;

	if (result == 0)
		result = cm_listen(id, 0);
	if (result < 0)
		return error_set("cannot listen for RDMA (%s) on %s: %s", wire_of(wire)->name,
				 endpoint_text(local).text, strerror(-result));
	return 0;
}

struct connection_listener *connection_listen(const struct endpoint *local,
					      const struct connection_ops *ops, void *service)
{
	struct connection_listener *listener = malloc(sizeof(*listener));

	if (!listener) {
		error_set("out of memory");
		return NULL;
	}
	*listener = (struct connection_listener){ .ops = ops, .service = service };
	for (enum wire_kind wire = 0; wire < WIRE_KINDS; wire++) {
		if (wire_of(wire) && listen_on(listener, wire, local) < 0) {
			connection_unlisten(listener);
			return NULL;
		}
	}
	return listener;
}

void connection_unlisten(struct connection_listener *listener)
{
	for (enum wire_kind wire = 0; wire < WIRE_KINDS; wire++)
		if (listener->ids[wire])
			cm_destroy(listener->ids[wire]);
	free(listener);
}

static void send_request(struct task *task)
{
	struct link *link = container_of(task, struct link, step);

	if (cm_connect(link->id, &link->offer) < 0)
		hang_up(link, "the request could not be sent");
}

static void prepare_on_poll_core(struct task *task)
{
	struct link *link = container_of(task, struct link, step);

	if (create_qp(link))
		core_post(control_core(), task, send_request);
	else
		stop_qp(link);
}

int connection_open(const struct endpoint *remote, const struct cm_offer *offer, struct core *core,
		    const struct connection_ops *ops, void *service)
{
	struct cm_id *id = cm_create(offer->wire, CM_CONNECTED, NULL, NULL);
	int result = id ? cm_resolve(id, remote) : -ENOMEM;
	struct link *link = result == 0 ? create_link(id, core, ops, service) : NULL;

	if (!link) {
		if (id)
			cm_destroy(id);
		return error_set("cannot connect to %s: %s", endpoint_text(remote).text,
				 strerror(result < 0 ? -result : ENOMEM));
	}
	link->owes_closed = true;
	link->offer = *offer;
	link->offer.responder_resources = link->offer.initiator_depth = QP_READS_MAX;
	link->offer.retry_count = RETRY_COUNT;
	link->offer.rnr_retry_count = RNR_RETRY_FOREVER;
	core_post(core, &link->step, prepare_on_poll_core);
	return 0;
}

void connections_free_all(void)
{
	struct core *home = core_self();

	for (struct link *link = LIST_FIRST(&links), *next; link; link = next) {
		next = LIST_NEXT(link, link);
		core_enter(link->core, core_now());
		timer_cancel(&link->probe);
		if (link->connection.qp)
			qp_destroy(link->connection.qp);
		free_link(link);
	}
	LIST_INIT(&links);
	if (home)
		core_enter(home, core_now());
}
