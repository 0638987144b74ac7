#include "dataplane/worker.h"

#include <errno.h>
#include <pthread.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/log.h"

enum { WORKERS_MAX = 64 };

struct worker {
	pthread_t thread;
	pthread_cond_t called;
	/* The most recently idle worker is called first, since its CPU cache is warm. */
	struct worker *next_idle;
	bool idle;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct task *queue, **queue_end = &queue;
static struct worker workers[WORKERS_MAX], *idle_workers;
static unsigned int worker_count;
static int workers_node;
static bool stopping;

/* With the lock held. The caller signals the worker, best after unlocking. */
static struct worker *take_idle_worker(void)
{
	struct worker *worker = idle_workers;

	if (worker) {
		idle_workers = worker->next_idle;
		worker->idle = false;
	}
	return worker;
}

void job_submit(struct job *job, void (*work)(struct job *), void (*done)(struct job *))
{
	*job = (struct job){ .home = core_self(), .work = work, .done = done };
	pthread_mutex_lock(&lock);
	*queue_end = &job->task;
	queue_end = &job->task.next;

	struct worker *worker = take_idle_worker();

	pthread_mutex_unlock(&lock);
	if (worker)
		pthread_cond_signal(&worker->called);
}

static void finish_job(struct task *task)
{
	struct job *job = container_of(task, struct job, task);

	job->done(job);
}

/* With the lock held, which it lets go of meanwhile. */
static bool run_one_job(void)
{
	if (!queue)
		return false;

	struct job *job = container_of(queue, struct job, task);

	queue = queue->next;
	if (!queue)
		queue_end = &queue;
	pthread_mutex_unlock(&lock);
	job->work(job);
	core_post(job->home, &job->task, finish_job);
	pthread_mutex_lock(&lock);
	return true;
}

bool workers_step(void)
{
	struct core *core = core_turn.core;

	core_turn.core = NULL;
	pthread_mutex_lock(&lock);

	bool ran = run_one_job();

	pthread_mutex_unlock(&lock);
	core_turn.core = core;
	return ran;
}

static void *run_worker(void *argument)
{
	struct worker *self = argument;

	pthread_setname_np(pthread_self(), "rnic-worker");
	thread_unpin(workers_node);
	counters_join();
	pthread_mutex_lock(&lock);
	while (queue || !stopping) {
		if (run_one_job())
			continue;
		self->idle = true;
		self->next_idle = idle_workers;
		idle_workers = self;
		while (self->idle)
			pthread_cond_wait(&self->called, &lock);
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

int workers_start(unsigned int count, int numa_node)
{
	workers_node = numa_node;
	stopping = false;
	for (; worker_count < MIN(count, WORKERS_MAX); worker_count++) {
		struct worker *worker = &workers[worker_count];

		*worker = (struct worker){ .called = PTHREAD_COND_INITIALIZER };
		errno = pthread_create(&worker->thread, NULL, run_worker, worker);
		if (errno)
			return error_set("cannot start a worker thread: %m");
	}
	return 0;
}

void workers_stop(void)
{
	pthread_mutex_lock(&lock);
	stopping = true;
	while (idle_workers)
		pthread_cond_signal(&take_idle_worker()->called);
	pthread_mutex_unlock(&lock);
	for (; worker_count > 0; worker_count--)
		pthread_join(workers[worker_count - 1].thread, NULL);
}
