#include "rdma/verbs/service/device.h"

static_assert((int)PORTS_MAX == VERBS_DEVICES_MAX && (int)PORT_ADDRESSES_MAX == VERBS_GIDS_MAX &&
		      IF_NAMESIZE == VERBS_NAME_BYTES && (int)QP_READS_MAX == VERBS_READS_MAX &&
		      (int)QP_MESSAGE_MAX == VERBS_MESSAGE_MAX,
	      "the library's limits are the daemon's");

enum { FLOW_LABEL_MASK = 0xfffff, DEFAULT_HOP_LIMIT = 64 };

/* The modified EUI-64 of the MAC address, as other RoCE devices have it. */
static __be64 guid_of(const struct port *port)
{
	const uint8_t *mac = port->mac.ether_addr_octet;
	const uint8_t bytes[] = { mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] };
	__be64 guid;

	memcpy(&guid, bytes, sizeof(guid));
	return guid;
}

void devices_describe(struct verbs_greeting *greeting)
{
	greeting->device_count = port_count();
	for (unsigned int i = 0; i < port_count(); i++) {
		const struct port *port = port_at(i);
		struct verbs_device *device = &greeting->devices[i];

		memcpy(device->name, port->name, sizeof(device->name));
		device->guid = guid_of(port);
		device->ifindex = port->ifindex;
	}
}

static void describe_port(const struct port *port, struct verbs_port *description)
{
	*description = (struct verbs_port){
		.link_up = port->link_up,
		.mtu = port_path_mtu(port),
		.megabits_per_second = port->megabits_per_second,
	};
	for (unsigned int i = 0; i < PORT_ADDRESSES_MAX; i++)
		if (port->addresses[i].used)
			description->gids[i] = port->addresses[i].cidr.ip;
}

int device_query_port(struct application *app)
{
	const struct port *port = device_requested(app);

	if (!port)
		return -ENODEV;
	describe_port(port, &app->reply.port);
	return 0;
}

int device_find_path(struct application *app, const struct ibv_ah_attr *vector)
{
	const struct port *port = device_requested(app);
	const struct ibv_global_route *route = &vector->grh;

	if (!port || !vector->is_global || vector->port_num != VERBS_PORT ||
	    route->sgid_index >= PORT_ADDRESSES_MAX)
		return -EINVAL;
	if (!port->addresses[route->sgid_index].used)
		return -ENODATA;
	app->path = (struct path){
		.source = port->addresses[route->sgid_index].cidr.ip,
		.flow_label = route->flow_label & FLOW_LABEL_MASK,
		.traffic_class = route->traffic_class,
		.hop_limit = route->hop_limit,
	};
	memcpy(&app->path.destination, &route->dgid, sizeof(route->dgid));
	return 0;
}

bool device_describe_path(const struct port *port, const struct path *path,
			  struct ibv_ah_attr *vector)
{
	for (unsigned int i = 0; i < PORT_ADDRESSES_MAX; i++) {
		const struct port_address *address = &port->addresses[i];

		if (!address->used || !ip_equal(&address->cidr.ip, &path->source))
			continue;
		vector->is_global = 1;
		vector->port_num = VERBS_PORT;
		vector->grh.sgid_index = i;
		vector->grh.flow_label = path->flow_label;
		vector->grh.traffic_class = path->traffic_class;
		vector->grh.hop_limit = path->hop_limit ? path->hop_limit : DEFAULT_HOP_LIMIT;
		memcpy(&vector->grh.dgid, &path->destination, sizeof(vector->grh.dgid));
		return true;
	}
	return false;
}

uint32_t device_changes(const struct port *port)
{
	static struct verbs_port last_seen[PORTS_MAX];
	struct verbs_port *before = &last_seen[port->number], now;
	uint32_t events = 0;

	describe_port(port, &now);
	if (now.link_up != before->link_up)
		events |= 1U << (now.link_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
	if (memcmp(now.gids, before->gids, sizeof(now.gids)) != 0)
		events |= 1U << IBV_EVENT_GID_CHANGE;
	*before = now;
	return events;
}
