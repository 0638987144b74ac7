/* An iWARP QP against a scripted peer. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/random.h"
#include "iwarp/iwarp.h"
#include "tests/unit/iwarp/rig.h"

#include <cmocka.h>

enum { OUR_SINK = 1, LONG_READ = 16 * KIB + 5, READ_OFFSET = 100 };

static uint8_t noise[RIG_PAGES_BYTES], input[64 * KIB], *end;
static struct outcome *const outcome = &rig.outcome;
static struct wr requests[4];

static void feed(void)
{
	rig_feed(input, end - input);
	end = input;
}

/* As the active side, with its ready-to-receive message out of the way. */
static void open_active(void)
{
	rig_open((struct line){ .reads_max = 2 });
	rig_run(0);
	outcome->output_length = 0;
	end = input;
}

static void post(unsigned int number, enum ibv_wr_opcode opcode, struct buffer local)
{
	requests[number] = (struct wr){ .opcode = opcode, .local = local, .remote = { 0x500, 9 } };
	qp_post(rig.qp, &requests[number]);
}

static void post_long_read(void)
{
	post(0, IBV_WR_RDMA_READ, buffer_of_pages(rig.page_list, READ_OFFSET, LONG_READ));
	rig_run(0);
}

static void respond(uint32_t from, uint32_t to, uint32_t cut)
{
	for (uint32_t length; from < to; from += length) {
		length = MIN(cut, to - from);
		peer_tagged(&end, RESPONSE | (from + length == LONG_READ ? LAST : 0), OUR_SINK,
			    from, noise + from, length);
	}
}

static void assert_long_read_arrived(void)
{
	for (uint32_t i = 0, at = READ_OFFSET; i < LONG_READ; i++, at++)
		assert_int_equal(rig.page_list[at / PAGE_BYTES]->bytes[at % PAGE_BYTES], noise[i]);
}

/* The peer's output must be what was written to `input`. */
static void assert_output(void)
{
	assert_int_equal(outcome->output_length, end - input);
	assert_memory_equal(outcome->output, input, end - input);
	outcome->output_length = 0;
	end = input;
}

static void assert_completion(unsigned int number, bool received, enum ibv_wc_status status)
{
	assert_in_range(number, 0, outcome->completion_count - 1);
	assert_int_equal(outcome->completions[number].received, received);
	assert_int_equal(outcome->completions[number].status, status);
}

/* Every kind of message, and a response whose cut changes and which a Send interrupts. */
static void write_conversation(void)
{
	peer_untagged(&end, SEND, 0, 0, 1, 0, noise, 33);
	peer_untagged(&end, SEND | LAST, 0, 0, 1, 33, noise + 33, 10);
	peer_tagged(&end, WRITE | LAST, rig.region.key, RIG_REGION_START + 7, noise, 301);
	peer_read(&end, 1, rig.read_only.key, RIG_REGION_START + 7, 50);
	respond(0, 7000, 1400);
	peer_untagged(&end, SEND_SOLICITED | LAST, 0, 0, 2, 0, noise, 0);
	respond(7000, 9000, 701);
	respond(9000, LONG_READ, 4099);
	peer_untagged(&end, SEND_INVALIDATE | LAST, rig.region.key, 0, 3, 0, noise, 2);
}

/* The keys are the same every time, so that the conversation is too. */
static void converse(size_t first, size_t step, size_t length)
{
	open_active();
	post_long_read();
	rig_feed(input, first);
	for (size_t at = first; at < length; at += step)
		rig_feed(input + at, MIN(step, length - at));
}

static void the_stream_split_at_every_byte_gives_the_same_result(void **state __rte_unused)
{
	static struct outcome whole;
	uint64_t direct = counter_total_of("iwarp_page_bytes_received");

	open_active();
	write_conversation();
	rig_close();

	size_t length = end - input;

	converse(length, 1, length);
	assert_int_equal(outcome->completion_count, 4);
	for (unsigned int i = 0; i < 4; i++)
		assert_completion(i, i != 2, IBV_WC_SUCCESS);
	assert_int_equal(outcome->completions[0].length, 43);
	assert_true(outcome->completions[1].solicited);
	assert_int_equal(outcome->completions[3].flags, IBV_WC_WITH_INV);
	assert_memory_equal(outcome->receives[0], noise, 43);
	assert_memory_equal(outcome->region + 7, noise, 301);
	assert_memory_equal(outcome->output + outcome->output_length - 56, noise, 50);
	assert_long_read_arrived();
	assert_false(rig.region.valid || outcome->failed);
	assert_true(counter_total_of("iwarp_page_bytes_received") > direct + LONG_READ / 4);
	whole = *outcome;
	rig_close();
	for (size_t split = 0; split < length; split++) {
		converse(split, split == 0 ? 1 : length, length);
		assert_int_equal(memcmp(outcome, &whole, sizeof(whole)), 0);
		rig_close();
	}
}

static void no_damaged_response_completes(void **state __rte_unused)
{
	end = input;
	respond(0, LONG_READ, 1400);

	size_t length = end - input;

	for (size_t at = 0; at < length; at += at % 1420 < 20 || at % 1420 > 1400 ? 1 : 197) {
		input[at] ^= 1 << at % CHAR_BIT;
		converse(length, 1, length);
		shutdown(rig.peer, SHUT_WR);
		rig_run(0);
		assert_completion(0, false, IBV_WC_WR_FLUSH_ERR);
		rig_close();
		input[at] ^= 1 << at % CHAR_BIT;
	}
}

/* Feeds `input`, whose first FPDU is at fault, and checks the Terminate with what it quotes. */
static void assert_terminates(uint16_t fault, uint16_t quotes, size_t quoted)
{
	uint8_t payload[64];

	store_be16(payload, fault);
	store_be16(payload + 2, quotes);
	memcpy(payload + 4, input, quoted);
	peer_tagged(&end, WRITE | LAST, rig.region.key, RIG_REGION_START, noise, 8);
	feed();
	peer_untagged(&end, TERMINATE | LAST, 0, 2, 1, 0, payload, 4 + quoted);
	assert_output();
	assert_int_equal(outcome->failed, 1);
	assert_true(rig.line_is_back);
	for (unsigned int i = 0; i < outcome->completion_count; i++)
		assert_int_not_equal(outcome->completions[i].status, IBV_WC_SUCCESS);
	assert_memory_equal(outcome->region, (uint8_t[RIG_REGION_BYTES]){ 0 }, RIG_REGION_BYTES);
	rig_close();
	open_active();
}

static void each_bad_tagged_segment_gets_its_terminate(void **state __rte_unused)
{
	open_active();

	const uint64_t start = RIG_REGION_START;
	const struct {
		uint16_t fault, control;
		uint32_t key;
		uint64_t offset;
	} cases[] = {
		{ 0x1100, WRITE, rig.region.key ^ 1, start },
		{ 0x1101, WRITE, rig.region.key, start - 1 },
		{ 0x1101, WRITE, rig.region.key, start + RIG_REGION_BYTES - 7 },
		{ 0x1103, WRITE, rig.region.key, UINT64_MAX - 3 },
		{ 0x1104, WRITE ^ 0x0300, rig.region.key, start },
		{ 0x1100, WRITE, rig.read_only.key, start },
		{ 0x0205, WRITE ^ 0x00c0, rig.region.key, start },
		{ 0x0206, WRITE | 3, rig.region.key, start },
		{ 0x0206, RESPONSE, OUR_SINK, 0 },
	}, responses[] = {
		{ 0x1100, RESPONSE, rig.region.key, 0 },
		{ 0x1101, RESPONSE, OUR_SINK, 4 },
		{ 0x1101, RESPONSE | LAST, OUR_SINK, 0 },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		peer_tagged(&end, cases[i].control, cases[i].key, cases[i].offset, noise, 8);
		assert_terminates(cases[i].fault, 0xc000, 16);
	}
	for (size_t i = 0; i < RTE_DIM(responses); i++) {
		post_long_read();
		outcome->output_length = 0;
		peer_tagged(&end, responses[i].control, responses[i].key, responses[i].offset,
			    noise, 8);
		assert_terminates(responses[i].fault, 0xc000, 16);
	}
	peer_tagged(&end, WRITE | LAST, rig.region.key, start, noise, 8);
	input[20] ^= 1;
	assert_terminates(0x2002, 0, 0);
	peer_frame(&end, noise, 3);
	assert_terminates(0x0207, 0, 0);
	rig_close();
}

static void each_bad_untagged_segment_gets_its_terminate(void **state __rte_unused)
{
	open_active();

	const struct {
		uint16_t fault, control;
		uint32_t key, queue, sequence, offset, length;
	} cases[] = {
		{ 0x1201, SEND, 0, 3, 1, 0, 8 },
		{ 0x1203, SEND, 0, 0, 2, 0, 8 },
		{ 0x1203, READ, 0, 1, 0, 0, 28 },
		{ 0x1204, SEND, 0, 0, 1, 4, 8 },
		{ 0x1205, SEND, 0, 0, 1, 0, RIG_RECEIVE_BYTES + 1 },
		{ 0x1206, SEND ^ 0x0100, 0, 0, 1, 0, 8 },
		{ 0x0206, SEND, 0, 1, 1, 0, 8 },
		{ 0x0206, 0x0148, 0, 0, 1, 0, 8 },
		{ 0x0207, READ, 0, 1, 1, 0, 24 },
		{ 0x0109, SEND_INVALIDATE, rig.read_only.key, 0, 1, 0, 8 },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		peer_untagged(&end, cases[i].control | LAST, cases[i].key, cases[i].queue,
			      cases[i].sequence, cases[i].offset, noise, cases[i].length);
		assert_terminates(cases[i].fault, 0xc000, 20);
	}
	peer_read(&end, 1, rig.region.key ^ 1, RIG_REGION_START, 1);
	assert_terminates(0x0100, 0xe000, 48);
	peer_read(&end, 1, rig.region.key, RIG_REGION_START, RIG_REGION_BYTES + 1);
	assert_terminates(0x0101, 0xe000, 48);
	peer_read(&end, 1, rig.region.key, UINT64_MAX, 2);
	assert_terminates(0x0104, 0xe000, 48);
	rig.read_only.access = 0;
	peer_read(&end, 1, rig.read_only.key, RIG_REGION_START, 1);
	assert_terminates(0x0102, 0xe000, 48);
	for (uint32_t i = 1; i <= QP_READS_MAX + 2; i++)
		peer_read(&end, i, rig.region.key, RIG_REGION_START, 1);
	feed();
	assert_int_equal(load_be16(outcome->output + 20), 0x1202);
	rig_close();
}

static void a_send_waits_a_while_for_its_receive(void **state __rte_unused)
{
	open_active();
	rig.receives_posted = 0;
	for (uint32_t i = 1; i <= 2; i++)
		peer_untagged(&end, SEND | LAST, 0, 0, i, 0, noise, 8);
	feed();
	rig_run(900 * MILLISECOND);
	rig.receives_posted = 1;
	rig_run(MILLISECOND);
	assert_completion(0, true, IBV_WC_SUCCESS);
	rig_run(900 * MILLISECOND);
	assert_false(outcome->failed);
	rig_run(200 * MILLISECOND);
	assert_int_equal(load_be16(outcome->output + 20), 0x1202);
	rig_close();
}

static void a_bad_local_key_ends_the_connection_after_what_came_before(void **state __rte_unused)
{
	struct ibv_sge ranges[] = { { RIG_REGION_START, 8, 0 }, { RIG_REGION_START, 8, 5 } };

	open_active();
	ranges[0].lkey = rig.region.key;
	post(0, IBV_WR_SEND, buffer_of_bytes(noise, 5));
	post(1, IBV_WR_SEND,
	     (struct buffer){ .kind = BUFFER_KEYED, .count = 2, .length = 16, .ranges = ranges });
	post(2, IBV_WR_SEND, buffer_of_bytes(noise, 5));
	rig_run(0);
	assert_completion(0, false, IBV_WC_SUCCESS);
	assert_completion(1, false, IBV_WC_LOC_PROT_ERR);
	assert_completion(2, false, IBV_WC_WR_FLUSH_ERR);
	peer_untagged(&end, SEND | LAST, 0, 0, 1, 0, noise, 5);
	peer_untagged(&end, TERMINATE | LAST, 0, 2, 1, 0, "\0\0\0", 4);
	assert_output();
	rig_close();
}

static void reads_keep_to_their_depth_and_a_refused_one_says_so(void **state __rte_unused)
{
	open_active();
	for (unsigned int i = 0; i < 3; i++)
		post(i, IBV_WR_RDMA_READ, buffer_of_bytes(outcome->region, 4));
	rig_run(0);
	assert_int_equal(outcome->output_length, 2 * 52);
	peer_tagged(&end, RESPONSE | LAST, OUR_SINK, 0, noise, 4);
	feed();
	assert_int_equal(outcome->output_length, 3 * 52);
	peer_untagged(&end, TERMINATE | LAST, 0, 2, 1, 0, "\1\0\0", 4);
	feed();
	assert_completion(0, false, IBV_WC_SUCCESS);
	assert_completion(1, false, IBV_WC_REM_ACCESS_ERR);
	assert_completion(2, false, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(outcome->output_length, 3 * 52);
	rig_close();
}

static void a_terminate_blames_only_the_read_that_it_quotes(void **state __rte_unused)
{
	static const struct {
		uint16_t fault, control;
		uint32_t queue, sequence;
		int blamed;
	} cases[] = {
		{ 0x0100, READ, 1, 1, 0 },   { 0x0101, READ, 1, 2, 2 },
		{ 0x0100, READ, 1, 3, -1 },  { 0x0100, SEND_INVALIDATE, 0, 1, -1 },
		{ 0x0102, WRITE, 1, 1, -1 }, { 0x0109, SEND_INVALIDATE, 0, 1, -1 },
	};

	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		uint8_t payload[64] = { [2] = 0xc0 }, *quote = payload + 4;

		open_active();
		for (unsigned int n = 0; n < 3; n++)
			post(n, n == 1 ? IBV_WR_SEND : IBV_WR_RDMA_READ,
			     buffer_of_bytes(outcome->region, 4));
		rig_run(0);
		store_be16(payload, cases[i].fault);
		peer_untagged(&quote, cases[i].control | LAST, 0, cases[i].queue, cases[i].sequence,
			      0, noise, 28);
		peer_untagged(&end, TERMINATE | LAST, 0, 2, 1, 0, payload, 4 + 20);
		feed();
		for (int n = 0; n < 3; n++)
			assert_completion(n, false,
					  n == cases[i].blamed ? IBV_WC_REM_ACCESS_ERR
							       : IBV_WC_WR_FLUSH_ERR);
		rig_close();
	}
}

static void a_read_that_loses_its_region_is_reported_to_both_sides(void **state __rte_unused)
{
	uint8_t payload[64] = { 0x01, 0x00, 0xe0 }, *quote = payload + 4;

	open_active();
	peer_read(&end, 1, rig.region.key, RIG_REGION_START, 8);
	peer_read(&end, 2, rig.read_only.key, RIG_REGION_START, 8);
	peer_untagged(&end, SEND_INVALIDATE | LAST, rig.region.key, 0, 1, 0, noise, 0);
	feed();
	peer_read(&quote, 1, rig.region.key, RIG_REGION_START, 8);
	peer_untagged(&end, TERMINATE | LAST, 0, 2, 1, 0, payload, 4 + 48);
	assert_output();
	assert_int_equal(outcome->events, 1U << IBV_EVENT_QP_ACCESS_ERR);
	rig_close();
}

static void a_peer_that_never_gets_ready_is_timed_out(void **state __rte_unused)
{
	for (enum ready_form form = 0; form <= READY_BY_WRITE; form++) {
		rig_open((struct line){ .passive = true, .ready_form = form });
		post(0, IBV_WR_SEND, buffer_of_bytes(noise, 5));
		rig_run(0);
		rig_run(HANDSHAKE_TIME);
		assert_int_equal(outcome->failed, form != 0);
		assert_int_equal(outcome->output_length, 0);
		rig_close();
	}
}

/* RFC 5044, figures 5 and 6. */
static void a_side_that_may_speak_first_waits_only_for_a_promised_frame(void **state __rte_unused)
{
	for (enum ready_form form = 0; form <= READY_BY_WRITE; form++) {
		rig_open(
			(struct line){ .passive = true, .speaks_first = true, .ready_form = form });
		post(0, IBV_WR_SEND, buffer_of_bytes(noise, 5));
		rig_run(0);
		rig_run(SILENCE_TIME / 2);
		assert_int_equal(outcome->output_length, 0);
		rig_run(SILENCE_TIME / 2);
		end = input;
		if (!form)
			peer_untagged(&end, SEND | LAST, 0, 0, 1, 0, noise, 5);
		assert_output();
		rig_close();
	}
}

static void the_ready_write_is_repeated_once_to_a_silent_peer(void **state __rte_unused)
{
	for (int silent = false; silent <= true; silent++) {
		rig_open((struct line){ .ready_form = READY_BY_WRITE });
		end = input;
		if (!silent)
			peer_tagged(&end, WRITE | LAST, 0, 0, noise, 0);
		feed();
		rig_run(SILENCE_TIME);
		rig_run(HANDSHAKE_TIME);
		for (int i = 0; i <= silent; i++)
			peer_tagged(&end, WRITE | LAST, 1, 0, noise, 0);
		assert_output();
		assert_int_equal(outcome->completion_count, 0);
		rig_close();
	}
}

/* As on loopback, nothing else bounds the segments of this socket. */
static void no_segment_is_longer_than_the_specification_allows(void **state __rte_unused)
{
	static uint8_t message[64 * KIB];

	open_active();
	post(0, IBV_WR_RDMA_WRITE, buffer_of_bytes(message, sizeof(message)));
	rig_run(0);
	assert_int_equal(load_be16(outcome->output), 64768);
	rig_close();
}

static void markers_match_the_examples_of_the_specification(void **state __rte_unused)
{
	static const uint8_t zeros[464];

	for (unsigned int figure = 5; figure <= 6; figure++) {
		rig_open((struct line){ .passive = true, .framing.markers = true });
		if (figure == 6)
			post(1, IBV_WR_SEND, buffer_of_bytes((void *)zeros, sizeof(zeros)));
		post(0, IBV_WR_SEND, buffer_of_bytes((void *)zeros, 24));
		end = input;
		peer_tagged(&end, WRITE | LAST, 0, 0, noise, 0);
		feed();
		assert_int_equal(outcome->output_length, figure == 5 ? 0x34 : 0x220);
		assert_int_equal(load_be32(outcome->output + outcome->output_length - 4),
				 figure == 5 ? 0x52239983 : 0x84925898);
		rig_close();
	}
}

static void a_full_socket_keeps_its_pages_and_loses_nothing(void **state __rte_unused)
{
	uint64_t direct = counter_total_of("iwarp_page_bytes_sent");

	open_active();
	setsockopt(rig.line.socket, SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int));
	for (unsigned int i = 0; i < RIG_PAGES; i++)
		memcpy(rig.page_list[i]->bytes, noise + i * PAGE_BYTES, PAGE_BYTES);
	post(0, IBV_WR_RDMA_WRITE, buffer_of_pages(rig.page_list, 1, RIG_PAGES_BYTES - 2));
	core_step(control_core(), core_now() + 1);
	assert_int_equal(rig.pages[0].references, 2);
	rig_run(0);
	peer_tagged(&end, WRITE | LAST, 9, 0x500, noise + 1, RIG_PAGES_BYTES - 2);
	assert_output();
	assert_int_equal(counter_total_of("iwarp_page_bytes_sent") - direct, RIG_PAGES_BYTES - 2);
	rig_close();
}

static void a_qp_takes_only_the_line_that_it_was_readied_for(void **state __rte_unused)
{
	rig_open((struct line){ .number = 5 });
	rig_run(0);
	assert_true(rig.line_is_back);
	assert_int_equal(outcome->output_length, 0);
	rig_close();
}

/* A QP and its two regions draw three numbers. */
static uint32_t same_three(void)
{
	static uint32_t drawn;

	return (drawn++ % 3 + 1) << 8;
}

int main(void)
{
	static randombytes_implementation generator = { .random = same_three };
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_stream_split_at_every_byte_gives_the_same_result),
		cmocka_unit_test(no_damaged_response_completes),
		cmocka_unit_test(each_bad_tagged_segment_gets_its_terminate),
		cmocka_unit_test(each_bad_untagged_segment_gets_its_terminate),
		cmocka_unit_test(a_send_waits_a_while_for_its_receive),
		cmocka_unit_test(a_bad_local_key_ends_the_connection_after_what_came_before),
		cmocka_unit_test(reads_keep_to_their_depth_and_a_refused_one_says_so),
		cmocka_unit_test(a_terminate_blames_only_the_read_that_it_quotes),
		cmocka_unit_test(a_read_that_loses_its_region_is_reported_to_both_sides),
		cmocka_unit_test(a_peer_that_never_gets_ready_is_timed_out),
		cmocka_unit_test(a_side_that_may_speak_first_waits_only_for_a_promised_frame),
		cmocka_unit_test(the_ready_write_is_repeated_once_to_a_silent_peer),
		cmocka_unit_test(no_segment_is_longer_than_the_specification_allows),
		cmocka_unit_test(markers_match_the_examples_of_the_specification),
		cmocka_unit_test(a_full_socket_keeps_its_pages_and_loses_nothing),
		cmocka_unit_test(a_qp_takes_only_the_line_that_it_was_readied_for),
	};
	unsigned int seed = 1;

	for (size_t i = 0; i < sizeof(noise); i++)
		noise[i] = rand_r(&seed);
	randombytes_set_implementation(&generator);
	if (cores_create(0) < 0)
		return EXIT_FAILURE;
	iwarp_start();

	int failures = cmocka_run_group_tests(tests, NULL, NULL);

	wires_stop();
	cores_destroy();
	return failures;
}
