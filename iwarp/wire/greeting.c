#include "iwarp/wire/greeting.h"

#include "dataplane/bytes.h"

enum { KEY_BYTES = 16, AT_FLAGS = 16, AT_REVISION = 17, AT_LENGTH = 18, ENHANCED_BYTES = 4 };
enum { FLAG_MARKERS = 0x80, FLAG_CRC = 0x40, FLAG_REJECTS = 0x20, FLAG_ENHANCED = 0x10 };
/* Beside the IRD, and beside the ORD. */
enum { PEER_TO_PEER = 0x8000, BY_SEND = 0x4000, BY_WRITE = 0x8000, BY_READ = 0x4000 };

static const char *key_of(bool is_reply)
{
	return is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame";
}

static bool is_enhanced(const uint8_t *frame)
{
	return frame[AT_REVISION] >= 2 && (frame[AT_FLAGS] & FLAG_ENHANCED);
}

size_t greeting_size(const uint8_t *frame, bool is_reply)
{
	uint16_t length = load_be16(frame + AT_LENGTH);

	if (memcmp(frame, key_of(is_reply), KEY_BYTES) != 0 || frame[AT_REVISION] < 1 ||
	    frame[AT_REVISION] > 2 || length > GREETING_PRIVATE_MAX ||
	    (is_enhanced(frame) && length < ENHANCED_BYTES))
		return 0;
	return GREETING_HEADER_BYTES + length;
}

struct greeting greeting_decode(const uint8_t *frame)
{
	struct greeting greeting = {
		.is_reply = memcmp(frame, key_of(true), KEY_BYTES) == 0,
		.rejects = frame[AT_FLAGS] & FLAG_REJECTS,
		.wants_markers = frame[AT_FLAGS] & FLAG_MARKERS,
		.enhanced = is_enhanced(frame),
		.revision = frame[AT_REVISION],
		.inbound_depth = DEPTH_UNSTATED,
		.outbound_depth = DEPTH_UNSTATED,
		.private_length = load_be16(frame + AT_LENGTH),
		.private_data = frame + GREETING_HEADER_BYTES,
	};

	if (!greeting.enhanced)
		return greeting;

	uint16_t inbound = load_be16(greeting.private_data);
	uint16_t outbound = load_be16(greeting.private_data + sizeof(inbound));

	greeting.inbound_depth = inbound & DEPTH_UNSTATED;
	greeting.outbound_depth = outbound & DEPTH_UNSTATED;
	greeting.peer_to_peer = inbound & PEER_TO_PEER;
	if (greeting.peer_to_peer)
		greeting.ready_forms = (outbound & BY_WRITE ? READY_BY_WRITE : 0) |
				       (outbound & BY_READ ? READY_BY_READ : 0) |
				       (inbound & BY_SEND ? READY_BY_SEND : 0);
	greeting.private_data += ENHANCED_BYTES;
	greeting.private_length -= ENHANCED_BYTES;
	return greeting;
}

size_t greeting_encode(uint8_t frame[GREETING_MAX], const struct greeting *greeting)
{
	uint8_t *at = frame + GREETING_HEADER_BYTES, forms = greeting->ready_forms;

	memcpy(frame, key_of(greeting->is_reply), KEY_BYTES);
	frame[AT_FLAGS] = FLAG_CRC | (greeting->rejects ? FLAG_REJECTS : 0) |
			  (greeting->enhanced ? FLAG_ENHANCED : 0);
	frame[AT_REVISION] = greeting->revision;
	if (greeting->enhanced) {
		store_be16(at, greeting->inbound_depth |
				       (greeting->peer_to_peer ? PEER_TO_PEER : 0) |
				       (forms & READY_BY_SEND ? BY_SEND : 0));
		store_be16(at + sizeof(uint16_t), greeting->outbound_depth |
							  (forms & READY_BY_WRITE ? BY_WRITE : 0) |
							  (forms & READY_BY_READ ? BY_READ : 0));
		at += ENHANCED_BYTES;
	}
	if (greeting->private_length)
		at = mempcpy(at, greeting->private_data, greeting->private_length);
	store_be16(frame + AT_LENGTH, at - frame - GREETING_HEADER_BYTES);
	return at - frame;
}

/* RFC 6581, 9.1 and 9.2. One form is chosen, so that we know whether an empty Send is it. */
struct greeting greeting_answer(const struct greeting *request, uint16_t inbound_depth,
				uint16_t outbound_depth)
{
	struct greeting answer = {
		.is_reply = true,
		.enhanced = request->enhanced,
		.peer_to_peer = request->peer_to_peer,
		.revision = request->revision,
		.inbound_depth = inbound_depth,
		.outbound_depth = MIN(outbound_depth, request->inbound_depth),
	};

	if (request->peer_to_peer)
		answer.ready_forms =
			best_ready_form(request->ready_forms ? request->ready_forms : READY_ANY);
	if (answer.ready_forms == READY_BY_READ)
		answer.inbound_depth = MAX(inbound_depth, 1);
	if (request->outbound_depth == DEPTH_UNSTATED)
		answer.inbound_depth = DEPTH_UNSTATED;
	if (request->inbound_depth == DEPTH_UNSTATED)
		answer.outbound_depth = DEPTH_UNSTATED;
	return answer;
}
