/*
 * The bytes of the test file. Each version of each block is a window on one random pattern, which
 * never changes, so writing copies nothing and checking is one comparison. A block's next version
 * always differs from its last, and a misplaced block matches with a chance of 1 in
 * PATTERN_WINDOWS.
 *
 * The blocks of a stripe have neighbouring windows, so one call can fill them all.
 */
#pragma once

#include "rdma/buffer.h"

enum { PATTERN_WINDOWS = 64, STRIPE_BYTES = 64 * 1024 };

extern struct pattern {
	uint8_t *bytes;
	/* The same bytes to send from: slab pages if there is a port. */
	struct buffer memory;
	uint32_t block_size;
	/* A power of two. */
	uint32_t stripe_blocks;
} pattern;

/* Returns 0, or -1 with an error. Call `pattern_destroy` either way. */
int pattern_create(uint32_t block_size, bool in_slab);
void pattern_destroy(void);

static inline uint32_t pattern_place_in_stripe(uint64_t block)
{
	return block & (pattern.stripe_blocks - 1);
}

static inline uint32_t pattern_stripe_size(void)
{
	return pattern.stripe_blocks * pattern.block_size;
}

/* Where a block's bytes start in the pattern. */
static inline uint32_t pattern_offset(uint64_t block, unsigned int version)
{
	uint32_t place = pattern_place_in_stripe(block);
	uint64_t scattered = (block - place) * UINT64_C(0x9e3779b97f4a7c15) >> 58;

	return (uint32_t)((scattered + version) % PATTERN_WINDOWS) * PAGE_BYTES +
	       place * pattern.block_size;
}
