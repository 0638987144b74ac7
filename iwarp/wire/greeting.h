/* MPA's request and reply frames (RFC 5044, 7.1), with the enhanced set-up of RFC 6581. */
#pragma once

#include "dataplane/base.h"

enum {
	GREETING_HEADER_BYTES = 20,
	GREETING_PRIVATE_MAX = 512,
	GREETING_MAX = GREETING_HEADER_BYTES + GREETING_PRIVATE_MAX,
	/* A depth that is left to the applications, as both are without the enhanced set-up. */
	DEPTH_UNSTATED = 0x3fff,
};

/* The empty messages that tell the passive side that it may send, the preferred one first. */
enum ready_form {
	READY_BY_WRITE = 1 << 0,
	READY_BY_READ = 1 << 1,
	READY_BY_SEND = 1 << 2,
	READY_ANY = READY_BY_WRITE | READY_BY_READ | READY_BY_SEND,
};

/* We always ask for CRCs, which turns them on in both directions, and never for markers. */
struct greeting {
	bool is_reply, rejects, wants_markers, enhanced, peer_to_peer;
	uint8_t revision;
	/* `enum ready_form` bits; none without `peer_to_peer`. */
	uint8_t ready_forms;
	/* Its sender's IRD and ORD. */
	uint16_t inbound_depth, outbound_depth;
	uint16_t private_length;
	const uint8_t *private_data;
};

/* From its first GREETING_HEADER_BYTES: its whole size, or 0 if it is not a valid one. */
size_t greeting_size(const uint8_t *frame, bool is_reply);
/* For a whole frame with a valid size. The result points into it. */
struct greeting greeting_decode(const uint8_t *frame);
/* Returns its size. */
size_t greeting_encode(uint8_t frame[GREETING_MAX], const struct greeting *greeting);

/* The answer to `request` from a side with these depths, without private data. */
struct greeting greeting_answer(const struct greeting *request, uint16_t inbound_depth,
				uint16_t outbound_depth);

/* The preferred one of `forms`, or 0. */
static inline enum ready_form best_ready_form(unsigned int forms)
{
	return forms & -forms;
}
