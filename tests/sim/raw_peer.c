#include "tests/sim/raw_peer.h"

#include "nfs-offload/common.h"
#include "tests/sim/server.h"

static struct wr *take_receive(struct qp *qp)
{
	struct raw_peer *peer = qp->context;

	peer->inbox.wr.local = buffer_of_bytes(peer->inbox.bytes, sizeof(peer->inbox.bytes));
	return peer->deaf ? NULL : &peer->inbox.wr;
}

static void received(struct qp *qp, struct wr *wr)
{
	((struct raw_peer *)qp->context)->received += wr->status == IBV_WC_SUCCESS;
}

static void sent(struct qp *qp, struct wr *wr __rte_unused)
{
	((struct raw_peer *)qp->context)->sent++;
}

static bool opened(struct connection *connection, struct cm_offer *answer __rte_unused)
{
	struct raw_peer *peer = connection->service;

	peer->connection = connection;
	connection->qp->context = peer;
	peer->region = (struct mr){
		.pd = &connection->pd,
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.length = peer->memory.length,
		.memory = peer->memory,
		.invalidatable = true,
	};
	return mr_add(&peer->region) == 0;
}

static void closed(struct connection *connection, void *context, const char *reason __rte_unused)
{
	struct raw_peer *peer = connection->service;

	if (context)
		mr_remove(&peer->region);
	peer->connection = NULL;
	peer->ended = true;
}

void raw_peer_connect(struct raw_peer *peer, bool takes_invalidation)
{
	static const struct connection_ops ops = {
		.take_receive = take_receive,
		.received = received,
		.sent = sent,
		.opened = opened,
		.closed = closed,
		.remote_access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
	};
	/* RFC 8797, with 4 KiB each way. */
	const struct cm_offer offer = {
		.private_length = 8,
		.private_data = { 0xf6, 0xab, 0x0e, 0x18, 1, takes_invalidation, 3, 3 },
	};
	const struct endpoint server = { network_address(0, false), NFS_RDMA_PORT };

	peer->ended = false;
	REQUIRE(connection_open(&server, &offer, poll_core(0), &ops, peer) == 0);
	REQUIRE(network_run_until(peer->connection, SECOND));
}

void raw_peer_send(struct raw_peer *peer, const void *bytes, size_t length)
{
	struct raw_message *message = &peer->sends[peer->posted % RAW_PEER_SENDS];

	if (!peer->connection || peer->posted - peer->sent == RAW_PEER_SENDS)
		return;
	length = MIN(length, sizeof(message->bytes));
	memcpy(message->bytes, bytes, length);
	message->wr = (struct wr){ .opcode = IBV_WR_SEND,
				   .local = buffer_of_bytes(message->bytes, length) };
	peer->posted++;
	network_enter(poll_core(0));
	qp_post(peer->connection->qp, &message->wr);
	network_enter(control_core());
}

void raw_peer_close(struct raw_peer *peer)
{
	network_enter(poll_core(0));
	if (peer->connection)
		connection_close(peer->connection);
	REQUIRE(network_run_until(peer->ended, 60 * SECOND));
}
