/*
 * Frames for a QP that has receives posted and requests outstanding. The first record chooses its
 * terms. Each other is a word that says how to spoil the frame, then a packet from the BTH on.
 */
#include "tests/fuzz/fuzz.h"
#include "tests/sim/peers.h"

enum {
	VALUE_MASK = 0xff,
	PLACE_SHIFT = 8,
	IN_A_CHAIN = 1 << 16,
	CUT_SHORT = 1 << 17,
	WRONG_ICRC = 1 << 18,
	THEN_WAIT = 1 << 19,
	WITH_THE_NEXT = 1 << 20,
};

enum { RECEIVES = 3, TYPES = 3, READ_BYTES = 600 };

static struct peer peers[TYPES];

static void start(void)
{
	for (unsigned int i = 0; i < TYPES; i++)
		peer_open(&peers[i], 0, 0, IBV_QPT_RC + i);
	peer_open(&b, 1, 0, IBV_QPT_RC);
}

static void stop(void)
{
	for (unsigned int i = 0; i < TYPES; i++)
		peer_close(&peers[i]);
	peer_close(&b);
}

/* Each ends where the memory does, so that the sanitizer sees an overrun. */
static unsigned int post_work(struct peer *peer)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_SEND,
						      IBV_WR_ATOMIC_FETCH_AND_ADD,
						      IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	static struct wr receives[RECEIVES], requests[RTE_DIM(opcodes)];

	for (unsigned int i = 0; i < RECEIVES; i++)
		peer_post_receive(peer, &receives[i], PEER_MEMORY - (300 << 2 * i), 300 << 2 * i);
	if (peer->qp->type != IBV_QPT_RC)
		return 0;
	for (unsigned int i = 0; i < RTE_DIM(opcodes); i++) {
		uint32_t length = opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : READ_BYTES;

		requests[i] = request_of(opcodes[i], peer, &b, PEER_MEMORY - length, length);
		peer_post(peer, &requests[i]);
	}
	return RTE_DIM(opcodes);
}

static void send_frame(struct xdr_in *record, bool ipv6)
{
	static struct network_frame frame;
	uint32_t how = xdr_u32(record);
	size_t place = ETHER_ADDR_LEN + (how >> PLACE_SHIFT & 0x3f);

	wire_wrap(&frame, ipv6, record->next, xdr_left(record));
	frame.bytes[place] ^= how & VALUE_MASK;
	if (how & CUT_SHORT)
		frame.length = MIN(frame.length, place + 8);
	if (!(how & WRONG_ICRC))
		wire_seal(&frame);
	network_faults.chaining = how & IN_A_CHAIN ? 1 : 0;
	network_inject(&frame);
	if (!(how & WITH_THE_NEXT))
		network_run_for(how & THEN_WAIT ? 100 * MILLISECOND : 5 * MICROSECOND);
}

static void run(const uint8_t *input, size_t length)
{
	struct script script = script_of(input, length);
	struct xdr_in record;

	if (!script_next(&script, &record))
		return;

	struct peer *peer = &peers[xdr_u32(&record) % TYPES];
	struct terms terms = { .mtu = IBV_MTU_256 + xdr_u32(&record) % 5 };
	uint32_t flags = xdr_u32(&record);

	terms.ipv6 = flags & 1;
	terms.no_rnr_retry = flags & 2;
	terms.no_remote_access = flags & 4;
	terms.reads = flags >> 4 & 3;
	terms.first_psn = xdr_u32(&record) & PSN_MASK;
	network_faults.loss = 1;
	REQUIRE(peer_connect(peer, &b, terms) == 0);
	mr_renew(&peer->mr);
	token_set_u32("$qpn", peer->qp->qpn);
	token_set_u32("$key", peer->mr.key);

	unsigned int requests = post_work(peer);

	while (script_next(&script, &record))
		send_frame(&record, terms.ipv6);
	network_run_for(20 * MICROSECOND);
	network_enter(peer->core);
	qp_fail(peer->qp);
	REQUIRE(network_run_until(peer->failed && network_pools_are_full(), SECOND));
	REQUIRE(peer->sent.count == requests &&
		peer->posted.count + peer->received.count == RECEIVES);
	network_enter(peer->core);
	REQUIRE(qp_modify(peer->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET },
			  IBV_QP_STATE, NULL) == 0);
	peer->posted = peer->received = peer->sent = (struct wr_list){ 0 };
	peer->failed = false;
}

#define PACKET(opcode, psn) " ; 0 0x" #opcode "00ffff $qpn " #psn " "
/* The last 1024 bytes of the region. */
#define PLACE "0x70 0xffc00 $key "

/* clang-format off */
const struct target frames_target = {
	.name = "frames", .start = start, .run = run, .stop = stop,
	.seeds = (const char *const[]){
		"0 0 0 0" PACKET(00, 0) "7*64" PACKET(02, 0x80000001) "7*4" PACKET(05, 2) "9 7*8"
			PACKET(17, 3) "$key 7" PACKET(04, 4) PACKET(04, 9),
		"0 0 1 0xffffff" PACKET(06, 0xffffff) PLACE "520 7*64" PACKET(07, 0) "7*64" PACKET(09, 1) "9 7 7"
			PACKET(0a, 2) PLACE "4 7",
		"0 0 0x10 0" PACKET(0c, 0) PLACE "1024" PACKET(0c, 1) PLACE "700" PACKET(13, 4) PLACE "0 1 0 2"
			PACKET(14, 5) PLACE "0 1 0 0" PACKET(14, 5) PLACE "0 1 0 0",
		"0 0 0 0" PACKET(0d, 0) "0 7*64" PACKET(0e, 1) "7*64" PACKET(0f, 2) "0 7*22"
			PACKET(11, 5) "0x1f000002" PACKET(12, 6) "0 0 5" PACKET(11, 8) "0x60000000",
		"0 4 0 0" PACKET(10, 0) "0 7*150" PACKET(11, 1) "0x21000000 ; 0x80000 0x8100ffff $qpn 0 0*4"
			PACKET(11, 1) "0x62000000" PACKET(0a, 0) "0x70 0 $key 4096 $big",
		"1 0 0 0" PACKET(20, 0) "7*64" PACKET(22, 1) "7" PACKET(26, 5) PLACE "260 7*64" PACKET(29, 6) "9 7",
		"2 4 1 0" PACKET(64, 0) "0x11111111 5 7*8" PACKET(65, 0) "0x11111111 5 9 7"
			" ; 0x10000 0x6400ffff 0xffffff 0 0x11111111 5 7",
		/* Requests and responses that come early, twice, or never. */
		"0 0 0 0" PACKET(04, 2) "7" PACKET(0c, 3) PLACE "600" PACKET(04, 1) PACKET(04, 0x80000000)
			PACKET(04, 1) PACKET(0c, 4) PLACE "344" PACKET(04, 6) " ; 0x80000",
		"0 0 0 0" PACKET(0f, 2) "0 7*22" PACKET(0e, 1) "7*64" PACKET(12, 6) "0 0 5"
			PACKET(0d, 0) "0 7*64" PACKET(11, 7) "0x60000000" PACKET(11, 7) "0x1f000000 ; 0x80000",
		"0 4 2 0" PACKET(10, 0) "0 7*150 ; 0x80000 ; 0x80000" PACKET(11, 1) "0x21000000",
		/* A mark of congestion, a notice, and a frame in pieces. */
		"0 0 0 0 ; 0x903 0x0400ffff $qpn 0" PACKET(81, 0) "0*4" PACKET(0d, 0) "0 7*64"
			" ; 0x110000 0x0a00ffff $qpn 1 " PLACE "8 7 7 ; 0x80000",
		NULL },
};
/* clang-format on */
