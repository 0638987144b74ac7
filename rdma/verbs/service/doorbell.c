/*
 * Finds the sends that an application has posted.
 *
 * A QP that has just been used is watched: its ring is polled directly, so that a send costs one
 * cache miss. Any other QP costs nothing until it sets its bit among the doorbells, and only a
 * core that has said that it sleeps is woken with a system call.
 */
#include <sys/epoll.h>

#include "dataplane/counter.h"
#include "rdma/numbers.h"
#include "rdma/verbs/service/queue_pair.h"

COUNTER(verbs_wake_ups, "Times that an application's doorbell woke a core")

enum {
	/*
	 * Sends taken from one application in a turn. That is about what the transport sends in
	 * one, so the rest wait in their rings and the daemon's copies stay in the CPU's cache.
	 */
	TURN_BUDGET = 32,
	CATCH_UP_BUDGET = 2 * QUEUE_DEPTH_MAX,
	/* With more QPs than this being watched, none stays so once its ring is empty. */
	LINGERING_MAX = 16,
};

#define LINGER_TIME (100 * MICROSECOND)

static void watch(struct app_qp *qp)
{
	struct application *app = qp->object.app;

	qp->last_send_time = core_now();
	if (qp->is_watched)
		return;
	qp->is_watched = true;
	atomic_store_explicit(&qp->signals->watched, true, memory_order_relaxed);
	TAILQ_INSERT_TAIL(&app->watched, qp, watch_link);
	app->watched_count++;
}

void doorbells_forget(struct app_qp *qp)
{
	if (!qp->is_watched)
		return;
	qp->is_watched = false;
	TAILQ_REMOVE(&qp->object.app->watched, qp, watch_link);
	qp->object.app->watched_count--;
}

/* Returns how many sends have slipped in. If any have, the QP stays watched. */
static unsigned int stop_watching(struct app_qp *qp, unsigned int budget)
{
	atomic_store_explicit(&qp->signals->watched, false, memory_order_relaxed);
	/* Pairs with the fence after posting: either we see the send, or it rings. */
	atomic_thread_fence(memory_order_seq_cst);

	unsigned int taken = work_take_sends(qp, budget);

	if (taken > 0)
		atomic_store_explicit(&qp->signals->watched, true, memory_order_relaxed);
	else
		doorbells_forget(qp);
	return taken;
}

static void prefetch_turn(const struct app_qp *qp)
{
	const uint8_t *after = (const uint8_t *)TAILQ_NEXT(qp, watch_link);

	qp_prefetch(qp->qp);
	for (unsigned int i = 0; i < TURN_BUDGET; i++)
		__builtin_prefetch(ring_entry(&qp->sends, qp->sends.next + i));
	for (size_t at = 0; after && at < offsetof(struct app_qp, receives); at += LINE_BYTES)
		__builtin_prefetch(after + at);
}

/* Gives the first watched QP its turn, and puts it last. Returns how many sends it had. */
static unsigned int serve_first(struct application *app, unsigned int budget)
{
	struct app_qp *qp = TAILQ_FIRST(&app->watched), *next = TAILQ_NEXT(qp, watch_link);

	if (next) {
		TAILQ_REMOVE(&app->watched, qp, watch_link);
		TAILQ_INSERT_TAIL(&app->watched, qp, watch_link);
	}

	if (next && app->watched_count > LINGERING_MAX)
		prefetch_turn(next);

	unsigned int taken = work_take_sends(qp, budget);

	if (taken > 0)
		qp->last_send_time = core_now();
	else if (app->asleep || app->watched_count > LINGERING_MAX ||
		 core_now() - qp->last_send_time > LINGER_TIME)
		return stop_watching(qp, budget);
	return taken;
}

static inline uint64_t take_bits(_Atomic uint64_t *word)
{
	return atomic_load_explicit(word, memory_order_relaxed) ? atomic_exchange(word, 0) : 0;
}

static void answer_word(struct application *app, uint32_t word)
{
	for (uint64_t bits = take_bits(&app->doorbells->qps[word]); bits; bits &= bits - 1) {
		struct app_qp *qp = object_at(app, OBJECT_QP, word * WORD_BITS + rte_bsf64(bits));

		if (qp) {
			watch(qp);
			work_flush_receives(qp);
		}
	}
}

static bool take_work(struct application *app, unsigned int budget)
{
	bool worked = false;

	for (uint32_t i = 0; i < RTE_DIM(app->doorbells->words); i++)
		for (uint64_t bits = take_bits(&app->doorbells->words[i]); bits; bits &= bits - 1)
			answer_word(app, i * WORD_BITS + rte_bsf64(bits));

	unsigned int unserved = app->watched_count;

	for (unsigned int spent = 0; unserved > 0 && spent < budget; unserved--) {
		unsigned int taken = serve_first(app, budget);

		worked |= taken > 0;
		spent += MAX(taken, 1);
	}
	if (!STAILQ_EMPTY(&app->unannounced))
		cqs_announce(app);
	return worked || unserved > 0;
}

static bool poll_rings(struct poller *poller)
{
	return take_work(container_of(poller, struct application, poller), TURN_BUDGET);
}

void doorbells_catch_up(struct application *app)
{
	take_work(app, CATCH_UP_BUDGET);
}

/* The poll that follows this stops watching every QP, so that each of them will ring. */
static bool set_asleep(struct poller *poller, bool asleep)
{
	struct application *app = container_of(poller, struct application, poller);

	app->asleep = asleep;
	app->doorbells->asleep = asleep;
	atomic_thread_fence(memory_order_seq_cst);
	return true;
}

/* The descriptor is never read: the application shares it, and could make a read block. */
static void woken(struct watch *wake_up __rte_unused, uint32_t events __rte_unused)
{
	count(&verbs_wake_ups);
}

int doorbells_attach(struct application *app)
{
	app->poller = (struct poller){ .poll = poll_rings, .set_asleep = set_asleep };
	app->wake_up.ready = woken;
	set_asleep(&app->poller, false);
	core_add_poller(&app->poller);
	return core_watch(&app->wake_up, EPOLLIN | EPOLLET);
}

void doorbells_detach(struct application *app)
{
	core_remove_poller(&app->poller);
	core_unwatch(&app->wake_up);
}
