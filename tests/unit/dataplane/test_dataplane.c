/* The parts of the dataplane that need no port. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "dataplane/cores.h"
#include "dataplane/launch.h"
#include "dataplane/log.h"
#include "dataplane/prefetch.h"
#include "dataplane/timer.h"

enum { TIMERS = 200, POSTERS = 3, POSTS = 20000 };

static struct timer timers[TIMERS];
/* 0 while it is not armed. */
static uint64_t deadlines[TIMERS], last_fired;

static void check_firing(struct timer *timer)
{
	uint64_t *deadline = &deadlines[timer - timers];

	assert_in_range(*deadline, MAX(last_fired, 1), core_now());
	last_fired = *deadline;
	*deadline = 0;
}

static void timers_fire_once_in_order_and_on_time(void **state __rte_unused)
{
	unsigned short seed[3] = { 1 };
	struct core *core = core_create();

	core_enter(core, 1);
	for (int i = 0; i < 50000; i++) {
		size_t which = nrand48(seed) % TIMERS;
		uint64_t delay = 1 + nrand48(seed) % 1000, first = UINT64_MAX;

		deadlines[which] = i % 3 ? core_now() + delay : 0;
		if (deadlines[which])
			timer_arm(&timers[which], delay, check_firing);
		else
			timer_cancel(&timers[which]);
		core_step(core, core_now() + nrand48(seed) % 8);
		for (size_t j = 0; j < TIMERS; j++)
			first = deadlines[j] ? MIN(first, deadlines[j]) : first;
		assert_true(core_next_deadline(core) == first && first > core_now());
	}
	core_destroy(core);
}

static struct note {
	struct task task;
} notes[POSTERS][POSTS];
static size_t next_note[POSTERS], notes_run, notes_out_of_order;

static void run_note(struct task *task)
{
	size_t number = container_of(task, struct note, task) - &notes[0][0];

	notes_out_of_order += number % POSTS != next_note[number / POSTS]++;
	if (++notes_run == (size_t)POSTERS * POSTS)
		core_stop(core_self());
}

static void *post_notes(void *own_notes)
{
	for (size_t i = 0; i < POSTS; i++)
		core_post(control_core(), &((struct note *)own_notes)[i].task, run_note);
	return NULL;
}

/* With no spinning, a lost wake-up would hang this. */
static void a_sleeping_core_gets_every_threads_tasks_in_order(void **state __rte_unused)
{
	pthread_t posters[POSTERS];

	assert_int_equal(cores_create(0), 0);
	for (size_t i = 0; i < POSTERS; i++)
		assert_int_equal(pthread_create(&posters[i], NULL, post_notes, notes[i]), 0);
	core_run(control_core());
	for (size_t i = 0; i < POSTERS; i++)
		pthread_join(posters[i], NULL);
	assert_int_equal(notes_out_of_order, 0);
	cores_destroy();
}

static bool subnet_has(const char *subnet, const char *address)
{
	struct in6_addr ip;
	struct cidr cidr;

	assert_true(cidr_parse(subnet, &cidr) && ip_parse(address, &ip));
	return cidr_contains(&cidr, &ip);
}

static unsigned int steps_until_prefetched(void)
{
	unsigned int steps = 0;

	while (prefetch_step())
		steps++;
	return steps;
}

static void prefetching_goes_in_steps_and_keeps_the_newest(void **state __rte_unused)
{
	static _Alignas(RTE_CACHE_LINE_SIZE)
		uint8_t step[PREFETCH_STEP_LINES * RTE_CACHE_LINE_SIZE];

	prefetch_soon(step, 100);
	prefetch_soon(step + 1, 100);
	assert_int_equal(steps_until_prefetched(), 1);
	prefetch_soon(step + 1, sizeof(step) - 1);
	prefetch_soon(step, 1);
	assert_int_equal(steps_until_prefetched(), 2);
	for (int i = 0; i < 3 * PREFETCH_RANGES; i++)
		prefetch_soon(step, sizeof(step));
	assert_int_equal(steps_until_prefetched(), PREFETCH_RANGES);
}

static void subnets_hold_their_addresses_only(void **state __rte_unused)
{
	static const char *const bad[] = { "",		 "/",	       "1.2.3.4/",
					   "1.2.3.4/33", "1.2.3.4/-1", "::/129",
					   "1.2.3/8",	 "1.2.3.4/8x", "::ffff:1.2.3.4/8" };
	struct cidr cidr;

	assert_true(subnet_has("10.0.0.0/9", "10.127.0.1") &&
		    !subnet_has("10.0.0.0/9", "10.128.0.1"));
	assert_true(subnet_has("0.0.0.0/0", "1.2.3.4") && !subnet_has("0.0.0.0/0", "fd18::1"));
	assert_true(subnet_has("::/0", "fd18::1") && !subnet_has("::/0", "1.2.3.4"));
	assert_true(subnet_has("FD18::1", "fd18::1") && !subnet_has("fd18::1", "fd18::2"));
	for (size_t i = 0; i < RTE_DIM(bad); i++)
		assert_false(cidr_parse(bad[i], &cidr));
}

static void sizes_are_read_as_people_write_them(void **state __rte_unused)
{
	static const char *const good[] = { "2097152", "2048k", "2M",  "2m",
					    "2MB",     "2MiB",	"2Mi", "2 MiB" };
	static const char *const bad[] = { "", "M", "-1", "1.5G", "2X", "2MM", "99999999999T" };
	uint64_t bytes;

	for (size_t i = 0; i < RTE_DIM(good); i++)
		assert_true(parse_size(good[i], &bytes) && bytes == 2 * MIB);
	for (size_t i = 0; i < RTE_DIM(bad); i++)
		assert_false(parse_size(bad[i], &bytes));
}

static void control_characters_cannot_reach_a_terminal(void **state __rte_unused)
{
	char escaped[64];

	text_escape(escaped, sizeof(escaped), "a\n\033[2J\xc2\x9b\xc3\xa9");
	assert_string_equal(escaped, "a\\x0a\\x1b[2J\\x9b\xc3\xa9");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timers_fire_once_in_order_and_on_time),
		cmocka_unit_test(a_sleeping_core_gets_every_threads_tasks_in_order),
		cmocka_unit_test(prefetching_goes_in_steps_and_keeps_the_newest),
		cmocka_unit_test(subnets_hold_their_addresses_only),
		cmocka_unit_test(sizes_are_read_as_people_write_them),
		cmocka_unit_test(control_characters_cannot_reach_a_terminal),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
