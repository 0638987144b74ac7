/*
 * Finds clients, sessions and stateids by their 64-bit id, in constant time and with no lock.
 * An id is an index below random bits. What is found stays readable until the end of the turn.
 * Everything but `registry_find` needs the lock table's mutex.
 */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "dataplane/base.h"

/* The first member of whatever is registered. */
struct registered {
	uint64_t id;
	/* Once it is retired: frees it, or returns false to be asked again later. */
	bool (*dispose)(struct registered *entry);
	SLIST_ENTRY(registered) retired;
};

struct registry {
	struct registered *_Atomic *entries;
	uint32_t *spare;
	/* A power of two. */
	uint32_t capacity;
	uint32_t spare_count;
	/* No index from here on has ever been used. */
	uint32_t used;
};

/* The arrays cost memory only as far as they have been used. */
#define REGISTRY(name, size)                                                                       \
	static struct registered *_Atomic name##_entries[size];                                    \
	static uint32_t name##_spare[size];                                                        \
	static struct registry name = { name##_entries, name##_spare, (size), 0, 0 }

static inline void *registry_find(const struct registry *registry, uint64_t id)
{
	struct registered *entry = atomic_load_explicit(
		&registry->entries[id & (registry->capacity - 1)], memory_order_acquire);

	return entry && entry->id == id ? entry : NULL;
}

static inline bool registry_is_full(const struct registry *registry)
{
	return registry->used == registry->capacity && !registry->spare_count;
}

/* Gives `entry` its id and shows it to every core. The registry must not be full. */
void registry_add(struct registry *registry, struct registered *entry);
/* Hides `entry`, and disposes of it once no core can be reading it. */
void registry_retire(struct registry *registry, struct registered *entry,
		     bool (*dispose)(struct registered *));

/* Control core, now and then: starts freeing what has been retired. */
void registries_collect(void);
/* Frees all that has been retired, when no other core is running. */
void registries_drain(void);
