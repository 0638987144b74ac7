/*
 * The cached pages of one file.
 *
 * A page never changes under a reference: a write then replaces it, and the old one lives on for
 * whoever is still sending or storing it. Every call needs `index.lock`, and none blocks.
 */
#pragma once

#include "nfs-offload/cache/index.h"
#include "nfs-offload/cache/ranges.h"

/* The longest run of pages that is read or written at once. */
enum { RUN_PAGES_MAX = 257 };

/* The ranges mean something only while the page is dirty. */
struct cached_page {
	struct page page;
	/* What clients wrote that is not yet in the file. */
	struct ranges written;
	/* The part of that which no write-back has picked up. */
	struct ranges waiting;
};

/* A read from the disk into fresh pages. */
struct fill {
	uint64_t first;
	unsigned int count;
	struct page **pages;
	/* Which pages must be read. The others were cached. */
	bool missing[RUN_PAGES_MAX];
	/* Bytes that it needs have left the cache meanwhile, or the file has shrunk: try again. */
	bool spoiled;
	/* What it reads will do for the read that asked, but is too old to keep. */
	bool outdated;
	/* Some of its pages had dirty bytes when it began, which the read must see. */
	bool completes_partial;
	LIST_ENTRY(fill) link;
};

struct file_cache {
	struct index index;
	size_t dirty_pages;
	/* How often dirty bytes were lost. */
	unsigned int losses;
	LIST_HEAD(, fill) fills;
	/* The page that was last replaced. It is put later, so that no write waits to fetch it. */
	struct page *retired;
	/* For `warm.h`: the latest writes whose payloads are on their way, newest first. */
	struct expected_write {
		uint64_t offset;
		uint32_t length;
	} expected[2];
};

/* A dirty page on its way to the disk, with a reference. */
struct outgoing_page {
	struct page *page;
	uint64_t number;
	struct ranges bytes;
	bool failed;
};

/* References all `count` pages from number `first`, or none if one is missing or partial. */
bool file_cache_get(struct file_cache *file, uint64_t first, unsigned int count,
		    struct page **pages);
/* Whether all `count` pages from number `first` are cached. */
bool file_cache_has(const struct file_cache *file, uint64_t first, unsigned int count);

/*
 * Makes `length` bytes in fresh pages the file's bytes at `offset`, given its present `size`, and
 * takes over the references. Returns 0, or changes nothing and returns -ENOMEM, or -EBUSY if an
 * edge page must be written back first because its dirty bytes are too scattered.
 */
int file_cache_publish(struct file_cache *file, uint64_t offset, uint32_t length,
		       struct page **pages, uint64_t size);

/* Whether a fill is at work on any of these pages. */
bool file_cache_is_filling(const struct file_cache *file, uint64_t first, unsigned int count);
/* Takes a fill with fresh pages, and swaps in those that are cached. */
void file_cache_begin_fill(struct file_cache *file, struct fill *fill);
/*
 * Publishes what was read, beneath any newer bytes. Returns true with the file's current pages in
 * `fill->pages`, or false if it was spoiled. The caller keeps its references either way.
 */
bool file_cache_end_fill(struct file_cache *file, struct fill *fill);
void file_cache_spoil_fills(struct file_cache *file);

/*
 * Hands out up to `room` dirty pages within [*next, end), in order, and advances `*next`. They stay
 * dirty until `file_cache_stored`, which must come before the next call.
 */
size_t file_cache_collect(struct file_cache *file, uint64_t *next, uint64_t end,
			  struct outgoing_page *outgoing, size_t room);
/* Puts their references. The bytes of those that `failed` are forgotten. */
void file_cache_stored(struct file_cache *file, const struct outgoing_page *outgoing, size_t count);
/* Records that acknowledged bytes may be gone, so that clients send them again. */
void file_cache_lose(struct file_cache *file);
/* The offset after the last dirty byte, or 0. */
uint64_t file_cache_dirty_end(const struct file_cache *file);

/* Forgets all that was read from the disk about pages [first, end). Dirty bytes stay. */
void file_cache_invalidate(struct file_cache *file, uint64_t first, uint64_t end);
/* Forgets everything, dirty or not. */
void file_cache_clear(struct file_cache *file);

/* Needs no lock. Drops at least `wanted` clean pages of any files, if it can. Returns how many. */
size_t file_caches_evict(size_t wanted);
