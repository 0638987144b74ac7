/*
 * The arena: the memory that a process shares with the daemon, which holds all of its queues.
 * The library lays it out. The daemon checks each place once, and believes nothing that it reads.
 *
 * No ring has a shared index, so the only cache lines that travel are the entries themselves.
 * Entry number n (from 0, wrapping at 2^32) is ready once its first word, the stamp, is n + 1.
 * As on a hardware NIC, a work request's slot is free again when its completion has been polled.
 */
#pragma once

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "rdma/verbs/protocol.h"

#define ARENA_BYTES (UINT64_C(1) << 32)

enum {
	LINE_BYTES = 64,
	WORD_BITS = 64,
	QUEUE_DEPTH_MAX = 32768,
	CQ_DEPTH_MAX = 1 << 22,
	RANGES_MAX = 32,
	/* What follows an entry's header: its ranges, or inline data. */
	PAYLOAD_MAX = RANGES_MAX * sizeof(struct ibv_sge),
};

/* At the start of the arena. */
struct doorbells {
	/* The daemon's core sleeps: whoever clears this writes to the wake-up descriptor. */
	alignas(LINE_BYTES) atomic_uint asleep;
	/* One bit for each word of `qps`, and there one bit for each QP's handle index. */
	alignas(LINE_BYTES) _Atomic uint64_t words[LIMIT_QPS / WORD_BITS / WORD_BITS];
	alignas(LINE_BYTES) _Atomic uint64_t qps[LIMIT_QPS / WORD_BITS];
};

/* Written by the daemon, and seldom. */
struct qp_signals {
	/* The daemon is polling the send ring itself, so a send needs no doorbell. */
	alignas(LINE_BYTES) atomic_uint watched;
	/* A receive needs a doorbell, so that it is flushed. */
	atomic_uint failed;
};

enum cq_arming { ARMED_NOT, ARMED_SOLICITED, ARMED_ANY };

struct cq_signals {
	/* The entries polled so far. The daemon looks only when the ring seems full. */
	alignas(LINE_BYTES) atomic_uint consumed;
	/* enum cq_arming in the upper half; in the lower, `consumed` at the time of arming. */
	alignas(LINE_BYTES) _Atomic uint64_t arming;
	atomic_uint overrun;
};

struct send_entry {
	uint32_t stamp;
	/* enum ibv_wr_opcode and enum ibv_send_flags */
	uint8_t opcode, flags;
	/* Of the ranges that follow or, with IBV_SEND_INLINE, of the bytes. */
	uint16_t count;
	uint64_t id;
	/* In host order. Also the key to invalidate, and a window's new key. */
	uint32_t immediate;
	/* The remote key, or a window's present key. */
	uint32_t key;
	union {
		struct {
			uint64_t address, compare_or_add, swap;
		} remote;
		struct {
			uint32_t ah, qpn, qkey;
		} datagram;
		struct {
			uint64_t start, length;
			uint32_t region_key;
			uint16_t access, type;
		} bind;
	};
	struct ibv_sge ranges[];
};
static_assert(sizeof(struct send_entry) + sizeof(struct ibv_sge) == LINE_BYTES,
	      "a send with one range is one cache line");

struct receive_entry {
	uint32_t stamp;
	uint32_t count;
	uint64_t id;
	struct ibv_sge ranges[];
};

/* As ConnectX devices report it in `ibv_wc.sl`. Without it, UCX drops IPv4 datagrams. */
enum network_header { HEADER_NONE, HEADER_IPV6, HEADER_IPV4 };

struct completion_entry {
	uint32_t stamp;
	/* enum ibv_wc_status, enum ibv_wc_opcode and enum ibv_wc_flags */
	uint8_t status, opcode, flags;
	/* For a datagram: enum network_header. */
	uint8_t header;
	uint64_t id;
	/* The QP's handle. */
	uint32_t qp;
	uint32_t length;
	/* As in `struct ibv_wc`. */
	uint32_t immediate;
	union {
		uint32_t source_qpn;
		/* A send: how many of the QP's sends are now complete. */
		uint32_t sends_done;
	};
};
static_assert(sizeof(struct completion_entry) == LINE_BYTES / 2, "two completions to a line");

/* One end's private view of a ring. */
struct ring {
	uint8_t *entries;
	uint32_t mask, stride;
	/* The number of the entry that this end writes or reads next. */
	uint32_t next;
};

static inline uint32_t ring_depth(const struct ring *ring)
{
	return ring->mask + 1;
}

static inline size_t ring_bytes(const struct ring *ring)
{
	return (size_t)ring_depth(ring) * ring->stride;
}

static inline void *ring_entry(const struct ring *ring, uint32_t number)
{
	return ring->entries + (size_t)(number & ring->mask) * ring->stride;
}

/* Hands the entry to the other end. */
static inline void ring_stamp(const struct ring *ring, uint32_t number)
{
	__atomic_store_n((uint32_t *)ring_entry(ring, number), number + 1, __ATOMIC_RELEASE);
}

/* The entry if it is ready, or NULL. */
static inline void *ring_ready(const struct ring *ring, uint32_t number)
{
	uint32_t *stamp = ring_entry(ring, number);

	return __atomic_load_n(stamp, __ATOMIC_ACQUIRE) == number + 1 ? stamp : NULL;
}
