/*
 * Connection messages for a port with two listeners and two calls under way. A record is a word
 * that says what else happens, then the start of a datagram.
 */
#include "dataplane/counter.h"
#include "rdma/connection.h"
#include "roce/cm/message.h"
#include "roce/wire/packet.h"
#include "tests/fuzz/fuzz.h"

enum { OVER_IPV6 = 1, THEN_WAIT = 2, THEN_CLOSE = 4, PORT = 0x1000 };

static struct connection *connections[RECORDS_MAX + 1];

static struct wr *take_receive(struct qp *qp __rte_unused)
{
	return NULL;
}

static bool opened(struct connection *connection, struct cm_offer *answer __rte_unused)
{
	struct connection **slot = connections;

	if (connection->peer.private_data[0])
		return false;
	while (*slot)
		slot++;
	*slot = connection;
	connection->qp->context = slot;
	return true;
}

static void closed(struct connection *connection __rte_unused, void *slot,
		   const char *reason __rte_unused)
{
	if (slot)
		*(struct connection **)slot = NULL;
}

static const struct connection_ops ops = { .take_receive = take_receive,
					   .opened = opened,
					   .closed = closed };

static void close_all(void)
{
	network_enter(poll_core(0));
	for (size_t i = 0; i < RTE_DIM(connections); i++)
		if (connections[i])
			connection_close(connections[i]);
}

static void on_datagram_event(struct cm_id *id, const struct cm_event *event)
{
	if (event->type != CM_REQUEST)
		return;
	if (event->offer.private_data[0] == 0)
		cm_accept(id, &(struct cm_offer){ .qpn = 5 });
	cm_destroy(id);
}

/* Nothing is delivered. "$own" and "$qpn" are from the latest message that would need an answer. */
static bool overhear(struct network_frame *frame)
{
	struct message message;
	struct packet packet;

	REQUIRE(packet_parse(frame->bytes, frame->length, &packet) == PACKET_ROCE);
	if (packet.qpn != QPN_MANAGEMENT)
		return false;
	REQUIRE(message_decode(&message, packet.payload));
	if (message.type == MESSAGE_REQ || message.type == MESSAGE_REP) {
		token_set_u32("$own", message.sender_id);
		token_set_u32("$qpn", message.qpn << 8);
	} else if (message.type == MESSAGE_SIDR_REQ) {
		token_set_u32("$ask", message.sender_id);
	}
	return false;
}

static void send_message(struct xdr_in *record)
{
	static struct network_frame frame;
	struct {
		struct bth bth;
		struct deth deth;
		uint8_t mad[MAD_BYTES];
	} packet = { { SERVICE_UD | OP_SEND_ONLY, 0, PKEY_DEFAULT, htobe32(QPN_MANAGEMENT), 0 },
		     { htobe32(0x80010000), htobe32(QPN_MANAGEMENT) },
		     { 0 } };
	uint32_t how = xdr_u32(record);

	memcpy(packet.mad, record->next, MIN(xdr_left(record), MAD_BYTES));
	wire_wrap(&frame, how & OVER_IPV6, (const uint8_t *)&packet, sizeof(packet));
	wire_seal(&frame);
	if (how & THEN_CLOSE)
		close_all();
	network_inject(&frame);
	network_run_for(how & THEN_WAIT ? 11 * SECOND : (how >> 8 & 15) * MICROSECOND + 1);
}

static void run(const uint8_t *input, size_t length)
{
	const struct endpoint local = { .port = PORT },
			      remote = { network_address(1, false), PORT };
	struct connection_listener *listener = connection_listen(&local, &ops, NULL);
	struct cm_id *service = cm_create(WIRE_ROCE, CM_DATAGRAM, on_datagram_event, NULL);
	struct cm_id *asker = cm_create(WIRE_ROCE, CM_DATAGRAM, on_datagram_event, NULL);
	struct script script = script_of(input, length);

	network_faults.filter = overhear;
	REQUIRE(cm_bind(service, &local) == 0 && cm_listen(service, 0) == 0);
	REQUIRE(cm_resolve(asker, &remote) == 0 && cm_connect(asker, &(struct cm_offer){ 0 }) == 0);
	REQUIRE(connection_open(&remote, &(struct cm_offer){ 0 }, poll_core(0), &ops, NULL) == 0);
	network_run_for(2 * MILLISECOND);
	for (struct xdr_in record; script_next(&script, &record);)
		send_message(&record);
	network_run_for(MILLISECOND);
	connection_unlisten(listener);
	cm_destroy(service);
	cm_destroy(asker);
	close_all();
	network_run_for(200 * SECOND);
	REQUIRE(counter_total_of("rdma_connections_opened") ==
		counter_total_of("rdma_connections_closed"));
	REQUIRE(core_next_deadline(poll_core(0)) == UINT64_MAX && network_pools_are_full());
}

static void start(void)
{
	network_set_calling_port(0);
}

#define MAD(type) " 0xf00 0x01070203 0 0 77 0x" #type "0000 0 "
#define REQUEST MAD(10) "5 0 0 0x01061000 0*4 0x12310 16 0 0x45607 0xffff5700 0*22 0x400400 0*8 ;"

/* clang-format off */
const struct target cm_target = {
	.name = "cm", .start = start, .run = run,
	.seeds = (const char *const[]){
		REQUEST REQUEST MAD(14) "5 $own ;" MAD(15) "5 $own $qpn ;" REQUEST,
		REQUEST MAD(11) "5 $own 0x40000000 ;" MAD(12) "5 $own 0x4000001c",
		MAD(13) "6 $own 0 0x12300 0 0x45600 0x10100000 ;" MAD(13) "6 $own 0 0x12300 ;"
			" 0xf04 0x01070203 0 0 77 0x160000 0 6 $own ;" MAD(16) "6 $own",
		MAD(17) "7 0xffff0000 0 0x01111000 0x400400 ;" MAD(18) "$ask 0 0x500 0 0x01111000 1",
		NULL },
};
/* clang-format on */
