/* RPC over TCP and UDP, the RPC header, and outgoing calls. */
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <unistd.h>

#include "dataplane/ethdev.h"
#include "dataplane/log.h"
#include "nfs-offload/rpc/client.h"
#include "tests/unit/rpc/world.h"

#define LAST UINT32_C(0x80000000)

/* The index of some words in what `put_call` encodes. */
enum {
	TYPE = 1,
	RPC_VERSION,
	PROGRAM,
	VERSION,
	PROCEDURE,
	FLAVOR,
	GROUP_COUNT = 12,
	VERIFIER = 15
};
/* Bounds every wait for the kernel. */
enum { TRIES_MAX = 100000 };

static uint8_t outgoing[3 * RPC_MESSAGE_MAX], incoming[RPC_MESSAGE_MAX];
static struct xdr_out stream;

static int connect_to(int type)
{
	struct sockaddr_storage address;
	socklen_t length = endpoint_to_sockaddr(&socket_server, &address);
	int fd = socket(AF_INET, type, 0);

	assert_int_equal(connect(fd, (struct sockaddr *)&address, length), 0);
	if (type == SOCK_STREAM)
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	stream = xdr_out_of(outgoing, sizeof(outgoing));
	return fd;
}

#define RECORD(encoding)                                                                           \
	do {                                                                                       \
		size_t mark = xdr_put_blank(&stream);                                              \
		encoding;                                                                          \
		xdr_patch_u32(&stream, mark, LAST | (xdr_position(&stream) - mark - XDR_UNIT));    \
	} while (0)

/* Sends the stream so far, letting the server run after each `piece` bytes. */
static void send_stream(int fd, size_t piece)
{
	size_t length = xdr_position(&stream), done = 0;

	for (unsigned int tries = 0; done < length && tries < TRIES_MAX; tries++) {
		ssize_t sent = send(fd, outgoing + done, MIN(piece, length - done),
				    MSG_DONTWAIT | MSG_NOSIGNAL);

		done += MAX(sent, 0);
		settle();
	}
	assert_int_equal(done, length);
	xdr_rewind(&stream, 0);
}

/* Runs the server until `recv` has something to say. */
static ssize_t receive_some(int fd, uint8_t *to, size_t size)
{
	for (unsigned int tries = 0; tries < TRIES_MAX; tries++) {
		ssize_t length = recv(fd, to, size, MSG_DONTWAIT);

		if (length >= 0 || errno != EAGAIN)
			return length;
		settle();
	}
	fail_msg("the server is silent");
	return -1;
}

static void receive_exactly(int fd, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t got = receive_some(fd, incoming + done, length - done);

		assert_true(got > 0);
		done += got;
	}
}

static struct xdr_in receive_record(int fd)
{
	uint32_t mark;

	receive_exactly(fd, XDR_UNIT);
	mark = load_be32(incoming);
	assert_true(mark & LAST);
	receive_exactly(fd, mark & ~LAST);
	return xdr_in_of(incoming, mark & ~LAST);
}

static struct xdr_in receive_results(int fd, uint32_t xid)
{
	struct xdr_in in = receive_record(fd);

	expect_accepted(&in, xid, RPC_SUCCESS);
	return in;
}

static void expect_closed(int fd)
{
	assert_true(receive_some(fd, incoming, 1) <= 0);
	close(fd);
}

static void payloads_arrive_however_the_stream_is_cut(void **state)
{
	const uint32_t lengths[] = { 0, 1, 9, 4004, 4005, 4008, 4009, 4096, 5001, 70002 };
	const size_t pieces[] = { 3, 61, 1448, SIZE_MAX };
	int fd = connect_to(SOCK_STREAM);
	uint32_t xid = 0;

	(void)state;
	for (size_t i = 0; i < RTE_DIM(lengths); i++) {
		for (size_t j = lengths[i] > 5001; j < RTE_DIM(pieces); j++) {
			RECORD(put_store(&stream, ++xid, lengths[i]));
			RECORD(put_call(&stream, 0, PROC_NULL));
			send_stream(fd, pieces[j]);
			receive_results(fd, xid);
			receive_results(fd, 0);
			expect_stored(lengths[i]);
		}
	}
	close(fd);
}

static void a_long_payload_goes_straight_to_its_pages(void **state)
{
	int fd = connect_to(SOCK_STREAM);

	(void)state;
	for (uint32_t label = 0; label < 3000; label += 999) {
		RECORD({
			put_call(&stream, label, PROC_STORE);
			xdr_put_opaque(&stream, sample, label);
			xdr_put_opaque(&stream, sample, RPC_PAYLOAD_MAX);
			xdr_put_u32(&stream, TRAILER);
		});
		send_stream(fd, 32768);
		receive_results(fd, label);
		expect_stored(RPC_PAYLOAD_MAX);
	}
	/* Only what was read along with a header was copied. */
	assert_true(counted("rpc_tcp_bytes_placed") > 4 * RPC_PAYLOAD_MAX - 32768 - 4 * 512);
	assert_int_equal(counted("rpc_write_bytes_inline"), 0);
	close(fd);
}

static void fragments_are_joined(void **state)
{
	const uint32_t cuts[] = { 0, 0, 1, 50, 50, 5000, 9000 };
	uint8_t message[10000];
	struct xdr_out out = xdr_out_of(message, sizeof(message));
	int fd = connect_to(SOCK_STREAM);

	(void)state;
	put_store(&out, 1, 9001);
	for (size_t i = 0; i < RTE_DIM(cuts); i++) {
		bool last = i + 1 == RTE_DIM(cuts);
		uint32_t length = (last ? (uint32_t)xdr_position(&out) : cuts[i + 1]) - cuts[i];

		xdr_put_u32(&stream, (last ? LAST : 0) | length);
		stream.next = mempcpy(stream.next, message + cuts[i], length);
	}
	send_stream(fd, 777);
	receive_results(fd, 1);
	expect_stored(9001);
	close(fd);
}

static void long_calls_and_replies_without_a_payload_work(void **state)
{
	int fd = connect_to(SOCK_STREAM);
	struct xdr_in in;

	(void)state;
	RECORD(put_echo(&stream, 1, 200001));
	send_stream(fd, SIZE_MAX);
	in = receive_results(fd, 1);
	expect_sample(&in, 200001);
	expect_trailer(&in);

	RECORD(put_echo(&stream, 2, RPC_RESULTS_MAX));
	send_stream(fd, SIZE_MAX);
	in = receive_record(fd);
	expect_accepted(&in, 2, RPC_SYSTEM_ERR);
	assert_int_equal(xdr_left(&in), 0);
	close(fd);
}

static void an_unwanted_or_short_payload_keeps_the_stream_in_step(void **state)
{
	int fd = connect_to(SOCK_STREAM);
	struct xdr_in in;

	(void)state;
	RECORD(put_store(&stream, 1, 300001));
	xdr_patch_u32(&stream, (1 + PROCEDURE) * XDR_UNIT, PROC_IGNORE);
	RECORD({
		put_store_head(&stream, 2, 9000);
		xdr_put_fixed(&stream, sample, 8996);
	});
	RECORD(put_store(&stream, 3, 5001));
	send_stream(fd, SIZE_MAX);
	receive_results(fd, 1);
	in = receive_record(fd);
	expect_accepted(&in, 2, RPC_GARBAGE_ARGS);
	receive_results(fd, 3);
	expect_stored(5001);
	close(fd);
}

static void a_program_may_ask_for_its_payload_later(void **state)
{
	int fd = connect_to(SOCK_STREAM);

	(void)state;
	program.holding = true;
	RECORD(put_store(&stream, 1, 40001));
	RECORD(put_call(&stream, 2, PROC_NULL));
	send_stream(fd, SIZE_MAX);
	let_pass(100 * SECOND);
	assert_int_equal(program.runs, 1);
	program_release();
	receive_results(fd, 1);
	receive_results(fd, 2);
	expect_stored(40001);
	close(fd);
}

static void calls_in_progress_are_bounded(void **state)
{
	int fd = connect_to(SOCK_STREAM);

	(void)state;
	program.holding = true;
	for (uint32_t xid = 0; xid < 500; xid++)
		RECORD(put_call(&stream, xid, PROC_NULL));
	send_stream(fd, SIZE_MAX);
	assert_in_range(program.held_count, 16, RPC_CREDITS);
	program_release();
	for (uint32_t xid = 0; xid < 500; xid++)
		receive_results(fd, xid);
	close(fd);
}

static void ask_for_much(int fd)
{
	for (uint32_t xid = 0; xid < 40; xid++)
		RECORD(put_fetch(&stream, xid, PROC_FETCH, RPC_PAYLOAD_MAX - xid));
	send_stream(fd, SIZE_MAX);
}

static void a_peer_that_does_not_read_pins_little_and_not_for_long(void **state)
{
	int stalled = connect_to(SOCK_STREAM), other = connect_to(SOCK_STREAM);

	(void)state;
	ask_for_much(stalled);
	assert_true(program.runs < 20);
	ask_for_much(other);
	for (uint32_t xid = 0; xid < 40; xid++) {
		struct xdr_in in = receive_results(other, xid);

		expect_sample(&in, RPC_PAYLOAD_MAX - xid);
		expect_trailer(&in);
	}
	let_pass(100 * SECOND);
	assert_int_equal(program.closes, 1);
	close(stalled);
	close(other);
}

static void data_that_is_still_being_read_counts_too(void **state)
{
	int fd = connect_to(SOCK_STREAM);

	(void)state;
	rpc_fit_cache(40 * MIB);
	program.holding = true;
	ask_for_much(fd);
	assert_int_equal(program.held_count, 5);
	program_release();
	for (uint32_t xid = 0; xid < 40; xid++)
		receive_results(fd, xid);
	close(fd);
}

static void the_connections_of_one_address_share_a_budget(void **state)
{
	int fds[12];

	(void)state;
	rpc_fit_cache(20 * MIB);
	program.holding = true;
	for (size_t i = 0; i < RTE_DIM(fds); i++) {
		fds[i] = connect_to(SOCK_STREAM);
		RECORD(put_fetch(&stream, 1, PROC_FETCH, RPC_PAYLOAD_MAX));
		send_stream(fds[i], SIZE_MAX);
	}
	assert_int_equal(program.held_count, 4);
	/* One that gives up while it waits leaves the others their turns. */
	setsockopt(fds[6], SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
	close(fds[6]);
	settle();
	program_release();
	for (size_t i = 0; i < RTE_DIM(fds); i++) {
		if (i == 6)
			continue;
		receive_results(fds[i], 1);
		close(fds[i]);
	}
}

static void reads_that_begin_late_are_cut_short_at_twice_the_budget(void **state)
{
	enum { CALLS = 40 };
	int fd = connect_to(SOCK_STREAM);
	size_t total = 0;

	(void)state;
	rpc_fit_cache(20 * MIB);
	program.holding = true;
	for (uint32_t xid = 0; xid < CALLS; xid++)
		RECORD(put_call(&stream, xid, PROC_ROOM));
	send_stream(fd, SIZE_MAX);
	assert_int_equal(program.held_count, CALLS);
	program_release();
	for (uint32_t xid = 0; xid < CALLS; xid++) {
		struct xdr_in in = receive_results(fd, xid);
		uint32_t room = (uint32_t)xdr_u64(&in);

		assert_in_range(room, PAGE_BYTES, RPC_PAYLOAD_MAX);
		total += room;
	}
	assert_in_range(total, 5 * MIB, 11 * MIB);
	close(fd);
}

static int connect_and_call(void)
{
	int fd = connect_to(SOCK_STREAM);

	RECORD(put_call(&stream, 1, PROC_NULL));
	send_stream(fd, SIZE_MAX);
	return fd;
}

static void one_address_gets_half_of_the_connections(void **state)
{
	enum { OPEN_FILES = 256 };
	int fds[OPEN_FILES / 4];
	struct rlimit limit;

	(void)state;
	getrlimit(RLIMIT_NOFILE, &limit);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ OPEN_FILES, limit.rlim_max });
	for (size_t i = 0; i < RTE_DIM(fds); i++)
		receive_results(fds[i] = connect_and_call(), 1);
	expect_closed(connect_and_call());
	assert_int_equal(counted("rpc_host_refusals"), 1);
	close(fds[0]);
	settle();
	receive_results(fds[0] = connect_and_call(), 1);
	for (size_t i = 0; i < RTE_DIM(fds); i++)
		close(fds[i]);
	setrlimit(RLIMIT_NOFILE, &limit);
}

/* Sends a payload in pieces, one every ten seconds. Returns whether the server stayed. */
static bool trickle(size_t piece)
{
	int fd = connect_to(SOCK_STREAM);
	size_t length;

	RECORD(put_store(&stream, piece, 300000));
	length = xdr_position(&stream);
	for (size_t done = 0, rounds = 0; done < length && !counted("rpc_connections_dropped");
	     rounds++) {
		size_t part = MIN(rounds ? piece : 5000, length - done);

		assert_in_range(rounds, 0, 12);
		assert_int_equal(send(fd, outgoing + done, part, MSG_NOSIGNAL), part);
		done += part;
		let_pass(10 * SECOND);
	}
	close(fd);
	return !counted("rpc_connections_dropped");
}

static void a_slow_peer_stays_and_a_trickling_one_does_not(void **state)
{
	(void)state;
	assert_true(trickle(40000));
	expect_stored(300000);
	assert_false(trickle(100));
	assert_int_equal(program.lost_payloads, 1);
}

static void sending_calls_does_not_excuse_taking_no_replies(void **state)
{
	int fd = connect_to(SOCK_STREAM);

	(void)state;
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 4096 }, sizeof(int));
	while (!program.closes) {
		assert_in_range(program.runs, 0, 20);
		RECORD(put_fetch(&stream, 1, PROC_FETCH, RPC_PAYLOAD_MAX / 4));
		send_stream(fd, SIZE_MAX);
		let_pass(20 * SECOND);
	}
	close(fd);
}

static void half_a_payload_is_reported_lost(void **state)
{
	(void)state;
	for (uint32_t stalls = 0; stalls < 2; stalls++) {
		int fd = connect_to(SOCK_STREAM);

		RECORD(put_store(&stream, 1, 50000));
		xdr_rewind(&stream, 30000);
		send_stream(fd, SIZE_MAX);
		if (stalls)
			let_pass(61 * SECOND);
		else
			shutdown(fd, SHUT_WR);
		expect_closed(fd);
		assert_int_equal(program.lost_payloads, stalls + 1);
	}
}

static void what_is_not_rpc_ends_the_connection(void **state)
{
	const uint32_t starts[][3] = { { LAST | (RPC_MESSAGE_MAX + 1) },
				       { UINT32_MAX },
				       { LAST },
				       { LAST | 8, 1, 0 },
				       { LAST | 8, 1, 7 } };

	(void)state;
	for (size_t i = 0; i < RTE_DIM(starts); i++) {
		int fd = connect_to(SOCK_STREAM);

		for (size_t j = 0; j < RTE_DIM(starts[i]); j++)
			xdr_put_u32(&stream, starts[i][j]);
		send_stream(fd, SIZE_MAX);
		expect_closed(fd);
	}
	assert_int_equal(counted("rpc_connections_dropped"), RTE_DIM(starts));
}

static void each_fault_in_the_header_has_its_reply(void **state)
{
	static const struct {
		uint32_t word, value, length, reply[7];
	} cases[] = {
		{ RPC_VERSION, 3, 5, { 1, 1, 0, 2, 2 } },
		{ PROGRAM, 1, 5, { 1, 0, 0, 0, RPC_PROG_UNAVAIL } },
		{ VERSION, 3, 7, { 1, 0, 0, 0, RPC_PROG_MISMATCH, TEST_VERSION, OTHER_VERSION } },
		{ PROCEDURE, PROC_END, 5, { 1, 0, 0, 0, RPC_PROC_UNAVAIL } },
		{ FLAVOR, 6, 4, { 1, 1, 1, RPC_AUTH_REJECTEDCRED } },
		{ FLAVOR + 1, 404, 4, { 1, 1, 1, RPC_AUTH_BADCRED } },
		{ GROUP_COUNT, 3, 4, { 1, 1, 1, RPC_AUTH_BADCRED } },
		{ GROUP_COUNT, 17, 4, { 1, 1, 1, RPC_AUTH_BADCRED } },
		{ VERIFIER, 1, 4, { 1, 1, 1, RPC_AUTH_BADVERF } },
		{ VERIFIER + 1, 4, 4, { 1, 1, 1, RPC_AUTH_BADVERF } },
	};
	int fd = connect_to(SOCK_STREAM);

	(void)state;
	for (uint32_t i = 0; i < RTE_DIM(cases); i++) {
		struct xdr_in in;

		RECORD(put_call(&stream, i, PROC_NULL));
		xdr_patch_u32(&stream, (1 + cases[i].word) * XDR_UNIT, cases[i].value);
		send_stream(fd, SIZE_MAX);
		in = receive_record(fd);
		assert_int_equal(xdr_u32(&in), i);
		assert_int_equal(xdr_left(&in), cases[i].length * XDR_UNIT);
		for (uint32_t j = 0; j < cases[i].length; j++)
			assert_int_equal(xdr_u32(&in), cases[i].reply[j]);
	}
	assert_int_equal(program.runs, 0);
	close(fd);
}

static struct xdr_in call_over_udp(int fd)
{
	ssize_t length;

	send_stream(fd, SIZE_MAX);
	length = receive_some(fd, incoming, sizeof(incoming));
	assert_true(length > 0);
	return xdr_in_of(incoming, (size_t)length);
}

static void a_retry_may_come_over_another_transport(void **state)
{
	int tcp = connect_to(SOCK_STREAM), udp = connect_to(SOCK_DGRAM);
	struct xdr_in in;

	(void)state;
	RECORD(put_call(&stream, 1, PROC_COUNT));
	send_stream(tcp, SIZE_MAX);
	receive_results(tcp, 1);
	put_call(&stream, 1, PROC_COUNT);
	in = call_over_udp(udp);
	expect_accepted(&in, 1, RPC_SUCCESS);
	assert_int_equal(xdr_u32(&in), 1);

	/* Another user's call is another call. */
	put_call(&stream, 1, PROC_COUNT);
	xdr_patch_u32(&stream, (GROUP_COUNT - 2) * XDR_UNIT, 0);
	call_over_udp(udp);
	assert_int_equal(program.runs, 2);
	close(tcp);
	close(udp);
}

static void udp_offers_only_the_programs_that_allow_it(void **state)
{
	int fd = connect_to(SOCK_DGRAM);
	struct xdr_in in;

	(void)state;
	put_call(&stream, 1, PROC_NULL);
	xdr_patch_u32(&stream, VERSION * XDR_UNIT, OTHER_VERSION);
	in = call_over_udp(fd);
	expect_accepted(&in, 1, RPC_PROG_MISMATCH);
	assert_int_equal(xdr_u32(&in), TEST_VERSION);
	assert_int_equal(xdr_u32(&in), TEST_VERSION);
	close(fd);
}

static struct {
	int error;
	uint32_t endings, length, words[8];
} outcome;

static void on_done(struct rpc_request *request, int error, struct xdr_in *results)
{
	(void)request;
	outcome.error = error;
	outcome.endings++;
	for (outcome.length = 0; !error && xdr_left(results); outcome.length++)
		outcome.words[outcome.length] = xdr_u32(results);
}

static int request_to(enum rpc_transport transport, uint16_t port, struct rpc_request request)
{
	request.done = on_done;
	outcome.endings = 0;
	rpc_request_to(transport, NULL, &(struct endpoint){ socket_server.ip, port }, &request);
	assert_int_equal(outcome.endings, 0);
	let_pass(2 * request.timeout);
	assert_int_equal(outcome.endings, 1);
	return outcome.error;
}

static void outgoing_calls_carry_credentials_and_report_errors(void **state)
{
	const struct rpc_credentials user = { RPC_AUTH_SYS, 5, 6, 2, { 7, 8 } };
	const uint32_t as_user[] = { RPC_AUTH_SYS, 5, 6, 7, 8 };
	const uint32_t as_nobody[] = { RPC_AUTH_NONE, UINT32_MAX, UINT32_MAX };

	(void)state;
	for (enum rpc_transport transport = RPC_TCP; transport <= RPC_UDP; transport++) {
		struct rpc_request request = { TEST_PROGRAM, TEST_VERSION, PROC_IDENTIFY,
					       &user,	     "host",	   .timeout = 5 * SECOND };

		assert_int_equal(request_to(transport, socket_server.port, request), 0);
		assert_memory_equal(outcome.words, as_user, sizeof(as_user));
		request.credentials = NULL;
		assert_int_equal(request_to(transport, socket_server.port, request), 0);
		assert_memory_equal(outcome.words, as_nobody, sizeof(as_nobody));
		assert_int_equal(request_to(transport, socket_server.port + 1, request), -ENOTCONN);
		request.procedure = PROC_END;
		assert_int_equal(request_to(transport, socket_server.port, request),
				 -EPROTONOSUPPORT);
	}
}

static void udp_repeats_a_call_until_its_time_is_up(void **state)
{
	struct rpc_request request = { TEST_PROGRAM, TEST_VERSION, .timeout = 3500 * MILLISECOND };

	(void)state;
	program.holding = true;
	assert_int_equal(request_to(RPC_UDP, socket_server.port, request), -ETIMEDOUT);
	assert_int_equal(program.held_count, 4);
	assert_true(program.connection->peer.port < IPPORT_RESERVED);
	program_release();
}

static void the_backchannel_works_over_tcp(void **state)
{
	struct rpc_request request = { 0x40000000, 1, 1, .done = on_done };
	int fd = connect_to(SOCK_STREAM);
	struct xdr_in in;

	(void)state;
	RECORD(put_call(&stream, 1, PROC_NULL));
	send_stream(fd, SIZE_MAX);
	receive_results(fd, 1);
	rpc_request_on(program.connection, &request);
	in = receive_record(fd);
	RECORD({
		xdr_put_u32(&stream, xdr_u32(&in));
		xdr_put_u32(&stream, 1);
		xdr_put_fixed(&stream, (uint32_t[4]){ 0 }, 16);
		xdr_put_u32(&stream, 42);
	});
	send_stream(fd, SIZE_MAX);
	assert_int_equal(outcome.error, 0);
	assert_int_equal(outcome.words[0], 42);
	close(fd);
}

static void a_wildcard_stands_for_the_addresses_that_ports_have(void **state)
{
	struct rpc_request request = { TEST_PROGRAM, TEST_VERSION, .timeout = SECOND };
	struct cidr address = { socket_server.ip, 128 };

	(void)state;
	assert_non_null(rpc_listen(RPC_TCP, &(struct endpoint){ .port = 111 }, test_programs));
	assert_int_equal(request_to(RPC_TCP, 111, request), -ENOTCONN);
	port_set_addresses(port_at(1), &address, 1);
	assert_int_equal(request_to(RPC_TCP, 111, request), 0);
	port_set_addresses(port_at(1), &address, 0);
	assert_int_equal(request_to(RPC_TCP, 111, request), -ENOTCONN);
}

static void a_busy_port_is_an_error_that_names_it(void **state)
{
	(void)state;
	assert_null(rpc_listen(RPC_TCP, &socket_server, test_programs));
	assert_int_equal(errno, EADDRINUSE);
	assert_non_null(strstr(error_text(), "tcp 127.0.0.1:2049"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		WORLD_TEST(payloads_arrive_however_the_stream_is_cut),
		WORLD_TEST(a_long_payload_goes_straight_to_its_pages),
		WORLD_TEST(fragments_are_joined),
		WORLD_TEST(long_calls_and_replies_without_a_payload_work),
		WORLD_TEST(an_unwanted_or_short_payload_keeps_the_stream_in_step),
		WORLD_TEST(a_program_may_ask_for_its_payload_later),
		WORLD_TEST(calls_in_progress_are_bounded),
		WORLD_TEST(a_peer_that_does_not_read_pins_little_and_not_for_long),
		WORLD_TEST(data_that_is_still_being_read_counts_too),
		WORLD_TEST(the_connections_of_one_address_share_a_budget),
		WORLD_TEST(reads_that_begin_late_are_cut_short_at_twice_the_budget),
		WORLD_TEST(one_address_gets_half_of_the_connections),
		WORLD_TEST(a_slow_peer_stays_and_a_trickling_one_does_not),
		WORLD_TEST(sending_calls_does_not_excuse_taking_no_replies),
		WORLD_TEST(half_a_payload_is_reported_lost),
		WORLD_TEST(what_is_not_rpc_ends_the_connection),
		WORLD_TEST(each_fault_in_the_header_has_its_reply),
		WORLD_TEST(a_retry_may_come_over_another_transport),
		WORLD_TEST(udp_offers_only_the_programs_that_allow_it),
		WORLD_TEST(outgoing_calls_carry_credentials_and_report_errors),
		WORLD_TEST(udp_repeats_a_call_until_its_time_is_up),
		WORLD_TEST(the_backchannel_works_over_tcp),
		WORLD_TEST(a_wildcard_stands_for_the_addresses_that_ports_have),
		WORLD_TEST(a_busy_port_is_an_error_that_names_it),
	};

	return cmocka_run_group_tests(tests, world_start, world_stop);
}
