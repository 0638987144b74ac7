#include "tests/unit/rpc/world.h"

#include <err.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "nfs-offload/rpc/link.h"
#include "tests/sim/network.h"

enum { COUNTERS_MAX = 512 };

struct endpoint rdma_server, socket_server;

static struct slab *slab;
static uint64_t counts_at_start[COUNTERS_MAX];
static bool stopped;

/* The sockets get a loopback interface of their own. */
static void isolate(void)
{
	struct ifreq up = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd = unshare(CLONE_NEWNET) ? -1 : socket(AF_INET, SOCK_DGRAM, 0);

	if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &up))
		err(EXIT_FAILURE, "cannot make a network namespace (this test needs root)");
	close(fd);
}

int world_start(void **state)
{
	(void)state;
	isolate();
	network_start(2, 2, 9000);
	slab = slab_create(64 * MIB, sizeof(struct page), -1);
	rdma_server = (struct endpoint){ network_address(0, false), 20049 };
	socket_server.port = 2049;
	return slab && ip_parse("127.0.0.1", &socket_server.ip) ? 0 : -1;
}

int world_stop(void **state)
{
	(void)state;
	network_close_ports();
	slab_destroy(slab);
	network_stop();
	return 0;
}

int world_create(void **state)
{
	(void)state;
	for (const struct counter *counter = counters_first(); counter; counter = counter->next) {
		assert_true(counter->slot < COUNTERS_MAX);
		counts_at_start[counter->slot] = counter_total(counter);
	}
	program_reset(slab);
	assert_int_equal(rpc_start(), 0);
	assert_non_null(rpc_listen(RPC_RDMA, &rdma_server, test_programs));
	assert_non_null(rpc_listen(RPC_TCP, &socket_server, test_programs));
	assert_non_null(rpc_listen(RPC_UDP, &socket_server, test_programs));
	return 0;
}

static void on_stopped(void)
{
	stopped = true;
}

int world_destroy(void **state)
{
	(void)state;
	cut_wire(false);
	program_release();
	settle();
	stopped = false;
	rpc_stop(on_stopped);
	let_pass(SECOND);
	assert_true(stopped);
	for (unsigned int i = 0; i < CORES_MAX; i++)
		assert_int_equal(rpc_cores[i].calls.taken + rpc_cores[i].stream_buffers.taken, 0);
	assert_int_equal(slab_free_count(slab), slab_page_count(slab));
	rpc_free();
	return 0;
}

/* Cores look at their sockets only now and then, so the clock must not skip too far at once. */
static void run_for(uint64_t time, uint64_t skip_max)
{
	for (uint64_t end = core_now() + time; core_now() < end;)
		network_step(skip_max);
}

void settle(void)
{
	run_for(MILLISECOND, 100 * MICROSECOND);
}

void let_pass(uint64_t time)
{
	settle();
	run_for(time, 100 * MILLISECOND);
	settle();
}

struct core *client_core(void)
{
	return poll_core(0);
}

void act_as(struct core *core)
{
	network_enter(core);
}

void cut_wire(bool cut)
{
	network_faults = (struct network_faults){ .loss = cut };
}

uint64_t counted(const char *name)
{
	const struct counter *counter = counters_first();

	while (strcmp(counter->name, name) != 0)
		counter = counter->next;
	return counter_total(counter) - counts_at_start[counter->slot];
}
