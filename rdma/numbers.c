#include "rdma/numbers.h"

#include "dataplane/random.h"

/* So that a listing does not hold a poll core up. */
enum { SLOTS_PER_LOCKING = 256 };

struct qp_slot qp_slots[PORTS_MAX][QP_SLOTS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic unsigned int counts[PORTS_MAX];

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
	counts[qp->port->number]--;
	pthread_mutex_unlock(&lock);
}

void qps_visit(const struct port *port,
	       void (*visit)(const struct qp *qp, struct core *owner, void *context), void *context)
{
	for (uint32_t first = 0; first < QP_SLOTS; first += SLOTS_PER_LOCKING) {
		pthread_mutex_lock(&lock);
		for (uint32_t i = first; i < first + SLOTS_PER_LOCKING; i++) {
			struct qp_slot *slot = qp_slot_of(port->number, i);
			const struct qp *qp = __atomic_load_n(&slot->qp, __ATOMIC_RELAXED);

			if (qp)
				visit(qp, slot->owner, context);
		}
		pthread_mutex_unlock(&lock);
	}
}
