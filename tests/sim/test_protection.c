/* Keys, peers and pages: what must not get through. */
#include <errno.h>
#include <stdlib.h>

#include "tests/sim/peers.h"

enum { BTH_AT = ETHER_HDR_LEN + IPV4_BYTES + UDP_BYTES, PAGES = 8 };

static struct network_frame caught;

static bool catch_frame(struct network_frame *frame)
{
	caught = *frame;
	return false;
}

/* Posts it, and keeps its first packet from `b`. */
static void catch_request(struct wr *wr)
{
	caught.length = 0;
	network_faults.filter = catch_frame;
	peer_post(&a, wr);
	assert_true(network_run_until(caught.length > 0, MILLISECOND));
	network_faults = (struct network_faults){ .loss = 1 };
}

static void check_dropped_as(struct network_frame *frame, const char *counter)
{
	uint64_t before = counter_total_of(counter);

	network_inject(frame);
	network_run_for(50 * MICROSECOND);
	assert_int_equal(counter_total_of(counter), before + 1);
}

static void identifiers_do_not_follow_each_other(void **state __rte_unused)
{
	uint32_t qpn_bits = 0, key_bits = 0, last_qpn = 0, last_key = 0;

	for (int i = 0; i < 32; i++) {
		peer_open(&a, 0, 0, IBV_QPT_RC);
		qpn_bits |= i ? a.qp->qpn ^ last_qpn : 0;
		key_bits |= i ? a.mr.key ^ last_key : 0;
		assert_true(a.qp->qpn != last_qpn && a.mr.key != last_key);
		last_qpn = a.qp->qpn;
		last_key = a.mr.key;
		peer_close(&a);
	}
	assert_int_equal(qpn_bits, QPN_MASK);
	assert_int_equal(key_bits, UINT32_MAX);
}

static enum ibv_wr_opcode remote_opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					       IBV_WR_ATOMIC_FETCH_AND_ADD };

static void check_refused(struct wr *wr)
{
	uint8_t *before = malloc(PEER_MEMORY);

	memcpy(before, b.memory, PEER_MEMORY);
	wr->remote.compare_or_add = 1;
	assert_int_equal(peer_run(&a, wr), IBV_WC_REM_ACCESS_ERR);
	assert_true(b.failed && (b.events & 1 << IBV_EVENT_QP_ACCESS_ERR));
	assert_int_equal(memcmp(before, b.memory, PEER_MEMORY), 0);
	assert_int_not_equal(memcmp(a.memory, b.memory, 8), 0);
	free(before);
	pair_close();
}

static void key_domain_rights_and_range_are_checked(void **state __rte_unused)
{
	for (unsigned int i = 0; i < 7 * RTE_DIM(remote_opcodes); i++) {
		unsigned int flaw = i / RTE_DIM(remote_opcodes);

		pair_open((struct terms){ .no_remote_access = flaw == 0 });

		struct wr wr =
			request_of(remote_opcodes[i % RTE_DIM(remote_opcodes)], &a, &b, 0, 8);
		struct pd other = { &b.table };
		const uint64_t addresses[] = { PEER_ADDRESS - 8, PEER_ADDRESS + PEER_MEMORY,
					       UINT64_MAX - 7 };

		if (flaw == 1)
			wr.remote.key ^= 1;
		else if (flaw == 2)
			b.mr.pd = &other;
		else if (flaw == 3)
			b.mr.access = IBV_ACCESS_LOCAL_WRITE;
		else if (flaw > 3)
			wr.remote.address = addresses[flaw - 4];
		check_refused(&wr);
	}
}

static void ranges_and_psns_cannot_wrap(void **state __rte_unused)
{
	assert_true(range_fits(0, 8, 8) && range_fits(8, 0, 8));
	assert_false(range_fits(1, UINT64_MAX, 8) || range_fits(UINT64_MAX, 2, 8) ||
		     range_fits(9, 0, 8));
	assert_int_equal(psn_distance(2, PSN_MASK), 3);
	assert_int_equal(psn_distance(PSN_MASK, 2), -3);
}

static void a_replayed_read_is_checked_again(void **state __rte_unused)
{
	pair_open((struct terms){ 0 });

	struct wr read = request_of(IBV_WR_RDMA_READ, &a, &b, 0, 100);

	catch_request(&read);

	struct network_frame request = caught;

	network_faults.filter = catch_frame;
	for (int round = 0; round < 3; round++) {
		b.mr.valid = round < 2;
		caught.length = 0;
		network_inject(&request);
		network_run_for(50 * MICROSECOND);
		assert_int_equal(caught.length > 0, b.mr.valid);
	}
	pair_close();
}

static void a_strangers_packet_changes_nothing(void **state __rte_unused)
{
	static const struct {
		size_t at;
		bool sealed;
		const char *counter;
	} changes[] = {
		{ ETHER_HDR_LEN + 15, true, "roce_dropped_wrong_peer" },
		{ ETHER_HDR_LEN + 19, true, "roce_dropped_wrong_peer" },
		{ BTH_AT, true, "roce_dropped_wrong_peer" },
		{ BTH_AT + 3, true, "roce_dropped_wrong_pkey" },
		{ BTH_AT + 5, true, "roce_dropped_no_qp" },
		{ BTH_AT + 10, true, "roce_requests_out_of_order" },
		{ BTH_AT - 3, true, "roce_dropped_malformed" },
		{ BTH_AT + 30, false, "roce_dropped_bad_icrc" },
	};

	pair_open((struct terms){ 0 });

	struct wr write = request_of(IBV_WR_RDMA_WRITE, &a, &b, 0, 100);

	catch_request(&write);
	for (size_t i = 0; i < RTE_DIM(changes); i++) {
		struct network_frame frame = caught;

		frame.bytes[changes[i].at] ^= 0x20;
		if (changes[i].sealed)
			frame_reseal(&frame);
		check_dropped_as(&frame, changes[i].counter);
		assert_int_not_equal(memcmp(a.memory, b.memory, 8), 0);
	}
	network_inject(&caught);
	network_run_for(50 * MICROSECOND);
	assert_memory_equal(a.memory, b.memory, 100);
	pair_close();
}

static void resize(struct network_frame *frame, int change)
{
	frame->length += change;
	store_be16(frame->bytes + ETHER_HDR_LEN + 2, frame->length - ETHER_HDR_LEN);
	store_be16(frame->bytes + BTH_AT - 4, frame->length - BTH_AT + UDP_BYTES);
	frame_reseal(frame);
}

static void only_the_response_that_was_asked_for_is_taken(void **state __rte_unused)
{
	pair_open((struct terms){ 0 });

	struct wr read = request_of(IBV_WR_RDMA_READ, &a, &b, 0, 100);
	struct network_frame frame;

	catch_request(&read);
	network_faults.filter = catch_frame;
	network_inject(&caught);
	network_run_for(50 * MICROSECOND);
	for (int change = -4; change <= 4; change += 8) {
		frame = caught;
		resize(&frame, change);
		check_dropped_as(&frame, "roce_dropped_unasked_response");
	}
	/* An acknowledgement of a PSN that was never sent. */
	frame = caught;
	frame.bytes[BTH_AT] = OP_ACKNOWLEDGE;
	frame.bytes[BTH_AT + 11]++;
	resize(&frame, -100);
	check_dropped_as(&frame, "roce_dropped_unasked_response");
	assert_int_equal(a.sent.count, 0);
	network_inject(&caught);
	assert_true(network_run_until(a.sent.count == 1, MILLISECOND));
	check_dropped_as(&caught, "roce_dropped_stale_response");
	pair_close();
}

static void no_application_speaks_on_anothers_connection(void **state __rte_unused)
{
	struct peer rival;

	pair_open((struct terms){ 0 });
	peer_open(&rival, 0, 0, IBV_QPT_RC);
	assert_int_equal(peer_connect(&rival, &b, (struct terms){ 0 }), -EADDRINUSE);
	rival.table.trusted = true;
	assert_int_equal(peer_connect(&rival, &b, (struct terms){ 0 }), 0);

	struct wr write = request_of(IBV_WR_RDMA_WRITE, &a, &b, 0, 8);

	assert_int_equal(peer_run(&a, &write), IBV_WC_WR_FLUSH_ERR);
	peer_close(&rival);
	pair_close();

	pair_open((struct terms){ .type = IBV_QPT_UD });
	write = (struct wr){ .opcode = IBV_WR_SEND, .datagram.qpn = QPN_MANAGEMENT };
	assert_int_equal(peer_run(&a, &write), IBV_WC_LOC_QP_OP_ERR);
	pair_close();
}

static bool scramble(struct network_frame *frame)
{
	if (network_random(4) == 0) {
		frame->bytes[BTH_AT + network_random(MIN(frame->length - BTH_AT, 40))] =
			network_random(network_random(2) ? 256 : 24);
		frame_reseal(frame);
	}
	return true;
}

/* The sanitizers are the judges, and every request must still come back. */
static void nonsense_with_a_valid_icrc_is_survived(void **state __rte_unused)
{
	for (unsigned int seed = 0; seed < 300; seed++) {
		struct wr requests[16], receives[16];

		network_seed(seed);
		pair_open((struct terms){ .mtu = IBV_MTU_256, .no_rnr_retry = true });
		network_faults.filter = scramble;
		for (size_t i = 0; i < RTE_DIM(requests); i++) {
			enum ibv_wr_opcode opcode = network_random(IBV_WR_LOCAL_INV);

			requests[i] =
				request_of(opcode, &a, &b, 0,
					   opcode > IBV_WR_RDMA_READ ? 8 : network_random(900));
			peer_post(&a, &requests[i]);
			peer_post_receive(&b, &receives[i], PEER_MEMORY - 900, 900);
		}
		assert_true(network_run_until(a.sent.count == RTE_DIM(requests), 20 * SECOND));
		pair_close();
	}
}

static struct slab *slab;
static struct page *pages[PAGES];

static void open_with_pages(void)
{
	slab = slab_create(MIB, sizeof(struct page), -1);
	assert_true(slab && slab_take(slab, pages, PAGES));
	pair_open((struct terms){ 0 });
}

static void close_with_pages(void)
{
	pair_close();
	for (size_t i = 0; i < PAGES; i++)
		page_put(pages[i]);
	assert_int_equal(slab_free_count(slab), slab_page_count(slab));
	slab_destroy(slab);
}

static struct wr page_request(enum ibv_wr_opcode opcode, uint32_t remote_offset, uint32_t offset,
			      uint32_t length)
{
	struct wr wr = request_of(opcode, &a, &b, remote_offset, 0);

	wr.local = buffer_of_pages(pages, offset, length);
	return wr;
}

static void pages_take_one_copy_in_and_none_out(void **state __rte_unused)
{
	open_with_pages();
	for (uint32_t offset = 0; offset < 2; offset++) {
		uint32_t length = (PAGES - 1) * PAGE_BYTES + offset;
		uint64_t placed = counter_total_of("rdma_page_bytes_placed");
		uint64_t attached = counter_total_of("roce_page_bytes_attached");
		struct wr in = page_request(IBV_WR_RDMA_READ, offset, offset, length);
		struct wr out = page_request(IBV_WR_RDMA_WRITE, 100000, offset, length);

		assert_int_equal(peer_run(&a, &in), IBV_WC_SUCCESS);
		assert_int_equal(pages[1]->crc_known, offset == 0);
		assert_int_equal(peer_run(&a, &out), IBV_WC_SUCCESS);
		assert_memory_equal(b.memory + offset, b.memory + 100000, length);
		assert_int_equal(counter_total_of("rdma_page_bytes_placed") - placed, length);
		assert_int_equal(counter_total_of("roce_page_bytes_attached") - attached, length);
	}
	close_with_pages();
}

static void a_page_damaged_in_memory_is_never_served(void **state __rte_unused)
{
	open_with_pages();

	struct wr in = page_request(IBV_WR_RDMA_READ, 0, 0, PAGE_BYTES);
	struct wr out = page_request(IBV_WR_RDMA_WRITE, 100000, 0, PAGE_BYTES);

	assert_int_equal(peer_run(&a, &in), IBV_WC_SUCCESS);
	pages[0]->bytes[77] ^= 1;
	assert_int_equal(peer_run(&a, &out), IBV_WC_LOC_PROT_ERR);
	assert_true(pages[0]->damaged);
	assert_int_not_equal(memcmp(b.memory, b.memory + 100000, 64), 0);
	close_with_pages();
}

static void a_frame_keeps_its_page_after_the_qp_is_gone(void **state __rte_unused)
{
	open_with_pages();

	struct wr out = page_request(IBV_WR_RDMA_WRITE, 0, 0, PAGE_BYTES);

	network_run_for(MILLISECOND);
	peer_post(&a, &out);
	core_step(a.core, core_now());
	peer_close(&a);
	assert_int_equal(pages[0]->references, 2);
	network_run_for(SECOND);
	assert_int_equal(pages[0]->references, 1);
	peer_open(&a, 0, 0, IBV_QPT_RC);
	close_with_pages();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(identifiers_do_not_follow_each_other),
		cmocka_unit_test(key_domain_rights_and_range_are_checked),
		cmocka_unit_test(ranges_and_psns_cannot_wrap),
		cmocka_unit_test(a_replayed_read_is_checked_again),
		cmocka_unit_test(a_strangers_packet_changes_nothing),
		cmocka_unit_test(only_the_response_that_was_asked_for_is_taken),
		cmocka_unit_test(no_application_speaks_on_anothers_connection),
		cmocka_unit_test(nonsense_with_a_valid_icrc_is_survived),
		cmocka_unit_test(pages_take_one_copy_in_and_none_out),
		cmocka_unit_test(a_page_damaged_in_memory_is_never_served),
		cmocka_unit_test(a_frame_keeps_its_page_after_the_qp_is_gone),
	};

	return cmocka_run_group_tests(tests, two_ports_up, network_down);
}
