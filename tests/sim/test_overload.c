/*
 * A well-behaved client works beside one that is not. With two of them, half of its fair share is a
 * quarter of what it gets alone. Time is virtual, so this measures waiting and not the CPU.
 */
#include <fcntl.h>
#include <unistd.h>

#include "nfs-offload/cache/cache.h"
#include "nfs-offload/cache/disk.h"
#include "nfs-offload/common.h"
#include "nfs-offload/rpc/budget.h"
#include "nfs-offload/v3/protocol.h"
#include "roce/cm/message.h"
#include "tests/sim/nfs_client.h"
#include "tests/sim/peers.h"
#include "tests/sim/raw_peer.h"

enum {
	GOOD_PORT = 1,
	BAD_PORT = 2,
	CACHE_MIB = 16,
	FILE_MIB = 40,
	BLOCK = 64 * KIB,
	DEPTH = 8,
	OPERATIONS = 400,
	SLOWDOWN_MAX = 4,
	/* Their budgets together exceed the cache. */
	CROWD = 20,
	/* Their credits together exceed what may wait. */
	CROWD_MAX = HOST_WAITING_MAX / RPC_CREDITS + 8,
};

enum { MAD_BODY = 24, REQUEST_ACK_TIMEOUT = 95 };

static struct nfs_client good, greedy;
static struct raw_peer crowd[CROWD_MAX];
static unsigned int crowd_size;
static struct fs_handle large_file;
static struct {
	unsigned int started, finished;
	uint64_t time_alone;
} progress;

/* Reads that miss the cache, and writes. */
static void start_next(struct nfs_slot *slot)
{
	uint64_t block = progress.started++;

	slot->order = (struct order){ .action = block % 2 ? DO_READ : DO_WRITE,
				      .file = server_handle("own"),
				      .offset = block * BLOCK,
				      .length = BLOCK };
	nfs_slot_start(slot);
}

static void good_done(struct nfs_slot *slot, uint32_t status)
{
	assert_int_equal(status, 0);
	progress.finished++;
	if (progress.started < OPERATIONS)
		start_next(slot);
}

static void connect_client(struct nfs_client *client)
{
	client->version = NFS3_VERSION;
	client->core = poll_core(0);
	nfs_client_open(client);
	nfs_client_tend(client);
	assert_true(network_run_until(client->connection, 10 * SECOND));
}

static uint64_t time_the_good_client(void)
{
	uint64_t start = core_now();

	progress.started = progress.finished = 0;
	for (unsigned int i = 0; i < DEPTH; i++)
		start_next(&good.slots[i]);
	assert_true(network_run_until(progress.finished == OPERATIONS, 5 * SECOND));
	return core_now() - start;
}

static void expect_a_fair_share(void)
{
	uint64_t time = time_the_good_client();

	print_message("it took %.2f times as long as alone\n",
		      (double)time / (double)progress.time_alone);
	assert_in_range(time, 0, SLOWDOWN_MAX * progress.time_alone);
}

static void make_sparse_file(const char *path)
{
	int fd = creat(path, 0666);

	assert_int_equal(ftruncate(fd, FILE_MIB * MIB), 0);
	close(fd);
}

static int set_up(void **state __rte_unused)
{
	network_faults = (struct network_faults){ .job_time = 20 * MICROSECOND };
	server_start(CACHE_MIB * MIB, 0);
	make_sparse_file(SERVER_FOLDER "/own");
	make_sparse_file(SERVER_FOLDER "/large");
	large_file = server_handle("large");
	good = (struct nfs_client){ .data_bytes = BLOCK, .port = GOOD_PORT, .done = good_done };
	connect_client(&good);
	progress.time_alone = time_the_good_client();
	network_set_calling_port(BAD_PORT);
	crowd_size = 0;
	return 0;
}

static int tear_down(void **state __rte_unused)
{
	network_faults = (struct network_faults){ 0 };
	disk = &real_disk;
	nfs_client_close(&good);
	server_stop();
	return 0;
}

static size_t calls_held(void)
{
	size_t calls = 0;

	for (unsigned int i = 0; i < CORES_MAX; i++)
		calls += rpc_cores[i].calls.taken;
	return calls;
}

/* A mebibyte each, through a chunk. */
static void use_every_credit(struct raw_peer *bad, uint32_t procedure)
{
	for (uint32_t credit = 0; credit < RPC_CREDITS; credit++) {
		uint8_t bytes[256];
		struct xdr_out out = xdr_out_of(bytes, sizeof(bytes));
		uint32_t xid = (bad - crowd) * RPC_CREDITS + credit;
		uint32_t position = 64 + large_file.length;

		PUT(&out, xid, 1, RPC_CREDITS, 0);
		if (procedure == NFS3_WRITE)
			PUT(&out, 1, position, bad->region.key, MIB, 0, 0, 0, 0, 0);
		else
			PUT(&out, 0, 1, 1, bad->region.key, MIB, 0, 0, 0, 0);
		PUT(&out, xid, 0, 2, NFS_PROGRAM, NFS3_VERSION, procedure, 0, 0, 0, 0);
		xdr_put_opaque(&out, large_file.bytes, large_file.length);
		PUT(&out, 0, xid % FILE_MIB * MIB, MIB);
		if (procedure == NFS3_WRITE)
			PUT(&out, 0, MIB);
		raw_peer_send(bad, bytes, xdr_position(&out));
	}
}

static void add_bad_peers(unsigned int how_many, bool deaf, uint32_t procedure)
{
	static uint8_t memory[MIB];

	for (; crowd_size < how_many; crowd_size++) {
		struct raw_peer *bad = &crowd[crowd_size];

		*bad = (struct raw_peer){ .memory = buffer_of_bytes(memory, MIB), .deaf = deaf };
		raw_peer_connect(bad, false);
		use_every_credit(bad, procedure);
	}
}

static void expect_a_fair_share_and_then_its_end(void)
{
	unsigned int connections = MAX(crowd_size, 1);

	network_run_for(20 * MILLISECOND);
	expect_a_fair_share();
	assert_in_range(calls_held(), 1, connections * RPC_CREDITS + 2 * DEPTH);
	for (unsigned int seconds = 0; calls_held(); seconds++) {
		assert_in_range(seconds, 0, 65 * connections);
		network_skip(SECOND);
		network_run_for(200 * MICROSECOND);
	}
	for (unsigned int i = 0; i < crowd_size; i++)
		assert_true(network_run_until(crowd[i].ended, SECOND));
}

static void a_client_that_never_takes_its_replies(void **state __rte_unused)
{
	add_bad_peers(1, true, NFS3_READ);
	expect_a_fair_share_and_then_its_end();
}

/* Its request asks the server to wait for ever, and then it sends nothing but calls. */
static bool withhold_responses(struct network_frame *frame)
{
	struct message message;
	struct packet packet;

	if (frame->from != BAD_PORT || !frame_packet(frame, &packet))
		return true;
	if (packet.qpn == QPN_MANAGEMENT && message_decode(&message, packet.payload) &&
	    message.type == MESSAGE_REQ) {
		frame->bytes[packet.payload - frame->bytes + MAD_BODY + REQUEST_ACK_TIMEOUT] = 0;
		frame_reseal(frame);
	}
	return !(packet.traits & IS_RESPONSE);
}

static void a_client_that_never_acknowledges(void **state __rte_unused)
{
	network_faults.filter = withhold_responses;
	add_bad_peers(1, false, NFS3_READ);
	expect_a_fair_share_and_then_its_end();
}

static void a_client_that_never_gives_up_its_data(void **state __rte_unused)
{
	network_faults.filter = withhold_responses;
	add_bad_peers(1, false, NFS3_WRITE);
	expect_a_fair_share_and_then_its_end();
}

static void a_host_whose_many_connections_never_give_up_their_data(void **state __rte_unused)
{
	network_faults.filter = withhold_responses;
	add_bad_peers(CROWD, false, NFS3_WRITE);
	expect_a_fair_share_and_then_its_end();
}

static void a_flood_of_calls(void **state __rte_unused)
{
	network_faults.filter = withhold_responses;
	add_bad_peers(CROWD_MAX, false, NFS3_WRITE);
	network_run_for(5 * MILLISECOND);
	assert_in_range(calls_held(), HOST_WAITING_MAX - 2 * RPC_CREDITS, HOST_WAITING_MAX + DEPTH);
	expect_a_fair_share();
}

static void a_tcp_client_that_never_reads(void **state __rte_unused)
{
	int socket = server_connect_stream(NFS_TCP_PORT);

	for (uint32_t xid = 0; xid < RPC_CREDITS; xid++) {
		uint8_t bytes[256];
		struct xdr_out out = xdr_out_of(bytes, sizeof(bytes));

		PUT(&out, 0x80000000 | (56 + large_file.length), xid, 0, 2, NFS_PROGRAM,
		    NFS3_VERSION, NFS3_READ, 0, 0, 0, 0);
		xdr_put_opaque(&out, large_file.bytes, large_file.length);
		PUT(&out, 0, xid % FILE_MIB * MIB, MIB);
		assert_int_equal(write(socket, bytes, xdr_position(&out)), xdr_position(&out));
	}
	server_settle();
	expect_a_fair_share_and_then_its_end();
	close(socket);
}

/* A byte in a nanosecond, which is a twelfth of what the link carries. */
static void slow_write(int fd, struct disk_transfer *transfers, size_t count)
{
	real_disk.write(fd, transfers, count);
	for (size_t i = 0; i < count; i++)
		network_occupy_workers(transfers[i].result);
}

static void write_again(struct nfs_slot *slot, uint32_t status)
{
	static uint64_t blocks;

	assert_int_equal(status, 0);
	slot->order = (struct order){ .action = DO_WRITE,
				      .file = large_file,
				      .offset = blocks++ % FILE_MIB * MIB,
				      .length = MIB };
	if (progress.finished < OPERATIONS)
		nfs_slot_start(slot);
}

static void a_client_that_writes_faster_than_the_disk(void **state __rte_unused)
{
	static struct disk slow_disk;

	slow_disk = real_disk;
	slow_disk.write = slow_write;
	disk = &slow_disk;
	progress.time_alone = time_the_good_client();
	greedy = (struct nfs_client){ .data_bytes = MIB, .port = BAD_PORT, .done = write_again };
	connect_client(&greedy);
	progress.finished = 0;
	for (unsigned int i = 0; i < CLIENT_SLOTS; i++)
		write_again(&greedy.slots[i], 0);
	assert_true(network_run_until(cache_usage().dirty_pages > cache_usage().pages / 2, SECOND));
	expect_a_fair_share();
	assert_true(network_run_until(calls_held() == 0, 10 * SECOND));
	nfs_client_close(&greedy);
}

static struct network_frame request;

static bool keep_request(struct network_frame *frame)
{
	if (frame->from == BAD_PORT && !request.length)
		request = *frame;
	return frame->from != BAD_PORT;
}

static bool drop_answers(struct network_frame *frame)
{
	return memcmp(frame->bytes, &port_at(BAD_PORT)->mac, ETHER_ADDR_LEN) != 0;
}

/* Each is the recorded request under another identifier. */
static void send_requests(unsigned int how_many)
{
	static uint32_t id;
	struct packet packet;

	assert_true(frame_packet(&request, &packet));
	while (how_many--) {
		store_be32(request.bytes + (packet.payload - request.bytes) + MAD_BODY, ++id);
		frame_reseal(&request);
		network_inject(&request);
	}
}

static void flood(struct timer *timer)
{
	send_requests(1);
	timer_arm(timer, MICROSECOND, flood);
}

static uint64_t connections_held(void)
{
	return counter_total_of("rdma_connections_opened") -
	       counter_total_of("rdma_connections_closed");
}

static void a_flood_of_connection_requests(void **state __rte_unused)
{
	static struct timer timer;
	struct nfs_client newcomer = { .data_bytes = BLOCK, .port = GOOD_PORT };

	greedy = (struct nfs_client){ .port = BAD_PORT, .core = poll_core(0) };
	network_faults.filter = keep_request;
	nfs_client_tend(&greedy);
	assert_true(network_run_until(!greedy.dialling, 30 * SECOND));
	network_faults.filter = drop_answers;
	flood(&timer);
	assert_true(network_run_until(counter_total_of("cm_dropped_overload"), SECOND));
	expect_a_fair_share();
	connect_client(&newcomer);
	timer_cancel(&timer);
	nfs_client_close(&newcomer);
	assert_in_range(connections_held(), 1000, 1024 + 4);
	assert_true(network_run_until(connections_held() == 2, 30 * SECOND));
}

static unsigned int dials_refused, dials_accepted;

static void count_dial(struct rpc_dial *dial __rte_unused, struct rpc_connection *connection,
		       const char *reason __rte_unused)
{
	++*(connection ? &dials_accepted : &dials_refused);
}

static void a_flood_of_connections(void **state __rte_unused)
{
	static struct rpc_dial dial = { .done = count_dial };
	const struct endpoint server = { network_address(0, false), NFS_RDMA_PORT };
	struct nfs_client newcomer = { .data_bytes = BLOCK, .port = GOOD_PORT };

	for (unsigned int dials = 1; dials <= HOST_LINKS_MAX + 64; dials++) {
		assert_int_equal(rpc_dial(RPC_RDMA, &server, poll_core(0), &dial), 0);
		if (dials % 64 == 0)
			assert_true(
				network_run_until(dials_accepted + dials_refused == dials, SECOND));
	}
	assert_int_equal(dials_accepted, HOST_LINKS_MAX);
	expect_a_fair_share();
	connect_client(&newcomer);
	nfs_client_close(&newcomer);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int count, char **arguments)
{
	const struct CMUnitTest tests[] = {
		TEST(a_flood_of_connection_requests),
		TEST(a_flood_of_connections),
		TEST(a_flood_of_calls),
		TEST(a_client_that_writes_faster_than_the_disk),
		TEST(a_client_that_never_takes_its_replies),
		TEST(a_client_that_never_acknowledges),
		TEST(a_client_that_never_gives_up_its_data),
		TEST(a_host_whose_many_connections_never_give_up_their_data),
		TEST(a_tcp_client_that_never_reads),
	};

	if (count > 1)
		cmocka_set_test_filter(arguments[1]);
	server_isolate(NULL);
	network_start(3, 2, 4200);
	return cmocka_run_group_tests(tests, NULL, network_down);
}
