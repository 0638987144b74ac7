/* The process's cores and their roles. */
#pragma once

#include "dataplane/core.h"

/*
 * Creates the control core and `poll_count` poll cores; with 0, the control core polls too.
 * The caller then acts as the control core. Returns 0, or -1 with an error.
 */
int cores_create(unsigned int poll_count);
void cores_destroy(void);

/*
 * Runs the poll cores on the EAL's worker lcores and the control core on this thread, until
 * `cores_stop`. With `spin`, poll cores never sleep.
 */
void cores_run(bool spin);
/* Changes that choice. */
void cores_keep_awake(bool awake);
/* Any thread. */
void cores_stop(void);

struct core *control_core(void);
/* At least 1. */
unsigned int poll_core_count(void);
struct core *poll_core(unsigned int number);
/* Each poll core in turn, to spread new connections. Any thread. */
struct core *poll_core_next(void);

/*
 * A side core has an unpinned thread of its own and may block, for instance on an application's
 * paged-out memory. It can own QPs like a poll core. Control core only; NULL when none is left.
 */
struct core *side_core_acquire(void);
/* The core must own nothing any more. It is kept for the next caller. */
void side_core_release(struct core *core);

/* Frees a new thread from its creator's CPU, to run anywhere on `numa_node` (-1: any). */
void thread_unpin(int numa_node);

struct grace {
	struct task task;
	struct core *home;
	unsigned int visited;
	void (*over)(struct grace *grace);
};

/*
 * Calls `over` on this core once the control core and every poll core have finished the turn that
 * they are in, so that what they read without a lock can be freed.
 */
void grace_wait(struct grace *grace, void (*over)(struct grace *));
