#include "nfs-offload/cache/warm.h"

#include "dataplane/prefetch.h"

void warm_slot(const struct file_cache *file, uint64_t number)
{
	const struct index_node *leaf = index_find(&file->index, number);

	if (leaf) {
		__builtin_prefetch(leaf, 1);
		__builtin_prefetch(&leaf->pages[index_slot(number)]);
	}
}

static const struct page *page_at(const struct file_cache *file, uint64_t number)
{
	const struct index_node *leaf = index_find(&file->index, number);

	return leaf && leaf->present & index_bit(number) ? &leaf->pages[index_slot(number)]->page
							 : NULL;
}

void warm_descriptor(const struct file_cache *file, uint64_t number)
{
	const struct page *page = page_at(file, number);

	if (page)
		__builtin_prefetch(page, 1);
}

/* Part of a page is written in place. */
static void warm_edge(const struct file_cache *file, uint64_t start, uint64_t end)
{
	const struct page *page =
		start < end && end - start < PAGE_BYTES ? page_at(file, start / PAGE_BYTES) : NULL;

	if (page)
		prefetch_soon(page->bytes + start % PAGE_BYTES, end - start);
}

void warm_for_write(struct file_cache *file, uint64_t offset, uint32_t length)
{
	struct expected_write last = file->expected[0], older = file->expected[1];
	uint64_t end = older.offset + older.length;
	uint64_t head_end = MIN(RTE_ALIGN_CEIL(older.offset, PAGE_BYTES), end);

	file->expected[0] = (struct expected_write){ offset, length };
	file->expected[1] = last;
	warm_slot(file, offset / PAGE_BYTES);
	warm_descriptor(file, last.offset / PAGE_BYTES);
	if (last.offset % PAGE_BYTES + last.length > PAGE_BYTES)
		warm_descriptor(file, (last.offset + last.length - 1) / PAGE_BYTES);
	warm_edge(file, older.offset, head_end);
	warm_edge(file, MAX(RTE_ALIGN_FLOOR(end, PAGE_BYTES), head_end), end);
	prefetch_step();
}
