#include "nfs-offload/fs/memo.h"

#include <stdlib.h>

/* A change through a mapping, or a new link in another folder, goes unseen for this long. */
#define LIFETIME SECOND

enum { MEMOS_PER_CORE = 32, ENTRIES_MAX = 2048, TYPICAL_NAME_BYTES = 48 };

static struct memo *memos[CORES_MAX][MEMOS_PER_CORE];
static LIST_HEAD(, memo) taken[CORES_MAX];

static struct memo *note_taken(struct memo *memo)
{
	LIST_INSERT_HEAD(&taken[core_self_index()], memo, taken_link);
	return memo;
}

bool memo_is_taken(const struct memo_key *key)
{
	const struct memo *memo;

	LIST_FOREACH(memo, &taken[core_self_index()], taken_link)
		if (memcmp(&memo->key, key, sizeof(*key)) == 0)
			return true;
	return false;
}

struct memo *memo_take(const struct memo_key *key)
{
	struct memo **slots = memos[core_self_index()];

	for (unsigned int i = 0; i < MEMOS_PER_CORE; i++) {
		struct memo *memo = slots[i];

		if (memo && core_now() < memo->expires &&
		    memcmp(&memo->key, key, sizeof(*key)) == 0) {
			slots[i] = NULL;
			return note_taken(memo);
		}
	}
	return NULL;
}

struct memo *memo_create(const struct memo_key *key, uint32_t expected)
{
	uint32_t room = MIN(expected, ENTRIES_MAX / 2U) * 2 + 2;
	uint32_t names_room = room * TYPICAL_NAME_BYTES + FS_NAME_MAX + 1;
	struct memo *memo = malloc(sizeof(*memo) + room * sizeof(*memo->entries) + names_room);

	if (!memo)
		return NULL;
	*memo = (struct memo){ .key = *key,
			       .expires = core_now() + LIFETIME,
			       .room = room,
			       .names_room = names_room,
			       .entries = (struct memo_entry *)(memo + 1) };
	memo->names = (char *)&memo->entries[room];
	return note_taken(memo);
}

void memo_add(struct memo *memo, const struct memo_entry *entry, const char *name)
{
	memo->full |= memo->count == memo->room ||
		      entry->name_length >= memo->names_room - memo->names_length;
	if (memo->full)
		return;
	memo->entries[memo->count] = *entry;
	memo->entries[memo->count++].name_at = memo->names_length;
	memo->unwatched_count += entry->unwatched;
	memcpy(&memo->names[memo->names_length], name, entry->name_length + 1);
	memo->names_length += entry->name_length + 1;
}

void memo_keep(struct memo *memo)
{
	struct memo **slots = memos[core_self_index()], **oldest = slots;

	for (unsigned int i = 0; i < MEMOS_PER_CORE && *oldest; i++)
		if (!slots[i] || slots[i]->expires < (*oldest)->expires)
			oldest = &slots[i];
	LIST_REMOVE(memo, taken_link);
	free(*oldest);
	*oldest = memo;
}

void memo_free(struct memo *memo)
{
	LIST_REMOVE(memo, taken_link);
	free(memo);
}

void memos_destroy(void)
{
	for (unsigned int core = 0; core < CORES_MAX; core++) {
		for (unsigned int i = 0; i < MEMOS_PER_CORE; i++) {
			free(memos[core][i]);
			memos[core][i] = NULL;
		}
	}
}
