/* The daemon: starts each layer in turn, runs the cores, and stops in the opposite order. */
#include <signal.h>
#include <stdlib.h>

#include <systemd/sd-daemon.h>

#include "dataplane/cores.h"
#include "dataplane/log.h"
#include "iwarp/iwarp.h"
#include "mgmt/commands.h"
#include "mgmt/control.h"
#include "mgmt/figures.h"
#include "mgmt/options.h"
#include "mgmt/prometheus.h"
#include "mgmt/telemetry.h"
#include "rdma/verbs/service.h"
#include "roce/roce.h"

enum { EXIT_USAGE = 2 };

static int exit_status = EXIT_SUCCESS;

/* NFS and verbs stop side by side, so that a stuck application cannot delay the write-back. */
static void service_stopped(void)
{
	static unsigned int running = 2;

	if (--running == 0)
		cores_stop();
}

static void nfs_stopped(int result)
{
	if (result < 0) {
		log_event("%s", error_text());
		exit_status = EXIT_FAILURE;
	}
	service_stopped();
}

static void stop_management(void)
{
	prometheus_stop();
	figures_stop();
	control_stop();
}

static void take_signal(int signal)
{
	static bool stopping;

	if (stopping)
		return;
	if (signal == SIGHUP) {
		nfs_service_reload(nfs_service_log_reload, NULL);
		return;
	}
	stopping = true;
	log_event("stopping");
	sd_notify(false, "STOPPING=1");
	stop_management();
	verbs_service_stop(service_stopped);
	nfs_service_stop(nfs_stopped);
}

static int start(const struct options *options)
{
	if (control_claim() < 0 ||
	    launch_start(options->eal_count, options->eal_arguments, &options->dataplane) < 0)
		return -1;
	roce_start();
	iwarp_start();
	if (nfs_service_start(&options->nfs) < 0 || control_start() < 0)
		return -1;
	if (options->metrics.port && prometheus_start(&options->metrics) < 0)
		return -1;
	commands_start();
	telemetry_start();
	launch_on_signal(take_signal);
	for (unsigned int i = 0; i < port_count(); i++) {
		const struct port *port = port_at(i);

		log_event("%s is %s, MTU %u, %s", port->name, port->device_name, port->mtu,
			  port->addresses[0].used ? cidr_text(&port->addresses[0].cidr).text
						  : "no address yet");
	}
	sd_notify(false, "READY=1");
	return 0;
}

int main(int count, char **arguments)
{
	static struct options options;

	if (options_parse(&options, count, arguments) < 0) {
		log_event("%s", error_text());
		return EXIT_USAGE;
	}
	if (start(&options) == 0) {
		cores_run(options.spin);
	} else {
		log_event("%s", error_text());
		exit_status = EXIT_FAILURE;
	}
	stop_management();
	launch_close_ports();
	nfs_service_free();
	wires_stop();
	launch_stop();
	control_release();
	options_free(&options);
	return exit_status;
}
