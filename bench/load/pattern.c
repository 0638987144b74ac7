#include "bench/load/pattern.h"

#include <stdlib.h>

#include "dataplane/log.h"
#include "dataplane/random.h"
#include "nfs-offload/rpc/spans.h"

struct pattern pattern;

static struct slab *slab;
static struct page **pages;

static int copy_to_slab(uint32_t length)
{
	unsigned int page_count = length / PAGE_BYTES;

	slab = slab_create(length, sizeof(struct page), -1);
	if (!slab)
		return -1;
	pages = calloc(page_count, sizeof(*pages));
	if (!pages || !slab_take(slab, pages, page_count))
		return error_set("no memory for the data to write");
	pattern.memory = buffer_of_pages(pages, 0, length);
	buffer_fill(pattern.memory, pattern.bytes);
	return 0;
}

int pattern_create(uint32_t block_size, bool in_slab)
{
	uint8_t seed[randombytes_SEEDBYTES];
	uint32_t length;

	pattern.block_size = block_size;
	pattern.stripe_blocks = rte_align32prevpow2(MAX(STRIPE_BYTES / block_size, 1));
	length = roundup(pattern_stripe_size(), PAGE_BYTES) + PATTERN_WINDOWS * PAGE_BYTES;
	pattern.bytes = aligned_alloc(PAGE_BYTES, length);
	if (!pattern.bytes)
		return error_set("no memory for the data to write");
	/* New for each run, so that what an earlier run left cannot pass. */
	randombytes_buf(seed, sizeof(seed));
	randombytes_buf_deterministic(pattern.bytes, length, seed);
	pattern.memory = buffer_of_bytes(pattern.bytes, length);
	return in_slab ? copy_to_slab(length) : 0;
}

void pattern_destroy(void)
{
	slab_destroy(slab);
	free(pages);
	free(pattern.bytes);
}
