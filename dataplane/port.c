/* The table of ports, and their addresses and groups. */
#include "dataplane/port.h"

#include <stdio.h>
#include <strings.h>

#include <rte_ethdev.h>

#include "dataplane/bytes.h"
#include "dataplane/ethdev.h"
#include "dataplane/log.h"
#include "dataplane/netlink.h"
#include "dataplane/pause.h"
#include "dataplane/quirks.h"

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

struct port *port_named(const char *name)
{
	for (unsigned int i = 0; i < device_count; i++) {
		struct port *port = port_at(i);
		char number[16];

		snprintf(number, sizeof(number), "%u", i);
		if (!name[0] || strcmp(name, number) == 0 || strcmp(name, port->name) == 0 ||
		    strcasecmp(name, port->device_name) == 0)
			return port;
	}
	error_set("there is no port '%s': use a number below %u, or a name such as %s or %s", name,
		  device_count, port_at(0)->name, port_at(0)->device_name);
	return NULL;
}

struct ip_text mac_text(const struct ether_addr *mac)
{
	const uint8_t *bytes = mac->ether_addr_octet;
	struct ip_text out;

	snprintf(out.text, sizeof(out.text), "%02x:%02x:%02x:%02x:%02x:%02x", bytes[0], bytes[1],
		 bytes[2], bytes[3], bytes[4], bytes[5]);
	return out;
}

uint64_t port_guid(const struct port *port)
{
	const uint8_t *mac = port->mac.ether_addr_octet;

	return load_be64(
		(uint8_t[]){ mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] });
}

struct port *port_open(uint16_t id, const struct port_settings *settings)
{
	if (device_count == PORTS_MAX) {
		error_set("there are more than %d ports: name the wanted ones with -a", PORTS_MAX);
		return NULL;
	}

	struct ethdev *device = &devices[device_count];

	*device = (struct ethdev){
		.port = { .number = device_count,
			  .mtu = settings->mtu,
			  .marking = settings->marking },
		.id = id,
		.splits_headers = settings->split_headers,
		.control_lock = PTHREAD_MUTEX_INITIALIZER,
	};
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

/* Returns false while a reset has the driver. */
static bool enter_driver(struct ethdev *device)
{
	return pthread_mutex_trylock(&device->control_lock) == 0;
}

static void leave_driver(struct ethdev *device)
{
	pthread_mutex_unlock(&device->control_lock);
}

void port_check_link(struct port *port)
{
	struct ethdev *device = ethdev_of(port);
	struct rte_eth_link link = { 0 };

	if (!enter_driver(device))
		return;

	bool up = device->started && rte_eth_link_get_nowait(device->id, &link) == 0 &&
		  link.link_status;

	leave_driver(device);
	/* af_packet and af_xdp always claim a link. */
	if (device->kernel_ifindex && device->kind != PORT_HARDWARE)
		up = link_state(device->kernel_ifindex).has_carrier;
	if (up == port->link_up)
		return;
	port->megabits_per_second =
		link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed;
	port->link_up = up;
	tell_observers(port);
}

bool port_read_statistics(struct port *port, struct rte_eth_stats *statistics)
{
	struct ethdev *device = ethdev_of(port);

	if (!enter_driver(device))
		return false;

	bool read = device->started && rte_eth_stats_get(device->id, statistics) == 0;

	leave_driver(device);
	return read;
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

/* With `groups_lock` held. */
static void send_groups(struct ethdev *device)
{
	/* Only a reset keeps the driver for long, and then the list is sent after it. */
	while (!enter_driver(device))
		if (ethdev_is_paused(device))
			return;
	if (device->started)
		quirks_before_groups(device);
	if (device->started &&
	    rte_eth_dev_set_mc_addr_list(device->id, device->groups, device->group_count) < 0 &&
	    !device->hears_all_groups)
		log_event("%s refuses multicast addresses, which IPv6 needs: run "
			  "'ip link set PF vf N trust on'",
			  device->port.name);
	leave_driver(device);
}

void port_restore_groups(struct port *port)
{
	pthread_mutex_lock(&groups_lock);
	send_groups(ethdev_of(port));
	pthread_mutex_unlock(&groups_lock);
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
		send_groups(device);
	} else if (i == MULTICAST_GROUPS_MAX && !device->hears_all_groups) {
		log_event("%s has joined %d multicast groups, and will not receive %s", port->name,
			  MULTICAST_GROUPS_MAX, ip_text(group).text);
	}
	pthread_mutex_unlock(&groups_lock);
}
