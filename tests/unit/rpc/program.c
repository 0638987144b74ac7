#include "tests/unit/rpc/program.h"

#include "nfs-offload/rpc/spans.h"

enum {
	/* Data starts inside its first page, as at an odd file offset. */
	PAGE_OFFSET = 123,
	PAGES_MAX = RPC_PAYLOAD_MAX / PAGE_BYTES + 1,
	HELD_MAX = 4 * RPC_CREDITS,
};

struct transfer {
	struct buffer data;
	struct page *pages[PAGES_MAX];
};

struct program_state program;
uint8_t sample[RPC_MESSAGE_MAX];

static struct slab *slab;
static struct rpc_call *held[HELD_MAX];
static uint8_t saved[RPC_SAVED_OVERHEAD + RPC_MESSAGE_MAX];

static unsigned int pages_for(uint32_t length)
{
	return length ? howmany(PAGE_OFFSET + length, PAGE_BYTES) : 0;
}

static struct transfer *take_pages(struct rpc_call *call, uint32_t length)
{
	struct transfer *transfer = (struct transfer *)call->scratch;

	assert_true(slab_take(slab, transfer->pages, pages_for(length)));
	transfer->data = buffer_of_pages(transfer->pages, PAGE_OFFSET, length);
	return transfer;
}

static void finish_store(struct rpc_call *call, bool arrived)
{
	struct transfer *transfer = (struct transfer *)call->scratch;

	if (arrived) {
		program.stored_length = transfer->data.length;
		buffer_copy_out(transfer->data, program.stored);
	} else {
		program.lost_payloads++;
	}
	for (unsigned int i = 0; i < pages_for(transfer->data.length); i++)
		page_put(transfer->pages[i]);
	xdr_put_u32(&call->results, program.runs);
	if (!arrived || xdr_u32(&call->args) == TRAILER)
		rpc_reply(call);
	else
		rpc_refuse(call, RPC_GARBAGE_ARGS);
}

static void store(struct rpc_call *call)
{
	uint32_t length;

	xdr_opaque(&call->args, UINT32_MAX);
	length = xdr_up_to(&call->args, RPC_PAYLOAD_MAX);
	if (rpc_has_payload(call, length))
		rpc_receive_payload(call, &take_pages(call, length)->data, finish_store);
	else
		rpc_refuse(call, RPC_GARBAGE_ARGS);
}

static void put_sample(struct rpc_call *call, uint32_t length, bool eligible)
{
	struct buffer data = buffer_of_bytes(sample, length);

	if (call->procedure != PROC_FETCH_BYTES) {
		data = take_pages(call, length)->data;
		buffer_fill(data, sample);
	}
	if (eligible)
		rpc_put_data(call, &data);
	else
		rpc_put_pages(call, &data);
}

static void fetch(struct rpc_call *call)
{
	for (uint32_t left = xdr_u32(&call->args); left; left--)
		put_sample(call, xdr_u32(&call->args),
			   call->procedure != PROC_FETCH_MIXED || left == 1);
	xdr_put_u32(&call->results, TRAILER);
	rpc_save(call, saved, sizeof(saved));
}

static void identify(struct rpc_call *call)
{
	const struct rpc_credentials *credentials = &call->credentials;

	xdr_put_u32(&call->results, credentials->flavor);
	xdr_put_u32(&call->results, credentials->uid);
	xdr_put_u32(&call->results, credentials->gid);
	for (uint32_t i = 0; i < credentials->group_count; i++)
		xdr_put_u32(&call->results, credentials->groups[i]);
}

static void report_room(struct rpc_call *call)
{
	uint32_t results_room, data_room;

	put_sample(call, 501, true);
	assert_int_equal(rpc_results_length(call), XDR_UNIT + 504);
	rpc_rewind(call, 0);
	results_room = rpc_results_room(call);
	data_room = rpc_data_room(call, 0);
	rpc_expect_data(call, data_room);
	xdr_put_u32(&call->results, results_room);
	xdr_put_u32(&call->results, data_room);
}

static void execute(struct rpc_call *call)
{
	struct xdr_bytes bytes;

	switch (call->procedure) {
	case PROC_ECHO:
		bytes = xdr_opaque(&call->args, UINT32_MAX);
		xdr_put_opaque(&call->results, bytes.bytes, bytes.length);
		xdr_put_u32(&call->results, xdr_u32(&call->args));
		break;
	case PROC_STORE:
		store(call);
		return;
	case PROC_FETCH:
	case PROC_FETCH_BYTES:
	case PROC_FETCH_MIXED:
		fetch(call);
		break;
	case PROC_FETCH_AGAIN:
		rpc_restore(call, saved);
		break;
	case PROC_COUNT:
		xdr_put_u32(&call->results, program.runs);
		break;
	case PROC_IDENTIFY:
		identify(call);
		break;
	case PROC_ROOM:
		report_room(call);
		break;
	default:
		break;
	}
	rpc_reply(call);
}

static void on_closed(struct rpc_connection *connection)
{
	program.closes++;
	if (program.connection == connection)
		program.connection = NULL;
}

static void serve(struct rpc_call *call)
{
	program.runs++;
	program.connection = call->connection;
	call->connection->closed = on_closed;
	if (call->procedure == PROC_FETCH)
		rpc_expect_data(call, load_be32(call->args.next + XDR_UNIT));
	if (program.holding) {
		assert_true(program.held_count < HELD_MAX);
		held[program.held_count++] = call;
	} else {
		execute(call);
	}
}

void program_release(void)
{
	program.holding = false;
	for (uint32_t i = 0; i < program.held_count; i++) {
		core_enter(held[i]->connection->core, core_now());
		execute(held[i]);
	}
	program.held_count = 0;
}

static bool find_payload(uint32_t procedure, struct xdr_in *args)
{
	if (procedure != PROC_STORE && procedure != PROC_IGNORE)
		return false;
	xdr_opaque(args, UINT32_MAX);
	xdr_u32(args);
	return true;
}

const struct rpc_program *const test_programs[] = {
	&(const struct rpc_program){ TEST_PROGRAM, TEST_VERSION, PROC_END,
				     .cached_procedures = 1 << PROC_STORE | 1 << PROC_COUNT,
				     .over_udp = true, .serve = serve,
				     .find_payload = find_payload },
	&(const struct rpc_program){ TEST_PROGRAM, OTHER_VERSION, 1, .serve = serve },
	NULL,
};

void program_reset(struct slab *pages)
{
	slab = pages;
	memset(&program, 0, sizeof(program));
	for (uint32_t i = 0; i < sizeof(sample); i++)
		sample[i] = (uint8_t)((i + 1) * UINT32_C(2654435761) >> 21);
}

void put_call(struct xdr_out *out, uint32_t xid, enum procedure procedure)
{
	/* Up to the procedure; AUTH_SYS with a stamp, no name and two groups; the verifier. */
	const uint32_t words[] = { xid, 0, 2, TEST_PROGRAM, TEST_VERSION, procedure, 1,
				   28,	0, 0, TEST_UID,	    100,	  2,	     7,
				   8,	0, 0 };

	for (size_t i = 0; i < RTE_DIM(words); i++)
		xdr_put_u32(out, words[i]);
}

void put_store_head(struct xdr_out *out, uint32_t xid, uint32_t length)
{
	put_call(out, xid, PROC_STORE);
	xdr_put_string(out, "label");
	xdr_put_u32(out, length);
}

void put_store(struct xdr_out *out, uint32_t xid, uint32_t length)
{
	put_store_head(out, xid, length);
	xdr_put_fixed(out, sample, length);
	xdr_put_u32(out, TRAILER);
}

void put_echo(struct xdr_out *out, uint32_t xid, uint32_t length)
{
	put_call(out, xid, PROC_ECHO);
	xdr_put_opaque(out, sample, length);
	xdr_put_u32(out, TRAILER);
}

void put_fetch(struct xdr_out *out, uint32_t xid, enum procedure procedure, uint32_t length)
{
	put_call(out, xid, procedure);
	xdr_put_u32(out, 1);
	xdr_put_u32(out, length);
}

void expect_accepted(struct xdr_in *in, uint32_t xid, enum rpc_accept_status status)
{
	const uint32_t words[] = { xid, 1, 0, 0, 0, status };

	for (size_t i = 0; i < RTE_DIM(words); i++)
		assert_int_equal(xdr_u32(in), words[i]);
	assert_false(in->failed);
}

void expect_sample(struct xdr_in *in, uint32_t length)
{
	struct xdr_bytes bytes = xdr_opaque(in, UINT32_MAX);

	assert_false(in->failed);
	assert_int_equal(bytes.length, length);
	assert_int_equal(memcmp(bytes.bytes, sample, length), 0);
	for (size_t i = length; i < xdr_padded(length); i++)
		assert_int_equal(bytes.bytes[i], 0);
}

void expect_trailer(struct xdr_in *in)
{
	assert_int_equal(xdr_u32(in), TRAILER);
	assert_int_equal(xdr_left(in), 0);
}

void expect_stored(uint32_t length)
{
	assert_int_equal(program.stored_length, length);
	assert_int_equal(memcmp(program.stored, sample, length), 0);
	memset(program.stored, 0, length);
}
