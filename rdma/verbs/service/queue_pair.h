/* An application's queue pairs and shared receive queues. */
#pragma once

#include "rdma/verbs/service/cq.h"
#include "rdma/verbs/service/domain.h"

struct app_srq {
	struct object object;
	struct ring ring;
	/* An event is due when fewer receives than this are left. */
	uint32_t limit;
	struct app_pd *pd;
	struct channel *async_channel;
};

/* The requests that the transport has, oldest first. */
STAILQ_HEAD(requests, request);

struct app_qp {
	struct object object;
	struct qp *qp;
	struct ring sends;
	uint32_t sends_done;
	bool is_watched;
	struct requests sending;
	struct app_cq *send_cq;
	uint64_t last_send_time;
	TAILQ_ENTRY(app_qp) watch_link;
	struct qp_signals *signals;

	/* Unused with an SRQ. */
	struct ring receives;
	struct app_srq *srq;
	struct requests receiving;
	struct app_cq *receive_cq;

	struct app_pd *pd;
	struct channel *async_channel;
	uint64_t charged_bytes;
	LIST_HEAD(, membership) groups;
};

/* queue_pair.c */

command_step srq_create, srq_arm, srq_query;
void srq_destroy(struct object *object);

command_step queue_pair_create, queue_pair_check_change, queue_pair_modify, queue_pair_query;
command_step queue_pair_join, queue_pair_leave;
void queue_pair_destroy(struct object *object);

/* work.c: between the rings and the transport. */

extern const struct qp_ops work_ops;

void work_init(struct application *app);
/* The most that the daemon needs for one send request. */
size_t work_request_bytes(void);
/* Gives the transport up to `budget` sends. Returns how many. */
unsigned int work_take_sends(struct app_qp *qp, unsigned int budget);
void work_flush_receives(struct app_qp *qp);
/* Drops all work, once the transport has forgotten it. Returns the receives that it had taken. */
uint32_t work_forget(struct app_qp *qp);

/* doorbell.c: which send rings to look at. */

/* On the owner, when the application arrives there and when it leaves. */
int doorbells_attach(struct application *app);
void doorbells_detach(struct application *app);
/* Takes what has been posted, so that a command comes after the work posted before it. */
void doorbells_catch_up(struct application *app);
void doorbells_forget(struct app_qp *qp);
