/*
 * Goodput and fairness on a network that loses, queues and marks. The links carry 12 bytes per ns.
 */
#include <stdio.h>

#include "roce/transport/transport.h"
#include "tests/sim/peers.h"

enum { FLOWS_MAX = 8, DEPTH = 8, MESSAGE = 64 * 1024, LINK_RATE = 12, QUEUE_FRAMES = 64 };

static struct flow {
	struct peer sender, sink;
	struct wr requests[DEPTH];
	unsigned int posted;
} flows[FLOWS_MAX];

struct outcome {
	/* As a share of one link; and Jain's index. */
	double goodput, fairness;
};

/* The data flows to port 0, whichever side asks. */
static void keep_busy(struct flow *flow, enum ibv_wr_opcode opcode)
{
	struct peer *from = opcode == IBV_WR_RDMA_READ ? &flow->sink : &flow->sender;
	const struct peer *to = from == &flow->sink ? &flow->sender : &flow->sink;

	for (from->sent.first = NULL; flow->posted < from->sent.count + DEPTH; flow->posted++) {
		flow->requests[flow->posted % DEPTH] = request_of(opcode, from, to, 0, MESSAGE);
		peer_post(from, &flow->requests[flow->posted % DEPTH]);
	}
}

static struct outcome run(unsigned int flow_count, enum ibv_wr_opcode opcode,
			  struct network_faults faults, uint64_t time)
{
	double sum = 0, squares = 0;

	network_seed(1);
	for (struct flow *flow = flows; flow < flows + flow_count; flow++) {
		peer_open(&flow->sender, 1 + (flow - flows) % (port_count() - 1), 0, IBV_QPT_RC);
		peer_open(&flow->sink, 0, 0, IBV_QPT_RC);
		assert_int_equal(peer_connect(&flow->sender, &flow->sink, (struct terms){ 0 }), 0);
		assert_int_equal(peer_connect(&flow->sink, &flow->sender, (struct terms){ 0 }), 0);
		flow->posted = 0;
	}
	network_faults = faults;
	for (uint64_t end = core_now() + time; core_now() < end; network_step(MICROSECOND))
		for (struct flow *flow = flows; flow < flows + flow_count; flow++)
			keep_busy(flow, opcode);
	for (struct flow *flow = flows; flow < flows + flow_count; flow++) {
		double done = flow->posted - DEPTH;

		assert_false(flow->sender.failed || flow->sink.failed);
		assert_memory_equal(flow->sender.memory, flow->sink.memory, MESSAGE);
		sum += done;
		squares += done * done;
		peer_close(&flow->sender);
		peer_close(&flow->sink);
	}
	network_run_for(MILLISECOND);

	struct outcome outcome = { sum * MESSAGE / (LINK_RATE * (double)time),
				   sum * sum / (flow_count * squares) };

	printf("goodput %.3f, fairness %.3f\n", outcome.goodput, outcome.fairness);
	return outcome;
}

static void a_loss_in_a_hundred_costs_little(void **state __rte_unused)
{
	const struct network_faults lossy = { .loss = 0.01 };

	assert_true(run(1, IBV_WR_RDMA_WRITE, lossy, 20 * MILLISECOND).goodput > 0.7);
	assert_true(run(1, IBV_WR_RDMA_READ, lossy, 20 * MILLISECOND).goodput > 0.7);
}

/* A switch that marks more often as its queue to port 0 grows from 8 frames to 56. */
static bool mark(struct network_frame *frame)
{
	static uint64_t busy_until;
	uint64_t queued = (MAX(busy_until, core_now()) - core_now()) * LINK_RATE / PAYLOAD_MAX;

	if (frame->from == 0)
		return true;
	if (queued < QUEUE_FRAMES)
		busy_until = MAX(busy_until, core_now()) + frame->length / LINK_RATE;
	if (queued > 8 && network_random(48 * 20) < queued - 8 &&
	    (frame->bytes[ETHER_HDR_LEN + 1] & ECN_CAPABLE))
		frame->bytes[ETHER_HDR_LEN + 1] |= ECN_CONGESTED;
	return true;
}

static void eight_senders_share_a_shallow_queue(void **state __rte_unused)
{
	struct outcome outcome =
		run(8, IBV_WR_RDMA_WRITE, (struct network_faults){ .queue_limit = QUEUE_FRAMES },
		    40 * MILLISECOND);

	assert_true(outcome.goodput > 0.85 && outcome.fairness > 0.9);
}

static void with_ecn_they_keep_nine_tenths_of_the_link(void **state __rte_unused)
{
	for (int reads = 0; reads < 2; reads++) {
		uint64_t notices = counter_total_of("roce_congestion_notices");
		struct outcome outcome =
			run(8, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
			    (struct network_faults){ .queue_limit = QUEUE_FRAMES, .filter = mark },
			    40 * MILLISECOND);

		assert_true(counter_total_of("roce_congestion_notices") > notices);
		assert_true(outcome.goodput > 0.9 && outcome.fairness > 0.95);
	}
}

static bool mark_all(struct network_frame *frame)
{
	frame->bytes[ETHER_HDR_LEN + 1] |= ECN_CONGESTED;
	return true;
}

static void notices_cannot_push_the_rate_below_its_floor(void **state __rte_unused)
{
	struct congestion congestion = { 0 };
	uint64_t bytes = 0;

	for (uint64_t end = core_now() + 10 * MILLISECOND; core_now() < end;
	     network_run_for(MICROSECOND)) {
		congestion_note_notice(&congestion, 0);
		bytes += congestion_admits(&congestion, 1000) ? 1000 : 0;
	}
	/* 100 Mb/s for 10 ms. */
	assert_in_range(bytes, 120000, 140000);
	assert_true(run(1, IBV_WR_RDMA_WRITE, (struct network_faults){ .filter = mark_all },
			20 * MILLISECOND)
			    .goodput < 0.2);
}

static struct network_frame notice;

static bool catch_notice(struct network_frame *frame)
{
	struct packet packet;

	if (!frame_packet(frame, &packet) || !(packet.traits & IS_NOTICE))
		return mark_all(frame);
	notice = *frame;
	return false;
}

static void only_the_peer_can_slow_a_qp_down(void **state __rte_unused)
{
	pair_open((struct terms){ 0 });

	struct wr write = request_of(IBV_WR_RDMA_WRITE, &a, &b, 0, 8);

	network_faults = (struct network_faults){ .filter = catch_notice };
	assert_int_equal(peer_run(&a, &write), IBV_WC_SUCCESS);
	for (int genuine = 0; genuine < 2; genuine++) {
		struct network_frame frame = notice;

		frame.bytes[ETHER_HDR_LEN + 15] ^= genuine ? 0 : 0x40;
		frame_reseal(&frame);
		network_inject(&frame);
		network_run_for(10 * MICROSECOND);
		assert_int_equal(
			congestion_paces(&transport_of((notice.from ? &a : &b)->qp)->congestion),
			genuine);
	}
	pair_close();
}

static int all_ports_up(void **state __rte_unused)
{
	network_start(PORTS_MAX, 2, 4200);
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_loss_in_a_hundred_costs_little),
		cmocka_unit_test(eight_senders_share_a_shallow_queue),
		cmocka_unit_test(with_ecn_they_keep_nine_tenths_of_the_link),
		cmocka_unit_test(notices_cannot_push_the_rate_below_its_floor),
		cmocka_unit_test(only_the_peer_can_slow_a_qp_down),
	};

	return cmocka_run_group_tests(tests, all_ports_up, network_down);
}
