/* What each operation does, on a network without faults. */
#include <errno.h>

#include "dataplane/log.h"
#include "tests/sim/peers.h"

static void check_transfer(enum ibv_wr_opcode opcode, uint32_t length)
{
	bool sends = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
	bool immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	struct wr wr = request_of(opcode, &a, &b, 1, length), receive = { 0 };
	struct peer *target = opcode == IBV_WR_RDMA_READ ? &a : &b;

	fill_randomly(target->memory, length + 2);

	uint8_t before = target->memory[0], after = target->memory[1 + length];

	b.received = (struct wr_list){ 0 };
	if (sends || immediate)
		peer_post_receive(&b, &receive, 1, sends ? length : 0);
	wr.immediate = 0x12345678;
	assert_int_equal(peer_run(&a, &wr), IBV_WC_SUCCESS);
	network_run_for(MILLISECOND);
	assert_memory_equal(a.memory + 1, b.memory + 1, length);
	assert_true(target->memory[0] == before && target->memory[1 + length] == after);
	assert_int_equal(b.received.count, sends || immediate);
	if (b.received.count) {
		assert_int_equal(receive.opcode, sends ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
		assert_int_equal(receive.received.length, length);
		assert_int_equal(receive.received.flags, immediate ? IBV_WC_WITH_IMM : 0);
		assert_true(!immediate || receive.immediate == 0x12345678);
	}
}

static bool check_frame(struct network_frame *frame)
{
	static struct network_frame sealed;
	struct packet packet;

	sealed = *frame;
	frame_reseal(&sealed);
	assert_memory_equal(sealed.bytes, frame->bytes, frame->length);
	assert_true(frame_packet(frame, &packet));
	assert_true(((const struct bth *)packet.extensions - 1)->flags & BTH_MIGRATED);
	for (unsigned int i = 0; i < packet.pad; i++)
		assert_int_equal(packet.payload[packet.payload_length + i], 0);
	return true;
}

static void every_opcode_at_every_edge_size_passes_an_independent_icrc(void **state __rte_unused)
{
	for (unsigned int variant = 0; variant < 8; variant++) {
		struct terms terms = { .type = variant & 4 ? IBV_QPT_UC : IBV_QPT_RC,
				       .mtu = variant & 1 ? IBV_MTU_1024 : IBV_MTU_4096,
				       .ipv6 = variant & 2,
				       .first_psn = PSN_MASK - 20 };
		uint32_t mtu = mtu_bytes(terms.mtu),
			 sizes[] = { 0, 1, mtu - 1, mtu, mtu + 1, 2 * mtu + 3 };
		enum ibv_wr_opcode last = variant & 4 ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_READ;

		pair_open(terms);
		network_faults.filter = check_frame;
		for (enum ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE; opcode <= last; opcode++)
			for (size_t i = 0; i < RTE_DIM(sizes); i++)
				check_transfer(opcode, sizes[i]);
		pair_close();
	}
}

static bool act_as_router_and_other_nic(struct network_frame *frame)
{
	uint8_t *ip = frame->bytes + ETHER_HDR_LEN, *bth = ip + IPV4_BYTES + UDP_BYTES;

	store_be16(ip + 4, 0x1234);
	bth[1] &= ~BTH_MIGRATED;
	store_be16(bth + 2, PKEY_DEFAULT & ~PKEY_FULL_MEMBER);
	frame_reseal(frame);
	ip[1] |= 3;
	ip[8]--;
	store_be16(bth - 2, 0xabcd);
	bth[4] = 0xc0;
	return true;
}

static void an_ip_id_a_ttl_ecn_marks_and_migreq_0_are_accepted(void **state __rte_unused)
{
	pair_open((struct terms){ 0 });
	network_faults.filter = act_as_router_and_other_nic;
	check_transfer(IBV_WR_RDMA_WRITE, 10000);
	check_transfer(IBV_WR_RDMA_READ, 10000);
	pair_close();
}

static void a_path_mtu_beyond_the_link_is_refused_by_name(void **state __rte_unused)
{
	unsigned int mtu = port_at(0)->mtu;

	port_at(0)->mtu = 1500;
	assert_int_equal(port_path_mtu(port_at(0)), IBV_MTU_1024);
	peer_open(&a, 0, 0, IBV_QPT_RC);
	peer_open(&b, 1, 0, IBV_QPT_RC);
	assert_int_equal(peer_connect(&a, &b, (struct terms){ .mtu = IBV_MTU_4096 }), -EINVAL);
	assert_non_null(strstr(error_text(), "link MTU of rnic0, 1500"));
	assert_int_equal(a.qp->state, IBV_QPS_INIT);
	port_at(0)->mtu = mtu;
	pair_close();
}

static void states_cannot_be_skipped(void **state __rte_unused)
{
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_RTS };

	peer_open(&a, 0, 0, IBV_QPT_UD);
	assert_int_equal(qp_modify(a.qp, &attributes, IBV_QP_STATE | IBV_QP_SQ_PSN, NULL), -EINVAL);
	attributes.qp_state = IBV_QPS_INIT;
	assert_int_equal(qp_modify(a.qp, &attributes, IBV_QP_STATE, NULL), -EINVAL);
	assert_int_equal(a.qp->state, IBV_QPS_RESET);
	peer_close(&a);
}

static void atomics_return_the_old_value(void **state __rte_unused)
{
	pair_open((struct terms){ 0 });

	uint64_t *word = (uint64_t *)b.memory, *result = (uint64_t *)a.memory;
	struct wr wr = request_of(IBV_WR_ATOMIC_FETCH_AND_ADD, &a, &b, 0, 8);

	*word = 40;
	wr.remote.compare_or_add = 2;
	assert_int_equal(peer_run(&a, &wr), IBV_WC_SUCCESS);
	assert_true(*result == 40 && *word == 42);
	wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
	wr.remote.swap = 7;
	assert_int_equal(peer_run(&a, &wr), IBV_WC_SUCCESS);
	assert_true(*result == 42 && *word == 42);
	wr.remote.compare_or_add = 42;
	assert_int_equal(peer_run(&a, &wr), IBV_WC_SUCCESS);
	assert_true(*result == 42 && *word == 7);
	wr.remote.address++;
	assert_int_equal(peer_run(&a, &wr), IBV_WC_REM_INV_REQ_ERR);
	pair_close();
}

static void send_with_invalidate_ends_a_key(void **state __rte_unused)
{
	pair_open((struct terms){ 0 });

	struct wr send = request_of(IBV_WR_SEND_WITH_INV, &a, &b, 0, 5000), receive;
	struct wr write = request_of(IBV_WR_RDMA_WRITE, &a, &b, 0, 1);

	b.mr.invalidatable = true;
	send.immediate = b.mr.key;
	peer_post_receive(&b, &receive, 0, 5000);
	assert_int_equal(peer_run(&a, &send), IBV_WC_SUCCESS);
	assert_int_equal(receive.received.flags, IBV_WC_WITH_INV);
	assert_int_equal(receive.immediate, b.mr.key);
	assert_int_equal(peer_run(&a, &write), IBV_WC_REM_ACCESS_ERR);
	pair_close();
}

static void a_window_opens_only_its_range(void **state __rte_unused)
{
	pair_open((struct terms){ 0 });

	struct mr window = { .pd = &b.pd, .kind = MR_WINDOW_2 };

	assert_int_equal(mr_add(&window), 0);

	struct mr_bind bind = { window.key,	    window.key ^ 1,
				b.mr.key,	    IBV_ACCESS_REMOTE_WRITE,
				PEER_ADDRESS + 100, 50,
				MR_WINDOW_2 };
	struct wr binding = { .opcode = IBV_WR_BIND_MW, .bind = &bind };
	struct wr write = request_of(IBV_WR_RDMA_WRITE, &a, &b, 100, 50);

	assert_int_equal(peer_run(&b, &binding), IBV_WC_SUCCESS);
	write.remote.key = bind.new_key;
	assert_int_equal(peer_run(&a, &write), IBV_WC_SUCCESS);
	assert_memory_equal(a.memory + 100, b.memory + 100, 50);
	write.remote.address++;
	assert_int_equal(peer_run(&a, &write), IBV_WC_REM_ACCESS_ERR);
	pair_close();
}

static void a_late_receive_is_waited_for_unless_rnr_retry_is_0(void **state __rte_unused)
{
	pair_open((struct terms){ 0 });

	struct wr send = request_of(IBV_WR_SEND, &a, &b, 0, 9000), receive;

	peer_post(&a, &send);
	network_run_for(20 * MILLISECOND);
	assert_int_equal(a.sent.count, 0);
	peer_post_receive(&b, &receive, 0, 9000);
	assert_true(network_run_until(a.sent.count == 1, MILLISECOND));
	assert_int_equal(send.status, IBV_WC_SUCCESS);
	assert_memory_equal(a.memory, b.memory, 9000);
	pair_close();

	pair_open((struct terms){ .no_rnr_retry = true });
	send = request_of(IBV_WR_SEND, &a, &b, 0, 1);
	assert_int_equal(peer_run(&a, &send), IBV_WC_RNR_RETRY_EXC_ERR);
	pair_close();
}

static void a_send_longer_than_its_receive_fails_both_sides(void **state __rte_unused)
{
	pair_open((struct terms){ 0 });

	struct wr send = request_of(IBV_WR_SEND, &a, &b, 0, 5001), receive;
	uint8_t beyond = b.memory[5000] = ~a.memory[5000];

	peer_post_receive(&b, &receive, 0, 5000);
	assert_int_equal(peer_run(&a, &send), IBV_WC_REM_INV_REQ_ERR);
	assert_int_equal(receive.status, IBV_WC_LOC_LEN_ERR);
	assert_true(a.failed && b.failed && b.memory[5000] == beyond);
	pair_close();
}

static void
silence_fails_the_oldest_request_and_flushes_the_rest_in_order(void **state __rte_unused)
{
	struct wr writes[3];
	uint64_t start = core_now();

	pair_open((struct terms){ 0 });
	network_faults.loss = 1;
	for (size_t i = 0; i < RTE_DIM(writes); i++) {
		writes[i] = request_of(IBV_WR_RDMA_WRITE, &a, &b, 0, 100);
		peer_post(&a, &writes[i]);
	}
	assert_true(network_run_until(a.failed, SECOND));
	/* Eight waits of 67 ms. */
	assert_in_range(core_now() - start, 536 * MILLISECOND, 700 * MILLISECOND);
	assert_true(a.sent.first == &writes[0] && writes[0].next == &writes[1] &&
		    writes[1].next == &writes[2]);
	assert_int_equal(writes[0].status, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(writes[2].status, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(peer_run(&a, &writes[0]), IBV_WC_WR_FLUSH_ERR);
	pair_close();
}

static void a_fence_waits_for_earlier_reads(void **state __rte_unused)
{
	pair_open((struct terms){ 0 });

	struct wr read = request_of(IBV_WR_RDMA_READ, &a, &b, 0, 100000);
	struct wr write = request_of(IBV_WR_RDMA_WRITE, &a, &b, 0, 100000);

	write.flags = IBV_SEND_FENCE;
	write.remote.address += 200000;
	peer_post(&a, &read);
	peer_post(&a, &write);
	assert_true(network_run_until(a.sent.count == 2, SECOND));
	assert_memory_equal(b.memory, b.memory + 200000, 100000);
	pair_close();
}

static void a_datagram_reaches_each_member_of_its_group(void **state __rte_unused)
{
	struct path group = {
		network_address(0, false), ip_from_v4((uint8_t[]){ 239, 1, 2, 3 }), 0, 0, 0, NULL
	};
	struct wr receives[2];

	pair_open((struct terms){ .type = IBV_QPT_UD });
	assert_int_equal(path_open(&group, port_at(0)), 0);

	struct wr send = { .opcode = IBV_WR_SEND,
			   .local = buffer_of_bytes(a.memory, 99),
			   .datagram = { &group, QPN_MULTICAST, PEER_QKEY } };

	for (int i = 0; i < 2; i++) {
		assert_int_equal(qp_join_multicast((i ? &b : &a)->qp, &group.destination), 0);
		peer_post_receive(i ? &b : &a, &receives[i], 1000, GRH_BYTES + 99);
	}
	assert_int_equal(peer_run(&a, &send), IBV_WC_SUCCESS);
	assert_true(network_run_until(a.received.count == 1 && b.received.count == 1, MILLISECOND));
	assert_int_equal(receives[1].received.source_qpn, a.qp->qpn);
	assert_memory_equal(a.memory, a.memory + 1000 + GRH_BYTES, 99);
	assert_memory_equal(a.memory, b.memory + 1000 + GRH_BYTES, 99);
	path_close(&group);
	pair_close();
}

static void two_qps_of_one_port_talk_in_memory_and_can_change_core(void **state __rte_unused)
{
	peer_open(&a, 0, 0, IBV_QPT_RC);
	peer_open(&b, 0, 0, IBV_QPT_RC);
	assert_int_equal(peer_connect(&a, &b, (struct terms){ 0 }), 0);
	assert_int_equal(peer_connect(&b, &a, (struct terms){ 0 }), 0);
	network_faults.loss = 1;
	check_transfer(IBV_WR_RDMA_READ, 500000);

	struct wr write = request_of(IBV_WR_RDMA_WRITE, &a, &b, 0, PEER_MEMORY);

	peer_post(&a, &write);
	network_run_for(3 * MICROSECOND);
	network_enter(a.core);
	qp_detach(a.qp, poll_core(1));
	network_enter(a.core = poll_core(1));
	qp_attach(a.qp);
	assert_true(network_run_until(a.sent.count == 1, SECOND));
	assert_memory_equal(a.memory, b.memory, PEER_MEMORY);
	pair_close();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_opcode_at_every_edge_size_passes_an_independent_icrc),
		cmocka_unit_test(an_ip_id_a_ttl_ecn_marks_and_migreq_0_are_accepted),
		cmocka_unit_test(a_path_mtu_beyond_the_link_is_refused_by_name),
		cmocka_unit_test(states_cannot_be_skipped),
		cmocka_unit_test(atomics_return_the_old_value),
		cmocka_unit_test(send_with_invalidate_ends_a_key),
		cmocka_unit_test(a_window_opens_only_its_range),
		cmocka_unit_test(a_late_receive_is_waited_for_unless_rnr_retry_is_0),
		cmocka_unit_test(a_send_longer_than_its_receive_fails_both_sides),
		cmocka_unit_test(silence_fails_the_oldest_request_and_flushes_the_rest_in_order),
		cmocka_unit_test(a_fence_waits_for_earlier_reads),
		cmocka_unit_test(a_datagram_reaches_each_member_of_its_group),
		cmocka_unit_test(two_qps_of_one_port_talk_in_memory_and_can_change_core),
	};

	return cmocka_run_group_tests(tests, two_ports_up, network_down);
}
