#include "dataplane/split.h"

#include <stdio.h>
#include <stdlib.h>

#include <rte_malloc.h>

#include "dataplane/log.h"
#include "dataplane/slab.h"

enum { NEEDED_OFFLOADS = RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER };

/* The memory ends up in slabs, so it is only given back with the EAL. */
static struct rte_mempool *create_page_pool(const struct ethdev *device)
{
	unsigned int count = device->frames->size;
	uint8_t *memory = rte_malloc_socket("split", (size_t)count * PAGE_BYTES, PAGE_BYTES,
					    device->port.numa_node);
	struct rte_pktmbuf_extmem *pages = memory ? calloc(count, sizeof(*pages)) : NULL;
	struct rte_mempool *pool = NULL;
	char name[RTE_MEMPOOL_NAMESIZE];

	snprintf(name, sizeof(name), "pages%u", device->port.number);
	for (size_t i = 0; pages && i < count; i++, memory += PAGE_BYTES)
		pages[i] = (struct rte_pktmbuf_extmem){ memory, rte_mem_virt2iova(memory),
							PAGE_BYTES, PAGE_BYTES };
	if (pages)
		pool = rte_pktmbuf_pool_create_extbuf(name, count, device->frames->cache_size, 0,
						      PAGE_BYTES, device->port.numa_node, pages,
						      count);
	free(pages);
	return pool;
}

int split_prepare(struct ethdev *device, const struct rte_eth_dev_info *info,
		  struct rte_eth_conf *settings)
{
	if ((info->rx_offload_capa & NEEDED_OFFLOADS) != NEEDED_OFFLOADS ||
	    info->rx_seg_capa.max_nseg < SPLIT_PARTS || !info->rx_seg_capa.multi_pools)
		return error_set("%s cannot split headers from payloads: drop --split-headers",
				 device->port.device_name);
	settings->rxmode.offloads |= NEEDED_OFFLOADS;
	if (!device->pages)
		device->pages = create_page_pool(device);
	if (device->pages)
		return 0;
	return error_set("%s needs %zu MiB more for --split-headers: give the EAL more memory",
			 device->port.device_name,
			 (size_t)howmany((size_t)device->frames->size * PAGE_BYTES, MIB));
}

int split_set_up_queue(const struct ethdev *device, uint16_t queue, uint16_t descriptors)
{
	union rte_eth_rxseg parts[SPLIT_PARTS] = {
		{ .split = { .mp = device->small_frames, .length = SPLIT_HEADER_BYTES } },
		{ .split = { .mp = device->pages, .length = PAGE_BYTES } },
		{ .split = { .mp = device->frames } },
	};
	struct rte_eth_rxconf settings = { .offloads = NEEDED_OFFLOADS,
					   .rx_seg = parts,
					   .rx_nseg = SPLIT_PARTS };

	return rte_eth_rx_queue_setup(device->id, queue, descriptors, device->port.numa_node,
				      &settings, NULL);
}
