/* Fits our needs to what a driver offers. */
#include "dataplane/ethdev.h"

#include <stdio.h>
#include <stdlib.h>

#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_kvargs.h>

#include "dataplane/cores.h"
#include "dataplane/eal.h"
#include "dataplane/log.h"
#include "dataplane/netlink.h"

enum {
	RING_DESCRIPTORS = 1024,
	POOL_CACHE = 256,
	/* Frames on their way between cores, or looped back. */
	FRAMES_IN_TRANSIT = 2048,
	LINK_OVERHEAD = RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN + RTE_ETHER_CRC_LEN,
	/* Holds the largest RoCE frame, in a size that drivers need not round down. */
	ROCE_BUFFER_BYTES = 5 * KIB,
	/* What af_packet and memif assume, and what af_packet keeps of it for itself. */
	VIRTUAL_BUFFER_DEFAULT = 2048,
	AF_PACKET_FRAME_HEADER = 66,
};

static bool driver_is(const struct ethdev *device, const char *name)
{
	return strcmp(device->port.driver_name, name) == 0;
}

static int copy_value(const char *key __rte_unused, const char *value, void *copy)
{
	snprintf(copy, 32, "%s", value);
	return 0;
}

static void read_argument(const struct rte_eth_dev_info *info, const char *key, char value[32])
{
	const struct rte_devargs *arguments = rte_dev_devargs(info->device);
	struct rte_kvargs *list = arguments ? rte_kvargs_parse(arguments->args, NULL) : NULL;

	value[0] = '\0';
	if (list)
		rte_kvargs_process(list, key, copy_value, value);
	rte_kvargs_free(list);
}

static unsigned int virtual_buffer_bytes(const struct rte_eth_dev_info *info, const char *key)
{
	char value[32];

	read_argument(info, key, value);
	return value[0] ? strtoul(value, NULL, 10) : VIRTUAL_BUFFER_DEFAULT;
}

/* Returns the size of a receive buffer, or -1 with an error. */
static int choose_buffer_bytes(const struct ethdev *device, const struct rte_eth_dev_info *info)
{
	const struct port *port = &device->port;
	unsigned int frame = port->mtu + LINK_OVERHEAD;
	char role[32];

	/* These two drivers lose or garble, in silence, a frame that is longer than a slot. */
	if (device->shared_ifindex) {
		unsigned int slot = virtual_buffer_bytes(info, "framesz");

		if (slot < port->mtu + RTE_ETHER_HDR_LEN + AF_PACKET_FRAME_HEADER)
			return error_set(
				"%s is too small for MTU %u: add blocksz=36864,framesz=9216 to "
				"its --vdev, or lower --mtu",
				port->device_name, port->mtu);
		return (int)slot;
	}
	read_argument(info, "role", role);
	if (driver_is(device, "net_memif") && !strstr(role, "server") &&
	    virtual_buffer_bytes(info, "bsize") < port->mtu + RTE_ETHER_HDR_LEN)
		return error_set(
			"%s is too small for MTU %u: add bsize=%u to its --vdev, or lower --mtu",
			port->device_name, port->mtu, RTE_CACHE_LINE_ROUNDUP(frame));

	bool chains = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER;

	return (int)RTE_ALIGN_CEIL(chains ? MIN(frame, ROCE_BUFFER_BYTES) : frame, KIB);
}

static void settle_pool_memory(struct rte_mempool *pool __rte_unused, void *unused __rte_unused,
			       struct rte_mempool_memhdr *piece, unsigned int number __rte_unused)
{
	eal_memory_settle(piece->addr, piece->len);
}

static struct rte_mempool *create_pool(const struct ethdev *device, const char *kind,
				       unsigned int per_queue, unsigned int bytes)
{
	unsigned int count = device->queue_count * per_queue + FRAMES_IN_TRANSIT +
			     (poll_core_count() + 1) * POOL_CACHE * 3 / 2;
	char name[RTE_MEMPOOL_NAMESIZE];

	snprintf(name, sizeof(name), "%s%u", kind, device->port.number);

	struct rte_mempool *pool = rte_pktmbuf_pool_create(
		name, count, POOL_CACHE, 0, RTE_PKTMBUF_HEADROOM + bytes, device->port.numa_node);

	if (pool)
		rte_mempool_mem_iter(pool, settle_pool_memory, NULL);
	else
		error_set("%s needs %u MiB for frames (%s): give the EAL more memory (hugepages, "
			  "or -m "
			  "with --no-huge)",
			  device->port.device_name,
			  (unsigned int)howmany(count * (bytes + 512UL), MIB),
			  rte_strerror(rte_errno));
	return pool;
}

static struct rte_eth_conf choose_settings(struct ethdev *device,
					   const struct rte_eth_dev_info *info)
{
	uint64_t rss = info->flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);
	unsigned int most = MIN(MIN(info->max_rx_queues, info->max_tx_queues), QUEUES_MAX);
	struct rte_eth_conf settings = {
		/* Virtual ports claim 1500 whatever they carry. */
		.rxmode.mtu = info->max_rx_pktlen > RTE_ETHER_MAX_LEN ? device->port.mtu : 0,
		.rxmode.offloads = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER,
		.txmode.offloads = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS,
	};

	/* The kernel spreads frames over all of af_packet's queues, whether we poll them or not. */
	device->queue_count = device->shared_ifindex ? most
			      : rss		     ? MIN(most, poll_core_count())
						     : 1;
	if (rss && device->queue_count > 1) {
		settings.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		settings.rx_adv_conf.rss_conf.rss_hf = rss;
	}
	device->segments_max = settings.txmode.offloads ? info->tx_desc_lim.nb_mtu_seg_max : 1;
	if (device->segments_max == 0)
		device->segments_max = UINT16_MAX;
	return settings;
}

static int configure_and_start(struct ethdev *device, struct rte_eth_conf *settings)
{
	uint16_t id = device->id, receive = RING_DESCRIPTORS, send = RING_DESCRIPTORS;
	unsigned int node = device->port.numa_node;

	settings->intr_conf.rxq = device->has_interrupts;

	int result = rte_eth_dev_configure(id, device->queue_count, device->queue_count, settings);

	if (result == 0)
		result = rte_eth_dev_adjust_nb_rx_tx_desc(id, &receive, &send);
	for (uint16_t queue = 0; result == 0 && queue < device->queue_count; queue++) {
		result = rte_eth_rx_queue_setup(id, queue, receive, node, NULL, device->frames);
		if (result == 0)
			result = rte_eth_tx_queue_setup(id, queue, send, node, NULL);
	}
	return result == 0 ? rte_eth_dev_start(id) : result;
}

static int start(struct ethdev *device, struct rte_eth_conf *settings)
{
	device->has_interrupts = strncmp(device->port.device_name, "net_", strlen("net_")) != 0;

	int result = configure_and_start(device, settings);

	/* Nothing tells beforehand whether a driver and its kernel module give interrupts. */
	if (result < 0 && device->has_interrupts) {
		device->has_interrupts = false;
		result = configure_and_start(device, settings);
	}
	if (result < 0)
		return error_set(
			"cannot start %s with MTU %u (%s; %s): check its arguments and --mtu",
			device->port.device_name, device->port.mtu, rte_strerror(-result),
			eal_last_complaint());
	for (uint16_t queue = 0; queue < device->queue_count; queue++)
		device->queues[queue] = (struct ethdev_queue){
			.send_lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
			.wakeup_fd = device->has_interrupts
					     ? rte_eth_dev_rx_intr_ctl_q_get_fd(device->id, queue)
					     : -1,
		};
	/* An untrusted VF refuses this, and then the list of groups has to do. */
	rte_eth_allmulticast_enable(device->id);
	return rte_eth_macaddr_get(device->id, (struct rte_ether_addr *)(void *)&device->port.mac);
}

static unsigned int default_mtu(const struct ethdev *device)
{
	unsigned int mtu = device->shared_ifindex ? link_mtu(device->shared_ifindex) : 0;

	return mtu ? MIN(mtu, LINK_MTU_MAX) : RTE_ETHER_MTU;
}

int ethdev_start(struct ethdev *device)
{
	struct port *port = &device->port;
	struct rte_eth_dev_info info;

	if (rte_eth_dev_info_get(device->id, &info) < 0)
		return error_set("DPDK port %u does not answer: %s", device->id,
				 eal_last_complaint());
	port->device_name = rte_dev_name(info.device);
	port->driver_name = info.driver_name;
	port->numa_node = rte_eth_dev_socket_id(device->id);
	device->shared_ifindex = driver_is(device, "net_af_packet") ? info.if_index : 0;
	if (port->mtu == 0)
		port->mtu = default_mtu(device);

	struct rte_eth_conf settings = choose_settings(device, &info);
	int buffer_bytes = choose_buffer_bytes(device, &info);

	if (buffer_bytes < 0)
		return -1;
	device->frames = create_pool(device, "frames", 2 * RING_DESCRIPTORS, buffer_bytes);
	if (device->frames)
		device->small_frames =
			create_pool(device, "small", 2 * RING_DESCRIPTORS, SMALL_FRAME_BYTES);
	return device->small_frames ? start(device, &settings) : -1;
}

void ethdev_stop(struct ethdev *device)
{
	rte_eth_dev_stop(device->id);
	rte_eth_dev_close(device->id);
	rte_mempool_free(device->frames);
	rte_mempool_free(device->small_frames);
}
