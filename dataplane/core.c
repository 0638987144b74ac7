#include "dataplane/core.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/timer.h"

enum {
	EVENTS_PER_TURN = 64,
	/* Bounds a turn whose tasks keep posting tasks. */
	TASK_ROUNDS_PER_TURN = 16,
};

/* Descriptors are looked at this often, and on every turn for a while after one was ready. */
#define WATCH_INTERVAL (50 * MICROSECOND)
#define WATCH_EAGER_TIME (200 * MICROSECOND)
/* A core that is busy with frames lets that grow to this, in step with how long they were quiet. */
#define WATCH_INTERVAL_BUSY (500 * MICROSECOND)

#define NAP_SHORTEST (50 * MICROSECOND)
#define NAP_LONGEST (4 * MILLISECOND)

COUNTER(core_wakeups, "Times that a sleeping core was woken")

struct core {
	/* Written by other threads. The inbox holds the newest task first. */
	_Alignas(RTE_CACHE_LINE_SIZE) _Atomic(struct task *) inbox;
	atomic_bool asleep, stopping;
	_Atomic uint64_t spin;

	_Alignas(RTE_CACHE_LINE_SIZE) struct task *tasks;
	struct task **tasks_end;
	LIST_HEAD(, poller) pollers;
	struct timer *timers;
	unsigned int index;
	uint64_t last_polled_work;

	int epoll;
	struct watch doorbell;
	unsigned int watch_count;
	uint64_t last_watch, last_ready;
	int event_count;
	struct epoll_event events[EVENTS_PER_TURN];
};

__thread struct core_turn core_turn;

static atomic_bool index_taken[CORES_MAX];

uint64_t clock_now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static void wake(struct core *core)
{
	if (atomic_load(&core->asleep) && atomic_exchange(&core->asleep, false))
		eventfd_write(core->doorbell.fd, 1);
}

void core_wake(struct core *core)
{
	atomic_thread_fence(memory_order_seq_cst);
	wake(core);
}

void core_post(struct core *core, struct task *task, void (*run)(struct task *))
{
	task->run = run;
	if (core == core_self()) {
		task->next = NULL;
		*core->tasks_end = task;
		core->tasks_end = &task->next;
		return;
	}
	task->next = atomic_load_explicit(&core->inbox, memory_order_relaxed);
	while (!atomic_compare_exchange_weak(&core->inbox, &task->next, task))
		;
	wake(core);
}

static void collect_inbox(struct core *core)
{
	if (!atomic_load_explicit(&core->inbox, memory_order_relaxed))
		return;

	struct task *newest = atomic_exchange(&core->inbox, NULL);

	for (struct task *task = newest, *older; task; task = older) {
		older = task->next;
		task->next = *core->tasks_end;
		*core->tasks_end = task;
	}
	core->tasks_end = &newest->next;
}

static bool run_tasks(struct core *core)
{
	unsigned int round = 0;

	for (; core->tasks && round < TASK_ROUNDS_PER_TURN; round++) {
		struct task *task = core->tasks;

		core->tasks = NULL;
		core->tasks_end = &core->tasks;
		for (struct task *next; task; task = next) {
			next = task->next;
			task->run(task);
		}
	}
	return round > 0;
}

void core_add_poller(struct poller *poller)
{
	LIST_INSERT_HEAD(&core_self()->pollers, poller, link);
}

void core_remove_poller(struct poller *poller)
{
	LIST_REMOVE(poller, link);
}

static bool run_pollers(struct core *core)
{
	bool worked = false;

	for (struct poller *poller = LIST_FIRST(&core->pollers), *next; poller; poller = next) {
		next = LIST_NEXT(poller, link);
		worked |= poller->poll(poller);
	}
	return worked;
}

int core_watch(struct watch *watch, uint32_t events)
{
	struct core *core = core_self();
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (epoll_ctl(core->epoll, EPOLL_CTL_MOD, watch->fd, &event) == 0)
		return 0;
	if (epoll_ctl(core->epoll, EPOLL_CTL_ADD, watch->fd, &event) < 0)
		return -errno;
	core->watch_count++;
	return 0;
}

void core_unwatch(struct watch *watch)
{
	struct core *core = core_self();

	if (epoll_ctl(core->epoll, EPOLL_CTL_DEL, watch->fd, NULL) == 0)
		core->watch_count--;
	for (int i = 0; i < core->event_count; i++)
		if (core->events[i].data.ptr == watch)
			core->events[i].data.ptr = NULL;
}

/* `timeout` may be NULL, for none. */
static void collect_events(struct core *core, const struct timespec *timeout)
{
	core->event_count = epoll_pwait2(core->epoll, core->events, EVENTS_PER_TURN, timeout, NULL);
	core->event_count = MAX(core->event_count, 0);
}

static bool watches_are_due(const struct core *core, uint64_t now)
{
	uint64_t quiet_time = core->last_watch - core->last_ready;
	uint64_t longest = core->last_polled_work == now ? WATCH_INTERVAL_BUSY : WATCH_INTERVAL;

	return quiet_time < WATCH_EAGER_TIME ||
	       now - core->last_watch >= MIN(MAX(quiet_time / 64, WATCH_INTERVAL), longest);
}

static bool run_watches(struct core *core, uint64_t now)
{
	if (core->event_count == 0) {
		if (core->watch_count == 0 || !watches_are_due(core, now))
			return false;
		collect_events(core, &(struct timespec){ 0 });
	}

	bool any = core->event_count > 0;

	for (int i = 0; i < core->event_count; i++) {
		struct watch *watch = core->events[i].data.ptr;

		if (watch && watch != &core->doorbell)
			core->last_ready = now;
		if (watch)
			watch->ready(watch, core->events[i].events);
	}
	core->event_count = 0;
	core->last_watch = now;
	return any;
}

void core_enter(struct core *core, uint64_t now)
{
	core_turn = (struct core_turn){ .core = core, .index = core->index, .now = now };
	timer_heap = &core->timers;
}

bool core_step(struct core *core, uint64_t now)
{
	core_enter(core, now);
	collect_inbox(core);

	/* Packets come before timers: after a stall, the awaited one may have arrived. */
	bool worked = run_pollers(core);

	if (worked)
		core->last_polled_work = now;
	worked |= run_watches(core, now);
	worked |= timers_fire(now);
	worked |= run_tasks(core);
	return worked;
}

uint64_t core_next_deadline(const struct core *core)
{
	return core->timers ? core->timers->deadline : UINT64_MAX;
}

/* Returns whether every poller can wake the core. */
static bool set_pollers_asleep(struct core *core, bool asleep)
{
	bool wakeable = true;
	struct poller *poller;

	LIST_FOREACH(poller, &core->pollers, link)
		if (poller->set_asleep)
			wakeable &= poller->set_asleep(poller, asleep);
	return wakeable;
}

static void sleep_until_woken(struct core *core, uint64_t idle_time)
{
	bool wakeable = set_pollers_asleep(core, true);

	atomic_store(&core->asleep, true);
	atomic_thread_fence(memory_order_seq_cst);

	bool worked = core_step(core, clock_now()) || atomic_load(&core->stopping);

	if (!worked) {
		uint64_t now = core_now();
		uint64_t delay = MAX(core_next_deadline(core), now) - now;

		if (!wakeable)
			delay = MIN(delay, MIN(MAX(idle_time / 8, NAP_SHORTEST), NAP_LONGEST));
		collect_events(core, &(struct timespec){ .tv_sec = (time_t)(delay / SECOND),
							 .tv_nsec = (long)(delay % SECOND) });
		if (core->event_count > 0)
			count(&core_wakeups);
	}
	atomic_store(&core->asleep, false);
	set_pollers_asleep(core, false);
}

void core_set_spin(struct core *core, uint64_t spin)
{
	core->spin = spin;
}

/* Only what is polled is worth spinning for: descriptors, tasks and timers wake the core. */
void core_run(struct core *core)
{
	core->last_polled_work = clock_now();
	while (!atomic_load_explicit(&core->stopping, memory_order_relaxed)) {
		uint64_t now = clock_now();

		if (!core_step(core, now) && now - core->last_polled_work > core->spin)
			sleep_until_woken(core, now - core->last_polled_work);
	}
	atomic_store(&core->stopping, false);
}

void core_stop(struct core *core)
{
	atomic_store(&core->stopping, true);
	wake(core);
}

static void doorbell_rang(struct watch *doorbell, uint32_t events __rte_unused)
{
	eventfd_read(doorbell->fd, &(eventfd_t){ 0 });
}

struct core *core_create(void)
{
	unsigned int index = 0;

	while (index < CORES_MAX && atomic_exchange(&index_taken[index], true))
		index++;

	struct core *core =
		index < CORES_MAX ? aligned_alloc(_Alignof(struct core), sizeof(*core)) : NULL;

	if (!core) {
		error_set("cannot create more than %u cores", index);
		return NULL;
	}
	*core = (struct core){
		.tasks_end = &core->tasks,
		.index = index,
		.epoll = epoll_create1(EPOLL_CLOEXEC),
		.doorbell = { .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
			      .ready = doorbell_rang },
	};
	if (epoll_ctl(core->epoll, EPOLL_CTL_ADD, core->doorbell.fd,
		      &(struct epoll_event){ .events = EPOLLIN, .data.ptr = &core->doorbell }) <
	    0) {
		error_set("cannot create a core: %m");
		core_destroy(core);
		return NULL;
	}
	if (epoll_pwait2(core->epoll, core->events, 1, &(struct timespec){ 0 }, NULL) < 0) {
		error_set("cannot wait for events (%m): Linux 5.14 or later is needed");
		core_destroy(core);
		return NULL;
	}
	return core;
}

void core_destroy(struct core *core)
{
	if (core == core_self())
		core_turn.core = NULL;
	atomic_store(&index_taken[core->index], false);
	close(core->doorbell.fd);
	close(core->epoll);
	free(core);
}

unsigned int core_index(const struct core *core)
{
	return core->index;
}
