/*
 * Ports on one switch, in memory and on a virtual clock. The cores, the ports and RoCE are the code
 * that ships; only the wire, the time and the random numbers are made up, so a seed replays
 * exactly.
 */
#pragma once

#include "dataplane/cores.h"
#include "dataplane/port.h"

enum { NETWORK_FRAME_MAX = 9216 };

struct network_frame {
	/* The sender's port number. */
	unsigned int from;
	size_t length;
	uint8_t bytes[NETWORK_FRAME_MAX];
};

/* May be changed at any time. All zeros is a perfect network. */
extern struct network_faults {
	/* The chance for each frame. A chained frame arrives in several buffers. */
	double loss, duplication, reordering, damage, chaining;
	/* The switch's queue to each port, in frames; 0 for no limit. Links carry 100 Gb/s. */
	unsigned int queue_limit;
	/* The longest that a worker's job keeps the next one waiting. */
	uint32_t job_time;
	/* Sees, and may change, each frame that a port sends. Returns false to drop it. */
	bool (*filter)(struct network_frame *frame);
} network_faults;

/* Once per process. The caller then acts as the control core. Exits on failure. */
void network_start(unsigned int ports, unsigned int poll_cores, unsigned int mtu);
/* In two steps, since slabs and services go in between. */
void network_close_ports(void);
void network_stop(void);

/* Seeds the faults, `network_random` and every identifier that the engine draws. */
void network_seed(uint64_t seed);
/* Below `limit`. */
uint32_t network_random(uint32_t limit);

/* Port N has 198.18.0.N+1 and fd18::N+1. */
struct in6_addr network_address(unsigned int port, bool ipv6);
/* Where `connection_open` starts from. At first, the last port. */
void network_set_calling_port(unsigned int port);

/* Acts as `core` until the next step. */
void network_enter(struct core *core);
/*
 * Gives every core a turn, runs one worker job and moves the frames. With nothing to do, the clock
 * skips ahead, by `skip_max` at most. The caller then acts as the control core. Returns whether
 * anything was done.
 */
bool network_step(uint64_t skip_max);
void network_run_for(uint64_t time);
/* Moves the clock on, as if the whole machine had stood still. */
void network_skip(uint64_t time);
/* Keeps the next job waiting for this much longer. */
void network_occupy_workers(uint64_t time);

/* Steps until `condition` holds or `time` has passed, and gives its last value. */
#define network_run_until(condition, time)                                                         \
	({                                                                                         \
		uint64_t end_ = core_now() + (time);                                               \
		while (!(condition) && core_now() < end_)                                          \
			network_step(end_ - core_now());                                           \
		(bool)(condition);                                                                 \
	})

/* Puts a frame on the wire, for the port that has its destination MAC, past all faults. */
void network_inject(const struct network_frame *frame);
/* Whether every frame buffer is back in its pool. */
bool network_pools_are_full(void);
