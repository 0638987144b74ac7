/* The DPDK side of a port: its queues and buffer pools. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include <rte_ether.h>
#include <rte_mbuf.h>

#include "dataplane/port.h"

enum {
	/* The one UDP port that is not the kernel's. */
	ROCE_UDP_PORT = 4791,
	QUEUES_MAX = 16,
	/* What a buffer of the small pool holds. */
	SMALL_FRAME_BYTES = 384,
	MULTICAST_GROUPS_MAX = 128,
	LINK_OVERHEAD = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN + RTE_ETHER_CRC_LEN,
};

/* From PORT_MEMIF on, the other end is a process. */
enum port_kind { PORT_HARDWARE, PORT_AF_PACKET, PORT_AF_XDP, PORT_MEMIF, PORT_VIRTUAL };

struct ethdev_queue {
	/* Several cores may send through one queue. */
	_Alignas(RTE_CACHE_LINE_SIZE) pthread_mutex_t send_lock;
	/* Readable when a frame has arrived; -1 if the port has no such thing. */
	int wakeup_fd;
	/* See `pause.h`. */
	atomic_bool receiving;
};

struct ethdev {
	struct port port;
	uint16_t id;
	uint16_t queue_count;
	/* The most segments that a sent frame may have. */
	uint16_t segments_max;
	/* The most frames that the driver may be given at once; 0 for any number. */
	uint16_t send_burst_max;
	bool has_interrupts;
	/* The driver must not be asked to free sent frames, so they wait for later ones. */
	bool keeps_sent_frames;
	/* Its driver copies frames, so nothing outside this process reads our memory. */
	bool copies_frames;
	/* A device or another process reads sent frames where they lie, so this core does not. */
	bool sends_in_place;
	atomic_uint pauses;
	/* Each start makes new wake-up descriptors. */
	unsigned int starts;
	enum port_kind kind;
	/* The kernel's own interface on the same device (af_packet, af_xdp, mlx5), or 0. */
	unsigned int kernel_ifindex;
	/* Whole frames; and headers, trailers and short frames. */
	struct rte_mempool *frames, *small_frames;
	/* See `split.h`. */
	bool splits_headers;
	struct rte_mempool *pages;
	/* Held for every call into the driver but bursts, and so throughout a reset. */
	pthread_mutex_t control_lock;
	bool started, hears_all_groups;
	unsigned int group_count;
	struct rte_ether_addr groups[MULTICAST_GROUPS_MAX];
	struct ethdev_queue queues[QUEUES_MAX];
};

static inline struct ethdev *ethdev_of(const struct port *port)
{
	return container_of(port, struct ethdev, port);
}

/* The longest frame on the wire, without its CRC. */
static inline unsigned int port_frame_max(const struct port *port)
{
	return port->mtu + RTE_ETHER_HDR_LEN + (port->marking.tagged ? RTE_VLAN_HLEN : 0);
}

/*
 * Whether the netdev's frames reach the wire inside the kernel, which they can if left unchanged.
 */
static inline bool netdev_bypasses_port(const struct port *port)
{
	return ethdev_of(port)->kind == PORT_AF_PACKET && !port->marking.tagged &&
	       !port->marking.dscp;
}

struct port_settings {
	/* 0: 1500, or the MTU of the kernel's interface on the same device. */
	unsigned int mtu;
	struct marking marking;
	bool split_headers;
};

/* Configures and starts DPDK port `id` as the next port. Returns NULL with an error. */
struct port *port_open(uint16_t id, const struct port_settings *settings);
/* Closes them all. */
void ports_close(void);

/* Control core. Rereads the link's state. */
void port_check_link(struct port *port);
/* Control core. Makes the GID table hold exactly these addresses. */
void port_set_addresses(struct port *port, const struct cidr *addresses, unsigned int count);
/* Any core. Asks the port to receive a multicast group from now on. */
void port_receive_group(struct port *port, const struct in6_addr *group);
/* Asks again for all of them, after a reset. */
void port_restore_groups(struct port *port);

struct rte_eth_stats;
/* The driver's own counters. Returns false during a reset. */
bool port_read_statistics(struct port *port, struct rte_eth_stats *statistics);

struct ether_addr multicast_mac(const struct in6_addr *group);

/* For `port.c`. Returns 0, or -1 with an error. */
int ethdev_start(struct ethdev *device);
void ethdev_stop(struct ethdev *device);
/*
 * For `link.c`, on a worker. Gives the MAC address that it has now. Returns 0, or -1 with an error.
 */
int ethdev_restart(struct ethdev *device, struct ether_addr *mac);
