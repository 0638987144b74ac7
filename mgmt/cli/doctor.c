/* `rnic doctor`: the machine and the daemon. It changes nothing, and needs no daemon. */
#include "mgmt/cli/doctor.h"

#include <ctype.h>
#include <errno.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dataplane/log.h"
#include "dataplane/netlink.h"
#include "mgmt/cli/ask.h"
#include "mgmt/cli/command.h"
#include "mgmt/cli/show.h"
#include "rdma/verbs/socket_path.h"

enum { HUGEPAGE_MIB_MIN = 256, PCI_CLASS_ETHERNET = 0x0200, PCI_CLASS_SHIFT = 8 };
enum { RESULT, CHECK, FINDING, FIX };

static json_t *findings;
static bool any_fault;

void report(enum verdict verdict, const char *check, const char *finding, ...)
{
	static const char *const results[] = { "ok", "warn", "FAIL" };
	va_list arguments;

	va_start(arguments, finding);
	json_array_append_new(findings, json_pack("[sso?n]", results[verdict], check,
						  json_vsprintf(finding, arguments)));
	va_end(arguments);
	any_fault |= verdict == FAULT;
}

void advise(const char *fix, ...)
{
	va_list arguments;

	va_start(arguments, fix);
	json_array_set_new(json_array_get(findings, json_array_size(findings) - 1), FIX,
			   json_vsprintf(fix, arguments));
	va_end(arguments);
}

long hugepage_mib(int node, const char *kind)
{
	glob_t sizes = node < 0
			       ? sysfs_matches("/sys/kernel/mm/hugepages/hugepages-*")
			       : sysfs_matches("/sys/devices/system/node/node%d/hugepages/*", node);
	long kib = 0;

	for (size_t i = 0; i < sizes.gl_pathc; i++)
		kib += sysfs_number("%s/%s_hugepages", sizes.gl_pathv[i], kind) *
		       strtol(strrchr(sizes.gl_pathv[i], '-') + 1, NULL, 10);
	globfree(&sizes);
	return kib / 1024;
}

static void check_hugepages(const json_t *status)
{
	long reserved = hugepage_mib(-1, "nr"), free_mib = hugepage_mib(-1, "free");

	if (status && json_is_false(json_object_get(status, "hugepages"))) {
		report(WARNING, "hugepages", "rnicd runs without them, which is slower");
		advise(RESERVE_HUGEPAGES ", and drop --no-huge");
	} else if (status || free_mib >= HUGEPAGE_MIB_MIN) {
		report(FINE, "hugepages", "%ld MiB, %ld MiB free", reserved, free_mib);
	} else {
		report(FAULT, "hugepages", "%ld MiB are free, and rnicd needs %d MiB", free_mib,
		       HUGEPAGE_MIB_MIN);
		advise(RESERVE_HUGEPAGES);
	}
}

static void check_tun(void)
{
	if (access("/dev/net/tun", F_OK) == 0)
		return;
	report(FAULT, "tun", "/dev/net/tun is missing, and each port's netdev needs it");
	advise("modprobe tun");
}

static bool limits_arp(const char *interface)
{
	return sysfs_number("/proc/sys/net/ipv4/conf/%s/arp_ignore", interface) > 0;
}

/* Another interface in a port's subnet hears its ARP requests, and by default answers them. */
static void check_neighbour_interface(const struct link_address *other, void *port)
{
	const char *name = text_of(port, "name");
	char interface[IF_NAMESIZE];
	struct cidr own;
	json_t *text;
	size_t i;

	if (!ip_is_v4(&other->cidr.ip) || !if_indextoname(other->ifindex, interface) ||
	    strcmp(interface, name) == 0 || strcmp(interface, "lo") == 0 || limits_arp(interface) ||
	    limits_arp("all"))
		return;
	json_array_foreach(json_object_get(port, "addresses"), i, text) {
		if (!cidr_parse(json_string_value(text), &own) ||
		    !cidr_contains(&own, &other->cidr.ip))
			continue;
		report(WARNING, "arp", "%s is in the subnet of %s, and may draw its clients away",
		       interface, name);
		advise("sysctl net/ipv4/conf/%s/arp_ignore=1 net/ipv4/conf/%s/arp_announce=2",
		       interface, interface);
		return;
	}
}

static void check_port(const json_t *status, json_t *port)
{
	const char *name = text_of(port, "name"), *device = text_of(port, "device");

	if (strcmp(text_of(port, "link"), "up") == 0) {
		report(FINE, "link", "%s is up", name);
	} else {
		report(FAULT, "link", "%s has no link", name);
		advise("check the cable and the switch, or start a virtual port's peer");
	}

	const char *address =
		json_string_value(json_array_get(json_object_get(port, "addresses"), 0));

	if (!address || strncmp(address, "fe80:", strlen("fe80:")) == 0) {
		report(WARNING, "address", "%s has no address that clients can use", name);
		advise("pass --addr, or run 'ip address add ADDRESS/BITS dev %s'", name);
	}
	link_addresses_visit(check_neighbour_interface, port);
	report(number_of(port, "mtu") >= FULL_MTU ? FINE : WARNING, "mtu",
	       "%s has MTU %lld, so RoCE packets carry %lld bytes", name, number_of(port, "mtu"),
	       number_of(port, "path_mtu"));
	if (number_of(port, "mtu") < FULL_MTU)
		advise("for full speed, use --mtu %d or more, with the switches and clients alike",
		       FULL_MTU);
	if (sysfs_name(PCI_DEVICE, device).text[0])
		check_device(device, status, port);
}

static void check_counters(void)
{
	static const struct {
		const char *counter, *finding, *fix;
	} signs[] = {
		{ "roce_dropped_bad_icrc", "packets arrived damaged",
		  "check the cables, and that nothing on the path rewrites IP headers" },
		{ "port_dropped_other_vlan", "frames came untagged or on another VLAN",
		  "if they are your clients', match --vlan to theirs" },
		{ "port_device_dropped_ring_full", "frames were lost in a full receive ring",
		  "give rnicd more poll cores, and turn ECN or PFC on in the switches" },
		{ "nfs_clients_refused", "calls came from clients that the exports do not admit",
		  "compare the daemon's log with 'rnic exports'" },
		{ "nfs_writeback_failures", "writes could not be stored",
		  "see the daemon's log, and check the disk's free space and health" },
	};
	json_t *stats = ask("stats");

	for (size_t i = 0; i < RTE_DIM(signs); i++) {
		if (number_of(stats, signs[i].counter) == 0)
			continue;
		report(WARNING, "counters", "%lld %s", number_of(stats, signs[i].counter),
		       signs[i].finding);
		advise("%s", signs[i].fix);
	}
	json_decref(stats);
}

/* Returns its status, or NULL. */
static json_t *check_daemon(void)
{
	FILE *daemon = daemon_connect();

	if (!daemon) {
		bool refused = errno == EACCES;

		report(WARNING, "daemon", "none answers at %s (%m)", verbs_socket_path());
		advise(refused ? "run this as root" : "systemctl start rnicd; journalctl -u rnicd");
		return NULL;
	}

	json_t *status = daemon_exchange(daemon, "status");

	fclose(daemon);
	report(FINE, "daemon", "rnicd %s is serving", text_of(status, "version"));
	return status;
}

static void check_bound_devices(void)
{
	glob_t bound = sysfs_matches("/sys/bus/pci/drivers/vfio-pci/*:*");
	bool any = false;

	for (size_t i = 0; i < bound.gl_pathc; i++) {
		if (sysfs_number("%s/class", bound.gl_pathv[i]) >> PCI_CLASS_SHIFT !=
		    PCI_CLASS_ETHERNET)
			continue;
		check_device(strrchr(bound.gl_pathv[i], '/') + 1, NULL, NULL);
		any = true;
	}
	globfree(&bound);
	if (any)
		return;
	report(WARNING, "driver", "no NIC or VF is bound to vfio-pci");
	advise("pick one from 'dpdk-devbind.py --status-dev net', and run 'rnic doctor ADDRESS'");
}

static void check_named_device(const char *typed, const json_t *status)
{
	char address[32];

	/* As lspci shows it, the domain is left out. */
	snprintf(address, sizeof(address), "%s%s",
		 strchr(typed, ':') == strrchr(typed, ':') ? "0000:" : "", typed);
	for (char *at = address; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	if (address[strspn(address, "0123456789abcdef:.")] == '\0' &&
	    sysfs_name(PCI_DEVICE, address).text[0]) {
		check_device(address, status, NULL);
		return;
	}
	report(FAULT, "device", "there is no PCI device %s", typed);
	advise("see 'dpdk-devbind.py --status-dev net'");
}

static void show_findings(void)
{
	json_t *row;
	size_t i;

	json_array_foreach(findings, i, row) {
		char finding[KIB];

		text_escape(finding, sizeof(finding),
			    json_string_value(json_array_get(row, FINDING)) ?: "");
		printf("%-4s  %-9s  %s\n", json_string_value(json_array_get(row, RESULT)),
		       json_string_value(json_array_get(row, CHECK)), finding);
		if (json_is_string(json_array_get(row, FIX)))
			printf("%17sfix: %s\n", "", json_string_value(json_array_get(row, FIX)));
	}
}

int run_doctor(const struct invocation *call)
{
	findings = json_array();

	json_t *table = json_pack("{s[ssss] so}", "columns", "result", "check", "finding", "fix",
				  "rows", findings);
	json_t *status = check_daemon(), *ports = json_object_get(status, "ports");

	check_hugepages(status);
	check_tun();
	for (int i = 1; i < call->word_count; i++)
		check_named_device(call->words[i], status);
	for (size_t i = 0; call->word_count == 1 && i < json_array_size(rows_of(ports)); i++) {
		json_t *port = row_as_object(ports, i);

		check_port(status, port);
		json_decref(port);
	}
	if (status)
		check_counters();
	else if (call->word_count == 1)
		check_bound_devices();
	if (call->json)
		show_json(table, false);
	else
		show_findings();
	json_decref(status);
	json_decref(table);
	netlink_close();
	return any_fault ? EXIT_FAILURE : EXIT_SUCCESS;
}
