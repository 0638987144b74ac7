/* The DPDK side of a port: its queues and buffer pools. */
#pragma once

#include <pthread.h>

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
};

struct ethdev_queue {
	/* Several cores may send through one queue. */
	_Alignas(RTE_CACHE_LINE_SIZE) pthread_mutex_t send_lock;
	/* Readable when a frame has arrived; -1 if the port has no such thing. */
	int wakeup_fd;
};

struct ethdev {
	struct port port;
	uint16_t id;
	uint16_t queue_count;
	/* The most segments that a sent frame may have. */
	uint16_t segments_max;
	bool has_interrupts;
	/* The kernel interface under an af_packet port, or 0. */
	unsigned int shared_ifindex;
	/* Whole frames; and headers, trailers and short frames. */
	struct rte_mempool *frames, *small_frames;
	unsigned int group_count;
	struct rte_ether_addr groups[MULTICAST_GROUPS_MAX];
	struct ethdev_queue queues[QUEUES_MAX];
};

static inline struct ethdev *ethdev_of(const struct port *port)
{
	return container_of(port, struct ethdev, port);
}

/* Configures and starts DPDK port `id` as the next port. Returns NULL with an error. */
struct port *port_open(uint16_t id, unsigned int mtu);
/* Closes them all. */
void ports_close(void);

/* Control core. Rereads the link's state. */
void port_check_link(struct port *port);
/* Control core. Makes the GID table hold exactly these addresses. */
void port_set_addresses(struct port *port, const struct cidr *addresses, unsigned int count);
/* Any core. Asks the port to receive a multicast group from now on. */
void port_receive_group(struct port *port, const struct in6_addr *group);

struct ether_addr multicast_mac(const struct in6_addr *group);

/* For `port.c`. Returns 0, or -1 with an error. */
int ethdev_start(struct ethdev *device);
void ethdev_stop(struct ethdev *device);
