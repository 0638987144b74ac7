#include "dataplane/launch.h"

#include <ctype.h>
#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <rte_ethdev.h>
#include <sodium/core.h>

#include "dataplane/cores.h"
#include "dataplane/eal.h"
#include "dataplane/lane.h"
#include "dataplane/link.h"
#include "dataplane/log.h"
#include "dataplane/mirror.h"
#include "dataplane/netdev.h"
#include "dataplane/netlink.h"
#include "dataplane/quirks.h"
#include "dataplane/route.h"
#include "dataplane/shared_interface.h"
#include "dataplane/worker.h"

/* They mostly wait for the disk, so there are more of them than CPUs. */
enum { WORKERS = 16 };

enum { VLAN_MAX = 4094, PRIORITY_MAX = 7, DSCP_MAX = 63 };

static struct watch signals = { .fd = -1 };
static void (*signal_handler)(int signal);

bool parse_size(const char *text, uint64_t *bytes)
{
	static const char units[] = "kmgt";
	char *end;
	unsigned int shift = 0;

	errno = 0;

	uint64_t number = strtoull(text, &end, 10);

	end += *end == ' ';
	if (*end && strchr(units, tolower((unsigned char)*end))) {
		shift = 10 * (strchr(units, tolower((unsigned char)*end++)) - units + 1);
		end += strcasecmp(end, "ib") == 0 || strcasecmp(end, "i") == 0;
	}
	*bytes = number << shift;
	return isdigit((unsigned char)text[0]) && errno == 0 && *bytes >> shift == number &&
	       (!*end || strcasecmp(end, "b") == 0);
}

int launch_parse_address(struct launch_options *options, const char *text)
{
	const char *equals = strchr(text, '='), *cidr = equals ? equals + 1 : text;

	if (options->address_count == RTE_DIM(options->addresses))
		return error_set("more than %zu --addr options", RTE_DIM(options->addresses));

	struct launch_address *address = &options->addresses[options->address_count++];

	snprintf(address->port, sizeof(address->port), "%.*s", equals ? (int)(equals - text) : 0,
		 text);
	if (!strchr(cidr, '/') || !cidr_parse(cidr, &address->cidr) ||
	    ip_is_any(&address->cidr.ip) || ip_is_multicast(&address->cidr.ip))
		return error_set(
			"--addr '%s' is not an address with its prefix length: write it like "
			"10.1.0.5/24 or fd00::5/64",
			text);
	return 0;
}

int parse_number(const char *option, const char *text, int least, int most)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (end == text || *end || number < least || number > most)
		return error_set("%s '%s' is not a number from %d to %d", option, text, least,
				 most);
	return (int)number;
}

int launch_parse_mtu(struct launch_options *options, const char *text)
{
	int mtu = parse_number("--mtu", text, LINK_MTU_MIN, LINK_MTU_MAX);

	options->ports.mtu = mtu;
	return mtu < 0 ? error_set("%s: 1500 and 9000 are usual", error_text()) : 0;
}

int launch_parse_vlan(struct launch_options *options, const char *text)
{
	int vlan = parse_number("--vlan", text, 1, VLAN_MAX);

	options->ports.marking.tagged = true;
	options->ports.marking.vlan = vlan;
	return MIN(vlan, 0);
}

int launch_parse_priority(struct launch_options *options, const char *text)
{
	int priority = parse_number("--priority", text, 0, PRIORITY_MAX);

	options->ports.marking.tagged = true;
	options->ports.marking.priority = priority;
	return MIN(priority, 0);
}

int launch_parse_dscp(struct launch_options *options, const char *text)
{
	int dscp = parse_number("--dscp", text, 0, DSCP_MAX);

	options->ports.marking.dscp = dscp;
	return MIN(dscp, 0);
}

static void read_signal(struct watch *watch, uint32_t events __rte_unused)
{
	struct signalfd_siginfo signal;

	if (read(watch->fd, &signal, sizeof(signal)) == sizeof(signal))
		signal_handler((int)signal.ssi_signo);
}

void launch_on_signal(void (*handler)(int signal))
{
	signal_handler = handler;
	signals.ready = read_signal;
	core_watch(&signals, EPOLLIN);
}

/* Before any thread starts, so that all of them inherit it. */
static int prepare_process(void)
{
	struct rlimit files;
	sigset_t set;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	/* Or buffers that come and go with each call may be faulted in again every time. */
	mallopt(M_MMAP_THRESHOLD, 4 * MIB);
	mallopt(M_TRIM_THRESHOLD, 8 * MIB);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGHUP);
	sigprocmask(SIG_BLOCK, &set, NULL);
	signals.fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	return signals.fd < 0 || sodium_init() < 0 ? error_set("cannot set the process up: %m") : 0;
}

static int open_ports(const struct port_settings *settings)
{
	uint16_t id;

	RTE_ETH_FOREACH_DEV(id) {
		struct port *port = port_open(id, settings);

		if (!port || netdev_create(port) < 0 || shared_interface_claim(port) < 0)
			return -1;
	}
	if (port_count() > 0)
		return 0;
	return error_set("no port%s%s: bind a NIC or VF to vfio-pci and name it with -a, or add a "
			 "virtual one with --vdev",
			 eal_first_complaint()[0] ? ": " : "", eal_first_complaint());
}

/* Addresses come before the link, so that the first --addr is GID 0. */
static int bring_netdevs_up(const struct launch_options *options)
{
	for (unsigned int i = 0; i < options->address_count; i++) {
		struct port *port = port_named(options->addresses[i].port);

		if (!port)
			return error_set("--addr: %s", error_text());
		if (netdev_add_address(port, &options->addresses[i].cidr) < 0)
			return -1;
	}
	if (mirror_start() < 0)
		return -1;
	for (unsigned int i = 0; i < port_count(); i++)
		if (link_set(port_at(i)->ifindex, port_at(i)->mtu, &port_at(i)->mac, true) < 0)
			return error_set("cannot bring %s up: %m", port_at(i)->name);
	return 0;
}

static void note_whether_memory_is_shared(void)
{
	for (unsigned int i = 0; i < port_count(); i++)
		if (!ethdev_of(port_at(i))->copies_frames)
			return;
	eal_memory_is_unshared();
}

int launch_start(int eal_count, char **eal_arguments, const struct launch_options *options)
{
	if (prepare_process() < 0 || eal_start(eal_count, eal_arguments) < 0 ||
	    cores_create(rte_lcore_count() - 1) < 0 || open_ports(&options->ports) < 0 ||
	    bring_netdevs_up(options) < 0 || lanes_start() < 0 ||
	    workers_start(WORKERS, port_at(0)->numa_node) < 0)
		return -1;
	note_whether_memory_is_shared();
	links_watch();
	return 0;
}

void launch_close_ports(void)
{
	lanes_stop();
	for (unsigned int i = 0; i < port_count(); i++) {
		shared_interface_release(port_at(i));
		netdev_destroy(port_at(i));
	}
	ports_close();
}

void launch_stop(void)
{
	workers_stop();
	launch_close_ports();
	routes_stop();
	mirror_stop();
	netlink_close();
	cores_destroy();
	quirks_before_eal_stops();
	eal_stop();
}
