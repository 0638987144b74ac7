/* Builds a frame around a payload and puts it on its lane. */
#pragma once

#include "dataplane/lane.h"
#include "dataplane/route.h"
#include "rdma/qp.h"
#include "roce/wire/envelope.h"

struct outgoing {
	uint8_t opcode;
	bool solicited, ack_requested;
	/* Sent before: its pages are checked against their CRCs. */
	bool repeated;
	uint32_t qpn, psn;
	/* `length` bytes of it, from `offset`. */
	const struct buffer *payload;
	uint32_t offset, length;
	/* As many bytes as the opcode has. */
	union {
		uint8_t bytes[32];
		struct reth reth;
		struct atomic_eth atomic;
		struct deth deth;
	} extensions;
};

enum transmit_result {
	TRANSMIT_DONE,
	/* The next hop is not known yet, or no buffer is free: try again soon. */
	TRANSMIT_LATER,
	/* The payload has a bad key, cannot be read, or is a damaged page. */
	TRANSMIT_FAULT,
};

/* Starts to fetch what sending its first packet will read. `transmit` then keeps a packet ahead. */
void transmit_expect(const struct port *port, const struct buffer *payload, uint32_t mtu);

/* `qp` checks the payload's keys, and may be NULL if it has none. */
enum transmit_result transmit(struct lane *lane, const struct qp *qp,
			      const struct envelope *envelope, struct route *route,
			      const struct outgoing *packet);
