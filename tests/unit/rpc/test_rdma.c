/* RDMA connections: credits, failures, retries and the backchannel. */
#include <errno.h>

#include "nfs-offload/rpc/budget.h"
#include "nfs-offload/rpc/client.h"
#include "tests/sim/network.h"
#include "tests/unit/rpc/rdma_peer.h"

static const struct lists no_chunks;

static void send_burst(struct peer *peer, uint32_t count)
{
	for (uint32_t xid = 0; xid < count; xid++) {
		put_call(new_body(), xid, PROC_NULL);
		peer_send(peer, xid, no_chunks);
	}
	settle();
}

/* Sends a PROC_STORE of 300000 bytes in a Read chunk. */
static void send_store(struct peer *peer, uint32_t xid)
{
	struct xdr_out *body = new_body();

	memcpy(peer->memory, sample, 300000);
	put_store_head(body, xid, 300000);
	xdr_put_u32(body, TRAILER);
	peer_send(peer, xid,
		  (struct lists){ .reads = { at_position(SPAN(0, 100000, 200000),
							 xdr_position(body) - XDR_UNIT) } });
}

static void a_new_connection_takes_a_full_grant_at_once(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	program.holding = true;
	send_burst(peer, RPC_CREDITS);
	assert_int_equal(program.held_count, RPC_CREDITS);
	program_release();
	settle();
	assert_int_equal(peer->received, RPC_CREDITS);
	assert_non_null(peer->connection);
}

static void a_call_beyond_the_grant_ends_the_connection(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	program.holding = true;
	send_burst(peer, RPC_CREDITS + 1);
	assert_int_equal(program.held_count, RPC_CREDITS);
	assert_null(peer->connection);
	assert_int_equal(program.closes, 0);
	program_release();
	settle();
	assert_int_equal(program.closes, 1);
}

static void the_server_exposes_no_memory(void **state)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
					       IBV_WR_ATOMIC_FETCH_AND_ADD };

	(void)state;
	/* An empty Read or Write needs no key, so only the rights of the QP can stop it. */
	for (size_t i = 0; i < RTE_DIM(opcodes) + 2; i++) {
		struct peer *peer = peer_connect(4096, false);
		struct wr wr = { .opcode = opcodes[i % RTE_DIM(opcodes)],
				 .local = buffer_of_bytes(peer->memory,
							  i < RTE_DIM(opcodes) ? 8 : 0) };

		act_as(client_core());
		qp_post(peer->connection->qp, &wr);
		settle();
		assert_int_not_equal(wr.status, IBV_WC_SUCCESS);
		assert_null(peer->connection);
		assert_int_equal(peer->memory[0], UNTOUCHED);
	}
}

static void one_stuck_connection_of_sixteen_stalls_no_other(void **state)
{
	struct peer *stuck = peer_connect(4096, false);

	(void)state;
	program.holding = true;
	send_burst(stuck, RPC_CREDITS);
	program.holding = false;
	for (uint32_t xid = 1; xid < 16; xid++) {
		struct peer *peer = peer_connect(4096, false);

		send_store(peer, xid);
		assert_int_equal(peer_receive(peer, NULL).xid, xid);
		expect_stored(300000);
	}
	assert_int_equal(stuck->received, 0);
	program_release();
}

static void a_payload_that_never_arrives_is_reported_and_not_cached(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	peer->regions[1].access = 0;
	send_store(peer, 5);
	settle();
	assert_int_equal(program.lost_payloads, 1);
	assert_null(peer->connection);

	peer = peer_connect(4096, false);
	send_store(peer, 5);
	peer_receive(peer, NULL);
	expect_stored(300000);
}

static void a_call_that_never_arrives_whole_does_not_run(void **state)
{
	const struct lists offers[] = { { TYPE_NOMSG, .reads = { SPAN(0, 100, 100) } },
					{ .reads = { at_position(SPAN(0, 100, 100), 68) } } };

	(void)state;
	for (size_t i = 0; i < RTE_DIM(offers); i++) {
		struct peer *peer = peer_connect(4096, false);
		struct xdr_out *body = new_body();

		put_call(body, 1, PROC_NULL);
		memcpy(peer->memory, body->start, xdr_position(body));
		peer->regions[1].access = 0;
		peer_send(peer, 1, offers[i]);
		settle();
		assert_null(peer->connection);
		assert_int_equal(program.runs, 0);
	}
}

static void a_silent_peer_gives_its_pages_back(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	program.holding = true;
	send_store(peer, 1);
	put_fetch(new_body(), 2, PROC_FETCH, 500000);
	peer_send(peer, 2, (struct lists){ .writes = { SPAN(0, 500000) } });
	settle();
	cut_wire(true);
	program_release();
	let_pass(60 * SECOND);
	assert_int_equal(program.lost_payloads, 1);
	assert_int_equal(program.closes, 1);
	cut_wire(false);
	peer_close(peer);
}

static void a_peer_that_takes_no_reply_pins_little_and_not_for_long(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	peer->deaf = true;
	act_as(client_core());
	/* The longest wait between tries, 655 ms. */
	assert_int_equal(qp_modify(peer->connection->qp,
				   &(struct ibv_qp_attr){ .min_rnr_timer = 0 },
				   IBV_QP_MIN_RNR_TIMER, NULL),
			 0);
	for (uint32_t xid = 0; xid < RPC_CREDITS; xid++) {
		put_fetch(new_body(), xid, PROC_FETCH, RPC_PAYLOAD_MAX);
		peer_send(peer, xid, (struct lists){ .writes = { SPAN(0, RPC_PAYLOAD_MAX) } });
	}
	let_pass(SECOND);
	assert_int_equal(program.runs, 15);
	let_pass(60 * SECOND);
	assert_int_equal(program.runs, 15);
	assert_int_equal(counted("rpc_connections_dropped"), 1);
	assert_null(peer->connection);
}

static void errors_that_are_never_taken_end_the_connection(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	rpc_fit_cache(4 * MIB);
	peer->deaf = true;
	new_body();
	for (uint32_t xid = 0; xid < 100; xid++)
		peer_send(peer, xid, (struct lists){ .type = TYPE_MSGP });
	settle();
	assert_in_range(counted("rpc_rdma_errors"), 32, 70);
	assert_null(peer->connection);
}

/* The world checks afterwards that every call and page came back. */
static void a_connection_may_end_at_any_moment(void **state)
{
	(void)state;
	for (uint32_t steps = 0; steps < 90; steps += 1 + steps / 12) {
		struct peer *peer = peer_connect(4096, false);
		struct xdr_out *body = new_body();

		put_echo(body, 1, 50000);
		memcpy(peer->memory + 400000, body->start, xdr_position(body));
		peer_send(peer, 1,
			  (struct lists){ TYPE_NOMSG, .reads = { SPAN(400000, 50076) },
					  .reply = SPAN(500000, 60000) });
		send_store(peer, 100 + steps);
		put_fetch(new_body(), 2, PROC_FETCH, 300000);
		peer_send(peer, 2, (struct lists){ .writes = { SPAN(600000, 300000) } });
		for (uint32_t i = 0; i < steps; i++)
			network_step(MICROSECOND);
		peer_close(peer);
		if (program.stored_length)
			expect_stored(300000);
		program.stored_length = 0;
	}
	assert_true(program.lost_payloads > 0);
}

static void loss_changes_no_byte_and_runs_nothing_twice(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	network_faults =
		(struct network_faults){ .loss = 0.05, .duplication = 0.02, .reordering = 0.05 };
	for (uint32_t xid = 0; xid < 20; xid += 2) {
		send_store(peer, xid);
		memset(peer->memory + 600000, 0, 300000);
		put_fetch(new_body(), xid + 1, PROC_FETCH, 300000);
		peer_send(peer, xid + 1, (struct lists){ .writes = { SPAN(600000, 7, 299993) } });
		assert_true(network_run_until(peer->received == xid + 2, 30 * SECOND));
		expect_stored(300000);
		assert_int_equal(memcmp(peer->memory + 600000, sample, 300000), 0);
	}
	assert_int_equal(program.runs, 20);
}

static uint32_t count_call(struct peer *peer, uint32_t xid, uint32_t argument)
{
	struct xdr_out *body = new_body();
	struct answer answer;

	put_call(body, xid, PROC_COUNT);
	xdr_put_u32(body, argument);
	answer = peer_call(peer, xid, no_chunks);
	return xdr_u32(&answer.body);
}

static void a_retry_after_reconnecting_gets_the_first_reply(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	assert_int_equal(count_call(peer, 5, 0), 1);
	peer_close(peer);
	peer = peer_connect(1024, false);
	assert_int_equal(count_call(peer, 6, 0), 2);
	assert_int_equal(count_call(peer, 5, 0), 1);
	assert_int_equal(count_call(peer, 5, 1), 3);
	assert_int_equal(counted("rpc_duplicates"), 1);
}

static void a_retry_has_the_same_address_and_procedure(void **state)
{
	struct peer *peer = peer_connect(4096, false), *other;

	(void)state;
	network_set_calling_port(0);
	other = peer_connect(4096, false);
	network_set_calling_port(1);
	put_call(new_body(), 5, PROC_COUNT);
	peer_call(peer, 5, no_chunks);
	peer_call(other, 5, no_chunks);
	put_call(new_body(), 5, PROC_STORE);
	peer_send(peer, 5, no_chunks);
	settle();
	assert_int_equal(program.runs, 3);
}

static void a_retry_may_carry_its_payload_in_another_way(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	struct xdr_out *body = new_body();
	struct answer answer;

	(void)state;
	put_store(body, 5, 2000);
	peer_call(peer, 5, no_chunks);
	body = new_body();
	put_store_head(body, 5, 2000);
	answer = peer_call(
		peer, 5,
		(struct lists){ .reads = { at_position(SPAN(0, 2000), xdr_position(body)) },
				.reply = SPAN(9000, 500) });
	assert_int_equal(answer.reply.count, 1);
	assert_int_equal(xdr_u32(&answer.body), 1);
	assert_int_equal(program.runs, 1);
}

static void a_retry_waits_for_a_call_in_progress(void **state)
{
	struct peer *first = peer_connect(4096, false), *second = peer_connect(4096, false);
	struct answer answer;

	(void)state;
	program.holding = true;
	put_call(new_body(), 5, PROC_COUNT);
	peer_send(first, 5, no_chunks);
	settle();
	peer_close(first);
	peer_send(second, 5, no_chunks);
	let_pass(SECOND);
	assert_int_equal(second->received, 0);
	program_release();
	let_pass(SECOND);
	answer = peer_receive(second, NULL);
	expect_accepted(&answer.body, 5, RPC_SUCCESS);
	assert_int_equal(program.runs, 1);
}

static void writes_displace_only_writes_from_the_cache(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	count_call(peer, 0, 0);
	for (uint32_t xid = 1; xid <= 2049; xid++) {
		put_store(new_body(), xid, 1);
		peer_call(peer, xid, no_chunks);
	}
	assert_int_equal(count_call(peer, 0, 0), 1);
	for (uint32_t xid = 2; xid >= 1; xid--) {
		put_store(new_body(), xid, 1);
		peer_call(peer, xid, no_chunks);
		assert_int_equal(program.runs, xid == 2 ? 2050 : 2051);
	}
}

static bool admit_nobody(const struct in6_addr *ip __rte_unused)
{
	return false;
}

/* One address plays both parts, so that they surely share a group. */
static void a_stranger_displaces_nothing_from_the_cache(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	assert_int_equal(count_call(peer, 0, 0), 1);
	rpc_set_admission(admit_nobody);
	let_pass(SECOND);
	for (uint32_t xid = 1; xid <= 2049; xid++)
		count_call(peer, xid, 0);
	rpc_set_admission(NULL);
	assert_int_equal(count_call(peer, 0, 0), 1);
}

static void a_stranger_holds_few_calls_and_is_still_answered(void **state)
{
	enum { RUNNING = STRANGER_BUDGET / CALL_COST_MIN };
	enum { KEPT = (RUNNING + STRANGER_WAITING_MAX) / RPC_CREDITS };
	struct peer *peers[KEPT + 2];

	(void)state;
	rpc_set_admission(admit_nobody);
	program.holding = true;
	for (size_t i = 0; i < RTE_DIM(peers); i++) {
		peers[i] = peer_connect(4096, false);
		send_burst(peers[i], RPC_CREDITS);
		assert_int_equal(peers[i]->connection != NULL, i < KEPT);
	}
	assert_int_equal(program.held_count, RUNNING);
	program_release();
	let_pass(SECOND);
	for (size_t i = 0; i < KEPT; i++)
		assert_int_equal(peers[i]->received, RPC_CREDITS);
}

static void forget_dial(struct rpc_dial *dial __rte_unused,
			struct rpc_connection *connection __rte_unused,
			const char *reason __rte_unused)
{
}

static void a_stranger_gets_few_connections(void **state)
{
	static struct rpc_dial dial = { .done = forget_dial };

	(void)state;
	rpc_set_admission(admit_nobody);
	for (unsigned int i = 0; i < STRANGER_LINKS_MAX + 3; i++)
		assert_int_equal(rpc_dial(RPC_RDMA, &rdma_server, client_core(), &dial), 0);
	let_pass(SECOND);
	assert_int_equal(counted("rpc_host_refusals"), 3);
}

struct callback {
	struct rpc_request request;
	int error;
	uint32_t result, endings;
};

static void on_callback_done(struct rpc_request *request, int error, struct xdr_in *results)
{
	struct callback *callback = container_of(request, struct callback, request);

	callback->error = error;
	callback->result = error ? 0 : xdr_u32(results);
	callback->endings++;
}

static void call_back(struct callback *callback, uint64_t timeout)
{
	*callback = (struct callback){ .request = { 0x40000000, 1, 1, .timeout = timeout,
						    .done = on_callback_done } };
	rpc_request_on(program.connection, &callback->request);
	settle();
}

static void the_backchannel_shares_the_connection(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	struct callback first, second, third;
	struct xdr_out *body;
	struct answer call;

	(void)state;
	count_call(peer, 1, 0);
	call_back(&first, 0);
	call_back(&second, SECOND);
	call_back(&third, 0);
	call = peer_receive(peer, NULL);
	/* There is one credit until the first reply. */
	assert_int_equal(peer->received, peer->read);
	assert_int_equal(xdr_u32(&call.body), call.xid);
	assert_int_equal(xdr_u32(&call.body), 0);

	/* The two directions have their own XIDs. */
	assert_int_equal(count_call(peer, call.xid, 0), 2);
	body = new_body();
	xdr_put_u32(body, call.xid);
	xdr_put_u32(body, 1);
	xdr_put_fixed(body, (uint32_t[4]){ 0 }, 16);
	xdr_put_u32(body, 42);
	peer_send(peer, call.xid, no_chunks);
	settle();
	assert_int_equal(first.result, 42);
	assert_int_equal(peer->received, peer->read + 2);

	let_pass(2 * SECOND);
	assert_int_equal(second.error, -ETIMEDOUT);
	rpc_connection_drop(program.connection);
	settle();
	assert_null(peer->connection);
	assert_int_equal(third.error, -ENOTCONN);
	assert_int_equal(first.endings + second.endings + third.endings, 3);
}

static void add_up(const struct rpc_connection *connection, void *context)
{
	struct rpc_connection *sum = context;

	sum->calls += connection->calls;
	sum->bytes_received += connection->bytes_received;
	sum->bytes_sent += connection->bytes_sent;
}

static void connections_count_their_messages_with_the_payloads(void **state)
{
	struct peer *peer = peer_connect(4096, false);
	struct rpc_connection sum = { 0 };

	(void)state;
	send_store(peer, 1);
	put_fetch(new_body(), 2, PROC_FETCH, 5001);
	peer_send(peer, 2, (struct lists){ .writes = { SPAN(600000, 8192) } });
	settle();
	for (unsigned int i = 0; i < poll_core_count(); i++) {
		act_as(poll_core(i));
		rpc_visit_connections(add_up, &sum);
	}
	assert_int_equal(sum.calls, 2);
	assert_int_equal(sum.bytes_received, 88 + 300000 + 76);
	assert_int_equal(sum.bytes_sent, 28 + 32 + 5004);
}

static void a_removed_listener_leaves_its_connections(void **state)
{
	struct peer *peer = peer_connect(4096, false);

	(void)state;
	while (rpc_listeners())
		rpc_unlisten(rpc_listeners());
	assert_int_equal(count_call(peer, 1, 0), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		WORLD_TEST(a_new_connection_takes_a_full_grant_at_once),
		WORLD_TEST(a_call_beyond_the_grant_ends_the_connection),
		WORLD_TEST(the_server_exposes_no_memory),
		WORLD_TEST(one_stuck_connection_of_sixteen_stalls_no_other),
		WORLD_TEST(a_payload_that_never_arrives_is_reported_and_not_cached),
		WORLD_TEST(a_call_that_never_arrives_whole_does_not_run),
		WORLD_TEST(a_silent_peer_gives_its_pages_back),
		WORLD_TEST(a_peer_that_takes_no_reply_pins_little_and_not_for_long),
		WORLD_TEST(errors_that_are_never_taken_end_the_connection),
		WORLD_TEST(a_connection_may_end_at_any_moment),
		WORLD_TEST(loss_changes_no_byte_and_runs_nothing_twice),
		WORLD_TEST(a_retry_after_reconnecting_gets_the_first_reply),
		WORLD_TEST(a_retry_has_the_same_address_and_procedure),
		WORLD_TEST(a_retry_may_carry_its_payload_in_another_way),
		WORLD_TEST(a_retry_waits_for_a_call_in_progress),
		WORLD_TEST(writes_displace_only_writes_from_the_cache),
		WORLD_TEST(a_stranger_displaces_nothing_from_the_cache),
		WORLD_TEST(a_stranger_holds_few_calls_and_is_still_answered),
		WORLD_TEST(a_stranger_gets_few_connections),
		WORLD_TEST(the_backchannel_shares_the_connection),
		WORLD_TEST(connections_count_their_messages_with_the_payloads),
		WORLD_TEST(a_removed_listener_leaves_its_connections),
	};

	return cmocka_run_group_tests(tests, world_start, world_stop);
}
