#include "rdma/numbers.h"

#include <string.h>

#include "dataplane/random.h"
#include "rdma/wire.h"

/* So that a listing does not hold a poll core up. */
enum { SLOTS_PER_LOCKING = 256 };

struct qp_slot qp_slots[PORTS_MAX][QP_SLOTS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic unsigned int counts[PORTS_MAX];
static struct qp_summary summaries[PORTS_MAX][QP_SLOTS];

static struct qp_summary *summary_of(const struct qp *qp)
{
	return &summaries[qp->port->number][qp->qpn % QP_SLOTS];
}

bool qp_numbers_are_out(const struct port *port)
{
	return counts[port->number] == QP_COUNT_MAX;
}

bool qp_take_number(struct qp *qp)
{
	unsigned int port = qp->port->number;

	pthread_mutex_lock(&lock);

	bool room = !qp_numbers_are_out(qp->port);

	while (room && !qp->qpn) {
		uint32_t qpn = random_u32() & QPN_MASK;
		struct qp_slot *slot = qp_slot_of(port, qpn);

		if (qpn <= QPN_MANAGEMENT || qpn == QPN_MULTICAST || slot->owner)
			continue;
		qp->qpn = qpn;
		slot->qp = qp;
		slot->owner = core_self();
		counts[port]++;
	}
	pthread_mutex_unlock(&lock);
	return room;
}

void qp_release_number(const struct qp *qp)
{
	struct qp_slot *slot = qp_slot_of(qp->port->number, qp->qpn);

	pthread_mutex_lock(&lock);
	slot->qp = NULL;
	slot->owner = NULL;
	summary_of(qp)->qpn = 0;
	counts[qp->port->number]--;
	pthread_mutex_unlock(&lock);
}

static enum wire_kind wire_kind_of(const struct qp *qp)
{
	enum wire_kind kind = 0;

	while (!wire_of(kind) || wire_of(kind)->qp != qp->wire)
		kind++;
	return kind;
}

void qp_publish(const struct qp *qp)
{
	struct ibv_qp_attr attributes;

	qp_query(qp, &attributes);

	struct qp_summary summary = {
		.qpn = qp->qpn,
		.peer_qpn = attributes.dest_qp_num,
		.wire = wire_kind_of(qp),
		.type = qp->type,
		.state = qp->state,
		.mtu = attributes.path_mtu,
		.core = core_self_index(),
		.trusted = qp->pd->table->trusted,
	};

	memcpy(&summary.peer, &attributes.ah_attr.grh.dgid, sizeof(summary.peer));
	pthread_mutex_lock(&lock);
	*summary_of(qp) = summary;
	pthread_mutex_unlock(&lock);
}

size_t qps_summarise(const struct port *port, struct qp_summary *list)
{
	const struct qp_summary *all = summaries[port->number];
	size_t count = 0;

	for (uint32_t first = 0; first < QP_SLOTS; first += SLOTS_PER_LOCKING) {
		pthread_mutex_lock(&lock);
		for (uint32_t i = first; i < first + SLOTS_PER_LOCKING; i++)
			if (all[i].qpn && count < QP_COUNT_MAX)
				list[count++] = all[i];
		pthread_mutex_unlock(&lock);
	}
	return count;
}
