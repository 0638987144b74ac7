/* The connection manager, through the connections of the daemon's own services. */
#include "rdma/connection.h"
#include "roce/cm/message.h"
#include "tests/sim/peers.h"

enum {
	PORT = 20049,
	MAD_AT = ETHER_HDR_LEN + IPV4_BYTES + UDP_BYTES + sizeof(struct bth) + sizeof(struct deth)
};

static struct side {
	struct connection *connection;
	struct core *core;
	unsigned int opened, closed, received;
	bool refuses;
	const char *reason;
	struct wr receive;
	uint8_t bytes[8];
} server, client;

static struct connection_listener *listener;
static struct network_frame kept[MESSAGE_SIDR_REP + 1];
static enum message_type lost_type;
static unsigned int losses_left;

static bool opened(struct connection *connection, struct cm_offer *answer)
{
	struct side *side = connection->service;

	assert_string_equal(connection->peer.private_data, answer ? "hello" : "welcome");
	if (side->refuses)
		return false;
	if (answer)
		*answer = (struct cm_offer){ .qpn = answer->qpn,
					     .private_length = 8,
					     .private_data = "welcome" };
	connection->qp->context = side;
	side->connection = connection;
	side->core = core_self();
	side->opened++;
	return true;
}

static void closed(struct connection *connection, void *context __rte_unused, const char *reason)
{
	struct side *side = connection->service;

	side->closed++;
	side->reason = reason;
}

static struct wr *take_receive(struct qp *qp)
{
	struct side *side = qp->context;

	side->receive.local = buffer_of_bytes(side->bytes, sizeof(side->bytes));
	return &side->receive;
}

static void received(struct qp *qp, struct wr *wr __rte_unused)
{
	((struct side *)qp->context)->received++;
}

static void sent(struct qp *qp __rte_unused, struct wr *wr __rte_unused)
{
}

static const struct connection_ops server_ops = { .take_receive = take_receive,
						  .received = received,
						  .sent = sent,
						  .opened = opened,
						  .closed = closed,
						  .remote_access = 0 };
static const struct connection_ops client_ops = { .take_receive = take_receive,
						  .received = received,
						  .sent = sent,
						  .opened = opened,
						  .closed = closed,
						  .remote_access = IBV_ACCESS_REMOTE_WRITE };

static bool watch_messages(struct network_frame *frame)
{
	struct packet packet;
	struct message message;

	if (!frame_packet(frame, &packet) || packet.qpn != QPN_MANAGEMENT)
		return true;
	assert_true(message_decode(&message, packet.payload));
	kept[message.type] = *frame;
	if (message.type != lost_type || losses_left == 0)
		return true;
	losses_left--;
	return false;
}

static int listen_on_port_0(void **state __rte_unused)
{
	server = client = (struct side){ 0 };
	losses_left = 0;
	network_faults = (struct network_faults){ .filter = watch_messages };
	listener = connection_listen(&(struct endpoint){ .port = PORT }, &server_ops, &server);
	return listener ? 0 : -1;
}

static int check_all_closed(void **state __rte_unused)
{
	connection_unlisten(listener);
	network_run_for(60 * SECOND);
	return server.opened == server.closed && network_pools_are_full() ? 0 : -1;
}

static void dial(struct in6_addr ip, uint16_t port)
{
	struct cm_offer offer = { .private_length = 6, .private_data = "hello" };

	assert_int_equal(connection_open(&(struct endpoint){ ip, port }, &offer, poll_core(0),
					 &client_ops, &client),
			 0);
}

static void connect_and_send(bool ipv6)
{
	static struct wr send;

	server = client = (struct side){ 0 };
	dial(network_address(0, ipv6), PORT);
	assert_true(network_run_until(client.opened, 20 * SECOND));
	network_enter(client.core);
	send = (struct wr){ .opcode = IBV_WR_SEND, .local = buffer_of_bytes("ping", 5) };
	qp_post(client.connection->qp, &send);
	assert_true(network_run_until(server.received, SECOND));
	assert_string_equal(server.bytes, "ping");
	assert_int_equal(server.opened, 1);
}

static void close_from(struct side *side)
{
	network_enter(side->core);
	connection_close(side->connection);
	assert_true(network_run_until(server.closed && client.closed, 20 * SECOND));
}

static void lost_and_repeated_messages_make_one_connection(void **state __rte_unused)
{
	static const enum message_type types[] = { MESSAGE_REQ, MESSAGE_REP, MESSAGE_RTU,
						   MESSAGE_DREQ, MESSAGE_DREP };

	for (unsigned int i = 0; i < 4 * RTE_DIM(types); i++) {
		lost_type = types[i / 4];
		losses_left = 2;
		network_faults.duplication = i & 1;
		connect_and_send(i & 1);
		network_run_for(30 * SECOND);
		assert_int_equal(server.closed + client.closed, 0);
		close_from(i & 2 ? &server : &client);
		network_run_for(30 * SECOND);
		assert_int_equal(losses_left, 0);
		assert_true(server.opened == 1 && server.closed == 1 && client.closed == 1);
	}
}

static void check_failure(struct in6_addr ip, uint16_t port, uint64_t within, const char *reason)
{
	client.closed = 0;
	dial(ip, port);
	assert_true(network_run_until(client.closed, within));
	assert_string_equal(client.reason, reason);
}

static void each_failure_to_connect_is_timely_and_has_its_reason(void **state __rte_unused)
{
	struct in6_addr ip = network_address(0, false);

	check_failure(ip, PORT + 1, MILLISECOND * 10, "nothing listens there");
	check_failure(network_address(77, false), PORT, 7 * SECOND, "the peer does not answer");
	port_at(0)->mtu = 1500;
	check_failure(ip, PORT, MILLISECOND * 10, "the peer has a smaller MTU");
	port_at(0)->mtu = port_at(1)->mtu;
	server.refuses = true;
	check_failure(ip, PORT, MILLISECOND * 10, "the peer refused");
	network_faults.loss = 1;
	check_failure(ip, PORT, 23 * SECOND, "the peer does not answer");
	assert_int_equal(client.opened, 0);
}

static void a_disconnect_must_match_peer_identifiers_and_qpn(void **state __rte_unused)
{
	/* Both addresses, each identifier, the QPN and the Q_Key. */
	static const size_t places[] = { ETHER_HDR_LEN + 15, ETHER_HDR_LEN + 19, MAD_AT + 24,
					 MAD_AT + 28,	     MAD_AT + 32,	 MAD_AT - 5 };

	connect_and_send(false);
	lost_type = MESSAGE_DREQ;
	losses_left = UINT32_MAX;
	network_enter(client.core);
	connection_close(client.connection);
	network_run_for(MILLISECOND);
	for (size_t i = 0; i < RTE_DIM(places); i++) {
		struct network_frame forged = kept[MESSAGE_DREQ];

		forged.bytes[places[i]] ^= 4;
		frame_reseal(&forged);
		network_inject(&forged);
		network_run_for(MILLISECOND);
		assert_int_equal(server.closed, 0);
	}
	network_inject(&kept[MESSAGE_DREQ]);
	assert_true(network_run_until(server.closed, MILLISECOND));
}

static void a_disconnect_is_confirmed_by_a_side_that_has_forgotten_it(void **state __rte_unused)
{
	connect_and_send(false);
	close_from(&client);
	network_run_for(30 * SECOND);

	struct network_frame answer = kept[MESSAGE_DREP];

	kept[MESSAGE_DREP] = (struct network_frame){ 0 };
	network_inject(&kept[MESSAGE_DREQ]);
	network_run_for(10 * MILLISECOND);
	assert_memory_equal(kept[MESSAGE_DREP].bytes + MAD_AT, answer.bytes + MAD_AT, MAD_BYTES);
}

/* As Linux does when a program gives up before the reply. */
static void a_request_can_be_withdrawn(void **state __rte_unused)
{
	lost_type = MESSAGE_REP;
	losses_left = UINT32_MAX;
	dial(network_address(0, false), PORT);
	assert_true(network_run_until(server.opened, SECOND));
	network_run_for(MILLISECOND);

	struct network_frame frame = kept[MESSAGE_REQ];
	struct message withdrawal = { .type = MESSAGE_REJ,
				      .sender_id = load_be32(frame.bytes + MAD_AT + 24),
				      .answers = ANSWERS_OTHER,
				      .status = CM_REJECT_TIMEOUT };

	message_encode(&withdrawal, frame.bytes + MAD_AT);
	frame_reseal(&frame);
	network_inject(&frame);
	assert_true(network_run_until(server.closed, MILLISECOND));
}

static struct message kept_message(enum message_type type)
{
	struct message message;

	assert_true(message_decode(&message, kept[type].bytes + MAD_AT));
	return message;
}

/* Between one connection and the next, every bit of each number changes at some time. */
static void first_psns_and_identifiers_cannot_be_guessed(void **state __rte_unused)
{
	uint32_t id_bits = 0, psn_bits = 0;
	struct message last;

	for (int i = 0; i < 32; i++) {
		connect_and_send(false);

		struct message reply = kept_message(MESSAGE_REP);

		id_bits |= i ? reply.sender_id ^ last.sender_id : 0;
		psn_bits |= i ? reply.psn ^ last.psn : 0;
		last = reply;
		close_from(&client);
	}
	assert_int_equal(id_bits, UINT32_MAX);
	assert_int_equal(psn_bits, PSN_MASK);
}

/* Repeats the kept request under new identifiers, from 198.18.0.`host`. */
static void send_requests(uint8_t host, uint32_t how_many)
{
	static uint32_t id;

	while (how_many--) {
		struct network_frame request = kept[MESSAGE_REQ];

		request.bytes[ETHER_HDR_LEN + 15] = host;
		store_be32(request.bytes + MAD_AT + 24, ++id);
		frame_reseal(&request);
		network_inject(&request);
		network_run_for(5 * MICROSECOND);
	}
	network_run_for(MILLISECOND);
}

static void half_open_connections_are_capped_in_all(void **state __rte_unused)
{
	connect_and_send(false);
	close_from(&client);
	server = (struct side){ 0 };
	for (uint8_t host = 100; host < 109; host++)
		send_requests(host, 1000);
	assert_int_equal(server.opened, 8192);
	network_skip(30 * SECOND);
}

static void half_open_connections_are_capped_per_peer_and_expire(void **state __rte_unused)
{
	connect_and_send(false);
	close_from(&client);
	server = (struct side){ 0 };
	send_requests(99, 1500);
	assert_int_equal(server.opened, 1024);
	client = (struct side){ 0 };
	dial(network_address(0, false), PORT);
	assert_true(network_run_until(client.opened, 10 * MILLISECOND));
	assert_true(network_run_until(server.closed == 1024, 30 * SECOND));
	network_enter(client.core);
	connection_close(client.connection);
}

static void a_missing_neighbour_is_awaited_at_little_cost(void **state __rte_unused)
{
	unsigned int turns = 0;

	dial(network_address(78, false), PORT);
	for (; !client.closed; turns++)
		network_step(SECOND);
	assert_in_range(turns, 1, 500);
}

static void a_peer_that_vanished_is_noticed(void **state __rte_unused)
{
	connect_and_send(false);
	network_run_for(300 * SECOND);
	assert_int_equal(server.closed, 0);
	network_faults.loss = 1;
	assert_true(network_run_until(server.closed, 130 * SECOND));
	close_from(&client);
}

static void a_service_without_remote_access_ends_on_a_write(void **state __rte_unused)
{
	struct wr write = { .opcode = IBV_WR_RDMA_WRITE };

	connect_and_send(false);
	network_enter(client.core);
	qp_post(client.connection->qp, &write);
	assert_true(network_run_until(server.closed && client.closed, SECOND));
	assert_int_equal(write.status, IBV_WC_REM_ACCESS_ERR);
}

#define with_listener(test)                                                                        \
	cmocka_unit_test_setup_teardown(test, listen_on_port_0, check_all_closed)

int main(void)
{
	const struct CMUnitTest tests[] = {
		with_listener(lost_and_repeated_messages_make_one_connection),
		with_listener(each_failure_to_connect_is_timely_and_has_its_reason),
		with_listener(a_disconnect_must_match_peer_identifiers_and_qpn),
		with_listener(a_disconnect_is_confirmed_by_a_side_that_has_forgotten_it),
		with_listener(a_request_can_be_withdrawn),
		with_listener(half_open_connections_are_capped_per_peer_and_expire),
		with_listener(half_open_connections_are_capped_in_all),
		with_listener(first_psns_and_identifiers_cannot_be_guessed),
		with_listener(a_missing_neighbour_is_awaited_at_little_cost),
		with_listener(a_peer_that_vanished_is_noticed),
		with_listener(a_service_without_remote_access_ends_on_a_write),
	};

	return cmocka_run_group_tests(tests, two_ports_up, network_down);
}
