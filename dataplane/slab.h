/* Page-aligned memory that ports can send from and disks can read and write directly. */
#pragma once

#include <stdatomic.h>

#include "dataplane/base.h"

enum { PAGE_BYTES = 4096 };

/*
 * Describes one page, and stays a page descriptor for the slab's whole life. The slab's user may
 * embed it first in a larger struct. A page that is being sent must not change.
 */
struct page {
	uint8_t *bytes;
	struct slab *slab;
	atomic_uint references;
	/* Kept by the transport, which sends a page with a known CRC without reading it. */
	atomic_uint crc;
	atomic_bool crc_known;
	/* Set by the transport when the bytes no longer match `crc`. */
	atomic_bool damaged;
};

/*
 * Takes `bytes` of pages from the EAL's memory on `numa_node` (-1: any) and faults them in. Each
 * descriptor has `descriptor_size` bytes, zeroed once. Returns NULL with an error.
 */
struct slab *slab_create(size_t bytes, size_t descriptor_size, int numa_node);
void slab_destroy(struct slab *slab);
/* The size of a slab that leaves the EAL a little room. */
size_t slab_default_bytes(int numa_node);

size_t slab_page_count(const struct slab *slab);
/* Exact when no core is at work. */
size_t slab_free_count(const struct slab *slab);
struct page *slab_page(const struct slab *slab, size_t number);
/* The address that devices use for `page`. */
uint64_t page_iova(const struct page *page);

/*
 * Swaps the memory of a page that nobody else knows for an aligned page of the EAL's, which must
 * last as long as the slab. So must the slab's memory as long as its new user.
 */
void page_trade(struct page *page, void **bytes, uint64_t *iova);

/*
 * Takes `count` pages or none, each with one reference, undefined bytes and no CRC. Any thread.
 * Other cores may hold back a few free pages, never more than an eighth of the slab in all.
 */
bool slab_take(struct slab *slab, struct page **pages, unsigned int count);

void page_free(struct page *page);

static inline void page_get(struct page *page)
{
	atomic_fetch_add_explicit(&page->references, 1, memory_order_relaxed);
}

/* Any thread. The last reference returns the page to its slab. */
static inline void page_put(struct page *page)
{
	if (atomic_fetch_sub_explicit(&page->references, 1, memory_order_acq_rel) == 1)
		page_free(page);
}

static inline void page_keep_crc(struct page *page, uint32_t crc)
{
	atomic_store_explicit(&page->crc, crc, memory_order_relaxed);
	atomic_store_explicit(&page->crc_known, true, memory_order_release);
}

/* Whoever changes the bytes of a page that the transport filled or sent calls this. */
static inline void page_forget_crc(struct page *page)
{
	atomic_store_explicit(&page->crc_known, false, memory_order_relaxed);
}
