/* The memory that all files' pages share, and who gets it when it is short. */
#pragma once

#include <netinet/in.h>
#include <sys/queue.h>

#include "dataplane/slab.h"

/* Room for the largest write beside the largest read, and what cores hold back. */
#define CACHE_BYTES_MIN (4 * MIB)

struct cache_claim {
	struct page **pages;
	unsigned int count;
	/* False in the answer if the pages did not come in time. */
	bool met;
	const struct in6_addr *writer;
	void (*answered)(struct cache_claim *claim);
	uint64_t deadline;
	TAILQ_ENTRY(cache_claim) link;
};

struct cache_usage {
	size_t pages, free_pages, dirty_pages;
};

/*
 * `bytes` may be 0 for what fits. `clean` is called on any core when dirty pages should be written
 * back. Returns 0, or -1 with an error.
 */
int cache_create(uint64_t bytes, int numa_node, void (*clean)(void));
void cache_destroy(void);
struct cache_usage cache_usage(void);
size_t cache_page_count(void);

/*
 * Takes fresh pages if that needs no waiting, and evicts clean ones for them. `writer` is the
 * client who will dirty them, or NULL for a read. Any core.
 */
bool cache_take(struct page **pages, unsigned int count, const struct in6_addr *writer);
/* Queues a claim that `cache_take` did not meet. It is answered later, on this core. */
void cache_wait(struct cache_claim *claim);

static inline void pages_put(struct page *const *pages, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		page_put(pages[i]);
}

void cache_count_dirty(long more);
/* Any thread: write-back has made room, so waiting claims should look again. */
void cache_cleaned(void);
/* Whether pages should be written back before they are due. */
bool cache_is_short(void);

/* The write verifier (RFC 1813, 3.3.7): new at every start, and whenever dirty bytes are lost. */
uint64_t cache_verifier(void);
void cache_change_verifier(void);
