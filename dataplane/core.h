/*
 * A core is one thread's event loop. Every object has one owning core, and other threads reach it
 * by posting a task there.
 *
 * One turn of the loop runs the pollers, posted tasks, ready descriptors and due timers, and then
 * transmits. A core spins while there is work and sleeps when there is none.
 */
#pragma once

#include <sys/queue.h>

#include "dataplane/base.h"

/* The control core, the poll cores and the side cores together. */
enum { CORES_MAX = 256 };

struct core;

/* Embedded in whatever it concerns. It may be posted again as soon as `run` has begun. */
struct task {
	struct task *next;
	void (*run)(struct task *task);
};

/* Called on every turn. */
struct poller {
	/* Returns whether it found work. May remove itself, but no other poller. */
	bool (*poll)(struct poller *poller);
	/*
	 * Optional. Called with true before the core sleeps, to arm a wake-up through a watch, and
	 * with false afterwards. The core polls once more in between, so nothing is missed.
	 * Returns false if it has no wake-up: the core then takes only short naps.
	 */
	bool (*set_asleep)(struct poller *poller, bool asleep);
	LIST_ENTRY(poller) link;
};

/* A descriptor in the core's epoll set. A busy core looks at these only every few microseconds. */
struct watch {
	int fd;
	void (*ready)(struct watch *watch, uint32_t events);
};

/* What the calling thread is running. `core` is NULL on a worker. */
extern __thread struct core_turn {
	struct core *core;
	unsigned int index;
	uint64_t now;
} core_turn;

static inline struct core *core_self(void)
{
	return core_turn.core;
}

/* Below CORES_MAX and different for every core, to index per-core state. */
static inline unsigned int core_self_index(void)
{
	return core_turn.index;
}

/* Monotonic time at the start of this turn. Virtual in simulations. */
static inline uint64_t core_now(void)
{
	return core_turn.now;
}

/*
 * Runs `task` on `core`. Any thread; never fails or blocks; one thread's tasks run in order.
 * A task posted to the caller's own core runs later in this turn, before transmission, which makes
 * it the way to batch work and to leave a callback before freeing something.
 */
void core_post(struct core *core, struct task *task, void (*run)(struct task *));

/* Any thread: ends the core's sleep, after work was left where one of its pollers looks. */
void core_wake(struct core *core);

/* The rest act on the calling core. */
void core_add_poller(struct poller *poller);
void core_remove_poller(struct poller *poller);

/* Adds `watch`, or changes its epoll events. Returns 0 or a negative errno. */
int core_watch(struct watch *watch, uint32_t events);
/* Call before closing the descriptor. `watch` may be freed at once. */
void core_unwatch(struct watch *watch);

/* For whoever drives a core: `cores.c`, and tests that step cores by hand. */
struct core *core_create(void);
void core_destroy(struct core *core);
unsigned int core_index(const struct core *core);
/* Makes the calling thread act as `core` at time `now`, outside a turn. */
void core_enter(struct core *core, uint64_t now);
/* Runs one turn. Returns whether it did anything. */
bool core_step(struct core *core, uint64_t now);
/* When its first timer is due, or UINT64_MAX. */
uint64_t core_next_deadline(const struct core *core);
/* Runs turns on the real clock until `core_stop`. */
void core_run(struct core *core);
/* Any thread. The core sleeps once its pollers were idle for this long; at first, 0. */
void core_set_spin(struct core *core, uint64_t spin);
/* Any thread. `core_run` may be called again afterwards. */
void core_stop(struct core *core);

/* The real monotonic clock, cheaply. */
uint64_t clock_now(void);
