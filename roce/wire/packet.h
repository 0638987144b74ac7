/* Takes a received frame apart. */
#pragma once

#include "dataplane/address.h"
#include "dataplane/bytes.h"
#include "dataplane/slab.h"
#include "roce/wire/headers.h"

struct rte_mbuf;

/* Points into the frame. */
struct packet {
	const uint8_t *ip, *extensions, *payload, *trailer;
	uint32_t payload_length;
	uint32_t qpn, psn;
	uint16_t traits;
	uint8_t opcode, pad;
	bool ipv6, ack_requested, solicited;
	/* The payload is already where it belongs. */
	bool placed;
	/* The payload's own buffer, if the port split it from the headers. */
	struct rte_mbuf *own_page;
};

enum packet_verdict {
	PACKET_ROCE,
	PACKET_NOT_ROCE,
	PACKET_MALFORMED,
	PACKET_UNSUPPORTED,
	PACKET_WRONG_PKEY
};

enum packet_verdict packet_parse(const uint8_t *frame, size_t length, struct packet *packet);
/* Takes a frame whose payload the port put in a page of its own. Returns false for any other. */
bool packet_parse_split(struct rte_mbuf *frame, struct packet *packet);
/* Whether the ICRC is right. */
bool packet_verify(const struct packet *packet);
/*
 * The same for a payload of whole cache lines, which goes into a fresh page in the same pass, right
 * or wrong. It must fit there at `offset`. Other cores see it after `icrc_finish_streams`.
 */
bool packet_verify_into_page(struct packet *packet, struct page *page, uint32_t offset);

static inline bool packet_met_congestion(const struct packet *packet)
{
	return (packet->ip[1] >> (packet->ipv6 ? 4 : 0) & ECN_CONGESTED) == ECN_CONGESTED;
}

static inline struct in6_addr packet_address(const struct packet *packet, unsigned int which)
{
	struct in6_addr address;

	if (!packet->ipv6)
		return ip_from_v4(packet->ip + 12 + which * sizeof(struct in_addr));
	memcpy(&address, packet->ip + 8 + which * sizeof(address), sizeof(address));
	return address;
}

static inline struct in6_addr packet_source(const struct packet *packet)
{
	return packet_address(packet, 0);
}

static inline struct in6_addr packet_destination(const struct packet *packet)
{
	return packet_address(packet, 1);
}

/* With HAS_IMMEDIATE or HAS_INVALIDATE. */
static inline uint32_t packet_immediate(const struct packet *packet)
{
	return load_be32(packet->payload - sizeof(uint32_t));
}
