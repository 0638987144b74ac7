#include "tests/sim/peers.h"

#include <stdlib.h>

enum { ALL_REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC };

struct peer a, b;

static void append(struct wr_list *list, struct wr *wr)
{
	wr->next = NULL;
	*(list->first ? list->end : &list->first) = wr;
	list->end = &wr->next;
	list->count++;
}

static struct wr *take_receive(struct qp *qp)
{
	struct wr_list *posted = &((struct peer *)qp->context)->posted;
	struct wr *wr = posted->first;

	if (wr) {
		posted->first = wr->next;
		posted->count--;
	}
	return wr;
}

static void received(struct qp *qp, struct wr *wr)
{
	append(&((struct peer *)qp->context)->received, wr);
}

static void sent(struct qp *qp, struct wr *wr)
{
	append(&((struct peer *)qp->context)->sent, wr);
}

static void event(struct qp *qp, enum ibv_event_type type)
{
	((struct peer *)qp->context)->events |= 1U << type;
}

static void failed(struct qp *qp)
{
	((struct peer *)qp->context)->failed = true;
}

void fill_randomly(uint8_t *bytes, size_t length)
{
	uint64_t state = network_random(UINT32_MAX);

	for (size_t i = 0; i < length; i += sizeof(state)) {
		state = state * UINT64_C(6364136223846793005) + 1;
		memcpy(bytes + i, &(uint64_t){ state ^ state >> 29 },
		       MIN(sizeof(state), length - i));
	}
}

void peer_open(struct peer *peer, unsigned int port, unsigned int core, enum ibv_qp_type type)
{
	static const struct qp_ops ops = { .take_receive = take_receive,
					   .received = received,
					   .sent = sent,
					   .event = event,
					   .failed = failed };

	*peer = (struct peer){ .core = poll_core(core),
			       .pd = { &peer->table },
			       .memory = malloc(PEER_MEMORY) };
	peer->mr = (struct mr){ .pd = &peer->pd,
				.access = ALL_REMOTE | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
				.start = PEER_ADDRESS,
				.length = PEER_MEMORY,
				.memory = buffer_of_bytes(peer->memory, 0) };
	fill_randomly(peer->memory, PEER_MEMORY);
	network_enter(peer->core);
	assert_int_equal(mr_add(&peer->mr), 0);
	peer->qp = qp_create(WIRE_ROCE, port_at(port), type ? type : IBV_QPT_RC, &peer->pd, &ops,
			     peer);
	assert_non_null(peer->qp);
}

int peer_connect(struct peer *peer, const struct peer *other, struct terms terms)
{
	bool reliable = peer->qp->type == IBV_QPT_RC, datagram = peer->qp->type == IBV_QPT_UD;
	struct path path = { .source = network_address(peer->qp->port->number, terms.ipv6),
			     .destination = network_address(other ? other->qp->port->number : 0,
							    terms.ipv6) };
	struct ibv_qp_attr attributes = {
		.port_num = 1,
		.qkey = PEER_QKEY,
		.qp_access_flags = terms.no_remote_access ? 0 : ALL_REMOTE,
		.path_mtu = terms.mtu ? terms.mtu : IBV_MTU_4096,
		.dest_qp_num = other ? other->qp->qpn : 0,
		.rq_psn = terms.first_psn,
		.sq_psn = terms.first_psn,
		.max_rd_atomic = terms.reads ? terms.reads : 16,
		.max_dest_rd_atomic = terms.reads ? terms.reads : 16,
		.min_rnr_timer = 1,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = terms.no_rnr_retry ? 0 : 7,
	};
	int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS),
		(datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
			(reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
		IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						    IBV_QP_MAX_QP_RD_ATOMIC
					  : 0),
	};
	int result = 0;

	network_enter(peer->core);
	for (unsigned int i = 0; i < RTE_DIM(masks) && result == 0; i++) {
		attributes.qp_state = IBV_QPS_INIT + i;
		result = qp_modify(peer->qp, &attributes, IBV_QP_STATE | masks[i], &path);
	}
	return result;
}

void peer_close(struct peer *peer)
{
	network_enter(peer->core);
	qp_destroy(peer->qp);
	mr_table_clear(&peer->table);
	free(peer->memory);
}

void pair_open(struct terms terms)
{
	peer_open(&a, 0, 1, terms.type);
	peer_open(&b, 1, 0, terms.type);
	assert_int_equal(peer_connect(&a, &b, terms), 0);
	assert_int_equal(peer_connect(&b, &a, terms), 0);
}

void pair_close(void)
{
	peer_close(&a);
	peer_close(&b);
	network_faults = (struct network_faults){ 0 };
	network_run_for(MILLISECOND);
	assert_true(network_pools_are_full());
}

void peer_post(struct peer *peer, struct wr *wr)
{
	network_enter(peer->core);
	qp_post(peer->qp, wr);
}

void peer_post_receive(struct peer *peer, struct wr *wr, uint32_t offset, uint32_t length)
{
	*wr = (struct wr){ .local = buffer_of_bytes(peer->memory + offset, length) };
	append(&peer->posted, wr);
}

struct wr request_of(enum ibv_wr_opcode opcode, struct peer *from, const struct peer *to,
		     uint32_t offset, uint32_t length)
{
	return (struct wr){ .opcode = opcode,
			    .local = buffer_of_bytes(from->memory + offset, length),
			    .remote = { .address = PEER_ADDRESS + offset, .key = to->mr.key } };
}

enum ibv_wc_status peer_run(struct peer *peer, struct wr *wr)
{
	peer->sent = (struct wr_list){ 0 };
	peer_post(peer, wr);
	assert_true(network_run_until(peer->sent.count == 1, 10 * SECOND));
	peer->sent = (struct wr_list){ 0 };
	return wr->status;
}

bool frame_packet(const struct network_frame *frame, struct packet *packet)
{
	return packet_parse(frame->bytes, frame->length, packet) == PACKET_ROCE;
}

static uint32_t crc_byte(uint32_t crc, uint8_t byte)
{
	crc ^= byte;
	for (int bit = 0; bit < 8; bit++)
		crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	return crc;
}

static uint8_t variant_bits(size_t at, bool ipv6)
{
	size_t udp = ipv6 ? 40 : 20;

	if (at == udp + 6 || at == udp + 7 || at == udp + 12)
		return 0xff;
	if (ipv6)
		return at == 0 ? 0x0f : at <= 3 || at == 7 ? 0xff : 0;
	return at == 1 || at == 8 || at == 10 || at == 11 ? 0xff : 0;
}

void frame_reseal(struct network_frame *frame)
{
	uint8_t *ip = frame->bytes + ETHER_HDR_LEN;
	size_t length = frame->length - ETHER_HDR_LEN - ICRC_BYTES;
	uint32_t crc = UINT32_MAX;

	for (int i = 0; i < 8; i++)
		crc = crc_byte(crc, 0xff);
	for (size_t i = 0; i < length; i++)
		crc = crc_byte(crc, ip[i] | variant_bits(i, ip[0] >> 4 == 6));
	crc = htole32(~crc);
	memcpy(ip + length, &crc, sizeof(crc));
}

int two_ports_up(void **state __rte_unused)
{
	network_start(2, 2, 4200);
	return 0;
}

int network_down(void **state __rte_unused)
{
	network_close_ports();
	network_stop();
	return 0;
}
