/* QPs with memory and completion lists, for tests of the transport. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "dataplane/counter.h"
#include "rdma/qp.h"
#include "roce/wire/packet.h"
#include "tests/sim/network.h"

enum { PEER_MEMORY = 1 << 20, PEER_QKEY = 0x11111111 };

struct wr_list {
	struct wr *first, **end;
	unsigned int count;
};

struct peer {
	struct core *core;
	struct qp *qp;
	struct mr_table table;
	struct pd pd;
	/* Covers `memory`, with all rights, from address PEER_ADDRESS. */
	struct mr mr;
	uint8_t *memory;
	struct wr_list posted, received, sent;
	bool failed;
	/* A bit for each enum ibv_event_type that was raised. */
	uint32_t events;
};

#define PEER_ADDRESS UINT64_C(0x7000000000)

/* Zeros stand for the usual. */
struct terms {
	enum ibv_qp_type type;
	enum ibv_mtu mtu;
	bool ipv6, no_rnr_retry, no_remote_access;
	uint32_t first_psn;
	uint8_t reads;
};

/* Its memory is random. The caller acts as its core afterwards, as after each call here. */
void peer_open(struct peer *peer, unsigned int port, unsigned int core, enum ibv_qp_type type);
/* Returns what `qp_modify` does. A UD QP needs no `other`. */
int peer_connect(struct peer *peer, const struct peer *other, struct terms terms);
void peer_close(struct peer *peer);

/* `a` is on port 0 and `b` on port 1. Their frames arrive on the other's core. */
extern struct peer a, b;
void pair_open(struct terms terms);
/* Checks that no frame leaked. */
void pair_close(void);

void peer_post(struct peer *peer, struct wr *wr);
void peer_post_receive(struct peer *peer, struct wr *wr, uint32_t offset, uint32_t length);
/* Between `offset` in both peers' memory. */
struct wr request_of(enum ibv_wr_opcode opcode, struct peer *from, const struct peer *to,
		     uint32_t offset, uint32_t length);
/* Posts it, waits for it, and returns its status. */
enum ibv_wc_status peer_run(struct peer *peer, struct wr *wr);

void fill_randomly(uint8_t *bytes, size_t length);
/* For filters. Returns false if it is no RoCE packet. */
bool frame_packet(const struct network_frame *frame, struct packet *packet);
/* Gives a changed frame its ICRC, by a routine of its own that shares no code with ours. */
void frame_reseal(struct network_frame *frame);

/* For cmocka's groups: two ports and two poll cores. */
int two_ports_up(void **state);
int network_down(void **state);
