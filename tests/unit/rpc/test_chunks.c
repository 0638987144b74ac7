/* RPC-over-RDMA: every way in which a call and its reply can travel. */
#include "tests/unit/rpc/rdma_peer.h"

/* Odd places in the peer's memory. */
enum { SOURCE = 1001, SINK = 1100003, LONG_REPLY = 2200001, SECOND_SOURCE = 600001 };

static const struct lists no_chunks;
static uint32_t xid = 100;

static void expect_written(const struct peer *peer, uint32_t start, uint32_t length)
{
	assert_int_equal(peer->memory[start - 1], UNTOUCHED);
	assert_int_equal(memcmp(peer->memory + start, sample, length), 0);
	for (uint32_t i = 0; i < 8; i++)
		assert_int_equal(peer->memory[start + length + i], UNTOUCHED);
}

/* Begins a PROC_STORE whose payload is at SOURCE, and returns the chunk's position. */
static size_t store_by_chunk(struct peer *peer, uint32_t length)
{
	struct xdr_out *body = new_body();

	memcpy(peer->memory + SOURCE, sample, length);
	put_store_head(body, ++xid, length);
	xdr_put_u32(body, TRAILER);
	return xdr_position(body) - XDR_UNIT;
}

static void private_data_is_answered(void **state)
{
	const uint8_t block[] = { 0xf6, 0xab, 0x0e, 0x18, 1, 1, 3, 3 };

	(void)state;
	assert_memory_equal(peer_connect(4096, true)->answer.private_data, block, sizeof(block));
}

static void inline_writes_store_neither_pad_nor_next_word(void **state)
{
	const uint32_t lengths[] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 3977, 3978, 3979, 3980 };
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	for (size_t i = 0; i < RTE_DIM(lengths); i++) {
		put_store(new_body(), ++xid, lengths[i]);
		assert_int_equal(peer_call(peer, xid, no_chunks).credits, RPC_CREDITS);
		expect_stored(lengths[i]);
	}
}

static void read_chunk_may_hold_its_pad_or_not(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	struct span *spans[] = { SPAN(SOURCE, 5001), SPAN(SOURCE, 5004), SPAN(SOURCE, 5001, 3),
				 SPAN(SOURCE, 1, 0, 4097, 903) };

	(void)state;
	for (size_t i = 0; i < RTE_DIM(spans); i++) {
		size_t position = store_by_chunk(peer, 5001);

		peer_call(peer, xid,
			  (struct lists){ .reads = { at_position(spans[i], position) } });
		expect_stored(5001);
	}
	assert_int_equal(counted("rpc_write_bytes_inline"), 0);
	assert_int_equal(counted("rpc_rdma_long_calls"), 0);
}

static void sixteen_segments_carry_a_mebibyte_each_way(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	struct span span = { SOURCE, (uint32_t)store_by_chunk(peer, RPC_PAYLOAD_MAX), .count = 16 };

	(void)state;
	for (uint32_t i = 0; i < span.count; i++)
		span.lengths[i] = RPC_PAYLOAD_MAX / 16 + (i % 2 ? 7 : -7);
	peer_call(peer, xid, (struct lists){ .reads = { &span } });
	expect_stored(RPC_PAYLOAD_MAX);

	span.start = SINK;
	put_fetch(new_body(), ++xid, PROC_FETCH, RPC_PAYLOAD_MAX);
	peer_call(peer, xid, (struct lists){ .writes = { &span } });
	expect_written(peer, SINK, RPC_PAYLOAD_MAX);
	assert_int_equal(counted("rpc_read_bytes_copied"), 0);
}

static void write_chunk_gets_the_exact_length_and_no_pad(void **state)
{
	const uint32_t lengths[] = { 0, 1, 2, 3, 4095, 4096, 4097, 5001 };
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	for (size_t i = 0; i < 2 * RTE_DIM(lengths); i++) {
		uint32_t length = lengths[i / 2];
		struct answer answer;

		memset(peer->memory + SINK, UNTOUCHED, 8192);
		put_fetch(new_body(), ++xid, i % 2 ? PROC_FETCH_BYTES : PROC_FETCH, length);
		answer = peer_call(peer, xid,
				   (struct lists){ .writes = { SPAN(SINK, 4096, 905, 4) } });
		assert_int_equal(answer.writes[0].count, 3);
		assert_int_equal(answer.writes[0].lengths[0], MIN(length, 4096));
		assert_int_equal(answer.writes[0].lengths[1], length - MIN(length, 4096));
		assert_int_equal(answer.writes[0].lengths[2], 0);
		assert_int_equal(xdr_u32(&answer.body), length);
		expect_trailer(&answer.body);
		expect_written(peer, SINK, length);
	}
}

static void data_goes_inline_or_in_the_reply_chunk(void **state)
{
	const uint32_t lengths[] = { 0, 1, 3001, 3984, 3985, 70001 };
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	for (size_t i = 0; i < 2 * RTE_DIM(lengths); i++) {
		struct answer answer;

		put_fetch(new_body(), ++xid, i % 2 ? PROC_FETCH_BYTES : PROC_FETCH, lengths[i / 2]);
		answer = peer_call(peer, xid,
				   (struct lists){ .reply = SPAN(LONG_REPLY, 104, 99999, 4) });
		assert_int_equal(answer.type, lengths[i / 2] > 3984 ? TYPE_NOMSG : TYPE_MSG);
		assert_int_equal(answer.reply.count, 3);
		expect_sample(&answer.body, lengths[i / 2]);
		expect_trailer(&answer.body);
	}
}

static void every_mix_of_the_lists_works_unused(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	struct span *source = SPAN(SOURCE, 600, 401), *sink = SPAN(SINK, 4096, 4096);
	struct span *reply = SPAN(LONG_REPLY, 7044);

	(void)state;
	for (unsigned int mix = 0; mix < 8; mix++) {
		struct lists lists = { .writes = { mix & 1 ? sink : NULL },
				       .reply = mix & 2 ? reply : NULL };
		struct answer answer;

		if (mix & 4)
			lists.reads[0] = at_position(source, store_by_chunk(peer, 1001));
		else
			put_store(new_body(), ++xid, 1001);
		answer = peer_call(peer, xid, lists);
		expect_stored(1001);
		assert_int_equal(answer.write_count, mix & 1);
		assert_int_equal(answer.writes[0].lengths[0] + answer.writes[0].lengths[1], 0);
		assert_int_equal(answer.reply.count, mix & 2 ? 1 : 0);
	}
}

/*
 * The first result has a Write chunk, the second an empty one, the third one again, the rest none.
 */
static void results_take_write_chunks_in_turn(void **state)
{
	const uint32_t lengths[] = { 5001, 33, 6002, 4500, 7, 4099 };
	struct peer *peer = peer_connect(4096, false);
	struct xdr_out *body = new_body();
	struct answer answer;

	(void)state;
	put_call(body, ++xid, PROC_FETCH);
	xdr_put_u32(body, RTE_DIM(lengths));
	for (size_t i = 0; i < RTE_DIM(lengths); i++)
		xdr_put_u32(body, lengths[i]);
	answer = peer_call(peer, xid,
			   (struct lists){ .writes = { SPAN(SINK, 8192), &(struct span){ 0 },
						       SPAN(SINK + 10000, 8192) },
					   .reply = SPAN(LONG_REPLY, 20000) });
	expect_written(peer, SINK, lengths[0]);
	expect_written(peer, SINK + 10000, lengths[2]);
	for (size_t i = 0; i < RTE_DIM(lengths); i++) {
		if (i == 0 || i == 2)
			assert_int_equal(xdr_u32(&answer.body), lengths[i]);
		else
			expect_sample(&answer.body, lengths[i]);
	}
	expect_trailer(&answer.body);
}

/* As a READ does that follows several READ_PLUS. */
static void a_late_result_still_takes_its_write_chunk(void **state)
{
	enum { RESULTS = 6, LENGTH = 101 };
	struct peer *peer = peer_connect(4096, false);
	struct xdr_out *body = new_body();
	struct answer answer;

	(void)state;
	put_call(body, ++xid, PROC_FETCH_MIXED);
	xdr_put_u32(body, RESULTS);
	for (unsigned int i = 0; i < RESULTS; i++)
		xdr_put_u32(body, LENGTH);
	answer = peer_call(peer, xid, (struct lists){ .writes = { SPAN(SINK, 8192) } });
	expect_written(peer, SINK, LENGTH);
	for (unsigned int i = 0; i < RESULTS - 1; i++)
		expect_sample(&answer.body, LENGTH);
	assert_int_equal(xdr_u32(&answer.body), LENGTH);
	expect_trailer(&answer.body);
}

static void position_zero_chunk_holds_the_whole_call(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	struct xdr_out *body = new_body();
	struct answer answer;

	(void)state;
	put_echo(body, ++xid, 6001);
	memcpy(peer->memory + SOURCE, body->start, xdr_position(body));
	answer = peer_call(peer, xid,
			   (struct lists){ TYPE_NOMSG, .reads = { SPAN(SOURCE, 72, 6001, 7) },
					   .reply = SPAN(LONG_REPLY, 8000) });
	expect_sample(&answer.body, 6001);
	expect_trailer(&answer.body);
}

static void position_zero_chunk_may_come_with_a_payload_chunk(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	size_t position = store_by_chunk(peer, 9001);

	(void)state;
	memcpy(peer->memory + SECOND_SOURCE, new_body()->start, position + XDR_UNIT);
	peer_call(peer, xid,
		  (struct lists){ TYPE_NOMSG,
				  .reads = { SPAN(SECOND_SOURCE, 10, (uint32_t)position - 6),
					     at_position(SPAN(SOURCE, 9001), position) } });
	expect_stored(9001);
	assert_int_equal(counted("rpc_write_bytes_inline"), 0);
}

static void read_segments_may_come_in_any_order_of_positions(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	size_t position = store_by_chunk(peer, 9001);

	(void)state;
	memcpy(peer->memory + SECOND_SOURCE, new_body()->start, position + XDR_UNIT);
	peer_call(peer, xid,
		  (struct lists){ TYPE_NOMSG,
				  .reads = { at_position(SPAN(SOURCE, 5000), position),
					     SPAN(SECOND_SOURCE, (uint32_t)position + XDR_UNIT),
					     at_position(SPAN(SOURCE + 5000, 4001), position) } });
	expect_stored(9001);
}

/* As a symlink's target does. Here both the label and the payload have a chunk. */
static void other_chunked_opaques_are_put_back(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	struct xdr_out *body = new_body();
	size_t position;

	(void)state;
	memcpy(peer->memory + SOURCE, sample, 5002);
	put_call(body, ++xid, PROC_STORE);
	xdr_put_u32(body, 4001);
	position = xdr_position(body);
	xdr_put_u32(body, 5002);
	xdr_put_u32(body, TRAILER);
	peer_call(peer, xid,
		  (struct lists){ .reads = { at_position(SPAN(SOURCE, 4000, 1), position),
					     at_position(SPAN(SOURCE, 5002), position + 4008) } });
	expect_stored(5002);
}

static void calls_wait_for_their_connections_budget(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	struct xdr_out *body = new_body();
	struct span *chunk = SPAN(SOURCE, RPC_PAYLOAD_MAX);

	(void)state;
	rpc_fit_cache(44 * MIB);
	program.holding = true;
	put_call(body, ++xid, PROC_NULL);
	for (unsigned int i = 0; i < 12; i++)
		peer_send(peer, xid,
			  (struct lists){ .reads = { at_position(chunk, xdr_position(body)) } });
	let_pass(SECOND);
	assert_int_equal(program.held_count, 5);
	program_release();
	let_pass(SECOND);
	assert_int_equal(peer->received, 12);
}

static void a_lone_key_is_invalidated(void **state)
{
	struct peer *willing = peer_connect(4096, true), *unwilling = peer_connect(4096, false);
	struct span *span = SPAN(SINK, 4096, 4);
	struct lists lists = { .writes = { span } };

	(void)state;
	put_fetch(new_body(), ++xid, PROC_FETCH, 100);
	assert_int_equal(peer_call(willing, xid, no_chunks).invalidated, 0);
	assert_int_equal(peer_call(willing, xid, lists).invalidated, 0);
	span->one_key = true;
	assert_int_equal(peer_call(unwilling, xid, lists).invalidated, 0);
	assert_int_equal(peer_call(willing, xid, lists).invalidated, willing->regions[0].key);
	assert_false(willing->regions[0].valid);
}

static void expect_room(struct peer *peer, struct lists lists, uint32_t results, uint32_t data)
{
	struct answer answer;

	put_call(new_body(), ++xid, PROC_ROOM);
	answer = peer_call(peer, xid, lists);
	assert_int_equal(xdr_u32(&answer.body), results);
	assert_int_equal(xdr_u32(&answer.body), data);
	assert_int_equal(answer.writes[0].lengths[0], 0);
}

static void room_follows_the_threshold_and_the_chunks(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	expect_room(peer_connect(0, false), no_chunks, 972, 968);
	expect_room(peer_connect(65536, false), no_chunks, 4044, 4040);
	expect_room(peer, (struct lists){ .writes = { SPAN(SINK, 5001) } }, 4020, 5001);
	expect_room(peer, (struct lists){ .reply = SPAN(LONG_REPLY, 9001) }, 8976, 8972);
	expect_room(peer, (struct lists){ .reply = SPAN(LONG_REPLY, UINT32_MAX, UINT32_MAX) },
		    RPC_RESULTS_MAX, RPC_PAYLOAD_MAX);
}

static void a_saved_reply_uses_the_chunks_of_the_retry(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	struct answer answer;

	(void)state;
	put_fetch(new_body(), ++xid, PROC_FETCH, 5001);
	peer_call(peer, xid, (struct lists){ .writes = { SPAN(SINK, 8192) } });

	put_call(new_body(), ++xid, PROC_FETCH_AGAIN);
	answer = peer_call(peer, xid, (struct lists){ .writes = { SPAN(SOURCE, 3000, 3000) } });
	expect_written(peer, SOURCE, 5001);
	assert_int_equal(xdr_u32(&answer.body), 5001);
	expect_trailer(&answer.body);

	answer = peer_call(peer, xid, (struct lists){ .reply = SPAN(LONG_REPLY, 6000) });
	expect_sample(&answer.body, 5001);
	expect_trailer(&answer.body);
}

static void a_reply_that_does_not_fit_is_an_error(void **state)
{
	struct peer *peer = peer_connect(1024, false);
	const struct lists offers[] = { no_chunks,
					{ .writes = { SPAN(SINK, 1000, 999) } },
					{ .reply = SPAN(LONG_REPLY, 2031) } };

	(void)state;
	for (size_t i = 0; i < 2 * RTE_DIM(offers); i++) {
		put_fetch(new_body(), ++xid, i % 2 ? PROC_FETCH_BYTES : PROC_FETCH, 2000);
		peer_send(peer, xid, offers[i / 2]);
		expect_error(peer, xid, ERROR_CHUNK);
	}
	assert_int_equal(peer->memory[SINK], UNTOUCHED);
	assert_int_equal(peer->memory[LONG_REPLY], UNTOUCHED);
}

static void bad_chunk_lists_are_refused_before_any_transfer(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	size_t position = store_by_chunk(peer, 5001);
	struct span *sink = SPAN(SINK, 1), *crowded = &(struct span){ .count = 65 };
	const struct lists offers[] = {
		{ .reads = { at_position(SPAN(SOURCE, 5000), position) } },
		{ .reads = { at_position(SPAN(SOURCE, 5005), position) } },
		{ .reads = { at_position(SPAN(SOURCE, UINT32_MAX, 5002), position) } },
		{ .reads = { at_position(SPAN(SOURCE, 5001), position + 1) } },
		{ .reads = { at_position(SPAN(SOURCE, 5001), position + 8) } },
		{ .reads = { at_position(SPAN(SOURCE, 5001), UINT32_MAX - 3) } },
		{ .reads = { at_position(SPAN(SOURCE, RPC_MESSAGE_MAX), 8) } },
		{ .reads = { SPAN(SOURCE, 5001) } },
		{ .reads = { at_position(SPAN(SOURCE, 8), position),
			     at_position(SPAN(SOURCE, 8), position - 4) } },
		{ .reads = { at_position(SPAN(SOURCE, 8), position),
			     at_position(SPAN(SOURCE, 8), position + 4) } },
		{ .reads = { at_position(SPAN(SOURCE, 4), 4), at_position(SPAN(SOURCE, 4), 8),
			     at_position(SPAN(SOURCE, 4), 12), at_position(SPAN(SOURCE, 4), 16),
			     at_position(SPAN(SOURCE, 4), 20) } },
		{ .writes = { sink, sink, sink, sink, sink } },
		{ .writes = { crowded } },
		{ .reply = crowded },
		{ .type = TYPE_NOMSG },
		{ TYPE_NOMSG, .reads = { SPAN(SOURCE, 0) } },
		{ TYPE_NOMSG, .reads = { SPAN(SOURCE, RPC_MESSAGE_MAX + 1) } },
		{ TYPE_NOMSG, .reads = { at_position(SPAN(SOURCE, 100), 4) } },
		{ .type = TYPE_MSGP },
		{ .type = 77 },
	};

	(void)state;
	/* Any Read or Write would now end the connection. */
	for (unsigned int i = 0; i < PEER_KEYS; i++)
		peer->regions[i].access = 0;
	for (size_t i = 0; i < RTE_DIM(offers); i++) {
		peer_send(peer, xid, offers[i]);
		expect_error(peer, xid, ERROR_CHUNK);
	}
	peer_send(peer, xid + 1, no_chunks);
	expect_error(peer, xid + 1, ERROR_CHUNK);
	assert_int_equal(program.runs, 0);
}

static void other_versions_and_cut_headers_are_refused(void **state)
{
	const uint32_t header[] = { htobe32(7), htobe32(1), 0, 0, 0, htobe32(1), UINT32_MAX };
	const uint32_t version_two[7] = { htobe32(8), htobe32(2) };
	const uint32_t error_two[7] = { htobe32(8), htobe32(2), 0, htobe32(TYPE_ERROR),
					htobe32(1) };
	struct peer *peer = peer_connect(4096, false);
	struct answer answer;

	(void)state;
	for (size_t length = 0; length <= sizeof(header); length++) {
		peer_send_bytes(peer, header, length);
		if (length >= 28)
			expect_error(peer, 7, ERROR_CHUNK);
	}
	peer_send(peer, 9, (struct lists){ .type = TYPE_DONE });
	peer_send(peer, 9, (struct lists){ .type = TYPE_ERROR });
	peer_send_bytes(peer, error_two, sizeof(error_two));
	peer_send_bytes(peer, version_two, 24);
	peer_send_bytes(peer, version_two, sizeof(version_two));
	answer = peer_receive(peer, NULL);
	assert_int_equal(answer.error, ERROR_VERS);
	assert_int_equal(answer.version, 2);
	assert_int_equal(xdr_u32(&answer.body), 1);
	assert_int_equal(xdr_u32(&answer.body), 1);
	assert_int_equal(peer->received, peer->read);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		WORLD_TEST(private_data_is_answered),
		WORLD_TEST(inline_writes_store_neither_pad_nor_next_word),
		WORLD_TEST(read_chunk_may_hold_its_pad_or_not),
		WORLD_TEST(sixteen_segments_carry_a_mebibyte_each_way),
		WORLD_TEST(write_chunk_gets_the_exact_length_and_no_pad),
		WORLD_TEST(data_goes_inline_or_in_the_reply_chunk),
		WORLD_TEST(every_mix_of_the_lists_works_unused),
		WORLD_TEST(results_take_write_chunks_in_turn),
		WORLD_TEST(a_late_result_still_takes_its_write_chunk),
		WORLD_TEST(position_zero_chunk_holds_the_whole_call),
		WORLD_TEST(position_zero_chunk_may_come_with_a_payload_chunk),
		WORLD_TEST(read_segments_may_come_in_any_order_of_positions),
		WORLD_TEST(other_chunked_opaques_are_put_back),
		WORLD_TEST(calls_wait_for_their_connections_budget),
		WORLD_TEST(a_lone_key_is_invalidated),
		WORLD_TEST(room_follows_the_threshold_and_the_chunks),
		WORLD_TEST(a_saved_reply_uses_the_chunks_of_the_retry),
		WORLD_TEST(a_reply_that_does_not_fit_is_an_error),
		WORLD_TEST(bad_chunk_lists_are_refused_before_any_transfer),
		WORLD_TEST(other_versions_and_cut_headers_are_refused),
	};

	return cmocka_run_group_tests(tests, world_start, world_stop);
}
