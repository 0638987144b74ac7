#include "mgmt/commands.h"

#include <netinet/ether.h>
#include <stdio.h>
#include <unistd.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "rdma/qp.h"

static uint64_t start_time;

void commands_start(void)
{
	start_time = core_now();
}

static json_t *describe_port(const struct port *port)
{
	const uint8_t *mac = port->mac.ether_addr_octet;
	json_t *addresses = json_array();

	for (unsigned int i = 0; i < PORT_ADDRESSES_MAX; i++)
		if (port->addresses[i].used)
			json_array_append_new(
				addresses, json_string(cidr_text(&port->addresses[i].cidr).text));
	return json_pack("{ss ss ss ss so si si so}", "name", port->name, "device",
			 port->device_name, "driver", port->driver_name, "link",
			 port->link_up ? "up" : "down", "mac",
			 json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2],
				      mac[3], mac[4], mac[5]),
			 "mtu", port->mtu, "path_mtu", mtu_bytes(port_path_mtu(port)), "addresses",
			 addresses);
}

static json_t *status(void)
{
	json_t *ports = json_array();

	for (unsigned int i = 0; i < port_count(); i++)
		json_array_append_new(ports, describe_port(port_at(i)));
	return json_pack("{ss si sI si so}", "version", RNICD_VERSION, "pid", getpid(),
			 "uptime_seconds", (json_int_t)((core_now() - start_time) / SECOND),
			 "poll_cores", poll_core_count(), "ports", ports);
}

static json_t *stats(void)
{
	json_t *totals = json_object();

	for (const struct counter *counter = counters_first(); counter; counter = counter->next)
		json_object_set_new(totals, counter->name,
				    json_integer((json_int_t)counter_total(counter)));
	return totals;
}

static json_t *counter_help(void)
{
	json_t *texts = json_object();

	for (const struct counter *counter = counters_first(); counter; counter = counter->next)
		json_object_set_new(texts, counter->name, json_string(counter->help));
	return texts;
}

json_t *command_run(const char *name)
{
	static const struct {
		const char *name;
		json_t *(*run)(void);
	} commands[] = { { "status", status }, { "stats", stats }, { "counters", counter_help } };

	for (size_t i = 0; i < RTE_DIM(commands); i++)
		if (strcmp(commands[i].name, name) == 0)
			return commands[i].run();
	return json_pack("{ss}", "error", "unknown command");
}
