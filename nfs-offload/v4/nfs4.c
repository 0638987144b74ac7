#include "nfs-offload/v4/nfs4.h"

#include "nfs-offload/v4/compound.h"
#include "nfs-offload/v4/locations.h"
#include "nfs-offload/v4/state.h"

#define STOP_POLL (5 * MILLISECOND)

const struct rpc_program nfs4_program = {
	.number = NFS_PROGRAM,
	.version = NFS4_VERSION,
	.procedure_count = NFS4_PROC_COUNT,
	.serve = nfs4_compound_serve,
	.find_payload = nfs4_find_payload,
};

static struct timer timer;
static bool running;
static void (*when_stopped)(void);

static void tick(struct timer *fired)
{
	locks_enter();
	nfs4_recovery_tick();
	nfs4_clients_tick();
	registries_collect();
	locks_leave();
	timer_arm(fired, SECOND, tick);
}

int nfs4_start(unsigned int lease_seconds)
{
	if (nfs4_recovery_start(lease_seconds) < 0)
		return -1;
	nfs4_lease_seconds = lease_seconds;
	nfs4_compound_start();
	nfs4_states_start();
	nfs4_locations_start();
	timer_arm(&timer, SECOND, tick);
	running = true;
	return 0;
}

static void halt(void)
{
	if (!running)
		return;
	running = false;
	timer_cancel(&timer);
	nfs4_locations_stop();
	locks_enter();
	nfs4_clients_stop();
	locks_leave();
}

static void await_records(struct timer *fired)
{
	locks_enter();

	bool writing = nfs4_recovery_is_writing();

	locks_leave();
	if (writing)
		timer_arm(fired, STOP_POLL, await_records);
	else
		when_stopped();
}

void nfs4_stop(void (*stopped)(void))
{
	halt();
	when_stopped = stopped;
	await_records(&timer);
}

void nfs4_free(void)
{
	halt();
	registries_drain();
	nfs4_recovery_free();
}
