/*
 * What an iWARP peer sends. The first record may be an MPA request. Each later one is a word
 * that says what happens, then a DDP segment that gets its length and CRC, or else raw bytes.
 */
#include "iwarp/iwarp.h"
#include "dataplane/cores.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/iwarp/rig.h"

enum { RAW = 1, FIRST_READ = 2, THEN_WAIT = 4, WITH_NEXT = 8, SPLIT_SHIFT = 16 };

/* What we accept must mean the same when we say it. */
static struct line take_greeting(const struct xdr_in *record)
{
	size_t size =
		xdr_left(record) < GREETING_HEADER_BYTES ? 0 : greeting_size(record->next, false);
	uint8_t frame[GREETING_MAX];

	if (size == 0 || size > xdr_left(record))
		return (struct line){ .reads_max = 2 };

	struct greeting request = greeting_decode(record->next);
	struct greeting answer = greeting_answer(&request, 1, 2);

	REQUIRE(greeting_encode(frame, &request) == size);
	REQUIRE(greeting_decode(frame).ready_forms == request.ready_forms);
	REQUIRE(answer.outbound_depth <= request.inbound_depth);
	return (struct line){ .passive = true,
			      .framing.markers = request.wants_markers,
			      .ready_form = answer.ready_forms,
			      .reads_max = answer.outbound_depth };
}

static void run(const uint8_t *input, size_t length)
{
	static uint8_t bytes[2 * FPDU_MAX];
	struct script script = script_of(input, length);
	struct wr reads[RECORDS_MAX], *read = reads;
	struct xdr_in record;
	uint8_t *end = bytes;

	if (!script_next(&script, &record))
		return;
	rig_open(take_greeting(&record));
	token_set_u32("$key", rig.region.key);
	while (script_next(&script, &record)) {
		uint32_t how = xdr_u32(&record);
		size_t size = MIN(xdr_left(&record), UINT16_MAX);

		if (how & FIRST_READ) {
			*read = (struct wr){ .opcode = IBV_WR_RDMA_READ,
					     .local = buffer_of_pages(rig.page_list, 3,
								      5 * PAGE_BYTES) };
			qp_post(rig.qp, read++);
			rig_run(0);
		}
		if (how & RAW)
			end = mempcpy(end, record.next, size);
		else
			peer_frame(&end, record.next, size);
		if ((how & WITH_NEXT) && end < bytes + FPDU_MAX)
			continue;
		size = MIN(how >> SPLIT_SHIFT, end - bytes);
		rig_feed(bytes, size);
		rig_feed(bytes + size, end - bytes - size);
		rig_run(how & THEN_WAIT ? 2 * SECOND : 0);
		end = bytes;
	}
	qp_fail(rig.qp);
	rig_run(0);
	REQUIRE(rig.outcome.failed == 1 && rig.line_is_back);
	REQUIRE(rig.outcome.completion_count == read - reads + rig.receives_taken);
	rig_close();
}

static void start(void)
{
	core_enter(control_core(), core_now());
	iwarp_start();
}

#define REQUEST "0x4d504120 0x49442052 0x65712046 0x72616d65 "

static void put_segment(uint32_t how, uint16_t control, const char *words)
{
	seed_put(&(uint32_t){ htobe32(how) }, sizeof(how));
	seed_put(&(uint16_t){ htobe16(control) }, sizeof(control));
	seed_spell(words);
}

static void make_seeds(void)
{
	static const char *const greetings[] = { "0 ;", REQUEST "0x80010000 ;",
						 REQUEST "0x10020004 0xc0020002 ;" };

	for (size_t i = 0; i < RTE_DIM(greetings); i++) {
		seed_spell(greetings[i]);
		put_segment(0, WRITE | LAST, "$key 0 0x10000 7*9 ;");
		put_segment(WITH_NEXT, SEND, "0 0 1 0 5*3 ;");
		put_segment(THEN_WAIT, SEND | LAST, "0 0 1 12 6 ;");
		put_segment(0, READ | LAST, "0 1 1 0 9 0 0 700 $key 0 0x10000 ;");
		put_segment(FIRST_READ | WITH_NEXT, RESPONSE, "1 0 0 $big ;");
		put_segment(WITH_NEXT, RESPONSE, "1 0 4096 $big ;");
		put_segment(5000 << SPLIT_SHIFT, RESPONSE | LAST, "1 0 8192 $big $big $big ;");
		put_segment(0, SEND_INVALIDATE | LAST, "$key 0 2 0 ;");
		put_segment(FIRST_READ, TERMINATE | LAST, "0 2 1 0 0x01000000");
		seed_finish();
	}
}

const struct target iwarp_target = {
	.name = "iwarp", .start = start, .run = run, .make_seeds = make_seeds
};
