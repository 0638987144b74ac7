/* A DPDK port and its addresses, as the layers above see them. */
#pragma once

#include <net/ethernet.h>
#include <net/if.h>

#include "dataplane/address.h"

enum { PORTS_MAX = 8, PORT_ADDRESSES_MAX = 32, LINK_MTU_MIN = 576, LINK_MTU_MAX = 9216 };

struct port_address {
	bool used;
	struct cidr cidr;
};

/* What a port's frames carry for the switches. */
struct marking {
	/* With `vlan` 0, the tag holds only the priority. */
	bool tagged;
	uint8_t priority, dscp;
	uint16_t vlan;
};

/* An IP traffic class with the port's DSCP, unless it has one. The two ECN bits are kept. */
static inline uint8_t marked_class(const struct marking *marking, uint8_t traffic_class)
{
	return traffic_class >> 2 ? traffic_class : traffic_class | marking->dscp << 2;
}

struct port {
	/* 0 for the first port, and so on. */
	unsigned int number;
	/* Of the RDMA device and of its netdev: rnic0. */
	char name[IF_NAMESIZE];
	/* DPDK's names for the device and its driver. */
	const char *device_name, *driver_name;
	/* The netdev's index. */
	unsigned int ifindex;
	_Alignas(2) struct ether_addr mac;
	unsigned int mtu;
	struct marking marking;
	/* -1 if unknown. */
	int numa_node;
	_Atomic bool link_up;
	uint32_t megabits_per_second;
	/* The GID table: an address keeps its slot while it lasts. Control core only. */
	struct port_address addresses[PORT_ADDRESSES_MAX];
};

unsigned int port_count(void);
struct port *port_at(unsigned int number);

/* By number, netdev name or DPDK name; "" is the first. Returns NULL with an error. */
struct port *port_named(const char *name);

struct ip_text mac_text(const struct ether_addr *mac);

/* The EUI-64 of its MAC address, in host order. */
uint64_t port_guid(const struct port *port);

/* The rest is for the control core. */

/* The port that has this address, or NULL. */
struct port *port_with_address(const struct in6_addr *ip);

/* Told after a port's addresses or link state have changed. */
struct port_observer {
	void (*changed)(struct port_observer *observer, struct port *port);
	struct port_observer *next;
};

void port_observe(struct port_observer *observer);
void port_unobserve(struct port_observer *observer);

/*
 * The port and source address that the kernel's routes choose for `destination`; for one of our
 * own addresses, that address. Returns NULL if no port leads there.
 */
struct port *port_toward(const struct in6_addr *destination, struct in6_addr *source);
