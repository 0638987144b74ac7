/* The table of ports, and their addresses and groups. */
#include "dataplane/port.h"

#include <stdio.h>

#include <rte_ethdev.h>

#include "dataplane/bytes.h"
#include "dataplane/ethdev.h"
#include "dataplane/log.h"

static struct ethdev devices[PORTS_MAX];
static unsigned int device_count;
static struct port_observer *observers;
static pthread_mutex_t groups_lock = PTHREAD_MUTEX_INITIALIZER;

unsigned int port_count(void)
{
	return device_count;
}

struct port *port_at(unsigned int number)
{
	return &devices[number].port;
}

uint64_t port_guid(const struct port *port)
{
	const uint8_t *mac = port->mac.ether_addr_octet;

	return load_be64(
		(uint8_t[]){ mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] });
}

struct port *port_open(uint16_t id, unsigned int mtu)
{
	if (device_count == PORTS_MAX) {
		error_set("there are more than %d ports: name the wanted ones with -a", PORTS_MAX);
		return NULL;
	}

	struct ethdev *device = &devices[device_count];

	*device = (struct ethdev){ .id = id, .port = { .number = device_count, .mtu = mtu } };
	snprintf(device->port.name, sizeof(device->port.name), "rnic%u", device_count++);
	if (ethdev_start(device) < 0)
		return NULL;
	port_check_link(&device->port);
	return &device->port;
}

void ports_close(void)
{
	for (; device_count > 0; device_count--)
		ethdev_stop(&devices[device_count - 1]);
}

void port_observe(struct port_observer *observer)
{
	observer->next = observers;
	observers = observer;
}

void port_unobserve(struct port_observer *observer)
{
	struct port_observer **link = &observers;

	while (*link && *link != observer)
		link = &(*link)->next;
	if (*link)
		*link = observer->next;
}

static void tell_observers(struct port *port)
{
	for (struct port_observer *observer = observers; observer; observer = observer->next)
		observer->changed(observer, port);
}

void port_check_link(struct port *port)
{
	struct rte_eth_link link;

	if (rte_eth_link_get_nowait(ethdev_of(port)->id, &link) < 0 ||
	    link.link_status == port->link_up)
		return;
	port->megabits_per_second =
		link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed;
	port->link_up = link.link_status;
	tell_observers(port);
}

static struct port_address *find_address(struct port *port, const struct in6_addr *ip)
{
	for (unsigned int slot = 0; slot < PORT_ADDRESSES_MAX; slot++)
		if (port->addresses[slot].used && ip_equal(&port->addresses[slot].cidr.ip, ip))
			return &port->addresses[slot];
	return NULL;
}

struct port *port_with_address(const struct in6_addr *ip)
{
	for (unsigned int i = 0; i < device_count; i++)
		if (find_address(port_at(i), ip))
			return port_at(i);
	return NULL;
}

/* Neighbour discovery arrives on these (RFC 4291, 2.7.1). */
static void receive_discovery_groups(struct port *port, const struct in6_addr *ip)
{
	struct in6_addr all_nodes = { .s6_addr = { 0xff, 0x02, [15] = 1 } };
	struct in6_addr solicited = { .s6_addr = { 0xff, 0x02, [11] = 1, 0xff } };

	memcpy(&solicited.s6_addr[13], &ip->s6_addr[13], 3);
	port_receive_group(port, &all_nodes);
	port_receive_group(port, &solicited);
}

static bool add_address(struct port *port, const struct cidr *cidr)
{
	for (unsigned int slot = 0; slot < PORT_ADDRESSES_MAX; slot++) {
		if (port->addresses[slot].used)
			continue;
		port->addresses[slot] = (struct port_address){ .used = true, .cidr = *cidr };
		if (!ip_is_v4(&cidr->ip))
			receive_discovery_groups(port, &cidr->ip);
		return true;
	}
	log_event("%s has more than %d addresses: %s is not served", port->name, PORT_ADDRESSES_MAX,
		  ip_text(&cidr->ip).text);
	return false;
}

void port_set_addresses(struct port *port, const struct cidr *addresses, unsigned int count)
{
	bool changed = false;

	for (unsigned int slot = 0; slot < PORT_ADDRESSES_MAX; slot++) {
		struct port_address *old = &port->addresses[slot];
		bool stays = false;

		for (unsigned int i = 0; i < count; i++)
			stays |= ip_equal(&addresses[i].ip, &old->cidr.ip) &&
				 addresses[i].prefix == old->cidr.prefix;
		changed |= old->used && !stays;
		old->used &= stays;
	}
	for (unsigned int i = 0; i < count; i++)
		if (!find_address(port, &addresses[i].ip))
			changed |= add_address(port, &addresses[i]);
	if (changed)
		tell_observers(port);
}

/* RFC 1112, 6.4 and RFC 2464, 7. */
struct ether_addr multicast_mac(const struct in6_addr *group)
{
	const uint8_t *low = &group->s6_addr[12];

	if (ip_is_v4(group))
		return (struct ether_addr){ { 0x01, 0x00, 0x5e, low[1] & 0x7f, low[2], low[3] } };
	return (struct ether_addr){ { 0x33, 0x33, low[0], low[1], low[2], low[3] } };
}

void port_receive_group(struct port *port, const struct in6_addr *group)
{
	struct ethdev *device = ethdev_of(port);
	struct ether_addr mac = multicast_mac(group);
	unsigned int i = 0;

	pthread_mutex_lock(&groups_lock);
	while (i < device->group_count && memcmp(&device->groups[i], &mac, sizeof(mac)) != 0)
		i++;
	if (i == device->group_count && i < MULTICAST_GROUPS_MAX) {
		memcpy(&device->groups[device->group_count++], &mac, sizeof(mac));
		rte_eth_dev_set_mc_addr_list(device->id, device->groups, device->group_count);
	}
	pthread_mutex_unlock(&groups_lock);
}
