/* The timers of a core form a pairing heap: arming is constant time and allocates nothing. */
#include "dataplane/timer.h"

#include "dataplane/core.h"

__thread struct timer **timer_heap;

static void set_link(struct timer **link, struct timer *timer)
{
	*link = timer;
	if (timer)
		timer->referrer = link;
}

/* Joins two heaps. The result's sibling and referrer are the caller's to set. */
static struct timer *meld(struct timer *a, struct timer *b)
{
	if (!a || !b)
		return a ? a : b;

	struct timer *parent = b->deadline < a->deadline ? b : a;
	struct timer *child = parent == a ? b : a;

	set_link(&child->sibling, parent->child);
	set_link(&parent->child, child);
	return parent;
}

/* Joins a list of siblings in two passes, which is what keeps the heap shallow. */
static struct timer *meld_siblings(struct timer *first)
{
	struct timer *pairs = NULL, *all = NULL;

	while (first) {
		struct timer *second = first->sibling;
		struct timer *rest = second ? second->sibling : NULL;
		struct timer *pair = meld(first, second);

		pair->sibling = pairs;
		pairs = pair;
		first = rest;
	}
	for (struct timer *next; pairs; pairs = next) {
		next = pairs->sibling;
		all = meld(all, pairs);
	}
	return all;
}

static void add_to_heap(struct timer *timer)
{
	struct timer *root = meld(*timer_heap, timer);

	if (root)
		root->sibling = NULL;
	set_link(timer_heap, root);
}

void timer_cancel(struct timer *timer)
{
	if (!timer_armed(timer))
		return;
	set_link(timer->referrer, timer->sibling);
	add_to_heap(meld_siblings(timer->child));
	timer->child = timer->sibling = NULL;
	timer->referrer = NULL;
}

void timer_arm(struct timer *timer, uint64_t delay, void (*fire)(struct timer *))
{
	timer_cancel(timer);
	/* Never in this turn, so that a timer which arms itself cannot hold the core. */
	timer->deadline = core_now() + MAX(delay, 1);
	timer->fire = fire;
	add_to_heap(timer);
}

bool timers_fire(uint64_t now)
{
	bool fired = false;

	while (*timer_heap && (*timer_heap)->deadline <= now) {
		struct timer *timer = *timer_heap;

		timer_cancel(timer);
		timer->fire(timer);
		fired = true;
	}
	return fired;
}
