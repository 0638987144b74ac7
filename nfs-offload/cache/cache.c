#include "nfs-offload/cache/cache.h"

#include <inttypes.h>
#include <string.h>

#include "dataplane/core.h"
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/random.h"
#include "dataplane/timer.h"
#include "nfs-offload/cache/file.h"
#include "nfs-offload/cache/share.h"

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

enum answer { MET, NO_SHARE, NO_PAGES };

TAILQ_HEAD(claims, cache_claim);

/* One core's claims. Readers do not queue behind writers, who may be waiting for the disk. */
struct queue {
	struct claims readers, writers;
	/* A claim is waiting for free pages, and not just for its share of the disk. */
	bool out_of_pages;
	struct timer retry;
	/*
	 * Set while the core wants to hear of cleaned pages, and cleared by whoever posts `wake`.
	 */
	struct core *_Atomic listener;
	struct task wake;
	bool listening;
} __rte_cache_aligned;

static struct {
	struct slab *slab;
	size_t pages;
	/* Above this many dirty pages, write-back starts early and writers may have to wait. */
	size_t dirty_high;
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
	shares_reset(cache.pages);
	cache.clean = clean;
	cache.verifier = random_u64();
	memset(cache.queues, 0, sizeof(cache.queues));
	for (unsigned int core = 0; core < CORES_MAX; core++) {
		TAILQ_INIT(&cache.queues[core].readers);
		TAILQ_INIT(&cache.queues[core].writers);
	}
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

static bool take(struct page **pages, unsigned int count)
{
	while (!slab_take(cache.slab, pages, count))
		if (!file_caches_evict(MAX(count, (unsigned int)EVICTION_BATCH)))
			return false;
	return true;
}

/* `promised` pages have just gone to other writers, and are not dirty yet. */
static enum answer take_for_write(struct page **pages, unsigned int count,
				  const struct in6_addr *writer, size_t promised)
{
	size_t dirty = atomic_load_explicit(&cache.dirty, memory_order_relaxed) + promised;

	if (likely(dirty <= cache.dirty_high))
		return take(pages, count) ? MET : NO_PAGES;
	cache.clean();
	if (!share_allows(share_of(writer), dirty))
		return NO_SHARE;
	if (!take(pages, count))
		return NO_PAGES;
	share_charge(share_of(writer), count);
	return MET;
}

bool cache_take(struct page **pages, unsigned int count, const struct in6_addr *writer)
{
	const struct queue *queue = &cache.queues[core_self_index()];

	/* Nobody overtakes a claim that lacks only pages, or they would go as they came free. */
	if (unlikely(!TAILQ_EMPTY(&queue->readers)))
		return false;
	if (!writer)
		return take(pages, count);
	return !queue->out_of_pages && take_for_write(pages, count, writer, 0) == MET;
}

/*
 * Returns false if one lacked pages. Those that lack only their share of the disk are passed over.
 */
static bool answer_claims(struct claims *claims)
{
	struct claims answered = TAILQ_HEAD_INITIALIZER(answered);
	struct cache_claim *claim, *next;
	enum answer answer = MET;
	size_t promised = 0;

	for (claim = TAILQ_FIRST(claims); claim && answer != NO_PAGES; claim = next) {
		next = TAILQ_NEXT(claim, link);
		if (claim->writer)
			answer =
				take_for_write(claim->pages, claim->count, claim->writer, promised);
		else
			answer = take(claim->pages, claim->count) ? MET : NO_PAGES;
		claim->met = answer == MET;
		if (!claim->met && core_now() < claim->deadline)
			continue;
		if (!claim->met)
			count(&nfs_cache_deferrals);
		promised += claim->count;
		TAILQ_REMOVE(claims, claim, link);
		TAILQ_INSERT_TAIL(&answered, claim, link);
	}
	/* Only now, since an answer may add a claim. */
	while ((claim = TAILQ_FIRST(&answered))) {
		TAILQ_REMOVE(&answered, claim, link);
		cache.waiting--;
		claim->answered(claim);
	}
	return answer != NO_PAGES;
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

static void await_pages(struct queue *queue, uint64_t interval)
{
	if (!queue->listening)
		queue->listener = core_self();
	queue->listening = true;
	cache.clean();
	if (!timer_armed(&queue->retry) || core_now() + interval < queue->retry.deadline)
		timer_arm(&queue->retry, interval, retry);
}

static void serve(struct queue *queue)
{
	queue->out_of_pages = !answer_claims(&queue->readers) || !answer_claims(&queue->writers);
	if (TAILQ_EMPTY(&queue->readers) && TAILQ_EMPTY(&queue->writers)) {
		queue->out_of_pages = false;
		timer_cancel(&queue->retry);
	} else {
		await_pages(queue, queue->out_of_pages ? RETRY_INTERVAL : RETRY_INTERVAL_FOR_DISK);
	}
}

void cache_wait(struct cache_claim *claim)
{
	struct queue *queue = &cache.queues[core_self_index()];
	bool for_disk = claim->writer && !share_allows(share_of(claim->writer), cache.dirty);

	count(&nfs_cache_waits);
	claim->deadline = core_now() + PATIENCE;
	TAILQ_INSERT_TAIL(claim->writer ? &queue->writers : &queue->readers, claim, link);
	cache.waiting++;
	queue->out_of_pages |= !for_disk;
	await_pages(queue, for_disk ? RETRY_INTERVAL_FOR_DISK : RETRY_INTERVAL);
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
