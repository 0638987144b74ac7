/* A set of bytes within one page. */
#pragma once

#include "dataplane/slab.h"

/* Enough for any pattern of 512-byte sectors. */
enum { RANGES_MAX = 4 };

/* In order, and neither overlapping nor touching. The unused ones come last and are all zeros. */
struct ranges {
	struct range {
		uint16_t start, end;
	} at[RANGES_MAX];
};

#define RANGES_WHOLE ((struct ranges){ .at = { { 0, PAGE_BYTES } } })
#define RANGES_EMPTY ((struct ranges){ 0 })

static inline unsigned int ranges_count(const struct ranges *ranges)
{
	unsigned int count = 0;

	while (count < RANGES_MAX && ranges->at[count].end)
		count++;
	return count;
}

static inline bool ranges_empty(const struct ranges *ranges)
{
	return ranges->at[0].end == 0;
}

static inline bool ranges_whole(const struct ranges *ranges)
{
	return ranges->at[0].end - ranges->at[0].start == PAGE_BYTES;
}

/* Returns false, and changes nothing, if the result would need too many ranges. */
static inline bool ranges_add(struct ranges *ranges, struct range added)
{
	struct range result[RANGES_MAX + 1] = { 0 };
	unsigned int count = ranges_count(ranges), from = 0, to = 0;

	while (from < count && ranges->at[from].end < added.start)
		result[to++] = ranges->at[from++];
	for (; from < count && ranges->at[from].start <= added.end; from++) {
		added.start = MIN(added.start, ranges->at[from].start);
		added.end = MAX(added.end, ranges->at[from].end);
	}
	result[to++] = added;
	while (from < count)
		result[to++] = ranges->at[from++];
	if (to > RANGES_MAX)
		return false;
	for (to = 0; to < RANGES_MAX; to++)
		ranges->at[to] = result[to];
	return true;
}
