#include "nfs-offload/cache/file.h"

#include <errno.h>
#include <string.h>

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "nfs-offload/cache/cache.h"

COUNTER(nfs_cache_evicted_pages, "Clean pages dropped to make room")
COUNTER(nfs_cache_damaged_pages, "Pages dropped because they changed in memory")
COUNTER(nfs_cache_merged_bytes, "Bytes copied to join a partial write with the rest of its page")

/* The new state of a page that a write covers only in part. */
struct edge {
	struct ranges written, waiting;
	struct range bytes;
	struct cached_page *old;
	bool partial;
};

static struct cached_page *cached(struct page *page)
{
	return container_of(page, struct cached_page, page);
}

static unsigned int take_lowest(uint64_t *mask)
{
	unsigned int slot = __builtin_ctzll(*mask);

	*mask &= *mask - 1;
	return slot;
}

static void set_dirty(struct file_cache *file, struct index_node *leaf, uint64_t dirty)
{
	if (dirty == leaf->dirty)
		return;
	long more = __builtin_popcountll(dirty) - __builtin_popcountll(leaf->dirty);

	leaf->dirty = dirty;
	file->dirty_pages += more;
	cache_count_dirty(more);
}

static void retire(struct file_cache *file, struct page *page)
{
	if (file->retired)
		page_put(file->retired);
	file->retired = page;
}

/* May free the leaf. */
static void drop(struct file_cache *file, struct index_node *leaf, uint64_t mask)
{
	mask &= leaf->present;
	set_dirty(file, leaf, leaf->dirty & ~mask);
	leaf->present &= ~mask;
	leaf->partial &= ~mask;
	leaf->used &= ~mask;
	while (mask)
		page_put(&leaf->pages[take_lowest(&mask)]->page);
	index_update(leaf);
}

static bool fill_overlaps(const struct fill *fill, uint64_t first, uint64_t end)
{
	return fill->first < end && first < fill->first + fill->count;
}

static void spoil_fills(struct file_cache *file, uint64_t first, uint64_t end)
{
	struct fill *fill;

	LIST_FOREACH(fill, &file->fills, link)
		fill->spoiled |= fill_overlaps(fill, first, end);
}

void file_cache_spoil_fills(struct file_cache *file)
{
	spoil_fills(file, 0, UINT64_MAX);
}

bool file_cache_is_filling(const struct file_cache *file, uint64_t first, unsigned int count)
{
	const struct fill *fill;

	LIST_FOREACH(fill, &file->fills, link)
		if (fill_overlaps(fill, first, first + count))
			return true;
	return false;
}

void file_cache_lose(struct file_cache *file)
{
	file->losses++;
	cache_change_verifier();
}

static bool is_damaged(const struct cached_page *page)
{
	return atomic_load_explicit(&page->page.damaged, memory_order_relaxed);
}

static void drop_damaged(struct file_cache *file, struct index_node *leaf, uint64_t number)
{
	log_event("a cached page changed in memory and was dropped; check this machine's RAM");
	count(&nfs_cache_damaged_pages);
	retire(file, NULL);
	if (leaf->dirty & index_bit(number))
		file_cache_lose(file);
	spoil_fills(file, number, number + 1);
	drop(file, leaf, index_bit(number));
}

/* The leaf of page `number`, if that is cached and undamaged. */
static struct index_node *find_sound(struct file_cache *file, uint64_t number)
{
	struct index_node *leaf = index_find(&file->index, number);

	if (!leaf || !(leaf->present & index_bit(number)))
		return NULL;
	if (likely(!is_damaged(leaf->pages[index_slot(number)])))
		return leaf;
	drop_damaged(file, leaf, number);
	return NULL;
}

/* The leaf of page `number`, if all that it spans of [number, end) is cached in full. */
static struct index_node *find_whole(const struct file_cache *file, uint64_t number, uint64_t end)
{
	struct index_node *leaf = index_find(&file->index, number);

	if (!leaf || index_mask(leaf, number, end) & ~(leaf->present & ~leaf->partial))
		return NULL;
	return leaf;
}

static uint64_t next_leaf(uint64_t number)
{
	return (number | (INDEX_SLOTS - 1)) + 1;
}

bool file_cache_has(const struct file_cache *file, uint64_t first, unsigned int count)
{
	for (uint64_t number = first; number < first + count; number = next_leaf(number))
		if (!find_whole(file, number, first + count))
			return false;
	return true;
}

bool file_cache_get(struct file_cache *file, uint64_t first, unsigned int count,
		    struct page **pages)
{
	struct index_node *leaf = NULL;

	for (unsigned int i = 0; i < count; i++) {
		uint64_t number = first + i;

		if (!leaf || index_slot(number) == 0) {
			leaf = find_whole(file, number, first + count);
			if (!leaf)
				return false;
			leaf->used |= index_mask(leaf, number, first + count);
		}
		struct cached_page *page = leaf->pages[index_slot(number)];

		/* These plain loads miss side by side, which the atomics below cannot. */
		if (unlikely(is_damaged(page))) {
			drop_damaged(file, leaf, number);
			return false;
		}
		pages[i] = &page->page;
	}
	for (unsigned int i = 0; i < count; i++)
		page_get(pages[i]);
	return true;
}

static bool plan_edge(struct file_cache *file, uint64_t number, uint64_t size, struct edge *edge)
{
	struct index_node *leaf = find_sound(file, number);
	uint64_t start = number * PAGE_BYTES;

	if (leaf) {
		edge->old = leaf->pages[index_slot(number)];
		edge->partial = leaf->partial & index_bit(number);
		if (leaf->dirty & index_bit(number)) {
			edge->written = edge->old->written;
			edge->waiting = edge->old->waiting;
		}
	} else {
		/* Bytes past the end of the file are known to be zeros. */
		edge->partial = (edge->bytes.start > 0 && start < size) ||
				(edge->bytes.end < PAGE_BYTES && start + edge->bytes.end < size);
	}
	return ranges_add(&edge->written, edge->bytes) && ranges_add(&edge->waiting, edge->bytes);
}

/* New references come only from the index, whose lock we hold. */
static bool is_unshared(const struct cached_page *page)
{
	return atomic_load_explicit(&page->page.references, memory_order_acquire) == 1;
}

/* Moves the new bytes into the old page, which takes the place of `*page`. */
static void patch_edge(struct page **page, const struct edge *edge)
{
	struct page *old = &edge->old->page;
	size_t length = edge->bytes.end - edge->bytes.start;

	memcpy(old->bytes + edge->bytes.start, (*page)->bytes + edge->bytes.start, length);
	counter_add(&nfs_cache_merged_bytes, length);
	page_forget_crc(old);
	page_put(*page);
	*page = old;
}

static void complete_edge(struct page *page, const struct edge *edge)
{
	size_t head = edge->bytes.start, tail = PAGE_BYTES - edge->bytes.end;

	if (edge->old) {
		memcpy(page->bytes, edge->old->page.bytes, head);
		memcpy(page->bytes + edge->bytes.end, edge->old->page.bytes + edge->bytes.end,
		       tail);
		counter_add(&nfs_cache_merged_bytes, head + tail);
	} else {
		memset(page->bytes, 0, head);
		memset(page->bytes + edge->bytes.end, 0, tail);
	}
	page_forget_crc(page);
}

static void finish_edge(struct page **page, const struct edge *edge)
{
	if (edge->old && is_unshared(edge->old))
		patch_edge(page, edge);
	else
		complete_edge(*page, edge);
}

/* Puts wholly dirty pages in leaves that exist. */
static void install(struct file_cache *file, uint64_t first, uint64_t end, struct page **pages)
{
	for (uint64_t number = first; number < end;) {
		struct index_node *leaf = index_find(&file->index, number);
		uint64_t mask = index_mask(leaf, number, end);
		bool was_dirty = leaf->dirty;

		for (uint64_t old = mask & leaf->present; old;)
			__builtin_prefetch(leaf->pages[take_lowest(&old)], 1);
		for (uint64_t stop = MIN(next_leaf(number), end); number < stop; number++) {
			struct cached_page *page = cached(pages[number - first]);
			struct cached_page *old = leaf->pages[index_slot(number)];

			if (leaf->present & index_bit(number) && old != page)
				retire(file, &old->page);
			page->written = page->waiting = RANGES_WHOLE;
			leaf->pages[index_slot(number)] = page;
		}
		leaf->present |= mask;
		leaf->partial &= ~mask;
		set_dirty(file, leaf, leaf->dirty | mask);
		if (!was_dirty)
			index_update(leaf);
	}
}

static void mark_edge(struct file_cache *file, uint64_t number, const struct edge *edge)
{
	struct index_node *leaf = index_find(&file->index, number);
	struct cached_page *page = leaf->pages[index_slot(number)];

	page->written = edge->written;
	page->waiting = edge->waiting;
	if (edge->partial && !ranges_whole(&edge->written))
		leaf->partial |= index_bit(number);
}

static bool make_leaves(struct file_cache *file, uint64_t first, uint64_t end)
{
	for (uint64_t number = first; number < end; number = next_leaf(number)) {
		if (index_make(&file->index, number))
			continue;
		for (uint64_t made = first; made < number; made = next_leaf(made))
			index_update(index_find(&file->index, made));
		return false;
	}
	return true;
}

static int publish_uneven(struct file_cache *file, uint64_t offset, uint32_t length,
			  struct page **pages, uint64_t size)
{
	uint64_t first = offset / PAGE_BYTES, last = (offset + length - 1) / PAGE_BYTES;
	uint16_t start = offset % PAGE_BYTES, end = offset + length - last * PAGE_BYTES;
	struct edge head = { .bytes = { start, first == last ? end : PAGE_BYTES } };
	struct edge tail = { .bytes = { 0, end } };
	bool has_head = head.bytes.end - start < PAGE_BYTES;
	bool has_tail = first != last && end < PAGE_BYTES;

	if ((has_head && !plan_edge(file, first, size, &head)) ||
	    (has_tail && !plan_edge(file, last, size, &tail)))
		return -EBUSY;
	if (!make_leaves(file, first, last + 1))
		return -ENOMEM;
	if (has_head)
		finish_edge(&pages[0], &head);
	if (has_tail)
		finish_edge(&pages[last - first], &tail);
	install(file, first, last + 1, pages);
	if (has_head)
		mark_edge(file, first, &head);
	if (has_tail)
		mark_edge(file, last, &tail);
	return 0;
}

int file_cache_publish(struct file_cache *file, uint64_t offset, uint32_t length,
		       struct page **pages, uint64_t size)
{
	uint64_t first = offset / PAGE_BYTES, end = first + length / PAGE_BYTES;

	if ((offset | length) % PAGE_BYTES)
		return publish_uneven(file, offset, length, pages, size);
	if (!make_leaves(file, first, end))
		return -ENOMEM;
	install(file, first, end, pages);
	return 0;
}

/* Swaps the cached page for the fill's fresh one, if it is complete. */
static bool use_cached(struct file_cache *file, struct fill *fill, unsigned int i)
{
	struct page *page;

	if (!file_cache_get(file, fill->first + i, 1, &page))
		return false;
	page_put(fill->pages[i]);
	fill->pages[i] = page;
	return true;
}

void file_cache_begin_fill(struct file_cache *file, struct fill *fill)
{
	fill->spoiled = fill->outdated = fill->completes_partial = false;
	for (unsigned int i = 0; i < fill->count; i++) {
		fill->missing[i] = !use_cached(file, fill, i);
		fill->completes_partial |= fill->missing[i] && find_sound(file, fill->first + i);
	}
	LIST_INSERT_HEAD(&file->fills, fill, link);
}

static void overlay(struct cached_page *page, const struct cached_page *newer)
{
	for (unsigned int i = 0; i < ranges_count(&newer->written); i++) {
		struct range range = newer->written.at[i];

		memcpy(page->page.bytes + range.start, newer->page.bytes + range.start,
		       range.end - range.start);
	}
	page->written = newer->written;
	page->waiting = newer->waiting;
}

static void finish_filled(struct file_cache *file, uint64_t number, struct cached_page *page,
			  bool keep)
{
	struct index_node *leaf =
		keep ? index_make(&file->index, number) : index_find(&file->index, number);
	bool partial = leaf && leaf->partial & index_bit(number);

	if (partial)
		overlay(page, leaf->pages[index_slot(number)]);
	if (!leaf || !keep)
		return;
	if (partial)
		page_put(&leaf->pages[index_slot(number)]->page);
	page_get(&page->page);
	leaf->pages[index_slot(number)] = page;
	leaf->present |= index_bit(number);
	leaf->partial &= ~index_bit(number);
	/* Or what was read ahead would be evicted before what has been sent. */
	leaf->used |= index_bit(number);
}

bool file_cache_end_fill(struct file_cache *file, struct fill *fill)
{
	for (unsigned int i = 0; i < fill->count; i++)
		if (fill->missing[i] && !use_cached(file, fill, i) && !fill->spoiled)
			finish_filled(file, fill->first + i, cached(fill->pages[i]),
				      !fill->outdated);
	LIST_REMOVE(fill, link);
	return !fill->spoiled;
}

size_t file_cache_collect(struct file_cache *file, uint64_t *next, uint64_t end,
			  struct outgoing_page *outgoing, size_t room)
{
	size_t taken = 0;

	retire(file, NULL);
	while (taken < room) {
		struct index_node *leaf = index_next(&file->index, *next, true);

		if (!leaf || leaf->first >= end || *next >= end)
			break;
		uint64_t mask = leaf->dirty & index_mask(leaf, *next, end);

		while (mask && taken < room) {
			uint64_t number = leaf->first + take_lowest(&mask);
			struct cached_page *page = leaf->pages[index_slot(number)];

			*next = number + 1;
			if (unlikely(is_damaged(page))) {
				drop_damaged(file, leaf, number);
				leaf = NULL;
				break;
			}
			page_get(&page->page);
			outgoing[taken++] = (struct outgoing_page){ .page = &page->page,
								    .number = number,
								    .bytes = page->waiting };
			page->waiting = RANGES_EMPTY;
		}
		if (leaf && !mask)
			*next = next_leaf(leaf->first);
	}
	return taken;
}

/* The page in the index may be a successor of the one that was stored. */
static void settle(struct file_cache *file, const struct outgoing_page *outgoing)
{
	struct index_node *leaf = index_find(&file->index, outgoing->number);
	uint64_t bit = index_bit(outgoing->number);

	if (!leaf || !(leaf->dirty & bit))
		return;
	struct cached_page *page = leaf->pages[index_slot(outgoing->number)];

	page->written = page->waiting;
	if (outgoing->failed && !ranges_whole(&page->written))
		leaf->partial |= bit;
	if (leaf->partial & bit)
		spoil_fills(file, outgoing->number, outgoing->number + 1);
	if (!ranges_empty(&page->written))
		return;
	if (leaf->partial & bit) {
		drop(file, leaf, bit);
	} else {
		set_dirty(file, leaf, leaf->dirty & ~bit);
		index_update(leaf);
	}
}

void file_cache_stored(struct file_cache *file, const struct outgoing_page *outgoing, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		settle(file, &outgoing[i]);
		page_put(outgoing[i].page);
	}
}

uint64_t file_cache_dirty_end(const struct file_cache *file)
{
	const struct index_node *leaf = index_last_dirty(&file->index);

	if (!leaf)
		return 0;
	unsigned int slot = INDEX_SLOTS - 1 - __builtin_clzll(leaf->dirty);
	const struct ranges *written = &leaf->pages[slot]->written;

	return (leaf->first + slot) * PAGE_BYTES + written->at[ranges_count(written) - 1].end;
}

void file_cache_invalidate(struct file_cache *file, uint64_t first, uint64_t end)
{
	struct index_node *leaf;
	struct fill *fill;

	LIST_FOREACH(fill, &file->fills, link)
		if (fill_overlaps(fill, first, end)) {
			fill->outdated = true;
			fill->spoiled |= fill->completes_partial;
		}
	while (first < end && (leaf = index_next(&file->index, first, false)) &&
	       leaf->first < end) {
		uint64_t mask = index_mask(leaf, first, end);

		for (uint64_t dirty = leaf->dirty & mask; dirty;) {
			unsigned int slot = take_lowest(&dirty);

			if (!ranges_whole(&leaf->pages[slot]->written))
				leaf->partial |= index_bit(slot);
		}
		first = next_leaf(leaf->first);
		drop(file, leaf, mask & ~leaf->dirty);
	}
}

void file_cache_clear(struct file_cache *file)
{
	struct index_node *leaf;

	retire(file, NULL);
	file_cache_spoil_fills(file);
	while ((leaf = index_next(&file->index, 0, false)))
		drop(file, leaf, UINT64_MAX);
}

size_t file_caches_evict(size_t wanted)
{
	size_t dropped = 0;

	/* The first round may only clear the marks. */
	for (size_t visits = 2 * index_leaf_count(); visits && dropped < wanted; visits--) {
		struct index_node *leaf = index_clock_advance();

		if (!leaf)
			continue;
		struct file_cache *file = container_of(leaf->index, struct file_cache, index);
		uint64_t victims = leaf->present & ~leaf->dirty & ~leaf->used;

		leaf->used = 0;
		/*
		 * A page that was stored during a fill must outlast it, or the fill would undo it.
		 */
		if (victims && !file_cache_is_filling(file, leaf->first, INDEX_SLOTS)) {
			dropped += __builtin_popcountll(victims);
			drop(file, leaf, victims);
		}
		pthread_mutex_unlock(&file->index.lock);
	}
	counter_add(&nfs_cache_evicted_pages, dropped);
	return dropped;
}
