/* One-shot timers on the calling core. */
#pragma once

#include "dataplane/base.h"

/* All zeros is a timer that is not armed. */
struct timer {
	uint64_t deadline;
	void (*fire)(struct timer *timer);
	struct timer *child, *sibling, **referrer;
};

/* Calls `fire` once, `delay` ns from now. Replaces an earlier arming. */
void timer_arm(struct timer *timer, uint64_t delay, void (*fire)(struct timer *));
/* Harmless if it is not armed. */
void timer_cancel(struct timer *timer);

static inline bool timer_armed(const struct timer *timer)
{
	return timer->referrer != NULL;
}

/* For the core: the root of its heap, and firing what is due. Returns whether any fired. */
extern __thread struct timer **timer_heap;
bool timers_fire(uint64_t now);
