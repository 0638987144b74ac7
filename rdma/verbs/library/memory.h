/*
 * Chooses how the daemon reaches registered memory.
 *
 * Adopted memory is mapped by both, at the speed of memory. That is chosen only where the program
 * cannot notice, and is given up when the program does something that would show it. Everything
 * else is foreign: the daemon reads and writes it through /proc/self/mem.
 */
#pragma once

#include "rdma/verbs/library/coverage.h"
#include "rdma/verbs/library/session.h"

/* What a region holds of the program's memory. All zeros is nothing. */
struct claim {
	struct span pages;
	/* It counts as adopted while this is the current era. */
	uint64_t era;
};

/* Takes over the mirror of a new session. */
void memory_use_mirror(struct session *session, int fd);

/* Sets the source of a COMMAND_REGISTER, and sends it. Returns 0 or a negative errno. */
int memory_register(struct session *session, struct verbs_request *request,
		    struct verbs_reply *reply, struct claim *claim);
/* Once the daemon has let go. */
void memory_release(const struct claim *claim);

void memory_before_fork(void);
void memory_after_fork(bool in_child);
