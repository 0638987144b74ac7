#include "nfs-offload/lock/lock.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "nfs-offload/lock/interval.h"

struct lock_range {
	struct interval interval;
	struct lock_owner *owner;
	bool exclusive;
	LIST_ENTRY(lock_range) link;
};

static struct {
	pthread_mutex_t mutex;
	/* Indexed by `exclusive`, so that a shared request never walks the shared locks. */
	struct interval *trees[2];
	uint32_t range_count;
	TAILQ_HEAD(, lock_waiter) waiters;
	uint32_t waiter_count;
	atomic_uint protocols_in_grace;
} table = {
	.mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
	.waiters = TAILQ_HEAD_INITIALIZER(table.waiters),
};

void locks_enter(void)
{
	pthread_mutex_lock(&table.mutex);
}

void locks_leave(void)
{
	pthread_mutex_unlock(&table.mutex);
}

static position_t position(const struct lock_owner *owner, uint64_t offset)
{
	return (position_t)(uintptr_t)owner->file << 64 | offset;
}

static struct lock_range *range_of(struct interval *interval)
{
	return (struct lock_range *)interval;
}

static struct lock_span span_of(const struct lock_range *range)
{
	return (struct lock_span){ (uint64_t)range->interval.first, (uint64_t)range->interval.last,
				   range->exclusive };
}

static bool is_owned_by(struct interval *interval, const void *owner)
{
	return range_of(interval)->owner == owner;
}

static bool is_foreign_to(struct interval *interval, const void *owner)
{
	return !is_owned_by(interval, owner);
}

/* Searches the locks of the kind that `span` has. */
static struct lock_range *find(const struct lock_owner *owner, struct lock_span span,
			       interval_filter *wanted)
{
	return range_of(interval_find(table.trees[span.exclusive], position(owner, span.first),
				      position(owner, span.last), wanted, owner));
}

static struct lock_range *find_own(const struct lock_owner *owner, uint64_t first, uint64_t last)
{
	if (!lock_owner_holds_any(owner))
		return NULL;
	return find(owner, (struct lock_span){ first, last, true }, is_owned_by)
		       ?: find(owner, (struct lock_span){ first, last, false }, is_owned_by);
}

static struct lock_range *range_create(struct lock_owner *owner)
{
	if (owner->account->ranges >= LOCK_RANGES_PER_CLIENT ||
	    table.range_count >= LOCK_RANGES_MAX)
		return NULL;

	struct lock_range *range = malloc(sizeof(*range));

	if (range) {
		range->owner = owner;
		owner->account->ranges++;
		table.range_count++;
	}
	return range;
}

static void range_destroy(struct lock_range *range)
{
	range->owner->account->ranges--;
	table.range_count--;
	free(range);
}

static void range_place(struct lock_range *range, struct lock_span span)
{
	range->exclusive = span.exclusive;
	range->interval.first = position(range->owner, span.first);
	range->interval.last = position(range->owner, span.last);
	interval_insert(&table.trees[span.exclusive], &range->interval);
	LIST_INSERT_HEAD(&range->owner->ranges, range, link);
}

static struct lock_span range_lift(struct lock_range *range)
{
	interval_remove(&table.trees[range->exclusive], &range->interval);
	LIST_REMOVE(range, link);
	return span_of(range);
}

/* Takes `gap` out of the owner's locks. Fails only before it has changed anything. */
static int carve(struct lock_owner *owner, struct lock_span gap)
{
	struct lock_range *range;

	while ((range = find_own(owner, gap.first, gap.last))) {
		struct lock_span old = span_of(range);
		struct lock_span before = { old.first, gap.first - 1, old.exclusive };
		struct lock_span after = { gap.last + 1, old.last, old.exclusive };
		bool keeps_before = old.first < gap.first;
		bool keeps_after = old.last > gap.last;

		if (keeps_before && keeps_after) {
			struct lock_range *second = range_create(owner);

			if (!second)
				return -ENOLCK;
			range_place(second, after);
		}
		range_lift(range);
		if (keeps_before || keeps_after)
			range_place(range, keeps_before ? before : after);
		else
			range_destroy(range);
	}
	return 0;
}

/* Grows `span` over the owner's locks of the same kind that touch its ends. */
static struct lock_span widen(const struct lock_owner *owner, struct lock_span span)
{
	uint64_t below = span.first - (span.first > 0);
	uint64_t above = span.last + (span.last < UINT64_MAX);
	const struct lock_range *low = find_own(owner, below, below);
	const struct lock_range *high = find_own(owner, above, above);

	if (low && low->exclusive == span.exclusive)
		span.first = MIN(span.first, span_of(low).first);
	if (high && high->exclusive == span.exclusive)
		span.last = MAX(span.last, span_of(high).last);
	return span;
}

static int take(struct lock_owner *owner, struct lock_span span)
{
	struct lock_range *range = range_create(owner);

	if (!range)
		return -ENOLCK;
	span = widen(owner, span);
	if (carve(owner, span) < 0) {
		range_destroy(range);
		return -ENOLCK;
	}
	range_place(range, span);
	return 0;
}

/* Serves, oldest first, those who waited for something within `freed`. */
static void serve_waiters(const void *file, struct lock_span freed)
{
	struct lock_waiter *next = TAILQ_FIRST(&table.waiters);
	struct lock_conflict conflict;

	while (next) {
		struct lock_waiter *waiter = next;
		struct lock_span span = waiter->span;

		next = TAILQ_NEXT(waiter, link);
		if (waiter->owner->file != file || span.first > freed.last ||
		    span.last < freed.first || lock_conflicts(waiter->owner, span, &conflict))
			continue;

		bool may_downgrade = !span.exclusive && lock_owner_holds_any(waiter->owner);

		if (waiter->take && take(waiter->owner, span) < 0)
			continue;
		lock_cancel_wait(waiter);
		if (waiter->take && may_downgrade) {
			freed.first = MIN(freed.first, span.first);
			freed.last = MAX(freed.last, span.last);
			next = TAILQ_FIRST(&table.waiters);
		}
		waiter->ready(waiter);
	}
}

bool lock_conflicts(const struct lock_owner *owner, struct lock_span span,
		    struct lock_conflict *conflict)
{
	const struct lock_range *range =
		find(owner, (struct lock_span){ span.first, span.last, true }, is_foreign_to);

	if (!range && span.exclusive)
		range = find(owner, (struct lock_span){ span.first, span.last, false },
			     is_foreign_to);
	if (range)
		*conflict = (struct lock_conflict){ range->owner, span_of(range) };
	return range != NULL;
}

int lock_acquire(struct lock_owner *owner, struct lock_span span, struct lock_conflict *conflict)
{
	if (lock_conflicts(owner, span, conflict))
		return -EAGAIN;

	int result = take(owner, span);

	if (result == 0 && !span.exclusive)
		serve_waiters(owner->file, span);
	return result;
}

int lock_release(struct lock_owner *owner, struct lock_span span)
{
	int result = carve(owner, span);

	if (result == 0)
		serve_waiters(owner->file, span);
	return result;
}

void lock_release_all(struct lock_owner *owner)
{
	if (lock_owner_holds_any(owner))
		lock_release(owner, (struct lock_span){ .last = UINT64_MAX });
}

int lock_wait(struct lock_waiter *waiter)
{
	struct lock_account *account = waiter->owner->account;

	if (account->waiters >= LOCK_WAITERS_PER_CLIENT || table.waiter_count >= LOCK_WAITERS_MAX)
		return -ENOLCK;
	account->waiters++;
	table.waiter_count++;
	waiter->queued = true;
	TAILQ_INSERT_TAIL(&table.waiters, waiter, link);
	return 0;
}

void lock_cancel_wait(struct lock_waiter *waiter)
{
	if (!waiter->queued)
		return;
	waiter->owner->account->waiters--;
	table.waiter_count--;
	waiter->queued = false;
	TAILQ_REMOVE(&table.waiters, waiter, link);
}

void lock_grace_begin(void)
{
	table.protocols_in_grace++;
}

void lock_grace_end(void)
{
	table.protocols_in_grace--;
}

bool lock_grace_active(void)
{
	return atomic_load_explicit(&table.protocols_in_grace, memory_order_relaxed) != 0;
}
