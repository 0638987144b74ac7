#include "tests/unit/iwarp/rig.h"

#include <err.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dataplane/cores.h"
#include "dataplane/log.h"

struct rig rig;

static struct port port = { .mtu = 1500 };

static struct wr *take_receive(struct qp *qp __rte_unused)
{
	if (rig.receives_taken == rig.receives_posted)
		return NULL;

	struct wr *wr = &rig.receives[rig.receives_taken];

	wr->local = buffer_of_bytes(rig.outcome.receives[rig.receives_taken++], RIG_RECEIVE_BYTES);
	return wr;
}

static void received(struct qp *qp __rte_unused, struct wr *wr)
{
	rig.outcome.completions[rig.outcome.completion_count++] =
		(struct completion){ true,
				     wr->opcode,
				     wr->status,
				     wr->received.solicited,
				     wr->received.length,
				     wr->received.flags };
}

static void sent(struct qp *qp __rte_unused, struct wr *wr)
{
	rig.outcome.completions[rig.outcome.completion_count++] =
		(struct completion){ .opcode = wr->opcode, .status = wr->status };
}

static void failed(struct qp *qp __rte_unused)
{
	rig.outcome.failed++;
}

static void event(struct qp *qp __rte_unused, enum ibv_event_type type)
{
	rig.outcome.events |= 1U << type;
}

static void line_returned(struct task *task __rte_unused)
{
	rig.line_is_back = true;
}

static void make_ready(void)
{
	static const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attributes = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024,
		.rq_psn = line_seal(0),
		.max_rd_atomic = QP_READS_MAX,
	};

	for (unsigned int i = 0; i < RTE_DIM(masks); i++) {
		attributes.qp_state = IBV_QPS_INIT + i;
		if (qp_modify(rig.qp, &attributes, IBV_QP_STATE | masks[i], NULL) < 0)
			errx(EXIT_FAILURE, "%s", error_text());
	}
}

static void add_memory(void)
{
	rig.pd.table = &rig.table;
	rig.read_only = (struct mr){ .pd = &rig.pd,
				     .access = IBV_ACCESS_REMOTE_READ,
				     .start = RIG_REGION_START,
				     .length = RIG_REGION_BYTES,
				     .memory = buffer_of_bytes(rig.outcome.region, 0) };
	rig.region = rig.read_only;
	rig.region.access |= IBV_ACCESS_REMOTE_WRITE;
	rig.region.invalidatable = true;
	mr_add(&rig.region);
	mr_add(&rig.read_only);
	for (unsigned int i = 0; i < RIG_PAGES; i++) {
		rig.pages[i] = (struct page){ .bytes = rig.outcome.pages[i], .references = 1 };
		rig.page_list[RIG_PAGES - 1 - i] = &rig.pages[i];
	}
}

void rig_open(struct line line)
{
	static const struct qp_ops ops = {
		.take_receive = take_receive,
		.received = received,
		.sent = sent,
		.event = event,
		.failed = failed,
	};
	int sockets[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) < 0)
		err(EXIT_FAILURE, "socketpair");
	memset(&rig, 0, sizeof(rig));
	add_memory();
	rig.receives_posted = RIG_RECEIVES;
	rig.qp = qp_create(WIRE_IWARP, &port, IBV_QPT_RC, &rig.pd, &ops, NULL);
	make_ready();
	rig.peer = sockets[1];
	rig.line = line;
	rig.line.socket = sockets[0];
	rig.line.port = &port;
	rig.line.qpn = rig.qp->qpn;
	rig.line.returned = line_returned;
	line_lend(&rig.line);
}

void rig_close(void)
{
	qp_destroy(rig.qp);
	rig_run(0);
	close(rig.peer);
	close(rig.line.socket);
	mr_remove(&rig.region);
	mr_remove(&rig.read_only);
	mr_table_clear(&rig.table);
	for (unsigned int i = 0; i < RIG_PAGES; i++)
		if (rig.pages[i].references != 1)
			errx(EXIT_FAILURE, "page %u is still held", i);
}

static void record(const uint8_t *bytes, size_t length)
{
	struct outcome *outcome = &rig.outcome;

	length = MIN(length, sizeof(outcome->output) - outcome->output_length);
	memcpy(outcome->output + outcome->output_length, bytes, length);
	outcome->output_length += length;
}

void rig_run(uint64_t delay)
{
	static uint8_t bytes[16 * KIB];
	ssize_t length;
	bool worked;

	do {
		/* Long enough for the core to look at its descriptors, short of any time-out. */
		worked = core_step(control_core(), core_now() + delay + 60 * MICROSECOND);
		length = recv(rig.peer, bytes, sizeof(bytes), 0);
		record(bytes, MAX(length, 0));
		delay = 0;
	} while (worked || length > 0);
	if (rig.line_is_back && rig.line.unsent.iov_base) {
		record(rig.line.unsent.iov_base, rig.line.unsent.iov_len);
		free(rig.line.unsent.iov_base);
		rig.line.unsent.iov_base = NULL;
	}
}

void rig_feed(const uint8_t *bytes, size_t length)
{
	send(rig.peer, bytes, length, MSG_NOSIGNAL);
	rig_run(0);
}

uint32_t peer_crc(const uint8_t *bytes, size_t length)
{
	uint32_t crc = UINT32_MAX;

	for (size_t i = 0; i < length; i++) {
		crc ^= bytes[i];
		for (unsigned int bit = 0; bit < CHAR_BIT; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
	}
	return htole32(~crc);
}

static void seal(uint8_t **at, uint8_t *end)
{
	store_be16(*at, end - *at - 2);
	while ((end - *at) % 4)
		*end++ = 0;
	*at = mempcpy(end, &(uint32_t){ peer_crc(*at, end - *at) }, 4);
}

void peer_frame(uint8_t **at, const void *segment, size_t length)
{
	seal(at, mempcpy(*at + 2, segment, length));
}

void peer_tagged(uint8_t **at, uint16_t control, uint32_t key, uint64_t offset, const void *payload,
		 size_t length)
{
	store_be16(*at + 2, control);
	store_be32(*at + 4, key);
	store_be64(*at + 8, offset);
	seal(at, mempcpy(*at + 16, payload, length));
}

void peer_untagged(uint8_t **at, uint16_t control, uint32_t key, uint32_t queue, uint32_t sequence,
		   uint32_t offset, const void *payload, size_t length)
{
	store_be16(*at + 2, control);
	store_be32(*at + 4, key);
	store_be32(*at + 8, queue);
	store_be32(*at + 12, sequence);
	store_be32(*at + 16, offset);
	seal(at, mempcpy(*at + 20, payload, length));
}

void peer_read(uint8_t **at, uint32_t sequence, uint32_t key, uint64_t address, uint32_t length)
{
	uint8_t request[28] = { 0 };

	store_be32(request, PEER_SINK);
	store_be32(request + 12, length);
	store_be32(request + 16, key);
	store_be64(request + 20, address);
	peer_untagged(at, READ | LAST, 0, 1, sequence, 0, request, sizeof(request));
}
