#include "tests/unit/rpc/rdma_peer.h"

#include <stdlib.h>

static struct xdr_out body;

static struct wr *take_receive(struct qp *qp)
{
	struct peer *peer = qp->context;
	struct message *message = &peer->receives[peer->posted % PEER_MESSAGES];

	if (peer->deaf)
		return NULL;
	peer->posted++;
	message->wr.local = buffer_of_bytes(message->bytes, sizeof(message->bytes));
	return &message->wr;
}

static void received(struct qp *qp, struct wr *wr)
{
	struct peer *peer = qp->context;

	peer->received += wr->status == IBV_WC_SUCCESS;
}

static void sent(struct qp *qp, struct wr *wr)
{
	(void)qp;
	assert_int_not_equal(wr->status, IBV_WC_RNR_RETRY_EXC_ERR);
}

static bool opened(struct connection *connection, struct cm_offer *answer)
{
	struct peer *peer = connection->service;

	(void)answer;
	peer->connection = connection;
	peer->answer = connection->peer;
	connection->qp->context = peer;
	for (unsigned int i = 0; i < PEER_KEYS; i++) {
		peer->regions[i] = (struct mr){
			.pd = &connection->pd,
			.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
				  IBV_ACCESS_REMOTE_WRITE,
			.length = PEER_MEMORY_BYTES,
			.memory = buffer_of_bytes(peer->memory, PEER_MEMORY_BYTES),
			.invalidatable = true,
		};
		assert_int_equal(mr_add(&peer->regions[i]), 0);
	}
	return true;
}

static void closed(struct connection *connection, void *context, const char *reason)
{
	struct peer *peer = connection->service;

	(void)reason;
	for (unsigned int i = 0; context && i < PEER_KEYS; i++)
		mr_remove(&peer->regions[i]);
	peer->connection = NULL;
}

struct peer *peer_connect(uint32_t inline_size, bool takes_invalidation)
{
	static const struct connection_ops ops = { .take_receive = take_receive,
						   .received = received,
						   .sent = sent,
						   .opened = opened,
						   .closed = closed,
						   .remote_access = IBV_ACCESS_REMOTE_READ |
								    IBV_ACCESS_REMOTE_WRITE };
	/* No test has more at once. */
	static struct peer peers[16];
	static unsigned int turn;
	struct peer *peer = &peers[turn++ % RTE_DIM(peers)];
	uint8_t size_code = inline_size / 1024 - 1;
	struct cm_offer offer = {
		.private_length = inline_size ? 8 : 0,
		.private_data = { 0xf6, 0xab, 0x0e, 0x18, 1, takes_invalidation, size_code,
				  size_code },
	};

	assert_null(peer->connection);
	memset(peer, 0, sizeof(*peer));
	memset(peer->memory, UNTOUCHED, sizeof(peer->memory));
	assert_int_equal(connection_open(&rdma_server, &offer, client_core(), &ops, peer), 0);
	settle();
	assert_non_null(peer->connection);
	return peer;
}

void peer_close(struct peer *peer)
{
	act_as(client_core());
	connection_close(peer->connection);
	settle();
}

struct xdr_out *new_body(void)
{
	static uint8_t bytes[2 * RPC_MESSAGE_MAX];

	body = xdr_out_of(bytes, sizeof(bytes));
	return &body;
}

struct span *at_position(struct span *span, size_t position)
{
	span->position = (uint32_t)position;
	return span;
}

void peer_send_bytes(struct peer *peer, const void *bytes, size_t length)
{
	struct message *message = &peer->sends[peer->sent++ % PEER_MESSAGES];

	assert_true(length <= sizeof(message->bytes));
	memcpy(message->bytes, bytes, length);
	message->wr = (struct wr){ .opcode = IBV_WR_SEND,
				   .local = buffer_of_bytes(message->bytes, (uint32_t)length) };
	act_as(client_core());
	qp_post(peer->connection->qp, &message->wr);
}

static void put_span(struct xdr_out *out, const struct peer *peer, const struct span *span,
		     bool is_read)
{
	uint64_t address = span->start;

	if (!is_read) {
		xdr_put_bool(out, true);
		xdr_put_u32(out, span->count);
	}
	for (uint32_t i = 0; i < span->count; address += span->lengths[i++]) {
		if (is_read) {
			xdr_put_bool(out, true);
			xdr_put_u32(out, span->position);
		}
		xdr_put_u32(out, peer->regions[span->one_key ? 0 : i % PEER_KEYS].key);
		xdr_put_u32(out, span->lengths[i]);
		xdr_put_u64(out, address);
	}
}

void peer_send(struct peer *peer, uint32_t xid, struct lists lists)
{
	uint8_t bytes[4096];
	struct xdr_out out = xdr_out_of(bytes, sizeof(bytes));

	xdr_put_u32(&out, xid);
	xdr_put_u32(&out, 1);
	xdr_put_u32(&out, 32);
	xdr_put_u32(&out, lists.type);
	for (const struct span **span = lists.reads; *span; span++)
		put_span(&out, peer, *span, true);
	xdr_put_bool(&out, false);
	for (const struct span **span = lists.writes; *span; span++)
		put_span(&out, peer, *span, false);
	xdr_put_bool(&out, false);
	if (lists.reply)
		put_span(&out, peer, lists.reply, false);
	else
		xdr_put_bool(&out, false);
	if (lists.type != TYPE_NOMSG)
		xdr_put_fixed(&out, body.start, (uint32_t)xdr_position(&body));
	assert_false(out.failed);
	peer_send_bytes(peer, bytes, xdr_position(&out));
}

/* Returns the total length. */
static uint32_t take_span(struct xdr_in *in, struct span *span)
{
	uint32_t total = 0;

	span->count = xdr_up_to(in, SPAN_MAX);
	for (uint32_t i = 0; i < span->count; i++) {
		xdr_u32(in);
		span->lengths[i] = xdr_u32(in);
		xdr_u64(in);
		total += span->lengths[i];
	}
	return total;
}

struct answer peer_receive(struct peer *peer, const struct span *reply)
{
	const struct message *message = &peer->receives[peer->read++ % PEER_MESSAGES];
	struct answer answer = { 0 };
	uint32_t reply_length = 0;
	struct xdr_in in;

	settle();
	assert_true(peer->read <= peer->received);
	in = xdr_in_of(message->bytes, message->wr.received.length);
	if (message->wr.received.flags & IBV_WC_WITH_INV)
		answer.invalidated = message->wr.immediate;
	answer.xid = xdr_u32(&in);
	answer.version = xdr_u32(&in);
	answer.credits = xdr_u32(&in);
	answer.type = xdr_u32(&in);
	if (answer.type == TYPE_ERROR) {
		answer.error = xdr_u32(&in);
	} else {
		assert_false(xdr_bool(&in));
		while (xdr_bool(&in))
			take_span(&in, &answer.writes[answer.write_count++]);
		if (xdr_bool(&in))
			reply_length = take_span(&in, &answer.reply);
	}
	assert_false(in.failed);
	assert_true(answer.version == 1 || answer.error == ERROR_VERS);
	answer.body = in;
	if (answer.type != TYPE_NOMSG) {
		/* Linux refuses an inline reply that also claims Reply chunk bytes. */
		assert_int_equal(reply_length, 0);
		return answer;
	}
	assert_int_equal(xdr_left(&in), 0);
	assert_non_null(reply);
	answer.body = xdr_in_of(peer->memory + (reply ? reply->start : 0), reply_length);
	return answer;
}

struct answer peer_call(struct peer *peer, uint32_t xid, struct lists lists)
{
	struct answer answer;

	peer_send(peer, xid, lists);
	answer = peer_receive(peer, lists.reply);
	assert_int_equal(answer.error, 0);
	assert_int_equal(answer.xid, xid);
	expect_accepted(&answer.body, xid, RPC_SUCCESS);
	return answer;
}

void expect_error(struct peer *peer, uint32_t xid, uint32_t error)
{
	struct answer answer = peer_receive(peer, NULL);

	assert_int_equal(answer.xid, xid);
	assert_int_equal(answer.type, TYPE_ERROR);
	assert_int_equal(answer.error, error);
	assert_int_equal(answer.credits, RPC_CREDITS);
}
