#include "rdma/verbs/service/device.h"

static_assert((int)PORTS_MAX == VERBS_DEVICES_MAX && (int)PORT_ADDRESSES_MAX == VERBS_GIDS_MAX &&
		      IF_NAMESIZE == VERBS_NAME_BYTES && (int)QP_READS_MAX == VERBS_READS_MAX &&
		      (int)QP_MESSAGE_MAX == VERBS_MESSAGE_MAX &&
		      (int)QP_GROUPS_MAX == VERBS_GROUPS_MAX &&
		      (int)QP_GROUP_MEMBERS_MAX == VERBS_GROUP_MEMBERS_MAX,
	      "the library's limits are the daemon's");

enum { FLOW_LABEL_MASK = 0xfffff };

void devices_describe(struct verbs_greeting *greeting)
{
	greeting->device_count = port_count();
	for (unsigned int i = 0; i < port_count(); i++) {
		const struct port *port = port_at(i);
		struct verbs_device *device = &greeting->devices[i];

		memcpy(device->name, port->name, sizeof(device->name));
		device->guid = htobe64(port_guid(port));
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
