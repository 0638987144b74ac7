/*
 * Random traffic over a bad network. SIM_SEEDS=N runs more seeds, and SIM_FIRST_SEED replays one.
 */
#include <stdlib.h>

#include "tests/sim/peers.h"

enum { MESSAGES = 48, SLOT = 10240, HALF = PEER_MEMORY / 2, COUNTER_AT = HALF - 8 };

/* One direction's messages. Each has a slot of its own in both memories. */
struct stream {
	struct peer *from, *to;
	uint32_t base;
	unsigned int posted, receives_due, receives_posted, atomics;
	struct wr requests[MESSAGES], receives[MESSAGES];
	unsigned int message_of_receive[MESSAGES];
};

static void post_message(struct stream *stream)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND,
						      IBV_WR_SEND_WITH_IMM,
						      IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_RDMA_READ,
						      IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	unsigned int number = stream->posted++;
	enum ibv_wr_opcode opcode = opcodes[network_random(RTE_DIM(opcodes))];
	struct wr *wr = &stream->requests[number];

	*wr = request_of(opcode, stream->from, stream->to, stream->base + number * SLOT,
			 network_random(network_random(2) ? SLOT : 300));
	wr->immediate = number;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr->local.length = sizeof(uint64_t);
		wr->remote.address = PEER_ADDRESS + stream->base + COUNTER_AT;
		wr->remote.compare_or_add = 1;
	} else if (opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_RDMA_READ) {
		stream->message_of_receive[stream->receives_due++] = number;
	}
	peer_post(stream->from, wr);
}

/* Receives come late now and then. */
static bool advance(struct stream *stream)
{
	while (stream->posted < MESSAGES && network_random(4))
		post_message(stream);
	while (stream->receives_posted < stream->receives_due && network_random(8)) {
		unsigned int i = stream->receives_posted++;

		peer_post_receive(stream->to, &stream->receives[i],
				  stream->base + stream->message_of_receive[i] * SLOT, SLOT);
	}
	return stream->from->sent.count == MESSAGES;
}

static void check_stream(struct stream *stream)
{
	const struct wr *wr = stream->from->sent.first;
	uint64_t atomics = 0;

	for (unsigned int i = 0; i < MESSAGES; i++, wr = wr->next) {
		assert_ptr_equal(wr, &stream->requests[i]);
		assert_int_equal(wr->status, IBV_WC_SUCCESS);
		if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			assert_int_equal(*(uint64_t *)wr->local.bytes, atomics++);
		else
			assert_memory_equal(wr->local.bytes,
					    stream->to->memory + stream->base + (size_t)i * SLOT,
					    wr->local.length);
	}
	assert_int_equal(*(uint64_t *)(stream->to->memory + stream->base + COUNTER_AT), atomics);
	assert_int_equal(stream->to->received.count, stream->receives_due);
	wr = stream->to->received.first;
	for (unsigned int i = 0; i < stream->receives_due; i++, wr = wr->next) {
		assert_ptr_equal(wr, &stream->receives[i]);
		assert_int_equal(wr->received.length,
				 stream->requests[stream->message_of_receive[i]].local.length);
		assert_true(!(wr->received.flags & IBV_WC_WITH_IMM) ||
			    wr->immediate == stream->message_of_receive[i]);
	}
}

static void run_seed(uint64_t seed)
{
	static const double chances[] = { 0, 0.001, 0.01, 0.05 };
	static struct stream streams[2];

	network_seed(seed);
	pair_open((struct terms){ .mtu = IBV_MTU_256 + network_random(5),
				  .ipv6 = network_random(2),
				  .first_psn = PSN_MASK - network_random(100),
				  .reads = 1 + network_random(16) });
	network_faults = (struct network_faults){ .loss = chances[seed % 4],
						  .duplication = chances[network_random(4)],
						  .reordering = chances[network_random(4)],
						  .damage = chances[network_random(3)],
						  .chaining = 0.1 };
	streams[0] = (struct stream){ .from = &a, .to = &b };
	streams[1] = (struct stream){ .from = &b, .to = &a, .base = HALF };
	memset(b.memory + COUNTER_AT, 0, sizeof(uint64_t));
	memset(a.memory + HALF + COUNTER_AT, 0, sizeof(uint64_t));
	for (uint64_t end = core_now() + 60 * SECOND;
	     advance(&streams[0]) + advance(&streams[1]) < 2;) {
		if (core_now() > end || a.failed || b.failed)
			fail_msg("seed %lu failed or is stuck", seed);
		network_step(MILLISECOND);
	}
	/* Late copies must change nothing. */
	network_run_for(MILLISECOND);
	check_stream(&streams[0]);
	check_stream(&streams[1]);
	pair_close();
}

static uint64_t setting(const char *name, uint64_t usual)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : usual;
}

static void every_message_arrives_once_and_in_order(void **state __rte_unused)
{
	uint64_t first = setting("SIM_FIRST_SEED", 0);

	for (uint64_t seed = first; seed < first + setting("SIM_SEEDS", 300); seed++)
		run_seed(seed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_message_arrives_once_and_in_order),
	};

	return cmocka_run_group_tests(tests, two_ports_up, network_down);
}
