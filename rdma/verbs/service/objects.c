/* An application's handles, and the places that it names in its arena. */
#include <stdlib.h>

#include "dataplane/counter.h"
#include "rdma/verbs/service/application.h"

COUNTER(verbs_objects_created, "QPs, regions and other objects that applications have created")
COUNTER(verbs_objects_freed, "Objects of applications that have been freed")

enum { FIRST_TABLE_SIZE = 16 };

static bool grow(struct object_table *table)
{
	uint32_t size = MAX(2 * table->size, FIRST_TABLE_SIZE);
	struct object_slot *slots = reallocarray(table->slots, size, sizeof(*slots));

	if (!slots)
		return false;
	for (uint32_t i = table->size; i < size; i++)
		slots[i] = (struct object_slot){ .handle = i, .next_free = i + 1 };
	table->slots = slots;
	table->size = size;
	return true;
}

void *object_create(struct application *app, enum object_kind kind, size_t size)
{
	struct object_table *table = &app->objects[kind];
	struct object *object = NULL;

	if (!user_charge(app->user, kind, 1))
		return NULL;
	if (table->first_free < table->size || grow(table))
		object = calloc(1, size);
	if (!object) {
		user_refund(app->user, kind, 1);
		return NULL;
	}

	struct object_slot *slot = &table->slots[table->first_free];

	table->first_free = slot->next_free;
	do
		slot->handle += 1U << HANDLE_INDEX_BITS;
	while (slot->handle == 0);
	slot->object = object;
	*object = (struct object){ .app = app, .handle = slot->handle, .kind = kind };
	count(&verbs_objects_created);
	return object;
}

void object_free(struct object *object)
{
	struct object_table *table = &object->app->objects[object->kind];
	uint32_t index = handle_index(object->handle);

	table->slots[index].object = NULL;
	table->slots[index].next_free = table->first_free;
	table->first_free = index;
	user_refund(object->app->user, object->kind, 1);
	count(&verbs_objects_freed);
	free(object);
}

void objects_visit(struct application *app, enum object_kind kind, void (*visit)(struct object *))
{
	const struct object_table *table = &app->objects[kind];

	for (uint32_t i = 0; i < table->size; i++)
		if (table->slots[i].object)
			visit(table->slots[i].object);
}

void *arena_at(const struct application *app, uint64_t offset, uint64_t length)
{
	if (offset % LINE_BYTES != 0 || !range_fits(offset, length, ARENA_BYTES))
		return NULL;
	return app->arena + offset;
}

bool ring_open(struct ring *ring, const struct application *app, const struct ring_place *place,
	       size_t header_bytes, uint32_t depth_max)
{
	if (place->depth > depth_max || place->depth == 0 || !powerof2(place->depth) ||
	    place->stride < header_bytes || place->stride % sizeof(uint64_t) != 0 ||
	    place->stride > roundup(header_bytes + PAYLOAD_MAX, LINE_BYTES))
		return false;
	*ring = (struct ring){ .mask = place->depth - 1, .stride = place->stride };
	ring->entries = arena_at(app, place->offset, ring_bytes(ring));
	return ring->entries != NULL;
}
