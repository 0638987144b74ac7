#include "dataplane/slab.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <rte_eal.h>
#include <rte_malloc.h>
#include <rte_memory.h>

#include "dataplane/cores.h"
#include "dataplane/eal.h"
#include "dataplane/log.h"

/* The EAL's memory may be in pieces, so the slab is too. */
#define CHUNK_BYTES_MAX (64 * MIB)
#define CHUNK_BYTES_MIN (256 * KIB)
/* What the default size leaves to the EAL. */
#define EAL_RESERVE (16 * MIB)

enum { STASH_PAGES_MAX = 1024 };

/* Free pages, the most recently freed last. */
struct page_stack {
	_Alignas(RTE_CACHE_LINE_SIZE) size_t count;
	struct page **pages;
};

struct slab {
	uint8_t *descriptors;
	size_t descriptor_size, page_count;
	/* By page number; NULL where devices use virtual addresses. */
	uint64_t *iovas;
	void **chunks;
	size_t chunk_count;

	/* The control core and the poll cores each keep a stash, which needs no lock. */
	struct page_stack *stashes;
	unsigned int stash_count, stash_capacity;

	pthread_mutex_t lock;
	struct page_stack shared;
};

/* `slab_free_count` reads it from any thread. */
static void set_count(struct page_stack *stack, size_t count)
{
	__atomic_store_n(&stack->count, count, __ATOMIC_RELAXED);
}

static void push_page(struct page_stack *stack, struct page *page)
{
	stack->pages[stack->count] = page;
	set_count(stack, stack->count + 1);
}

static void move_pages(struct page_stack *to, struct page_stack *from, size_t count)
{
	set_count(from, from->count - count);
	memcpy(to->pages + to->count, from->pages + from->count, count * sizeof(struct page *));
	set_count(to, to->count + count);
}

static struct page_stack *own_stash(struct slab *slab)
{
	bool has_one = core_self() && core_self_index() < slab->stash_count;

	return likely(has_one) ? &slab->stashes[core_self_index()] : NULL;
}

/* The stash holds too few: empty it, take from the shared stack, and fill it by half again. */
static bool take_shared(struct slab *slab, struct page_stack *stash, struct page_stack *to,
			size_t count)
{
	pthread_mutex_lock(&slab->lock);
	if (stash)
		move_pages(&slab->shared, stash, stash->count);

	bool enough = slab->shared.count >= count;

	if (enough)
		move_pages(to, &slab->shared, count);
	if (enough && stash)
		move_pages(stash, &slab->shared, MIN(slab->shared.count, slab->stash_capacity / 2));
	pthread_mutex_unlock(&slab->lock);
	return enough;
}

bool slab_take(struct slab *slab, struct page **pages, unsigned int count)
{
	struct page_stack *stash = own_stash(slab), taken = { .pages = pages };

	if (likely(stash && stash->count >= count))
		move_pages(&taken, stash, count);
	else if (!take_shared(slab, stash, &taken, count))
		return false;
	for (unsigned int i = 0; i < count; i++) {
		page_forget_crc(pages[i]);
		atomic_store_explicit(&pages[i]->damaged, false, memory_order_relaxed);
		atomic_store_explicit(&pages[i]->references, 1, memory_order_release);
	}
	return true;
}

void page_free(struct page *page)
{
	struct slab *slab = page->slab;
	struct page_stack *stash = own_stash(slab);

	if (likely(stash && stash->count < slab->stash_capacity)) {
		push_page(stash, page);
		return;
	}
	pthread_mutex_lock(&slab->lock);
	if (stash)
		move_pages(&slab->shared, stash, stash->count / 2);
	push_page(&slab->shared, page);
	pthread_mutex_unlock(&slab->lock);
}

size_t slab_page_count(const struct slab *slab)
{
	return slab->page_count;
}

size_t slab_free_count(const struct slab *slab)
{
	size_t count = __atomic_load_n(&slab->shared.count, __ATOMIC_RELAXED);

	for (unsigned int i = 0; i < slab->stash_count; i++)
		count += __atomic_load_n(&slab->stashes[i].count, __ATOMIC_RELAXED);
	return count;
}

struct page *slab_page(const struct slab *slab, size_t number)
{
	return (struct page *)(slab->descriptors + number * slab->descriptor_size);
}

static uint64_t *iova_entry(const struct page *page)
{
	const struct slab *slab = page->slab;

	return &slab->iovas[((const uint8_t *)page - slab->descriptors) / slab->descriptor_size];
}

uint64_t page_iova(const struct page *page)
{
	return page->slab->iovas ? *iova_entry(page) : (uintptr_t)page->bytes;
}

void page_trade(struct page *page, void **bytes, uint64_t *iova)
{
	void *old_bytes = page->bytes;
	uint64_t old_iova = page_iova(page);

	page->bytes = *bytes;
	if (page->slab->iovas)
		*iova_entry(page) = *iova;
	*bytes = old_bytes;
	*iova = old_iova;
}

static void add_chunk(struct slab *slab, uint8_t *chunk, size_t bytes, size_t *added)
{
	slab->chunks[slab->chunk_count++] = chunk;
	for (size_t offset = 0; offset < bytes; offset += PAGE_BYTES, ++*added) {
		struct page *page = slab_page(slab, *added);

		page->bytes = chunk + offset;
		page->slab = slab;
		if (slab->iovas)
			slab->iovas[*added] = rte_mem_virt2iova(page->bytes);
		/* Pages that are taken together then rise, for the CPU's prefetcher. */
		slab->shared.pages[*added] = page;
	}
	eal_memory_settle_pages(chunk, bytes);
}

static int add_pages(struct slab *slab, int numa_node)
{
	size_t added = 0;

	for (size_t limit = CHUNK_BYTES_MAX; added < slab->page_count;) {
		size_t bytes = MIN(limit, (slab->page_count - added) * PAGE_BYTES);
		uint8_t *chunk = rte_malloc_socket("slab", bytes, PAGE_BYTES, numa_node);

		if (chunk)
			add_chunk(slab, chunk, bytes, &added);
		else if ((limit /= 2) < CHUNK_BYTES_MIN)
			return error_set("the cache needs %zu MiB but the EAL has %zu MiB left: "
					 "lower --cache, "
					 "or give the EAL more (hugepages, or -m with --no-huge)",
					 (size_t)howmany(slab->page_count * PAGE_BYTES, MIB),
					 (size_t)(added * PAGE_BYTES / MIB));
	}
	slab->shared.count = added;
	return 0;
}

/* Zeroed, and on huge pages where the kernel has them, since descriptors are read at random. */
static void *map_descriptors(size_t bytes)
{
	void *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, bytes, MADV_HUGEPAGE);
	return memory;
}

static bool allocate_tables(struct slab *slab)
{
	size_t pages = slab->page_count;
	bool physical = rte_eal_iova_mode() == RTE_IOVA_PA;

	slab->descriptors = map_descriptors(pages * slab->descriptor_size);
	slab->iovas = physical ? calloc(pages, sizeof(uint64_t)) : NULL;
	slab->chunks = calloc(pages * PAGE_BYTES / CHUNK_BYTES_MIN + 1, sizeof(void *));
	slab->shared.pages = calloc(pages + (size_t)slab->stash_count * slab->stash_capacity,
				    sizeof(struct page *));
	slab->stashes =
		aligned_alloc(RTE_CACHE_LINE_SIZE, slab->stash_count * sizeof(*slab->stashes));
	if (!slab->descriptors || (physical && !slab->iovas) || !slab->chunks ||
	    !slab->shared.pages || !slab->stashes)
		return false;
	for (size_t i = 0; i < slab->stash_count; i++)
		slab->stashes[i] = (struct page_stack){ .pages = slab->shared.pages + pages +
								 i * slab->stash_capacity };
	return true;
}

struct slab *slab_create(size_t bytes, size_t descriptor_size, int numa_node)
{
	struct slab *slab = aligned_alloc(_Alignof(struct slab), sizeof(*slab));
	size_t pages = bytes / PAGE_BYTES;
	unsigned int stashes = poll_core_count() + 1;

	if (slab)
		*slab = (struct slab){
			.descriptor_size = descriptor_size,
			.page_count = pages,
			.stash_count = stashes,
			.stash_capacity = MIN(STASH_PAGES_MAX, pages / 8 / stashes),
			.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
		};
	if (!slab || !allocate_tables(slab))
		error_set("cannot describe a cache of %zu MiB (%m): change --cache",
			  (size_t)(bytes / MIB));
	else if (add_pages(slab, numa_node) == 0)
		return slab;
	slab_destroy(slab);
	return NULL;
}

void slab_destroy(struct slab *slab)
{
	if (!slab)
		return;
	for (size_t i = 0; i < slab->chunk_count; i++)
		rte_free(slab->chunks[i]);
	if (slab->descriptors)
		munmap(slab->descriptors, slab->page_count * slab->descriptor_size);
	free(slab->iovas);
	free(slab->chunks);
	free(slab->shared.pages);
	free(slab->stashes);
	free(slab);
}

size_t slab_default_bytes(int numa_node)
{
	size_t available = eal_memory_available(numa_node);

	return RTE_ALIGN_FLOOR(available - MIN(available / 4, EAL_RESERVE), MIB);
}
