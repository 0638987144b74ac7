#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "nfs-offload/lock/lock.h"

#include <cmocka.h>

enum { OWNERS = 6, FILES = 2, BYTES = 48 };
enum held { FREE, SHARED, EXCLUSIVE };

static struct lock_account accounts[OWNERS];
static struct lock_owner owners[OWNERS];
static struct lock_conflict conflict;
static unsigned int wakes;

static struct lock_span shared(uint64_t first, uint64_t last)
{
	return (struct lock_span){ first, last, false };
}

static struct lock_span exclusive(uint64_t first, uint64_t last)
{
	return (struct lock_span){ first, last, true };
}

static void acquire(int owner, struct lock_span span)
{
	assert_int_equal(lock_acquire(&owners[owner], span, &conflict), 0);
}

static void count_wake(struct lock_waiter *waiter __rte_unused)
{
	wakes++;
}

static void wait_for(struct lock_waiter *waiter, int owner, struct lock_span span, bool take)
{
	*waiter = (struct lock_waiter){
		.owner = &owners[owner], .span = span, .take = take, .ready = count_wake
	};
	assert_int_equal(lock_acquire(waiter->owner, span, &conflict), -EAGAIN);
	assert_int_equal(lock_wait(waiter), 0);
}

static int set_up(void **state __rte_unused)
{
	for (int i = 0; i < OWNERS; i++)
		owners[i] = (struct lock_owner){ .account = &accounts[i] };
	wakes = 0;
	return 0;
}

static int tear_down(void **state __rte_unused)
{
	for (int i = 0; i < OWNERS; i++) {
		lock_release_all(&owners[i]);
		assert_int_equal(accounts[i].ranges, 0);
		assert_int_equal(accounts[i].waiters, 0);
	}
	return 0;
}

static bool model_conflicts(uint8_t model[OWNERS][BYTES], int asker, struct lock_span span)
{
	for (int other = 0; other < OWNERS; other++)
		for (uint64_t at = span.first; at <= span.last; at++)
			if (other != asker &&
			    owners[other].file.inode == owners[asker].file.inode &&
			    model[other][at] > (span.exclusive ? FREE : SHARED))
				return true;
	return false;
}

static unsigned int model_runs(const uint8_t held[BYTES])
{
	unsigned int runs = 0;

	for (int at = 0; at < BYTES; at++)
		runs += held[at] != FREE && (at == 0 || held[at] != held[at - 1]);
	return runs;
}

static void agrees_with_a_byte_map(void **state __rte_unused)
{
	uint8_t model[OWNERS][BYTES] = { 0 };
	unsigned short seed[3] = { 1, 2, 3 };

	for (int i = 0; i < OWNERS; i++)
		owners[i].file.inode = i % FILES;
	for (int step = 0; step < 100000; step++) {
		int who = (int)(nrand48(seed) % OWNERS);
		enum held kind = nrand48(seed) % 3;
		uint64_t first = nrand48(seed) % BYTES;
		uint64_t last = first + nrand48(seed) % MIN(BYTES - first, 12);
		struct lock_span span = { first, last, kind == EXCLUSIVE };
		bool refused = kind != FREE && model_conflicts(model, who, span);

		assert_int_equal(kind == FREE ? lock_release(&owners[who], span)
					      : lock_acquire(&owners[who], span, &conflict),
				 refused ? -EAGAIN : 0);
		for (uint64_t at = first; at <= last && !refused; at++)
			model[who][at] = kind;
		assert_int_equal(accounts[who].ranges, model_runs(model[who]));
	}
}

static void a_conflict_names_the_merged_lock(void **state __rte_unused)
{
	acquire(0, exclusive(0, 9));
	acquire(0, exclusive(10, UINT64_MAX));
	assert_true(lock_conflicts(&owners[1], shared(UINT64_MAX, UINT64_MAX), &conflict));
	assert_ptr_equal(conflict.owner, &owners[0]);
	assert_int_equal(conflict.span.first, 0);
	assert_int_equal(conflict.span.last, UINT64_MAX);
}

static void waiters_are_served_oldest_first(void **state __rte_unused)
{
	struct lock_waiter waiters[3];

	acquire(0, exclusive(0, 9));
	for (int i = 0; i < 3; i++)
		wait_for(&waiters[i], i + 1, exclusive(5, 5), true);
	lock_cancel_wait(&waiters[1]);
	assert_int_equal(lock_release(&owners[0], shared(0, 4)), 0);
	assert_int_equal(wakes, 0);
	lock_release_all(&owners[0]);
	assert_true(lock_owner_holds_any(&owners[1]) && waiters[2].queued);
	lock_release_all(&owners[1]);
	assert_true(lock_owner_holds_any(&owners[3]) && !lock_owner_holds_any(&owners[2]));
	assert_int_equal(wakes, 2);
}

static void a_granted_downgrade_serves_an_older_waiter(void **state __rte_unused)
{
	struct lock_waiter reader, downgrader;

	acquire(0, exclusive(0, 0));
	acquire(1, exclusive(1, 1));
	wait_for(&reader, 2, shared(1, 1), false);
	wait_for(&downgrader, 1, shared(0, 1), true);
	acquire(0, shared(0, 0));
	assert_int_equal(wakes, 2);
	assert_false(lock_owner_holds_any(&owners[2]));
}

static void a_client_at_its_limit_changes_nothing_and_starves_nobody(void **state __rte_unused)
{
	for (uint64_t i = 0; i < LOCK_RANGES_PER_CLIENT; i++)
		acquire(0, exclusive(4 * i, 4 * i + 2));
	assert_int_equal(lock_acquire(&owners[0], shared(3, 3), &conflict), -ENOLCK);
	assert_int_equal(lock_release(&owners[0], shared(1, 1)), -ENOLCK);
	assert_true(lock_conflicts(&owners[1], shared(1, 1), &conflict));
	acquire(1, exclusive(3, 3));
}

static void waiters_are_bounded(void **state __rte_unused)
{
	static struct lock_waiter waiters[LOCK_WAITERS_PER_CLIENT];
	struct lock_waiter extra = { .owner = &owners[1] };

	acquire(0, exclusive(0, 0));
	for (size_t i = 0; i < RTE_DIM(waiters); i++)
		wait_for(&waiters[i], 1, shared(0, 0), false);
	assert_int_equal(lock_wait(&extra), -ENOLCK);
	lock_release_all(&owners[0]);
	assert_int_equal(wakes, RTE_DIM(waiters));
}

static void grace_lasts_while_either_protocol_waits(void **state __rte_unused)
{
	lock_grace_begin();
	lock_grace_begin();
	lock_grace_end();
	assert_true(lock_grace_active());
	lock_grace_end();
	assert_false(lock_grace_active());
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(agrees_with_a_byte_map),
		TEST(a_conflict_names_the_merged_lock),
		TEST(waiters_are_served_oldest_first),
		TEST(a_granted_downgrade_serves_an_older_waiter),
		TEST(a_client_at_its_limit_changes_nothing_and_starves_nobody),
		TEST(waiters_are_bounded),
		TEST(grace_lasts_while_either_protocol_waits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
