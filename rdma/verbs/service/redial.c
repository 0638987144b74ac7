#include "rdma/verbs/service/redial.h"

#include <errno.h>

/* The delay doubles, so the attempts take four seconds in all. */
#define FIRST_DELAY (2 * MILLISECOND)
#define LAST_DELAY (2048 * MILLISECOND)

void redial_allow(struct redial *redial, struct cm_id **cm, const struct cm_offer *offer)
{
	redial->cm = cm;
	redial->offer = *offer;
	redial->delay = FIRST_DELAY;
}

static void try_again(struct timer *timer)
{
	struct redial *redial = container_of(timer, struct redial, timer);
	struct cm_id *old = *redial->cm;
	struct cm_id *cm = cm_create(old->wire, old->service, old->handler, old->context);

	if (cm) {
		cm->traffic_class = old->traffic_class;
		cm->ack_timeout = old->ack_timeout;
		cm->reuse_address = old->reuse_address = true;
		if (cm_bind(cm, &old->local) == 0 && cm_resolve(cm, &old->remote) == 0 &&
		    cm_connect(cm, &redial->offer) == 0) {
			*redial->cm = cm;
			cm_destroy(old);
			return;
		}
		cm_destroy(cm);
	}
	old->handler(old, &(struct cm_event){ .type = CM_UNREACHABLE, .status = -ETIMEDOUT });
}

bool redial_absorbs(struct redial *redial, const struct cm_event *event)
{
	bool nobody_listens =
		(event->type == CM_REJECTED && event->status == CM_REJECT_NO_LISTENER) ||
		(event->type == CM_UNREACHABLE && event->status == CM_DATAGRAM_NO_LISTENER);

	if (!nobody_listens || redial->delay == 0 || redial->delay > LAST_DELAY) {
		redial->delay = 0;
		return false;
	}
	timer_arm(&redial->timer, redial->delay, try_again);
	redial->delay *= 2;
	return true;
}
