#include "mgmt/inventory.h"

#include <stdlib.h>

#include <rte_ethdev.h>

#include "dataplane/ethdev.h"
#include "mgmt/request.h"
#include "nfs-offload/cache/cache.h"
#include "nfs-offload/fs/export.h"
#include "nfs-offload/service.h"
#include "rdma/numbers.h"
#include "rdma/wire.h"

enum { ANONYMOUS_ID = 65534 };

static json_t *addresses_of(const struct port *port)
{
	json_t *addresses = json_array();

	for (unsigned int i = 0; i < PORT_ADDRESSES_MAX; i++)
		if (port->addresses[i].used)
			json_array_append_new(
				addresses, json_string(cidr_text(&port->addresses[i].cidr).text));
	return addresses;
}

static json_t *number_if(bool known, json_int_t number)
{
	return known ? json_integer(number) : json_null();
}

static json_t *describe_port(struct port *port)
{
	const struct marking *marking = &port->marking;
	struct rte_eth_stats frames = { 0 };
	bool counted = port_read_statistics(port, &frames);

	return json_pack(
		"[sos sos ii ooo io oo o]", port->name, json_of_text(port->device_name),
		port->driver_name, port->link_up ? "up" : "down",
		number_if(port->link_up && port->megabits_per_second, port->megabits_per_second),
		mac_text(&port->mac).text, port->mtu, mtu_bytes(port_path_mtu(port)),
		number_if(marking->tagged, marking->vlan),
		number_if(marking->tagged, marking->priority),
		number_if(marking->dscp, marking->dscp), ethdev_of(port)->queue_count,
		number_if(port->numa_node >= 0, port->numa_node),
		number_if(counted, (json_int_t)frames.ipackets),
		number_if(counted, (json_int_t)frames.opackets), addresses_of(port));
}

json_t *list_ports(void)
{
	json_t *table = table_create("name device driver link mbps mac mtu path_mtu vlan priority "
				     "dscp queues node frames_in frames_out addresses");

	for (unsigned int i = 0; i < port_count(); i++)
		table_add_row(table, describe_port(port_at(i)));
	return table;
}

static json_t *describe_qp(const struct port *port, const struct qp_summary *qp)
{
	static const char *const types[] = {
		[IBV_QPT_RC] = "rc", [IBV_QPT_UC] = "uc", [IBV_QPT_UD] = "ud"
	};
	static const char *const states[] = {
		"reset", "init", "rtr", "rts", "sqd", "sqe", "error"
	};

	return json_pack(
		"[si ssss i s?oo]", port->name, qp->qpn, wire_of(qp->wire)->name, types[qp->type],
		states[MIN(qp->state, IBV_QPS_ERR)], qp->trusted ? "nfs" : "verbs", qp->core,
		ip_is_any(&qp->peer) ? NULL : ip_text(&qp->peer).text,
		number_if(qp->peer_qpn, qp->peer_qpn), number_if(qp->mtu, mtu_bytes(qp->mtu)));
}

static int by_peer(const void *left, const void *right)
{
	const struct qp_summary *a = left, *b = right;

	return memcmp(&a->peer, &b->peer, sizeof(a->peer)) ?: (int)a->qpn - (int)b->qpn;
}

json_t *list_qps(void)
{
	struct qp_summary *list = reallocarray(NULL, QP_COUNT_MAX, sizeof(*list));

	if (!list)
		return NULL;

	json_t *table = table_create("port qpn wire type state owner core peer peer_qpn mtu");

	for (unsigned int i = 0; i < port_count(); i++) {
		size_t count = qps_summarise(port_at(i), list);

		qsort(list, count, sizeof(*list), by_peer);
		for (size_t number = 0; number < count; number++)
			table_add_row(table, describe_qp(port_at(i), &list[number]));
	}
	free(list);
	return table;
}

static void add_option_if(json_t *options, bool wanted, const char *name)
{
	if (wanted)
		json_array_append_new(options, json_string(name));
}

static json_t *describe_options(const struct export_folder *folder,
				const struct export_options *set)
{
	json_t *options = json_pack("[sss]", set->read_only ? "ro" : "rw",
				    set->root_squash ? "root_squash" : "no_root_squash",
				    set->secure ? "secure" : "insecure");

	add_option_if(options, set->all_squash, "all_squash");
	add_option_if(options, set->cross_mounts, "crossmnt");
	add_option_if(options, folder->is_v4_root, "fsid=0");
	if (set->anonymous_uid != ANONYMOUS_ID)
		json_array_append_new(options, json_sprintf("anonuid=%u", set->anonymous_uid));
	if (set->anonymous_gid != ANONYMOUS_ID)
		json_array_append_new(options, json_sprintf("anongid=%u", set->anonymous_gid));
	return options;
}

static void add_rules(json_t *table, const struct export_folder *folder)
{
	for (const struct export_rule *rule = folder->rules;
	     rule < folder->rules + folder->rule_count; rule++)
		table_add_row(table, json_pack("[ooo]", json_of_text(folder->path),
					       json_of_text(rule->kind == CLIENT_NEIGHBOUR
								    ? "<own subnets>"
								    : rule->client),
					       describe_options(folder, &rule->options)));
}

json_t *list_exports(void)
{
	const struct export_table *exports = nfs_service_is_serving() ? exports_current() : NULL;
	json_t *table = table_create("path client options");

	for (size_t i = 0; exports && i < exports->count; i++)
		add_rules(table, &exports->folders[i]);
	return table;
}

json_t *describe_cache(void)
{
	if (!nfs_service_is_serving())
		return json_null();

	struct cache_usage usage = cache_usage();

	return json_pack("{sI sI sI}", "bytes", (json_int_t)usage.pages * PAGE_BYTES, "free_bytes",
			 (json_int_t)usage.free_pages * PAGE_BYTES, "dirty_bytes",
			 (json_int_t)usage.dirty_pages * PAGE_BYTES);
}
