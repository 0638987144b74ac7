/* One iWARP QP on a socket pair, and a peer that shares no code with it. Needs the control core. */
#pragma once

#include "iwarp/stream/line.h"

enum {
	RIG_PAGES = 12,
	RIG_PAGES_BYTES = RIG_PAGES * PAGE_BYTES,
	RIG_REGION_BYTES = 2048,
	RIG_REGION_START = 0x10000,
	RIG_RECEIVES = 4,
	RIG_RECEIVE_BYTES = 256,
	RIG_EVENTS_MAX = 256,
};

/* What a test can see of the QP. It holds no pointer, so two runs can be compared. */
struct outcome {
	struct completion {
		uint8_t received, opcode, status, solicited;
		uint32_t length, flags;
	} completions[RIG_EVENTS_MAX];
	uint32_t completion_count, failed;
	/* A bit for each enum ibv_event_type. */
	uint32_t events;
	uint8_t region[RIG_REGION_BYTES];
	uint8_t receives[RIG_RECEIVES][RIG_RECEIVE_BYTES];
	uint8_t pages[RIG_PAGES][PAGE_BYTES];
	/* All that the peer has got, and what the CM would still send it. */
	uint32_t output_length;
	uint8_t output[64 * KIB];
};

extern struct rig {
	struct outcome outcome;
	struct qp *qp;
	struct line line;
	bool line_is_back;
	int peer;
	struct mr_table table;
	struct pd pd;
	/* The same memory: with all rights and invalidatable, and for reading only. */
	struct mr region, read_only;
	/* In another order than their memory. */
	struct page pages[RIG_PAGES], *page_list[RIG_PAGES];
	struct wr receives[RIG_RECEIVES];
	unsigned int receives_posted, receives_taken;
} rig;

/* Uses the terms of `line`. */
void rig_open(struct line line);
void rig_close(void);
/* Runs the core until it is idle, `delay` from now, and collects the output. */
void rig_run(uint64_t delay);
void rig_feed(const uint8_t *bytes, size_t length);

/* The peer's. These append at `*at`. `control` has DDP's byte and RDMAP's. */
uint32_t peer_crc(const uint8_t *bytes, size_t length);
void peer_frame(uint8_t **at, const void *segment, size_t length);
void peer_tagged(uint8_t **at, uint16_t control, uint32_t key, uint64_t offset, const void *payload,
		 size_t length);
void peer_untagged(uint8_t **at, uint16_t control, uint32_t key, uint32_t queue, uint32_t sequence,
		   uint32_t offset, const void *payload, size_t length);
void peer_read(uint8_t **at, uint32_t sequence, uint32_t key, uint64_t address, uint32_t length);

enum {
	LAST = 0x4000,
	WRITE = 0x8140,
	READ = 0x0141,
	RESPONSE = 0x8142,
	SEND = 0x0143,
	SEND_INVALIDATE = 0x0144,
	SEND_SOLICITED = 0x0145,
	TERMINATE = 0x0147,
	PEER_SINK = 0x77,
};
