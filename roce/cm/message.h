/* The connection manager's datagrams (IBTA 12.6, 12.11), with the IP addressing of annex A11. */
#pragma once

#include "rdma/cm.h"

enum { MAD_BYTES = 256 };

enum message_type {
	MESSAGE_REQ = 0x10,
	MESSAGE_MRA,
	MESSAGE_REJ,
	MESSAGE_REP,
	MESSAGE_RTU,
	MESSAGE_DREQ,
	MESSAGE_DREP,
	MESSAGE_SIDR_REQ,
	MESSAGE_SIDR_REP,
};

/* What a REJ or MRA answers. */
enum { ANSWERS_REQ, ANSWERS_REP, ANSWERS_OTHER };

/* Each type uses some of the fields. The identifiers are named from the sender's side. */
struct message {
	enum message_type type;
	uint64_t transaction;
	uint32_t sender_id, receiver_id;
	uint64_t service_id, guid;
	/* The first PSN that the sender expects to receive. */
	uint32_t psn;
	/* In a DREQ, the receiver's. */
	uint32_t qpn;
	uint32_t qkey, flow_label;
	uint32_t responder_resources, initiator_depth, retry_count, rnr_retry_count, flow_control,
		srq;
	uint32_t transport, path_mtu, traffic_class, ack_timeout;
	/* For a REJ, MRA or SIDR REP. */
	uint32_t answers, status;
	/* In a request. Only the source has a port; the other is in the service identifier. */
	struct endpoint source;
	struct in6_addr destination;
	uint8_t private_length;
	uint8_t private_data[CM_PRIVATE_DATA_MAX];
};

/* How much private data a message of this type has room for. */
unsigned int message_private_room(enum message_type type);
void message_encode(const struct message *message, uint8_t mad[MAD_BYTES]);
/* Returns false if it is no CM message that we know. */
bool message_decode(struct message *message, const uint8_t mad[MAD_BYTES]);
