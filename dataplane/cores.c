#include "dataplane/cores.h"

#include <numa.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include <rte_launch.h>
#include <rte_lcore.h>

#include "dataplane/counter.h"
#include "dataplane/lane.h"
#include "dataplane/log.h"

/* How long a core looks for more work before it sleeps. Waking costs about 30 us. */
#define POLL_CORE_SPIN (300 * MICROSECOND)
#define OTHER_CORE_SPIN (20 * MICROSECOND)

enum { SETTLE_ROUNDS = 1000 };

struct side_core {
	struct core *core;
	pthread_t thread;
	bool in_use;
};

static struct core *control;
static struct core *pollers[CORES_MAX];
static unsigned int poller_count;
/* ThreadSanitizer cannot see that the EAL waits for an lcore. */
static sem_t stopped_pollers;
/* They end at the first that has no core. */
static struct side_core sides[CORES_MAX];

int cores_create(unsigned int poll_count)
{
	control = core_create();
	if (!control)
		return -1;
	core_enter(control, clock_now());
	if (poll_count == 0)
		pollers[poller_count++] = control;
	for (; poller_count < poll_count; poller_count++) {
		pollers[poller_count] = core_create();
		if (!pollers[poller_count])
			return -1;
	}
	return 0;
}

void cores_destroy(void)
{
	for (struct side_core *side = sides; side->core; side++) {
		core_destroy(side->core);
		*side = (struct side_core){ 0 };
	}
	for (; poller_count > 0; poller_count--)
		if (pollers[poller_count - 1] != control)
			core_destroy(pollers[poller_count - 1]);
	if (control)
		core_destroy(control);
	control = NULL;
}

static int run_poll_core(void *core)
{
	counters_join();
	core_run(core);
	return sem_post(&stopped_pollers);
}

/* Runs what the cores had posted to each other when they stopped. */
static void settle(void)
{
	bool worked = true;

	for (unsigned int round = 0; worked && round < SETTLE_ROUNDS; round++) {
		worked = false;
		for (unsigned int i = 0; i < poller_count; i++)
			worked |= core_step(pollers[i], clock_now());
		for (unsigned int i = 0; sides[i].core; i++)
			worked |= core_step(sides[i].core, clock_now());
		worked |= core_step(control, clock_now());
	}
}

void cores_keep_awake(bool awake)
{
	core_set_spin(control, OTHER_CORE_SPIN);
	for (unsigned int i = 0; i < poller_count; i++)
		core_set_spin(pollers[i], awake ? UINT64_MAX : POLL_CORE_SPIN);
}

void cores_run(bool spin)
{
	bool alone = pollers[0] == control;
	unsigned int lcore, number = 0;

	sem_init(&stopped_pollers, 0, 0);
	cores_keep_awake(spin);
	RTE_LCORE_FOREACH_WORKER(lcore)
		if (!alone && number < poller_count)
			rte_eal_remote_launch(run_poll_core, pollers[number++], lcore);
	core_run(control);

	for (unsigned int i = 0; i < number; i++)
		core_stop(pollers[i]);
	for (unsigned int i = 0; i < number; i++)
		TEMP_FAILURE_RETRY(sem_wait(&stopped_pollers));
	rte_eal_mp_wait_lcore();
	sem_destroy(&stopped_pollers);
	for (unsigned int i = 0; sides[i].core; i++) {
		core_stop(sides[i].core);
		pthread_join(sides[i].thread, NULL);
	}
	settle();
}

void cores_stop(void)
{
	core_stop(control);
}

struct core *control_core(void)
{
	return control;
}

unsigned int poll_core_count(void)
{
	return poller_count;
}

struct core *poll_core(unsigned int number)
{
	return pollers[number];
}

struct core *poll_core_next(void)
{
	static atomic_uint turn;

	return pollers[atomic_fetch_add(&turn, 1) % poller_count];
}

void thread_unpin(int numa_node)
{
	/* libnuma fills its caches without one. */
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct bitmask *cpus = numa_allocate_cpumask();

	pthread_mutex_lock(&lock);
	/* libnuma noted the process's CPUs when it was loaded, before the EAL narrowed them. */
	if (numa_node >= 0 && numa_available() == 0 && numa_node_to_cpus(numa_node, cpus) == 0)
		for (unsigned int cpu = 0; cpu < cpus->size; cpu++)
			if (!numa_bitmask_isbitset(numa_all_cpus_ptr, cpu))
				numa_bitmask_clearbit(cpus, cpu);
	if (numa_bitmask_weight(cpus) == 0)
		copy_bitmask_to_bitmask(numa_all_cpus_ptr, cpus);
	pthread_mutex_unlock(&lock);
	numa_sched_setaffinity(0, cpus);
	numa_free_cpumask(cpus);
}

static void *run_side_core(void *core)
{
	pthread_setname_np(pthread_self(), "rnic-side");
	thread_unpin(-1);
	counters_join();
	core_set_spin(core, OTHER_CORE_SPIN);
	core_run(core);
	return NULL;
}

struct core *side_core_acquire(void)
{
	struct side_core *side = sides;

	while (side->in_use)
		side++;
	if (!side->core) {
		side->core = core_create();
		if (!side->core)
			return NULL;
		if (!lanes_add_core(side->core) ||
		    pthread_create(&side->thread, NULL, run_side_core, side->core) != 0) {
			core_destroy(side->core);
			side->core = NULL;
			return NULL;
		}
	}
	side->in_use = true;
	return side->core;
}

void side_core_release(struct core *core)
{
	for (unsigned int i = 0; sides[i].core; i++)
		if (sides[i].core == core)
			sides[i].in_use = false;
}

/* A core that runs a task is not in the middle of anything else, so one round trip is enough. */
static void visit_next_core(struct task *task)
{
	struct grace *grace = container_of(task, struct grace, task);
	unsigned int stop = grace->visited++;

	if (stop < poller_count)
		core_post(pollers[stop], task, visit_next_core);
	else if (stop == poller_count)
		core_post(control, task, visit_next_core);
	else if (stop == poller_count + 1)
		core_post(grace->home, task, visit_next_core);
	else
		grace->over(grace);
}

void grace_wait(struct grace *grace, void (*over)(struct grace *))
{
	*grace = (struct grace){ .home = core_self(), .over = over };
	visit_next_core(&grace->task);
}
