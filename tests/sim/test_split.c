/*
 * Page flipping, on a double of a port that splits headers: the linker wraps three of DPDK's calls.
 */
#include "dataplane/log.h"
#include "dataplane/split.h"
#include "tests/sim/peers.h"

enum {
	PAGES = 64,
	LENGTH = PAGES * PAGE_BYTES,
	SPLIT_OFFLOADS = RTE_ETH_RX_OFFLOAD_BUFFER_SPLIT | RTE_ETH_RX_OFFLOAD_SCATTER
};

static bool can_split;
static struct rte_eth_rxseg_split parts[SPLIT_PARTS];

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
__typeof__(rte_eth_dev_info_get) __real_rte_eth_dev_info_get, __wrap_rte_eth_dev_info_get;
__typeof__(rte_eth_dev_configure) __real_rte_eth_dev_configure, __wrap_rte_eth_dev_configure;
__typeof__(rte_eth_rx_queue_setup) __real_rte_eth_rx_queue_setup, __wrap_rte_eth_rx_queue_setup;

int __wrap_rte_eth_dev_info_get(uint16_t id, struct rte_eth_dev_info *info)
{
	int result = __real_rte_eth_dev_info_get(id, info);

	if (can_split) {
		info->rx_offload_capa |= SPLIT_OFFLOADS;
		info->rx_seg_capa = (struct rte_eth_rxseg_capa){ .multi_pools = 1, .max_nseg = 32 };
	}
	return result;
}

int __wrap_rte_eth_dev_configure(uint16_t id, uint16_t receive, uint16_t send,
				 const struct rte_eth_conf *settings)
{
	struct rte_eth_conf plain = *settings;

	plain.rxmode.offloads &= ~(uint64_t)SPLIT_OFFLOADS;
	return __real_rte_eth_dev_configure(id, receive, send, &plain);
}

/* As mlx5 does it: only the first buffer has headroom. */
static struct rte_mbuf *split(struct rte_mbuf *whole)
{
	struct rte_mbuf *head = NULL;

	for (size_t i = 0, done = 0; done < whole->data_len; i++) {
		struct rte_mbuf *part = rte_pktmbuf_alloc(parts[i].mp);
		uint16_t length =
			MIN(whole->data_len - done, parts[i].length ? parts[i].length : UINT16_MAX);

		if (i > 0)
			part->data_off = parts[i].offset;
		memcpy(rte_pktmbuf_append(part, length),
		       rte_pktmbuf_mtod_offset(whole, void *, done), length);
		done += length;
		if (head)
			rte_pktmbuf_chain(head, part);
		else
			head = part;
	}
	rte_pktmbuf_free(whole);
	return head;
}

static uint16_t split_burst(uint16_t id __rte_unused, uint16_t queue __rte_unused,
			    struct rte_mbuf **frames, uint16_t count, uint16_t room __rte_unused,
			    void *unused __rte_unused)
{
	for (uint16_t i = 0; i < count; i++)
		frames[i] = split(frames[i]);
	return count;
}

int __wrap_rte_eth_rx_queue_setup(uint16_t id, uint16_t queue, uint16_t descriptors,
				  unsigned int node, const struct rte_eth_rxconf *settings,
				  struct rte_mempool *pool)
{
	for (size_t i = 0; !pool && i < settings->rx_nseg; i++)
		parts[i] = settings->rx_seg[i].split;
	if (!pool)
		rte_eth_add_rx_callback(id, queue, split_burst, NULL);
	return __real_rte_eth_rx_queue_setup(id, queue, descriptors, node, NULL,
					     pool ? pool : parts[SPLIT_PARTS - 1].mp);
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static void a_port_that_cannot_split_says_so(void **state __rte_unused)
{
	struct ethdev *device = ethdev_of(port_at(0));
	struct ether_addr mac;

	device->splits_headers = true;
	assert_int_equal(ethdev_restart(device, &mac), -1);
	assert_non_null(strstr(error_text(), "drop --split-headers"));
	can_split = true;
	assert_int_equal(ethdev_restart(device, &mac), 0);
}

static void read_into(struct page **pages, struct network_faults faults)
{
	pair_open((struct terms){ 0 });

	struct wr read = request_of(IBV_WR_RDMA_READ, &a, &b, 0, 0);
	struct wr write = request_of(IBV_WR_RDMA_WRITE, &b, &a, 0, LENGTH + 1);

	read.local = buffer_of_pages(pages, 0, LENGTH);
	network_faults = faults;
	assert_int_equal(peer_run(&a, &read), IBV_WC_SUCCESS);
	/* Later frames land in the memory that the pages gave up. */
	assert_int_equal(peer_run(&b, &write), IBV_WC_SUCCESS);
	assert_memory_equal(a.memory, b.memory, LENGTH + 1);
	for (size_t i = 0; i < PAGES; i++) {
		assert_int_equal((uintptr_t)pages[i]->bytes % PAGE_BYTES, 0);
		assert_memory_equal(pages[i]->bytes, b.memory + i * PAGE_BYTES, PAGE_BYTES);
	}
	pair_close();
	assert_true(rte_mempool_full(ethdev_of(port_at(0))->pages));
}

static struct slab *slab;

static void whole_payloads_become_pages_without_a_copy(void **state __rte_unused)
{
	static struct page *pages[PAGES];

	slab = slab_create(MIB, sizeof(struct page), -1);
	assert_true(slab && slab_take(slab, pages, PAGES));
	read_into(pages, (struct network_faults){ 0 });
	/* The first and the last response have a longer header. */
	assert_int_equal(counter_total_of("roce_page_bytes_flipped"), LENGTH - 2 * PAGE_BYTES);
	assert_int_equal(counter_total_of("rdma_page_bytes_placed"), 2 * PAGE_BYTES);
	for (int round = 0; round < 20; round++)
		read_into(pages, (struct network_faults){
					 .loss = 0.02, .damage = 0.05, .reordering = 0.02 });
}

static int tear_down(void **state __rte_unused)
{
	network_close_ports();
	slab_destroy(slab);
	network_stop();
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_port_that_cannot_split_says_so),
		cmocka_unit_test(whole_payloads_become_pages_without_a_copy),
	};

	return cmocka_run_group_tests(tests, two_ports_up, tear_down);
}
