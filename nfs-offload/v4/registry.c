#include "nfs-offload/v4/registry.h"

#include "dataplane/cores.h"
#include "dataplane/random.h"
#include "nfs-offload/lock/lock.h"

SLIST_HEAD(entries, registered);

static struct entries retired;
/* Those that `grace` is waiting for. */
static struct entries cooling;
static struct grace grace;

void registry_add(struct registry *registry, struct registered *entry)
{
	uint32_t index =
		registry->spare_count ? registry->spare[--registry->spare_count] : registry->used++;

	entry->id = (random_u64() & -(uint64_t)registry->capacity) | index;
	atomic_store_explicit(&registry->entries[index], entry, memory_order_release);
}

void registry_retire(struct registry *registry, struct registered *entry,
		     bool (*dispose)(struct registered *))
{
	uint32_t index = entry->id & (registry->capacity - 1);

	registry->entries[index] = NULL;
	registry->spare[registry->spare_count++] = index;
	entry->dispose = dispose;
	SLIST_INSERT_HEAD(&retired, entry, retired);
}

static void dispose_of_cooled(void)
{
	while (!SLIST_EMPTY(&cooling)) {
		struct registered *entry = SLIST_FIRST(&cooling);

		SLIST_REMOVE_HEAD(&cooling, retired);
		if (!entry->dispose(entry))
			SLIST_INSERT_HEAD(&retired, entry, retired);
	}
}

static void start_cooling(void)
{
	cooling = retired;
	SLIST_INIT(&retired);
}

static void cooled(struct grace *over __rte_unused)
{
	locks_enter();
	dispose_of_cooled();
	locks_leave();
}

void registries_collect(void)
{
	if (!SLIST_EMPTY(&cooling) || SLIST_EMPTY(&retired))
		return;
	start_cooling();
	grace_wait(&grace, cooled);
}

void registries_drain(void)
{
	/* A client waits for its sessions, which may come after it in the list. */
	for (int pass = 0; pass < 3; pass++) {
		dispose_of_cooled();
		start_cooling();
	}
}
