#include "rdma/mr.h"

#include <errno.h>
#include <stdlib.h>

#include "dataplane/random.h"

enum { TAG_BITS = 8, TAG_MASK = 0xff, SLOTS_MIN = 16, SLOTS_MAX = 1 << 22 };

enum {
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC
};

/* Keys are drawn until one names a free slot, so no two collide and a lookup is one probe. */
static struct mr **slot_of(const struct mr_table *table, uint32_t key)
{
	return &table->slots[key >> TAG_BITS & table->slot_mask];
}

static int grow(struct mr_table *table)
{
	struct mr_table old = *table;
	uint32_t size = old.slots ? 2 * (old.slot_mask + 1) : SLOTS_MIN;
	struct mr **slots = size <= SLOTS_MAX ? calloc(size, sizeof(struct mr *)) : NULL;

	if (!slots)
		return -ENOMEM;
	table->slots = slots;
	table->slot_mask = size - 1;
	for (uint32_t i = 0; old.slots && i <= old.slot_mask; i++)
		if (old.slots[i])
			*slot_of(table, old.slots[i]->key) = old.slots[i];
	free(old.slots);
	return 0;
}

int mr_add(struct mr *mr)
{
	struct mr_table *table = mr->pd->table;

	if (2 * table->count >= table->slot_mask && grow(table) < 0)
		return -ENOMEM;
	do
		mr->key = random_u32();
	while (*slot_of(table, mr->key) || mr->key >> TAG_BITS == 0);
	*slot_of(table, mr->key) = mr;
	table->count++;
	mr->valid = mr->kind == MR_REGION;
	mr->region = NULL;
	mr->window_count = 0;
	return 0;
}

static void unbind(struct mr *mr)
{
	if (mr->region)
		mr->region->window_count--;
	mr->region = NULL;
	mr->valid = false;
}

void mr_remove(struct mr *mr)
{
	unbind(mr);
	*slot_of(mr->pd->table, mr->key) = NULL;
	mr->pd->table->count--;
}

void mr_renew(struct mr *mr)
{
	mr->key = (mr->key & ~(uint32_t)TAG_MASK) | ((mr->key + 1) & TAG_MASK);
	mr->valid = true;
}

void mr_table_clear(struct mr_table *table)
{
	free(table->slots);
	*table = (struct mr_table){ .trusted = table->trusted };
}

static struct mr *find_with_any_tag(const struct pd *pd, uint32_t key)
{
	struct mr *mr = pd->table->slots ? *slot_of(pd->table, key) : NULL;

	return mr && (mr->key ^ key) <= TAG_MASK && mr->pd == pd ? mr : NULL;
}

static struct mr *find(const struct pd *pd, uint32_t key)
{
	struct mr *mr = find_with_any_tag(pd, key);

	return mr && mr->key == key ? mr : NULL;
}

static bool covers(const struct mr *mr, uint64_t address, uint64_t length)
{
	return address >= mr->start && range_fits(address - mr->start, length, mr->length);
}

static bool serves_qp(const struct mr *mr, uint32_t qpn)
{
	return mr->kind != MR_WINDOW_2 || mr->bound_qpn == qpn;
}

const struct mr *mr_check(const struct pd *pd, uint32_t qpn, uint32_t key, unsigned int access,
			  uint64_t address, uint32_t length)
{
	const struct mr *mr = find(pd, key);

	if (unlikely(!mr || !mr->valid || (access & ~mr->access) || !covers(mr, address, length)))
		return NULL;
	if (unlikely(mr->kind != MR_REGION) && (!(access & REMOTE_ACCESS) || !serves_qp(mr, qpn)))
		return NULL;
	return mr;
}

const struct mr *mr_find_valid(const struct pd *pd, uint32_t qpn, uint32_t key)
{
	const struct mr *mr = find(pd, key);

	return mr && mr->valid && serves_qp(mr, qpn) ? mr : NULL;
}

/* IBTA 10.6.7.2. */
static bool may_bind_to(const struct mr *region, const struct mr_bind *bind)
{
	bool writes = bind->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);

	return region && region->kind == MR_REGION && region->valid &&
	       (region->access & IBV_ACCESS_MW_BIND) &&
	       (!writes || (region->access & IBV_ACCESS_LOCAL_WRITE)) &&
	       covers(region, bind->start, bind->length);
}

bool mr_bind_window(const struct pd *pd, uint32_t qpn, const struct mr_bind *bind)
{
	struct mr *window = find_with_any_tag(pd, bind->window_key),
		  *region = find(pd, bind->region_key);
	bool zero_based = bind->access & IBV_ACCESS_ZERO_BASED;
	bool only_unbinds = bind->kind == MR_WINDOW_1 && bind->length == 0;

	if (!window || window->kind == MR_REGION || window->kind != bind->kind ||
	    (window->kind == MR_WINDOW_2 ? window->valid : zero_based) ||
	    (!only_unbinds && !may_bind_to(region, bind)))
		return false;
	unbind(window);
	window->key = (window->key & ~(uint32_t)TAG_MASK) | (bind->new_key & TAG_MASK);
	if (only_unbinds)
		return true;
	window->access = bind->access & REMOTE_ACCESS;
	window->start = zero_based ? 0 : bind->start;
	window->length = bind->length;
	window->memory = buffer_slice(region->memory, bind->start - region->start, 0);
	window->bound_qpn = qpn;
	window->region = region;
	window->valid = true;
	region->window_count++;
	return true;
}

bool mr_invalidate(const struct pd *pd, uint32_t qpn, uint32_t key)
{
	struct mr *mr = find(pd, key);

	if (!mr || mr->window_count > 0 ||
	    !(mr->kind == MR_WINDOW_2 ? !mr->valid || serves_qp(mr, qpn) : mr->invalidatable))
		return false;
	unbind(mr);
	return true;
}
