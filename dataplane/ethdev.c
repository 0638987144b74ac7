/* Fits our needs to what a driver offers. */
#include "dataplane/ethdev.h"

#include <stdio.h>

#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_ethdev.h>

#include "dataplane/cores.h"
#include "dataplane/eal.h"
#include "dataplane/log.h"
#include "dataplane/pause.h"
#include "dataplane/quirks.h"
#include "dataplane/shared_interface.h"
#include "dataplane/split.h"

enum {
	/* Many queues get shorter rings and caches, so that a port needs much the same memory. */
	RING_DESCRIPTORS_MAX = 1024,
	PORT_DESCRIPTORS = 4096,
	POOL_CACHE_MAX = 256,
	/* af_xdp fills and drains this many, whatever it is asked for. */
	AF_XDP_DESCRIPTORS = 2048,
	/* Frames on their way between cores, or looped back. */
	FRAMES_IN_TRANSIT = 2048,
	/* Holds the largest RoCE frame, in a size that drivers need not round down. */
	ROCE_BUFFER_BYTES = 5 * KIB,
	BUFFER_OVERHEAD = 512,
};

static uint16_t ring_descriptors(const struct ethdev *device)
{
	if (device->kind == PORT_AF_XDP)
		return AF_XDP_DESCRIPTORS;
	return MIN(rte_align32prevpow2(PORT_DESCRIPTORS / device->queue_count),
		   RING_DESCRIPTORS_MAX);
}

static unsigned int buffer_bytes_for(const struct port *port, const struct rte_eth_conf *settings)
{
	unsigned int frame = port->mtu + LINK_OVERHEAD;
	bool chains = (settings->rxmode.offloads & RTE_ETH_RX_OFFLOAD_SCATTER) &&
		      (settings->txmode.offloads & RTE_ETH_TX_OFFLOAD_MULTI_SEGS);

	return RTE_ALIGN_CEIL(chains ? MIN(frame, ROCE_BUFFER_BYTES) : frame, KIB);
}

static void settle_pool_memory(struct rte_mempool *pool __rte_unused, void *unused __rte_unused,
			       struct rte_mempool_memhdr *piece, unsigned int number __rte_unused)
{
	eal_memory_settle(piece->addr, piece->len);
}

static struct rte_mempool *create_pool(const struct ethdev *device, const char *kind,
				       unsigned int bytes)
{
	unsigned int cache = poll_core_count() <= 4 ? POOL_CACHE_MAX : POOL_CACHE_MAX / 2;
	unsigned int count = 2 * device->queue_count * ring_descriptors(device) +
			     FRAMES_IN_TRANSIT + (poll_core_count() + 1) * cache * 3 / 2;
	char name[RTE_MEMPOOL_NAMESIZE];

	snprintf(name, sizeof(name), "%s%u", kind, device->port.number);

	struct rte_mempool *pool = rte_pktmbuf_pool_create(
		name, count, cache, 0, RTE_PKTMBUF_HEADROOM + bytes, device->port.numa_node);

	if (pool)
		rte_mempool_mem_iter(pool, settle_pool_memory, NULL);
	else
		error_set("%s needs %zu MiB for frames (%s): give the EAL more memory "
			  "(hugepages, or -m with --no-huge)",
			  device->port.device_name,
			  (size_t)howmany((size_t)count * (bytes + BUFFER_OVERHEAD), MIB),
			  rte_strerror(rte_errno));
	return pool;
}

static uint64_t rss_fields(const struct rte_eth_dev_info *info)
{
	return info->flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP);
}

static void choose_queues(struct ethdev *device, const struct rte_eth_dev_info *info)
{
	unsigned int most = MIN(MIN(info->max_rx_queues, info->max_tx_queues), QUEUES_MAX);

	/* The kernel spreads frames over all of these ports' queues, polled or not. */
	if (device->kind == PORT_AF_PACKET || device->kind == PORT_AF_XDP)
		device->queue_count = most;
	else
		device->queue_count = rss_fields(info) ? MIN(most, poll_core_count()) : 1;
	for (uint16_t queue = 0; queue < device->queue_count; queue++)
		device->queues[queue] = (struct ethdev_queue){
			.send_lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
			.wakeup_fd = -1,
		};
	device->segments_max = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS
				       ? info->tx_desc_lim.nb_mtu_seg_max ?: UINT16_MAX
				       : 1;
}

static struct rte_eth_conf choose_settings(const struct ethdev *device,
					   const struct rte_eth_dev_info *info)
{
	const struct port *port = &device->port;
	uint64_t wanted = RTE_ETH_RX_OFFLOAD_SCATTER |
			  (port->marking.vlan ? RTE_ETH_RX_OFFLOAD_VLAN_FILTER : 0);
	struct rte_eth_conf settings = {
		/* Virtual ports claim 1500 whatever they carry. */
		.rxmode.mtu = info->max_rx_pktlen > RTE_ETHER_MAX_LEN ? port->mtu : 0,
		.rxmode.offloads = info->rx_offload_capa & wanted,
		.txmode.offloads = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS,
	};

	if (rss_fields(info) && device->queue_count > 1) {
		settings.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		settings.rx_adv_conf.rss_conf.rss_hf = rss_fields(info);
	}
	return settings;
}

static int configure_and_start(struct ethdev *device, struct rte_eth_conf *settings)
{
	uint16_t id = device->id, receive = ring_descriptors(device), send = receive;
	unsigned int node = device->port.numa_node;

	settings->intr_conf.rxq = device->has_interrupts;

	int result = rte_eth_dev_configure(id, device->queue_count, device->queue_count, settings);

	if (result == 0)
		result = rte_eth_dev_adjust_nb_rx_tx_desc(id, &receive, &send);
	for (uint16_t queue = 0; result == 0 && queue < device->queue_count; queue++) {
		result = device->splits_headers ? split_set_up_queue(device, queue, receive)
						: rte_eth_rx_queue_setup(id, queue, receive, node,
									 NULL, device->frames);
		if (result == 0)
			result = rte_eth_tx_queue_setup(id, queue, send, node, NULL);
	}
	return result == 0 ? rte_eth_dev_start(id) : result;
}

/* An untrusted VF may refuse either. */
static void ask_for_filters(struct ethdev *device, const struct rte_eth_conf *settings)
{
	const struct port *port = &device->port;

	device->hears_all_groups =
		rte_eth_allmulticast_enable(device->id) == 0 || device->kind != PORT_HARDWARE;
	if ((settings->rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) &&
	    rte_eth_dev_vlan_filter(device->id, port->marking.vlan, true) < 0)
		log_event("%s refuses VLAN %u: drop --vlan and run 'ip link set PF vf N vlan %u', "
			  "or 'ip link set PF vf N trust on'",
			  port->device_name, port->marking.vlan, port->marking.vlan);
}

static int start(struct ethdev *device, const struct rte_eth_dev_info *info,
		 struct rte_eth_conf *settings, struct ether_addr *mac)
{
	struct rte_ether_addr own;

	if (device->splits_headers && split_prepare(device, info, settings) < 0)
		return -1;
	device->has_interrupts = device->kind == PORT_HARDWARE;

	int result = configure_and_start(device, settings);

	/* Nothing tells beforehand whether a driver and its kernel module give interrupts. */
	if (result < 0 && device->has_interrupts) {
		device->has_interrupts = false;
		result = configure_and_start(device, settings);
	}
	if (result == 0)
		result = rte_eth_macaddr_get(device->id, &own);
	if (result < 0)
		return error_set("cannot start %s with MTU %u (%s; %s): check its arguments and "
				 "--mtu; a VF needs its PF up, with an MTU at least as large",
				 device->port.device_name, device->port.mtu, rte_strerror(-result),
				 eal_last_complaint());
	memcpy(mac, &own, sizeof(*mac));
	for (uint16_t queue = 0; queue < device->queue_count; queue++)
		device->queues[queue].wakeup_fd =
			device->has_interrupts ? rte_eth_dev_rx_intr_ctl_q_get_fd(device->id, queue)
					       : -1;
	ask_for_filters(device, settings);
	device->starts++;
	device->started = true;
	return 0;
}

static int read_info(const struct ethdev *device, struct rte_eth_dev_info *info)
{
	if (rte_eth_dev_info_get(device->id, info) == 0)
		return 0;
	return error_set("DPDK port %u does not answer: %s", device->id, eal_last_complaint());
}

int ethdev_start(struct ethdev *device)
{
	struct port *port = &device->port;
	struct rte_eth_dev_info info;

	if (read_info(device, &info) < 0)
		return -1;
	port->device_name = rte_dev_name(info.device);
	port->driver_name = info.driver_name;
	port->numa_node = rte_eth_dev_socket_id(device->id);
	quirks_identify(device, &info);
	choose_queues(device, &info);
	if (port->mtu == 0)
		port->mtu = quirks_default_mtu(device);

	struct rte_eth_conf settings = choose_settings(device, &info);
	int required = quirks_buffer_bytes(device, &info);

	if (required < 0 || shared_interface_check(port) < 0)
		return -1;
	device->frames =
		create_pool(device, "frames",
			    required ? (unsigned int)required : buffer_bytes_for(port, &settings));
	if (device->frames)
		device->small_frames = create_pool(device, "small", SMALL_FRAME_BYTES);
	if (!device->small_frames)
		return -1;
	quirks_start(device);
	return start(device, &info, &settings, &port->mac);
}

static int reset_and_start(struct ethdev *device, struct ether_addr *mac)
{
	struct rte_eth_dev_info info;

	/* The pause lasts until a start succeeds. */
	if (device->started)
		ethdev_pause(device);
	device->started = false;

	int result = rte_eth_dev_reset(device->id);

	/* Such a driver resets the device when it starts. */
	if (result == -ENOTSUP)
		result = rte_eth_dev_stop(device->id);
	if (result < 0)
		return error_set("cannot reset %s (%s; %s)", device->port.device_name,
				 rte_strerror(-result), eal_last_complaint());
	if (read_info(device, &info) < 0)
		return -1;

	struct rte_eth_conf settings = choose_settings(device, &info);

	if (start(device, &info, &settings, mac) < 0)
		return -1;
	ethdev_resume(device);
	return 0;
}

int ethdev_restart(struct ethdev *device, struct ether_addr *mac)
{
	pthread_mutex_lock(&device->control_lock);

	int result = device->frames ? reset_and_start(device, mac) : error_set("it is closed");

	pthread_mutex_unlock(&device->control_lock);
	return result;
}

void ethdev_stop(struct ethdev *device)
{
	pthread_mutex_lock(&device->control_lock);
	quirks_close(device);
	rte_mempool_free(device->frames);
	rte_mempool_free(device->small_frames);
	rte_mempool_free(device->pages);
	device->frames = NULL;
	device->started = false;
	pthread_mutex_unlock(&device->control_lock);
}
