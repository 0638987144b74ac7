/* A TCP connection past its MPA handshake. The CM owns it, and lends it to a QP. */
#pragma once

#include "iwarp/wire/batch.h"
#include "iwarp/wire/greeting.h"

/* For each step of a handshake, the ready-to-receive message included. */
#define HANDSHAKE_TIME (10 * SECOND)
/* After this, a peer that has sent nothing is not merely slow to get ready. */
#define SILENCE_TIME SECOND

struct line {
	int socket;
	struct endpoint peer;
	struct framing framing;
	bool passive;
	/* What the active side sends first; 0 on a passive side that negotiated none. */
	enum ready_form ready_form;
	/* As in `struct cm_offer`. */
	bool speaks_first;
	/* The Reads that we may have outstanding. */
	uint16_t reads_max;
	/* Stands for the peer's QPN, which iWARP lacks. Only a QP that was given it is served. */
	uint32_t number;

	/* The QP that it is for. */
	const struct port *port;
	uint32_t qpn;
	/* The QP holds bytes of completed requests that the socket had no room for. */
	atomic_bool backed_up;
	/* Runs on the control core when the QP is done with it, or does not take it. */
	void (*returned)(struct task *task);
	struct task task;
	/* What is left to send by then, a Terminate perhaps. The CM frees it. */
	struct iovec unsent;
};

/* Control core. Until `returned`, the CM may only shut the socket down. */
void line_lend(struct line *line);

/* The CM gives this as the RQ PSN, which tells its attributes from those set by hand. */
static inline uint32_t line_seal(uint32_t number)
{
	return ~number & QPN_MASK;
}
