#include "iwarp/wire/segment.h"

enum { AT_DDP = 2, AT_RDMAP = 3, AT_KEY = 4, AT_TAGGED_OFFSET = 8 };
enum { AT_QUEUE = 8, AT_SEQUENCE = 12, AT_MESSAGE_OFFSET = 16 };
enum { AT_SINK_OFFSET = 4, AT_READ_LENGTH = 12, AT_SOURCE_KEY = 16, AT_SOURCE_OFFSET = 20 };

enum { DDP_TAGGED = 0x80, DDP_LAST = 0x40, DDP_VERSION_MASK = 0x03, DDP_VERSION = 0x01 };
enum { RDMAP_VERSION_MASK = 0xc0, RDMAP_VERSION = 0x40, RDMAP_OPCODE_MASK = 0x0f };
enum { QUOTES_LENGTH = 0x8000, QUOTES_DDP = 0x4000, QUOTES_RDMAP = 0x2000 };
enum { FAULT_KIND_MASK = 0xff00 };

void segment_encode(uint8_t *to, const struct segment *segment)
{
	bool tagged = opcode_is_tagged(segment->opcode);

	store_be16(to, header_bytes(segment->opcode) - LENGTH_BYTES + segment->length);
	to[AT_DDP] = (tagged ? DDP_TAGGED : 0) | (segment->last ? DDP_LAST : 0) | DDP_VERSION;
	to[AT_RDMAP] = RDMAP_VERSION | segment->opcode;
	store_be32(to + AT_KEY, segment->key);
	if (tagged) {
		store_be64(to + AT_TAGGED_OFFSET, segment->offset);
		return;
	}
	store_be32(to + AT_QUEUE, queue_of(segment->opcode));
	store_be32(to + AT_SEQUENCE, segment->sequence);
	store_be32(to + AT_MESSAGE_OFFSET, segment->offset);
}

/* The size of its header, or 0 if it is too short for one. */
static uint32_t header_in(const uint8_t *fpdu)
{
	uint32_t header = fpdu[AT_DDP] & DDP_TAGGED ? TAGGED_BYTES : UNTAGGED_BYTES;

	return load_be16(fpdu) >= header - LENGTH_BYTES ? header : 0;
}

enum fault segment_decode(struct segment *segment, const uint8_t *fpdu)
{
	uint32_t header = header_in(fpdu);
	bool tagged = header == TAGGED_BYTES;

	if (unlikely(!header))
		return FAULT_MALFORMED;
	if (unlikely((fpdu[AT_DDP] & DDP_VERSION_MASK) != DDP_VERSION))
		return tagged ? FAULT_TAGGED_VERSION : FAULT_UNTAGGED_VERSION;
	if (unlikely(!tagged && load_be32(fpdu + AT_QUEUE) >= DDP_QUEUES))
		return FAULT_QUEUE;
	if (unlikely((fpdu[AT_RDMAP] & RDMAP_VERSION_MASK) != RDMAP_VERSION))
		return FAULT_RDMAP_VERSION;
	*segment = (struct segment){
		.opcode = fpdu[AT_RDMAP] & RDMAP_OPCODE_MASK,
		.last = fpdu[AT_DDP] & DDP_LAST,
		.key = load_be32(fpdu + AT_KEY),
		.sequence = load_be32(fpdu + AT_SEQUENCE),
		.offset = tagged ? load_be64(fpdu + AT_TAGGED_OFFSET)
				 : load_be32(fpdu + AT_MESSAGE_OFFSET),
		.length = LENGTH_BYTES + load_be16(fpdu) - header,
	};
	if (unlikely(segment->opcode > RDMAP_TERMINATE ||
		     opcode_is_tagged(segment->opcode) != tagged ||
		     (!tagged && load_be32(fpdu + AT_QUEUE) != queue_of(segment->opcode))))
		return FAULT_OPCODE;
	return FAULT_NONE;
}

void read_request_encode(uint8_t *to, const struct read_request *request)
{
	store_be32(to, request->sink_key);
	store_be64(to + AT_SINK_OFFSET, request->sink_offset);
	store_be32(to + AT_READ_LENGTH, request->length);
	store_be32(to + AT_SOURCE_KEY, request->source_key);
	store_be64(to + AT_SOURCE_OFFSET, request->source_offset);
}

struct read_request read_request_decode(const uint8_t *from)
{
	return (struct read_request){
		.sink_key = load_be32(from),
		.sink_offset = load_be64(from + AT_SINK_OFFSET),
		.length = load_be32(from + AT_READ_LENGTH),
		.source_key = load_be32(from + AT_SOURCE_KEY),
		.source_offset = load_be64(from + AT_SOURCE_OFFSET),
	};
}

static bool is_read_request(const uint8_t *fpdu)
{
	struct segment segment;

	return segment_decode(&segment, fpdu) == FAULT_NONE &&
	       segment.opcode == RDMAP_READ_REQUEST && segment.length == READ_REQUEST_BYTES;
}

/* RFC 5040, figure 10. */
uint32_t terminate_encode(uint8_t to[TERMINATE_MAX], enum fault fault, const uint8_t *fpdu)
{
	uint32_t quoted = fpdu && fault != FAULT_LOCAL && fault < FAULT_CRC ? header_in(fpdu) : 0;
	bool of_read = quoted && fault_is_protection(fault) && is_read_request(fpdu);

	store_be16(to, fault);
	store_be16(to + 2,
		   (quoted ? QUOTES_LENGTH | QUOTES_DDP : 0) | (of_read ? QUOTES_RDMAP : 0));
	quoted += of_read ? READ_REQUEST_BYTES : 0;
	if (quoted)
		memcpy(to + sizeof(uint32_t), fpdu, quoted);
	return sizeof(uint32_t) + quoted;
}

bool terminate_refuses_read(const uint8_t *terminate, uint32_t length, uint32_t *sequence)
{
	enum fault fault = length >= sizeof(uint32_t) ? load_be16(terminate) : FAULT_LOCAL;
	struct segment quoted;

	if ((fault & FAULT_KIND_MASK) != FAULT_SOURCE_KEY || fault == FAULT_CANNOT_INVALIDATE)
		return false;
	if (!(load_be16(terminate + 2) & QUOTES_DDP))
		return true;
	if (length < sizeof(uint32_t) + UNTAGGED_BYTES ||
	    segment_decode(&quoted, terminate + sizeof(uint32_t)) != FAULT_NONE ||
	    quoted.opcode != RDMAP_READ_REQUEST)
		return false;
	*sequence = quoted.sequence;
	return true;
}

bool fault_is_protection(enum fault fault)
{
	return (fault & FAULT_KIND_MASK) == FAULT_SOURCE_KEY ||
	       ((fault & FAULT_KIND_MASK) == FAULT_SINK_KEY && fault != FAULT_TAGGED_VERSION);
}

const char *fault_text(enum fault fault)
{
	switch (fault) {
	case FAULT_LOCAL:
	case FAULT_MPA_LOCAL:
		return "a local failure";
	case FAULT_SOURCE_KEY:
	case FAULT_CANNOT_INVALIDATE:
		return "an invalid key";
	case FAULT_SINK_KEY:
		return "a key that is invalid or may not be written to";
	case FAULT_NO_BUFFER:
		return "a message with no receive posted, or too many Reads";
	case FAULT_TOO_LONG:
		return "a message too long for its receive";
	case FAULT_SEQUENCE:
	case FAULT_OFFSET:
		return "a segment out of order";
	case FAULT_CRC:
		return "a wrong CRC";
	case FAULT_READ_DEPTH:
	case FAULT_NO_READY_FORM:
		return "terms that cannot be met";
	default:
		return fault_is_protection(fault) ? "an access beyond a region or its rights"
						  : "a malformed or unsupported message";
	}
}
