/*
 * An FPDU (RFC 5044, 4.1) and the DDP segment in it (RFC 5041, 4; RFC 5040, 4):
 * a length, a tagged or untagged header, the payload, padding to four bytes, and a CRC-32C.
 */
#pragma once

#include <isa-l/crc.h>

#include "dataplane/base.h"
#include "dataplane/bytes.h"

enum {
	LENGTH_BYTES = 2,
	/* Both include the length. */
	TAGGED_BYTES = 16,
	UNTAGGED_BYTES = 20,
	CRC_BYTES = 4,
	FPDU_MAX = LENGTH_BYTES + UINT16_MAX + 3 + CRC_BYTES,
	READ_REQUEST_BYTES = 28,
	TERMINATE_MAX = 4 + UNTAGGED_BYTES + READ_REQUEST_BYTES,
};

enum rdmap_opcode {
	RDMAP_WRITE,
	RDMAP_READ_REQUEST,
	RDMAP_READ_RESPONSE,
	RDMAP_SEND,
	RDMAP_SEND_INVALIDATE,
	RDMAP_SEND_SOLICITED,
	RDMAP_SEND_SOLICITED_INVALIDATE,
	RDMAP_TERMINATE,
};

enum ddp_queue { QUEUE_SEND, QUEUE_READ, QUEUE_TERMINATE, DDP_QUEUES };

/* Layer, type and code, as in a Terminate (RFC 5040, 4.8; RFC 5041, 7.2; RFC 6581, 8). */
enum fault {
	FAULT_NONE = -1,
	FAULT_LOCAL = 0x0000,
	FAULT_SOURCE_KEY = 0x0100,
	FAULT_SOURCE_BOUNDS = 0x0101,
	FAULT_RIGHTS = 0x0102,
	FAULT_SOURCE_WRAP = 0x0104,
	FAULT_CANNOT_INVALIDATE = 0x0109,
	FAULT_RDMAP_VERSION = 0x0205,
	FAULT_OPCODE = 0x0206,
	FAULT_MALFORMED = 0x0207,
	FAULT_SINK_KEY = 0x1100,
	FAULT_SINK_BOUNDS = 0x1101,
	FAULT_SINK_WRAP = 0x1103,
	FAULT_TAGGED_VERSION = 0x1104,
	FAULT_QUEUE = 0x1201,
	FAULT_NO_BUFFER = 0x1202,
	FAULT_SEQUENCE = 0x1203,
	FAULT_OFFSET = 0x1204,
	FAULT_TOO_LONG = 0x1205,
	FAULT_UNTAGGED_VERSION = 0x1206,
	FAULT_CRC = 0x2002,
	FAULT_MPA_LOCAL = 0x2005,
	FAULT_READ_DEPTH = 0x2006,
	FAULT_NO_READY_FORM = 0x2007,
};

struct segment {
	enum rdmap_opcode opcode;
	bool last;
	/* The STag of a tagged segment, or the one that a Send invalidates. */
	uint32_t key;
	/* The MSN of an untagged segment. */
	uint32_t sequence;
	/* The tagged offset, or the offset in an untagged message. */
	uint64_t offset;
	/* Of the payload. */
	uint32_t length;
};

struct read_request {
	uint32_t sink_key, source_key;
	uint64_t sink_offset, source_offset;
	uint32_t length;
};

static inline bool opcode_is_tagged(enum rdmap_opcode opcode)
{
	return opcode == RDMAP_WRITE || opcode == RDMAP_READ_RESPONSE;
}

static inline uint32_t header_bytes(enum rdmap_opcode opcode)
{
	return opcode_is_tagged(opcode) ? TAGGED_BYTES : UNTAGGED_BYTES;
}

/* For an untagged opcode. */
static inline enum ddp_queue queue_of(enum rdmap_opcode opcode)
{
	return opcode == RDMAP_READ_REQUEST ? QUEUE_READ
	       : opcode == RDMAP_TERMINATE  ? QUEUE_TERMINATE
					    : QUEUE_SEND;
}

static inline uint32_t padding_for(uint32_t length)
{
	return -length % sizeof(uint32_t);
}

/* From its first LENGTH_BYTES. */
static inline uint32_t fpdu_size(const uint8_t *fpdu)
{
	return RTE_ALIGN_CEIL(LENGTH_BYTES + load_be16(fpdu), sizeof(uint32_t)) + CRC_BYTES;
}

#define CRC_START UINT32_MAX

static inline uint32_t crc_add(uint32_t crc, const void *bytes, size_t length)
{
	return length ? crc32_iscsi((unsigned char *)bytes, (int)length, crc) : crc;
}

static inline void crc_store(uint8_t *to, uint32_t crc)
{
	memcpy(to, &(uint32_t){ htole32(~crc) }, CRC_BYTES);
}

static inline bool crc_matches(const uint8_t *stored, uint32_t crc)
{
	return memcmp(stored, &(uint32_t){ htole32(~crc) }, CRC_BYTES) == 0;
}

/* Writes `header_bytes`. */
void segment_encode(uint8_t *to, const struct segment *segment);
/* Reads no more than `fpdu_size` or UNTAGGED_BYTES. */
enum fault segment_decode(struct segment *segment, const uint8_t *fpdu);

void read_request_encode(uint8_t *to, const struct read_request *request);
struct read_request read_request_decode(const uint8_t *from);

/* A Terminate's payload, which quotes `fpdu` if there is one. Returns its length. */
uint32_t terminate_encode(uint8_t to[TERMINATE_MAX], enum fault fault, const uint8_t *fpdu);
/* Whether a Terminate's payload denies a Read its source. Sets `sequence` if it says which. */
bool terminate_refuses_read(const uint8_t *terminate, uint32_t length, uint32_t *sequence);
/* Also for the faults that only a peer reports. */
const char *fault_text(enum fault fault);
bool fault_is_protection(enum fault fault);
