/* rnic-load: the control core takes all clients through the phases together, and reports each. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include "bench/load/client.h"
#include "bench/load/pattern.h"
#include "dataplane/cores.h"
#include "dataplane/log.h"
#include "iwarp/iwarp.h"
#include "nfs-offload/rpc/server.h"
#include "roce/roce.h"

#define LINK_POLL (5 * MILLISECOND)

static struct client *clients;
static unsigned int clients_busy;
static struct handle export;

static const struct phase *const *phase;
static uint32_t rounds_done;
static uint64_t phase_start, server_cpu_start;
static clockid_t server_clock;

static struct timer ticker;
/* As of the last tick. */
static struct {
	uint64_t operations, bytes, time, last_movement;
} seen;

static uint64_t server_cpu(void)
{
	struct timespec used = { 0 };

	if (settings.server_pid)
		clock_gettime(server_clock, &used);
	return (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec;
}

/* The NFS service then starts and stops the RPC layer. */
static bool serves(void)
{
	return settings.service.export_line_count > 0;
}

static void on_service_stopped(int result)
{
	if (result < 0)
		load_fail("%s", error_text());
	cores_stop();
}

static void finish(void)
{
	timer_cancel(&ticker);
	if (atomic_exchange(&load_finished, true))
		return;
	if (serves())
		nfs_service_stop(on_service_stopped);
	else
		rpc_stop(cores_stop);
}

static void tick(struct timer *timer)
{
	double seconds = (double)(core_now() - seen.time) / SECOND;
	uint64_t operations = 0, bytes = 0;

	for (unsigned int i = 0; i < settings.connections; i++) {
		operations += clients[i].tally.operations;
		bytes += clients[i].tally.bytes;
	}
	if (settings.progress && phase && (*phase)->name)
		fprintf(stderr, "  %s: %.0f s, %.2f Gb/s, %.0f ops/s\n", (*phase)->name,
			(double)(core_now() - phase_start) / SECOND,
			(double)(bytes - seen.bytes) * 8 / seconds / 1e9,
			(double)(operations - seen.operations) / seconds);
	if (operations != seen.operations)
		seen.last_movement = core_now();
	seen.operations = operations;
	seen.bytes = bytes;
	seen.time = core_now();
	if (core_now() - seen.last_movement >= settings.patience)
		load_fail("%s has not answered within --timeout",
			  endpoint_text(&settings.server).text);
	else if (load_interrupted && !phase)
		load_fail("interrupted while connecting");
	if (load_failed)
		finish();
	else
		timer_arm(timer, SECOND, tick);
}

static void restart_ticker(void)
{
	seen.operations = 0;
	seen.bytes = 0;
	seen.time = core_now();
	seen.last_movement = core_now();
	timer_arm(&ticker, SECOND, tick);
}

static void on_phase_done(struct task *task);
static void start_phase(void);

static void run_phase(void)
{
	restart_ticker();
	server_cpu_start = server_cpu();
	phase_start = clock_now();
	clients_busy = settings.connections;
	for (unsigned int i = 0; i < settings.connections; i++) {
		memset(&clients[i].tally, 0, sizeof(clients[i].tally));
		client_run(&clients[i], *phase, on_phase_done);
	}
}

static void end_step(struct watch *input)
{
	core_unwatch(input);
	cores_keep_awake(true);
}

static void on_input(struct watch *input, uint32_t events __rte_unused)
{
	char letter;
	bool ended = read(input->fd, &letter, 1) != 1;

	if (!ended && letter != '\n')
		return;
	end_step(input);
	if (ended) {
		settings.duration = 0;
		start_phase();
	} else {
		run_phase();
	}
}

static struct watch step_input = { STDIN_FILENO, on_input };

static void watch_for_trouble(struct timer *timer)
{
	if (load_failed || load_interrupted) {
		end_step(&step_input);
		start_phase();
	} else {
		timer_arm(timer, SECOND, watch_for_trouble);
	}
}

/* The cores sleep meanwhile, so that another load can have its round. */
static void await_step(void)
{
	if (core_watch(&step_input, EPOLLIN))
		load_fail("--step needs a terminal or a pipe as its input");
	else
		fputs("Press Enter for the next round\n", stderr);
	cores_keep_awake(false);
	timer_arm(&ticker, 0, watch_for_trouble);
}

static void start_phase(void)
{
	while (*phase && (*phase)->timed && (!settings.duration || load_interrupted))
		phase++;
	if (!*phase || load_failed)
		finish();
	else if ((*phase)->timed && settings.step)
		await_step();
	else
		run_phase();
}

static void report_phase(void)
{
	uint64_t elapsed = clock_now() - phase_start, cpu = server_cpu() - server_cpu_start;
	struct tally sum = { 0 };

	for (unsigned int i = 0; i < settings.connections; i++)
		tally_add(&sum, &clients[i].tally);
	if (sum.operations)
		tally_report(&sum, (*phase)->name, elapsed, cpu);
}

static void on_phase_done(struct task *task)
{
	(void)task;
	if (--clients_busy)
		return;
	if ((*phase)->name && !load_failed)
		report_phase();
	if (!(*phase)->timed || ++rounds_done == settings.rounds)
		phase++;
	start_phase();
}

static void connect_next(void);

static void on_connected(struct task *task)
{
	(void)task;
	seen.last_movement = core_now();
	connect_next();
}

/*
 * One at a time, which no server's backlog refuses, and which pairs our own cores up with --export.
 */
static void connect_next(void)
{
	static unsigned int connected;

	if (connected < settings.connections && !load_failed) {
		clients[connected].export = export;
		client_connect(&clients[connected++], on_connected);
		return;
	}
	phase = phases_for_settings();
	start_phase();
}

/* What is sent before the link is up would be repeated only a second later. */
static void await_link(struct timer *timer)
{
	struct in6_addr source;
	const struct port *port =
		settings.eal_count ? port_toward(&settings.server.ip, &source) : NULL;

	if (load_finished)
		return;
	if (port && !port->link_up)
		timer_arm(timer, LINK_POLL, await_link);
	else if (settings.version == 3)
		mount_export(&export, connect_next);
	else
		connect_next();
}

/* The first signal ends the load and tidies up; a second one does not wait. */
static void on_signal(int number)
{
	if (atomic_exchange(&load_interrupted, true))
		_exit(128 + number);
}

static void take_own_credentials(void)
{
	gid_t groups[RPC_GROUPS_MAX];
	int group_count = getgroups(RPC_GROUPS_MAX, groups);

	own_credentials = (struct rpc_credentials){ RPC_AUTH_SYS, geteuid(), getegid(), 0, { 0 } };
	for (int i = 0; i < group_count; i++)
		own_credentials.groups[own_credentials.group_count++] = groups[i];
}

static int prepare_clients(void)
{
	if (settings.server_pid && clock_getcpuclockid(settings.server_pid, &server_clock))
		return error_set("--server-pid: there is no process %d", settings.server_pid);
	if (pattern_create(settings.block, settings.transport == RPC_RDMA))
		return -1;
	clients = calloc(settings.connections, sizeof(*clients));
	if (!clients)
		return error_set("no memory for %u connections", settings.connections);
	for (unsigned int i = 0; i < settings.connections; i++)
		if (client_prepare(&clients[i], i))
			return -1;
	take_own_credentials();
	return 0;
}

/* Returns 0, or -1 with an error. */
static int prepare(void)
{
	static struct timer link_timer;

	if (prepare_clients() || (serves() ? nfs_service_start(&settings.service) : rpc_start()))
		return -1;
	restart_ticker();
	timer_arm(&link_timer, 0, await_link);
	return 0;
}

static int start_port(void)
{
	if (launch_start(settings.eal_count, settings.eal_arguments, &settings.launch))
		return -1;
	roce_start();
	iwarp_start();
	return 0;
}

static void run_on_own_port(void)
{
	if (start_port() || prepare()) {
		load_fail("%s", error_text());
	} else {
		launch_on_signal(on_signal);
		cores_run(true);
	}
	launch_close_ports();
	nfs_service_free();
	rpc_free();
	pattern_destroy();
	wires_stop();
	launch_stop();
}

static void run_on_kernel_network(void)
{
	if (cores_create(0) || prepare()) {
		load_fail("%s", error_text());
	} else {
		signal(SIGINT, on_signal);
		signal(SIGTERM, on_signal);
		cores_keep_awake(true);
		core_run(control_core());
	}
	rpc_free();
	pattern_destroy();
	cores_destroy();
}

int main(int count, char **arguments)
{
	if (settings_parse(count, arguments)) {
		load_fail("%s", error_text());
		return 2;
	}
	if (settings.eal_count)
		run_on_own_port();
	else
		run_on_kernel_network();
	for (unsigned int i = 0; clients && i < settings.connections; i++)
		client_release(&clients[i]);
	free(clients);
	return load_failed ? EXIT_FAILURE : load_interrupted ? 128 + SIGINT : EXIT_SUCCESS;
}
