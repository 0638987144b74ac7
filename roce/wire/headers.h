/*
 * RoCEv2's headers and opcodes (IBTA vol. 1, chapter 9 and annex A17). All fields are big-endian.
 */
#pragma once

#include <assert.h>

#include "rdma/path.h"

enum {
	IPV4_BYTES = 20,
	IPV6_BYTES = 40,
	UDP_BYTES = 8,
	ICRC_BYTES = 4,
	/* What a UD receive buffer starts with. */
	GRH_BYTES = 40,
	EXTENSIONS_MAX = 28,
	PAYLOAD_MAX = 4096,

	/* The low bits of the traffic class (RFC 3168). */
	ECN_CAPABLE = 2,
	ECN_CONGESTED = 3,

	PSN_MASK = 0xffffff,
	PKEY_DEFAULT = 0xffff,
	PKEY_FULL_MEMBER = 0x8000,
};

/* Base Transport Header. */
struct bth {
	uint8_t opcode;
	uint8_t flags;
	uint16_t pkey;
	uint32_t qpn;
	uint32_t psn;
} __attribute__((packed));

enum { BTH_SOLICITED = 0x80, BTH_MIGRATED = 0x40, BTH_PAD_SHIFT = 4, BTH_VERSION_MASK = 0x0f };
/* The BECN bit, which shares a word with the QPN. */
#define BTH_CONGESTED UINT32_C(0x40000000)
#define BTH_ACK_REQUEST UINT32_C(0x80000000)

/* RDMA Extended Transport Header. */
struct reth {
	uint64_t address;
	uint32_t key;
	uint32_t length;
} __attribute__((packed));

struct atomic_eth {
	uint64_t address;
	uint32_t key;
	uint64_t swap_or_add;
	uint64_t compare;
} __attribute__((packed));

/* Datagram Extended Transport Header. */
struct deth {
	uint32_t qkey;
	uint32_t source_qpn;
} __attribute__((packed));

static_assert(sizeof(struct bth) == 12 && sizeof(struct reth) == 16 && sizeof(struct deth) == 8 &&
		      sizeof(struct atomic_eth) == EXTENSIONS_MAX,
	      "header sizes");

/* The first byte of an ACK Extended Transport Header; the other three count messages. */
enum syndrome {
	SYNDROME_KIND_MASK = 0xe0,
	SYNDROME_KIND_ACK = 0x00,
	SYNDROME_KIND_RNR = 0x20,
	/* An ACK that carries no credit count. */
	SYNDROME_ACK = 0x1f,
	SYNDROME_SEQUENCE_ERROR = 0x60,
	SYNDROME_INVALID_REQUEST = 0x61,
	SYNDROME_ACCESS_ERROR = 0x62,
	SYNDROME_OPERATION_ERROR = 0x63,
};

/* An opcode is a service plus an operation. */
enum opcode {
	SERVICE_MASK = 0xe0,
	SERVICE_RC = 0x00,
	SERVICE_UC = 0x20,
	SERVICE_UD = 0x60,

	OP_SEND_FIRST = 0x00,
	OP_SEND_MIDDLE,
	OP_SEND_LAST,
	OP_SEND_LAST_IMMEDIATE,
	OP_SEND_ONLY,
	OP_SEND_ONLY_IMMEDIATE,
	OP_WRITE_FIRST,
	OP_WRITE_MIDDLE,
	OP_WRITE_LAST,
	OP_WRITE_LAST_IMMEDIATE,
	OP_WRITE_ONLY,
	OP_WRITE_ONLY_IMMEDIATE,
	OP_READ_REQUEST,
	OP_READ_RESPONSE_FIRST,
	OP_READ_RESPONSE_MIDDLE,
	OP_READ_RESPONSE_LAST,
	OP_READ_RESPONSE_ONLY,
	OP_ACKNOWLEDGE,
	OP_ATOMIC_ACKNOWLEDGE,
	OP_COMPARE_SWAP,
	OP_FETCH_ADD,
	OP_SEND_LAST_INVALIDATE = 0x16,
	OP_SEND_ONLY_INVALIDATE,

	/* Of no service (A17.9.3). */
	OP_CONGESTION_NOTICE = 0x81,
};

enum trait {
	IS_SEND = 1 << 0,
	IS_WRITE = 1 << 1,
	IS_READ = 1 << 2,
	IS_ATOMIC = 1 << 3,
	/* From the responder; with IS_READ or IS_ATOMIC, it carries their result. */
	IS_RESPONSE = 1 << 4,
	STARTS = 1 << 5,
	ENDS = 1 << 6,
	HAS_PAYLOAD = 1 << 7,
	HAS_AETH = 1 << 8,
	/* Either is the last four bytes of the extension headers. */
	HAS_IMMEDIATE = 1 << 9,
	HAS_INVALIDATE = 1 << 10,
	IS_NOTICE = 1 << 11,
};

struct operation {
	/* 0: not supported. */
	uint16_t traits;
	/* The bytes between the BTH and the payload. */
	uint8_t extension_bytes;
};

/* By opcode. It covers every byte value, so a lookup cannot overrun. */
extern const struct operation operations[UINT8_MAX + 1];

static inline uint32_t psn_add(uint32_t psn, uint32_t count)
{
	return (psn + count) & PSN_MASK;
}

/* How far `psn` is ahead of `base`; negative if it is behind. */
static inline int32_t psn_distance(uint32_t psn, uint32_t base)
{
	return (int32_t)((psn - base) << 8) >> 8;
}
