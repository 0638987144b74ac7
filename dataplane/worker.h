/* Threads for whatever can block. */
#pragma once

#include "dataplane/core.h"

struct job {
	struct task task;
	struct core *home;
	void (*work)(struct job *job);
	void (*done)(struct job *job);
};

/*
 * Runs `work` on a worker, then `done` on the calling core. Jobs start in order and run side by
 * side. Never fails. A worker that changes its credentials must restore them.
 */
void job_submit(struct job *job, void (*work)(struct job *), void (*done)(struct job *));

/* Starts `count` threads on `numa_node` (-1: any). Returns 0, or -1 with an error. */
int workers_start(unsigned int count, int numa_node);
/* Finishes the queued jobs' `work`, then joins the threads. */
void workers_stop(void);
/* For tests that start no threads: runs one queued job's `work`. Returns false if none waits. */
bool workers_step(void);
