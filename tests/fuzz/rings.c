/*
 * An application without the library. A record that starts with a word below ARENA_START is a
 * request; any other holds bytes for that place in the arena, after which every doorbell rings.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "rdma/verbs/message.h"
#include "rdma/verbs/rings.h"
#include "rdma/verbs/service.h"
#include "tests/fuzz/fuzz.h"

enum {
	ARENA_START = 0x1000,
	ARENA_USED = 0x10000,
	/* Where the seeds put things. */
	SIGNALS = ARENA_START,
	COMPLETIONS = 0x2000,
	SENDS = 0x3000,
	RECEIVES = 0x4000,
	DATA = 0x8000,
	FIRST = 1 << HANDLE_INDEX_BITS,
	/* A message can be a gigabyte long. */
	STEPS = 12,
};

static void run_a_little(void)
{
	for (unsigned int i = 0; i < STEPS && (network_step(60 * MICROSECOND) || i < 2); i++)
		continue;
}

static void ask(int socket, struct xdr_in record)
{
	struct verbs_request request;
	struct verbs_reply reply;

	memset(&request, 0, sizeof(request));
	memcpy(&request, record.next, MIN(xdr_left(&record), sizeof(request)));
	/* A side core runs on the real clock. */
	if (request.command == COMMAND_STEP_ASIDE)
		return;
	REQUIRE(write(socket, &request, sizeof(request)) == sizeof(request));
	for (unsigned int steps = 0; read(socket, &reply, sizeof(reply)) < 0; steps++) {
		REQUIRE(steps < 1000);
		network_step(60 * MICROSECOND);
	}
	if (request.command == COMMAND_REGISTER)
		token_set("$key", &reply.value, sizeof(reply.value));
	if (request.command == COMMAND_CREATE_WINDOW)
		token_set("$win", &reply.value, sizeof(reply.value));
	if (request.command == COMMAND_CREATE_QP)
		token_set("$qpn", &reply.value, sizeof(reply.value));
}

static uint8_t *map_arena(int socket)
{
	struct verbs_greeting greeting;
	int fds[GREETING_DESCRIPTORS];

	REQUIRE(message_receive(socket, &greeting, sizeof(greeting), fds, RTE_DIM(fds), 0) > 0);
	REQUIRE(greeting.status == 0);

	uint8_t *arena =
		mmap(NULL, ARENA_USED, PROT_READ | PROT_WRITE, MAP_SHARED, fds[GREETING_ARENA], 0);

	for (size_t i = 0; i < RTE_DIM(fds); i++)
		close(fds[i]);
	return arena;
}

static void run(const uint8_t *input, size_t length)
{
	struct script script = script_of(input, length);
	uint64_t closed = counter_total_of("verbs_processes_closed");
	int ends[2];

	REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
	verbs_service_adopt(ends[0]);

	uint8_t *arena = map_arena(ends[1]);
	struct doorbells *doorbells = (void *)arena;

	for (struct xdr_in record; script_next(&script, &record);) {
		struct xdr_in rest = record;
		uint32_t place = __builtin_bswap32(xdr_u32(&rest)) % ARENA_USED;

		if (place < ARENA_START) {
			ask(ends[1], record);
			continue;
		}
		memcpy(arena + place, rest.next, MIN(xdr_left(&rest), ARENA_USED - place));
		doorbells->qps[0] = UINT64_MAX;
		doorbells->words[0] = 1;
		run_a_little();
	}
	munmap(arena, ARENA_USED);
	close(ends[1]);
	for (unsigned int steps = 0; counter_total_of("verbs_processes_closed") == closed;
	     steps++) {
		REQUIRE(steps < 1000);
		network_step(60 * MICROSECOND);
	}
	network_run_for(40 * SECOND);
	REQUIRE(counter_total_of("verbs_objects_created") ==
		counter_total_of("verbs_objects_freed"));
	REQUIRE(network_pools_are_full());
}

static uint32_t token(const char *name)
{
	return __builtin_bswap32(load_be32(name));
}

/* Without the zeros at its end, which a search would only waste its time on. */
static void put_request(struct verbs_request request)
{
	const uint8_t *bytes = (const uint8_t *)&request;
	size_t length = sizeof(request);

	while (length > sizeof(uint32_t) && !bytes[length - 1])
		length--;
	seed_put(bytes, length);
	seed_spell(";");
}

#define ASK(what, ...) put_request((struct verbs_request){ .command = COMMAND_##what, __VA_ARGS__ })

static void put_entry(uint32_t place, const void *entry, size_t length)
{
	const struct ibv_sge range = { DATA, 600, token("$key") };

	seed_put(&place, sizeof(place));
	seed_put(entry, length);
	seed_put(&range, sizeof(range));
	seed_spell(";");
}

static struct ibv_ah_attr own_address(void)
{
	struct ibv_ah_attr address = { .is_global = true, .port_num = VERBS_PORT };
	struct in6_addr ip = network_address(0, false);

	memcpy(&address.grh.dgid, &ip, sizeof(ip));
	return address;
}

/* A QP that is connected to itself. */
static void put_set_up(enum ibv_qp_type type, bool with_srq)
{
	bool reliable = type == IBV_QPT_RC, datagram = type == IBV_QPT_UD;
	const struct ring_place receives = { RECEIVES, 4, LINE_BYTES };
	const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS),
		(datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
			(reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
		IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						    IBV_QP_MAX_QP_RD_ATOMIC
					  : 0),
	};

	ASK(CREATE_CHANNEL);
	ASK(CREATE_PD);
	ASK(REGISTER,
	    .region = { FIRST, with_srq ? SOURCE_MIRROR : SOURCE_ARENA, 0x1f, DATA, 8192, DATA });
	ASK(CREATE_CQ, .handle = FIRST,
	    .cq = { { COMPLETIONS, 4, LINE_BYTES / 2 }, SIGNALS, FIRST, 0 });
	if (with_srq)
		ASK(CREATE_SRQ, .handle = FIRST, .srq = { receives, FIRST });
	ASK(CREATE_QP, .handle = FIRST,
	    .qp = { { SENDS, 4, LINE_BYTES },
		    receives,
		    SIGNALS + 256,
		    FIRST,
		    type,
		    FIRST,
		    FIRST,
		    with_srq ? FIRST : 0 });
	for (unsigned int i = 0; i < RTE_DIM(masks); i++)
		ASK(MODIFY_QP, .handle = FIRST,
		    .modify = { { .qp_state = IBV_QPS_INIT + i,
				  .path_mtu = IBV_MTU_256,
				  .dest_qp_num = token("$qpn"),
				  .qp_access_flags = 0xe,
				  .ah_attr = own_address(),
				  .max_rd_atomic = 2,
				  .max_dest_rd_atomic = 2,
				  .port_num = VERBS_PORT,
				  .timeout = 14 },
				IBV_QP_STATE | masks[i] });
	put_entry(RECEIVES, &(struct receive_entry){ .stamp = 1, .count = 1 },
		  sizeof(struct receive_entry));
}

static void put_send(uint32_t number, struct send_entry entry)
{
	entry.stamp = number + 1;
	entry.flags |= IBV_SEND_SIGNALED;
	entry.count = 1;
	put_entry(SENDS + number * LINE_BYTES, &entry, sizeof(entry));
}

static void seed_connected(enum ibv_qp_type type, bool with_srq, enum ibv_wr_opcode opcode)
{
	put_set_up(type, with_srq);
	ASK(ARM_SRQ, .handle = FIRST, .value = 1);
	ASK(CREATE_WINDOW, .handle = FIRST, .value = IBV_MW_TYPE_2);
	put_send(0, (struct send_entry){
			    .opcode = opcode, .key = token("$key"), .remote.address = DATA });
	put_send(1, (struct send_entry){ .opcode = IBV_WR_BIND_MW,
					 .key = token("$win"),
					 .immediate = token("$win"),
					 .bind = { DATA, 64, token("$key"), 6, IBV_MW_TYPE_2 } });
	put_send(2, (struct send_entry){ .opcode = IBV_WR_SEND_WITH_INV,
					 .flags = IBV_SEND_INLINE,
					 .immediate = token("$win") });
	ASK(RESIZE_CQ, .handle = FIRST,
	    .cq = { { COMPLETIONS, 16, LINE_BYTES / 2 }, .entries = 16 });
	ASK(QUERY_QP, .handle = FIRST);
	ASK(DESTROY, .handle = FIRST, .value = OBJECT_QP);
	seed_finish();
}

static void seed_datagrams(void)
{
	put_set_up(IBV_QPT_UD, false);
	ASK(CREATE_AH, .handle = FIRST, .ah = own_address());
	ASK(ATTACH_MULTICAST, .handle = FIRST, .group.s6_addr = { 0xff, 5, [15] = 9 });
	put_send(0, (struct send_entry){ .opcode = IBV_WR_SEND,
					 .flags = IBV_SEND_INLINE,
					 .datagram = { FIRST, token("$qpn"), 0 } });
	ASK(DESTROY, .handle = FIRST, .value = OBJECT_AH);
	ASK(LEAVE_MIRROR);
	ASK(QUERY_PORT);
	seed_finish();
}

static void seed_connecting(uint32_t service)
{
	const union verbs_address address = {
		.v4 = { AF_INET, htobe16(5000), { htobe32(0xc6120001) }, { 0 } }
	};

	ASK(CREATE_CM_CHANNEL);
	ASK(CM_CREATE, .handle = FIRST, .value = service);
	ASK(CM_CREATE, .handle = FIRST, .value = service);
	ASK(CM_SET_OPTION, .handle = FIRST, .option = { 1, 1 });
	ASK(CM_BIND, .handle = FIRST, .address = address);
	ASK(CM_LISTEN, .handle = FIRST);
	ASK(CM_RESOLVE_ADDRESS, .handle = FIRST + 1, .address = address);
	ASK(CM_RESOLVE_ROUTE, .handle = FIRST + 1);
	ASK(CM_CONNECT, .handle = FIRST + 1, .offer.qpn = 5);
	for (int i = 0; i < 4; i++)
		ASK(CM_TAKE_EVENT, .handle = FIRST);
	ASK(CM_QP_ATTRIBUTES, .handle = FIRST + 2, .value = IBV_QPS_RTR);
	ASK(CM_ACCEPT, .handle = FIRST + 2, .offer.qpn = 6);
	ASK(CM_TAKE_EVENT, .handle = FIRST);
	ASK(CM_ESTABLISH, .handle = FIRST + 1);
	ASK(CM_DISCONNECT, .handle = FIRST + 1);
	ASK(CM_DESTROY, .handle = FIRST, .value = OBJECT_CM_ID);
	seed_finish();
}

static void make_seeds(void)
{
	seed_connected(IBV_QPT_RC, false, IBV_WR_RDMA_READ);
	seed_connected(IBV_QPT_RC, true, IBV_WR_RDMA_WRITE_WITH_IMM);
	seed_connected(IBV_QPT_UC, false, IBV_WR_SEND);
	seed_datagrams();
	seed_connecting(0x0106);
	seed_connecting(0x0111);
}

const struct target rings_target = { .name = "rings", .run = run, .make_seeds = make_seeds };
