#include "nfs-offload/lock/lock.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "nfs-offload/lock/interval.h"
#include "nfs-offload/lock/tree.h"

struct lock_range {
	struct interval interval;
	struct lock_owner *owner;
	bool exclusive;
	LIST_ENTRY(lock_range) link;
};

/* Exists while the file has a lock or a waiter. */
struct locked_file {
	struct fs_id id;
	/* Indexed by `exclusive`, so that a shared request never walks the shared locks. */
	struct interval *trees[2];
	TAILQ_HEAD(, lock_waiter) waiters;
};

static struct {
	pthread_mutex_t mutex;
	void *files;
	uint32_t range_count;
	uint32_t waiter_count;
	atomic_uint protocols_in_grace;
} table = { .mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP };

void locks_enter(void)
{
	pthread_mutex_lock(&table.mutex);
}

void locks_leave(void)
{
	pthread_mutex_unlock(&table.mutex);
}

int compare_file_ids(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct fs_id));
}

static struct locked_file *file_find(const struct lock_owner *owner)
{
	return tree_find(&table.files, compare_file_ids, &owner->file);
}

static void file_forget_if_unused(struct locked_file *file)
{
	if (!file->trees[false] && !file->trees[true] && TAILQ_EMPTY(&file->waiters))
		tree_free(&table.files, compare_file_ids, file);
}

static struct lock_range *range_of(struct interval *interval)
{
	return (struct lock_range *)interval;
}

static struct lock_span span_of(const struct lock_range *range)
{
	return (struct lock_span){ range->interval.first, range->interval.last, range->exclusive };
}

static bool is_owned_by(struct interval *interval, const void *owner)
{
	return range_of(interval)->owner == owner;
}

static bool is_foreign_to(struct interval *interval, const void *owner)
{
	return !is_owned_by(interval, owner);
}

static struct lock_range *find(const struct locked_file *file, bool exclusive, uint64_t first,
			       uint64_t last, interval_filter *wanted,
			       const struct lock_owner *owner)
{
	return range_of(interval_find(file->trees[exclusive], first, last, wanted, owner));
}

static struct lock_range *find_own(const struct locked_file *file, const struct lock_owner *owner,
				   uint64_t first, uint64_t last)
{
	if (!lock_owner_holds_any(owner))
		return NULL;

	struct lock_range *range = find(file, true, first, last, is_owned_by, owner);

	return range ? range : find(file, false, first, last, is_owned_by, owner);
}

static bool find_conflict(const struct locked_file *file, const struct lock_owner *owner,
			  struct lock_span span, struct lock_conflict *conflict)
{
	const struct lock_range *range =
		find(file, true, span.first, span.last, is_foreign_to, owner);

	if (!range && span.exclusive)
		range = find(file, false, span.first, span.last, is_foreign_to, owner);
	if (range)
		*conflict = (struct lock_conflict){ range->owner, span_of(range) };
	return range != NULL;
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

static void range_place(struct locked_file *file, struct lock_range *range, struct lock_span span)
{
	range->exclusive = span.exclusive;
	range->interval.first = span.first;
	range->interval.last = span.last;
	interval_insert(&file->trees[span.exclusive], &range->interval);
	LIST_INSERT_HEAD(&range->owner->ranges, range, link);
}

static void range_lift(struct locked_file *file, struct lock_range *range)
{
	interval_remove(&file->trees[range->exclusive], &range->interval);
	LIST_REMOVE(range, link);
}

/* Takes `gap` out of the owner's locks. Fails only before it has changed anything. */
static int carve(struct locked_file *file, struct lock_owner *owner, struct lock_span gap)
{
	struct lock_range *range;

	while ((range = find_own(file, owner, gap.first, gap.last))) {
		struct lock_span old = span_of(range);
		struct lock_span before = { old.first, gap.first - 1, old.exclusive };
		struct lock_span after = { gap.last + 1, old.last, old.exclusive };
		bool keeps_before = old.first < gap.first;
		bool keeps_after = old.last > gap.last;

		if (keeps_before && keeps_after) {
			struct lock_range *second = range_create(owner);

			if (!second)
				return -ENOLCK;
			range_place(file, second, after);
		}
		range_lift(file, range);
		if (keeps_before || keeps_after)
			range_place(file, range, keeps_before ? before : after);
		else
			range_destroy(range);
	}
	return 0;
}

/* Grows `span` over the owner's locks of the same kind that touch its ends. */
static struct lock_span widen(const struct locked_file *file, const struct lock_owner *owner,
			      struct lock_span span)
{
	uint64_t below = span.first - (span.first > 0);
	uint64_t above = span.last + (span.last < UINT64_MAX);
	const struct lock_range *low = find_own(file, owner, below, below);
	const struct lock_range *high = find_own(file, owner, above, above);

	if (low && low->exclusive == span.exclusive)
		span.first = MIN(span.first, span_of(low).first);
	if (high && high->exclusive == span.exclusive)
		span.last = MAX(span.last, span_of(high).last);
	return span;
}

static int take(struct locked_file *file, struct lock_owner *owner, struct lock_span span)
{
	struct lock_range *range = range_create(owner);

	if (!range)
		return -ENOLCK;
	span = widen(file, owner, span);
	if (carve(file, owner, span) < 0) {
		range_destroy(range);
		return -ENOLCK;
	}
	range_place(file, range, span);
	return 0;
}

static void dequeue(struct locked_file *file, struct lock_waiter *waiter)
{
	waiter->owner->account->waiters--;
	table.waiter_count--;
	waiter->queued = false;
	TAILQ_REMOVE(&file->waiters, waiter, link);
}

/* Serves, oldest first, those who waited for something within `freed`. */
static void serve_waiters(struct locked_file *file, struct lock_span freed)
{
	struct lock_waiter *next = TAILQ_FIRST(&file->waiters);
	struct lock_conflict conflict;

	while (next) {
		struct lock_waiter *waiter = next;
		struct lock_span span = waiter->span;

		next = TAILQ_NEXT(waiter, link);
		if (span.first > freed.last || span.last < freed.first ||
		    find_conflict(file, waiter->owner, span, &conflict))
			continue;

		bool may_downgrade = !span.exclusive && lock_owner_holds_any(waiter->owner);

		if (waiter->take && take(file, waiter->owner, span) < 0)
			continue;
		dequeue(file, waiter);
		if (waiter->take && may_downgrade) {
			freed.first = MIN(freed.first, span.first);
			freed.last = MAX(freed.last, span.last);
			next = TAILQ_FIRST(&file->waiters);
		}
		waiter->ready(waiter);
	}
}

bool lock_conflicts(const struct lock_owner *owner, struct lock_span span,
		    struct lock_conflict *conflict)
{
	const struct locked_file *file = file_find(owner);

	return file && find_conflict(file, owner, span, conflict);
}

int lock_acquire(struct lock_owner *owner, struct lock_span span, struct lock_conflict *conflict)
{
	struct locked_file *file = tree_find_or_add(&table.files, compare_file_ids, &owner->file,
						    sizeof(owner->file), sizeof(*file));

	if (!file)
		return -ENOLCK;
	if (find_conflict(file, owner, span, conflict))
		return -EAGAIN;

	int result = take(file, owner, span);

	if (result == 0 && !span.exclusive)
		serve_waiters(file, span);
	file_forget_if_unused(file);
	return result;
}

int lock_release(struct lock_owner *owner, struct lock_span span)
{
	if (!lock_owner_holds_any(owner))
		return 0;

	struct locked_file *file = file_find(owner);
	int result = carve(file, owner, span);

	if (result == 0)
		serve_waiters(file, span);
	file_forget_if_unused(file);
	return result;
}

void lock_release_all(struct lock_owner *owner)
{
	lock_release(owner, (struct lock_span){ .last = UINT64_MAX });
}

bool lock_owner_holds_part_of(const struct lock_owner *owner, struct lock_span span)
{
	return find_own(file_find(owner), owner, span.first, span.last);
}

int lock_wait(struct lock_waiter *waiter)
{
	struct lock_account *account = waiter->owner->account;
	struct locked_file *file = file_find(waiter->owner);

	if (!file || account->waiters >= LOCK_WAITERS_PER_CLIENT ||
	    table.waiter_count >= LOCK_WAITERS_MAX)
		return -ENOLCK;
	account->waiters++;
	table.waiter_count++;
	waiter->queued = true;
	if (TAILQ_EMPTY(&file->waiters))
		TAILQ_INIT(&file->waiters);
	TAILQ_INSERT_TAIL(&file->waiters, waiter, link);
	return 0;
}

void lock_cancel_wait(struct lock_waiter *waiter)
{
	if (!waiter->queued)
		return;

	struct locked_file *file = file_find(waiter->owner);

	dequeue(file, waiter);
	file_forget_if_unused(file);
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
