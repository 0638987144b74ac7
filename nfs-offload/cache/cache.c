#include "nfs-offload/cache/cache.h"

#include <inttypes.h>
#include <string.h>

#include "dataplane/core.h"
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/random.h"
#include "dataplane/timer.h"
#include "nfs-offload/cache/file.h"

COUNTER(nfs_cache_waits, "Calls that waited for room in the cache")
COUNTER(nfs_cache_deferrals, "Calls told to try again because no room came in time")

/* Pages come back from transports without a word, so waiting claims look again. */
#define RETRY_INTERVAL (100 * MICROSECOND)
/* Write-back does tell, so the core can sleep and leave its CPU to the workers. */
#define RETRY_INTERVAL_FOR_DISK (10 * MILLISECOND)
/*
 * Requests that hold pages while they claim more could otherwise wait for each other for ever.
 * The client is told to send the request again.
 */
#define PATIENCE (20 * SECOND)

enum { EVICTION_BATCH = 64 };

/* One core's claims. Readers do not queue behind writers, who may be waiting for the disk. */
struct queue {
	STAILQ_HEAD(, cache_claim) claims[CACHE_PURPOSES];
	struct timer retry;
	/* Set while the core wants to hear of cleaned pages, and cleared by whoever posts `wake`.
	 */
	struct core *_Atomic listener;
	struct task wake;
	bool listening;
} __rte_cache_aligned;

static struct {
	struct slab *slab;
	size_t pages;
	/* Write-back starts early at the first number of dirty pages; writers wait at the second.
	 */
	size_t dirty_high, dirty_limit;
	void (*clean)(void);
	_Atomic uint64_t verifier;
	atomic_uint waiting;
	_Alignas(RTE_CACHE_LINE_SIZE) atomic_size_t dirty;
	struct queue queues[CORES_MAX];
} cache;

int cache_create(uint64_t bytes, int numa_node, void (*clean)(void))
{
	if (bytes && bytes < CACHE_BYTES_MIN)
		return error_set("a cache of %" PRIu64 " bytes is too small; give --cache %" PRIu64
				 "M or more",
				 bytes, CACHE_BYTES_MIN / MIB);
	if (!bytes)
		bytes = MAX(slab_default_bytes(numa_node), CACHE_BYTES_MIN);
	cache.slab = slab_create(bytes, sizeof(struct cached_page), numa_node);
	if (!cache.slab)
		return -1;
	cache.pages = slab_page_count(cache.slab);
	cache.dirty_high = cache.pages / 8 * 5;
	cache.dirty_limit = cache.pages / 8 * 7;
	cache.clean = clean;
	cache.verifier = random_u64();
	memset(cache.queues, 0, sizeof(cache.queues));
	for (unsigned int core = 0; core < CORES_MAX; core++)
		for (unsigned int purpose = 0; purpose < CACHE_PURPOSES; purpose++)
			STAILQ_INIT(&cache.queues[core].claims[purpose]);
	return 0;
}

void cache_destroy(void)
{
	if (cache.slab)
		slab_destroy(cache.slab);
	cache.slab = NULL;
}

struct cache_usage cache_usage(void)
{
	return (struct cache_usage){ .pages = cache.pages,
				     .free_pages = slab_free_count(cache.slab),
				     .dirty_pages = cache.dirty };
}

size_t cache_page_count(void)
{
	return cache.pages;
}

void cache_count_dirty(long more)
{
	atomic_fetch_add_explicit(&cache.dirty, more, memory_order_relaxed);
}

bool cache_is_short(void)
{
	return cache.dirty > cache.dirty_high || cache.waiting;
}

static bool take(struct page **pages, unsigned int count, enum cache_purpose purpose)
{
	if (purpose == CACHE_FOR_WRITE) {
		size_t dirty = atomic_load_explicit(&cache.dirty, memory_order_relaxed);

		if (dirty > cache.dirty_high)
			cache.clean();
		if (dirty + count > cache.dirty_limit)
			return false;
	}
	while (!slab_take(cache.slab, pages, count))
		if (!file_caches_evict(MAX(count, (unsigned int)EVICTION_BATCH)))
			return false;
	return true;
}

bool cache_take(struct page **pages, unsigned int count, enum cache_purpose purpose)
{
	const struct queue *queue = &cache.queues[core_self_index()];

	/* Nobody overtakes a reader either, or writers would take each page as it came free. */
	return STAILQ_EMPTY(&queue->claims[CACHE_FOR_READ]) &&
	       STAILQ_EMPTY(&queue->claims[purpose]) && take(pages, count, purpose);
}

/* Returns whether none is left. */
static bool answer_claims(struct queue *queue, enum cache_purpose purpose)
{
	struct cache_claim *claim;

	while ((claim = STAILQ_FIRST(&queue->claims[purpose]))) {
		bool met = take(claim->pages, claim->count, purpose);

		if (!met && core_now() < claim->deadline)
			return false;
		if (!met)
			count(&nfs_cache_deferrals);
		STAILQ_REMOVE_HEAD(&queue->claims[purpose], link);
		cache.waiting--;
		claim->answered(claim, met);
	}
	return true;
}

static void serve(struct queue *queue);

static void retry(struct timer *timer)
{
	serve(container_of(timer, struct queue, retry));
}

static void woken(struct task *task)
{
	struct queue *queue = container_of(task, struct queue, wake);

	queue->listening = false;
	serve(queue);
}

static void await_pages(struct queue *queue)
{
	const struct cache_claim *writer = STAILQ_FIRST(&queue->claims[CACHE_FOR_WRITE]);

	if (!queue->listening)
		queue->listener = core_self();
	queue->listening = true;
	cache.clean();

	bool for_disk = STAILQ_EMPTY(&queue->claims[CACHE_FOR_READ]) && writer &&
			cache.dirty + writer->count > cache.dirty_limit;

	timer_arm(&queue->retry, for_disk ? RETRY_INTERVAL_FOR_DISK : RETRY_INTERVAL, retry);
}

static void serve(struct queue *queue)
{
	if (answer_claims(queue, CACHE_FOR_READ))
		answer_claims(queue, CACHE_FOR_WRITE);
	if (STAILQ_EMPTY(&queue->claims[CACHE_FOR_READ]) &&
	    STAILQ_EMPTY(&queue->claims[CACHE_FOR_WRITE]))
		timer_cancel(&queue->retry);
	else
		await_pages(queue);
}

void cache_wait(struct cache_claim *claim)
{
	struct queue *queue = &cache.queues[core_self_index()];
	bool first = STAILQ_EMPTY(&queue->claims[claim->purpose]);

	count(&nfs_cache_waits);
	claim->deadline = core_now() + PATIENCE;
	STAILQ_INSERT_TAIL(&queue->claims[claim->purpose], claim, link);
	cache.waiting++;
	if (first)
		await_pages(queue);
}

void cache_cleaned(void)
{
	for (struct queue *queue = cache.queues; cache.waiting && queue < &cache.queues[CORES_MAX];
	     queue++) {
		struct core *core =
			queue->listener ? atomic_exchange(&queue->listener, NULL) : NULL;

		if (core)
			core_post(core, &queue->wake, woken);
	}
}

uint64_t cache_verifier(void)
{
	return cache.verifier;
}

void cache_change_verifier(void)
{
	cache.verifier++;
}
