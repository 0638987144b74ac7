/*
 * A QP's state on RoCE, and how the files of this folder call each other.
 *
 *   receive.c    checks each frame and finds its QP, then passes it to
 *   responder.c  for requests, datagram.c for UD, or completer.c for acknowledgements.
 *   scheduler.c  gives each QP with something to send its turn, in
 *   answer.c     for acknowledgements and Read responses, and requester.c for posted work.
 *   recovery.c   decides what to send again and how much may be in flight, congestion.c how fast.
 */
#pragma once

#include "dataplane/timer.h"
#include "rdma/place.h"
#include "rdma/request.h"
#include "roce/transport/congestion.h"
#include "roce/transport/holding.h"
#include "roce/transport/transmit.h"
#include "roce/wire/packet.h"

/* The posted requests form one list: sent ones from `oldest`, unsent ones from `current`. */
struct requester {
	struct wr *oldest, *current, **end;
	/* unacknowledged <= next <= highest. They differ from `highest` after going back. */
	uint32_t unacknowledged, next, highest;
	/* Reads and atomics that were sent and are not complete. */
	uint32_t reads_in_flight;
	/* How many PSNs from `unacknowledged` on are to be sent again, out of turn. */
	uint32_t repairs;
	/* Complete requests that are not handed back yet. */
	uint32_t finished_count;
	struct wr *finished;
	bool streamed_pages;
	struct holding early_responses;
};

struct recovery {
	/* PSNs that may be unacknowledged, and where its fast growth ends. */
	uint32_t window, threshold, growth;
	/* The one packet whose round trip is being measured; 0 for none. */
	uint32_t timed_psn;
	uint64_t timed_since;
	uint64_t round_trip, round_trip_variation;
	/* The present wait for an acknowledgement, and those since the last progress. */
	uint64_t deadline, timeout, waited;
	/* Until `deadline`, after an RNR NAK. */
	bool paused;
	/* Until all that was in flight at a loss is acknowledged; and ever since the first loss. */
	bool recovering, lossy;
	uint8_t rnr_retries;
	uint32_t recovery_end;
	/* What is before this was sent again, at that time. */
	uint32_t resent_end;
	uint64_t resent_at;
	struct timer timer;
};

/* A Read or atomic, remembered so that it can be answered again. */
struct answer {
	/* The PSNs that it took when it was new. */
	uint32_t first_psn, end_psn;
	/* What is left to send, while it is pending. */
	uint32_t psn, key, length;
	/* For an atomic, the value that it found. */
	uint64_t address;
	bool atomic, pending, started, repeated;
};

struct responder {
	uint32_t expected, message_count;
	/* IS_SEND or IS_WRITE in the middle of a message, else 0. */
	uint16_t in_message;
	/* The syndrome to send, or 0. */
	uint8_t due;
	/* A NAK for `expected` went out, so later packets are dropped in silence. */
	bool gap_reported;
	/* A fatal NAK is due, and then the error state. */
	bool refusing;
	bool heard, notice_due;
	struct holding early_requests;
	uint32_t last_stray_psn;
	/* The message in progress. */
	struct wr *receive;
	uint32_t offset, write_length, write_key;
	uint64_t write_address;
	/* A ring, made on first use. From `answer_next` to `answer_count` they may be pending. */
	struct answer *answers;
	uint32_t answer_mask, answer_next, answer_count;
	/* Part of a Read that the peer asked for again. It goes first. */
	struct answer patch;
};

struct transport {
	struct qp qp;
	uint32_t peer_qpn;
	uint16_t mtu;
	uint8_t mtu_shift, service;
	uint8_t access, reads_max, timeout_code;
	bool scheduled, failure_reported;
	/* Set from any core, when a service of the daemon takes over our peer. */
	atomic_bool displaced;
	TAILQ_ENTRY(transport) ready_link;

	struct requester requester;
	struct responder responder;
	struct envelope envelope;
	struct path path;
	struct recovery recovery;
	struct congestion congestion;

	/* Waits for a next hop, a free frame or the pacing. */
	struct timer stall;
	bool claimed, in_group, probing;
	LIST_ENTRY(transport) claim_link;
	struct wr probe;
	/* As they were set; the fields above repeat what the data path needs. */
	struct ibv_qp_attr attributes;
};

static inline struct transport *transport_of(const struct qp *qp)
{
	return container_of(qp, struct transport, qp);
}

static inline uint32_t packets_for(const struct transport *self, uint32_t length)
{
	return length ? (uint32_t)(((uint64_t)length + self->mtu - 1) >> self->mtu_shift) : 1;
}

/* For a verified packet. */
static inline bool place_payload(const struct qp *qp, const struct buffer *to, uint32_t offset,
				 const struct packet *packet)
{
	return packet->placed ||
	       place_bytes(qp, to, offset, packet->payload, packet->payload_length);
}

/* To the peer, unless the pacing holds the payload back. */
static inline enum transmit_result send_to_peer(struct transport *self, struct lane *lane,
						const struct outgoing *packet)
{
	if (unlikely(congestion_paces(&self->congestion)) && packet->length > 0 &&
	    !congestion_admits(&self->congestion, packet->length))
		return TRANSMIT_LATER;
	return transmit(lane, &self->qp, &self->envelope, self->path.route, packet);
}

/* A turn is a burst of short packets, or fewer long ones. */
enum { TURN_QUOTA = BURST, LONG_PACKET_BYTES = 1024 };

static inline int turn_cost(uint32_t bytes)
{
	return 1 + (int)(bytes / LONG_PACKET_BYTES);
}

/* Why a QP stopped sending in its turn. */
enum turn_end { TURN_IDLE, TURN_USED_UP, TURN_STALLED };

/* scheduler.c */
void schedule_now(struct transport *self);
void unschedule(struct transport *self);
void schedulers_start(void);

static inline void schedule(struct transport *self)
{
	if (!self->scheduled)
		schedule_now(self);
}

/* requester.c */
void requester_post(struct qp *qp, struct wr *wr);
/* Sends an empty Write that completes in silence. */
void requester_probe(struct qp *qp);
enum turn_end requester_send(struct transport *self, struct lane *lane);
/* Ends the oldest request. Any status but success fails the QP. */
void requester_finish(struct transport *self, enum ibv_wc_status status);
/* Hands the finished requests back. Nothing may be posted between the two. */
void requester_hand_back(struct transport *self);

static inline void requester_complete(struct transport *self, enum ibv_wc_status status)
{
	requester_finish(self, status);
	requester_hand_back(self);
}

/* completer.c */
/* Readies the CPU for responses into these slab pages. */
void completer_expect(const struct buffer *into);
/* The slab page that a full packet belongs in, at `*within`, if it is intact; or NULL. */
struct page *completer_page_for(const struct transport *self, const struct packet *packet,
				uint32_t *within);
/* Only finishes requests. */
void completer_receive(struct transport *self, const struct packet *packet);

/* recovery.c */
void recovery_start(struct transport *self);
void recovery_note_sent(struct transport *self, const struct outgoing *packet);
void recovery_note_progress(struct transport *self, uint32_t acknowledged);
/* `count` PSNs from the oldest unacknowledged one on are missing, at the peer or here. */
void recovery_note_gap(struct transport *self, uint32_t count);
/* The peer has answered, and has not reported a gap. */
void recovery_note_no_gap(struct transport *self);
void recovery_note_not_ready(struct transport *self, uint8_t delay_code);
/* After a move to another core. */
void recovery_resume(struct transport *self);

/* responder.c */
void responder_receive(struct transport *self, const struct packet *packet);
void responder_complete(struct transport *self, enum ibv_wc_status status);
/* Completes the receive in hand with what the message's last packet says. */
void responder_deliver(struct transport *self, const struct packet *packet,
		       enum ibv_wc_opcode opcode);
void responder_refuse(struct transport *self, enum syndrome syndrome);

/* answer.c */
/* Returns SYNDROME_ACK, a fatal syndrome, or 0 to drop the packet. */
enum syndrome answer_accept(struct transport *self, const struct packet *packet);
void answer_again(struct transport *self, const struct packet *packet);
/* Sends the acknowledgement that is due, now if it need not wait for responses or room. */
void answer_promptly(struct transport *self);
enum turn_end answers_send(struct transport *self, struct lane *lane);

/* datagram.c */
void datagram_receive(struct transport *self, const struct packet *packet);

/* multicast.c */
void multicast_receive(struct port *port, const struct packet *packet);
int multicast_join(struct qp *qp, const struct in6_addr *address);
int multicast_leave(struct qp *qp, const struct in6_addr *address);

/* attributes.c */
int transport_modify(struct qp *qp, const struct ibv_qp_attr *given, int mask,
		     const struct path *path);
void transport_query(const struct qp *qp, struct ibv_qp_attr *attributes);
void transport_apply_attributes(struct transport *self);

/* lifecycle.c */
void transport_flush(struct transport *self);
extern const struct qp_wire roce_qps;
