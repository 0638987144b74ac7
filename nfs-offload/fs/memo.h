/*
 * Each core remembers its latest replies to listings with attributes, so that a folder that is
 * listed again and again costs no system call per file.
 */
#pragma once

#include "nfs-offload/fs/fs.h"
#include "nfs-offload/fs/signing.h"

struct memo_entry {
	uint64_t inode, cookie;
	uint32_t type;
	/* Where its name, with a terminator, lies in `names`. */
	uint32_t name_at, name_length;
	/* The watcher does not see all of its changes, so the rest is not kept. */
	bool unwatched;
	struct kernel_handle file;
	struct fs_attr attr;
	struct fs_handle handle;
};

/* What must be the same for a memo to hold. It has no padding. */
struct memo_key {
	const void *dir;
	uint64_t export_id, cookie;
	uint64_t dir_epoch, dir_change, outside_changes, with_dots;
};

struct memo {
	struct memo_key key;
	uint64_t expires;
	/* The folder ends after the last entry. */
	bool eof;
	/* An entry was left out, so no later one may be added. */
	bool full;
	uint32_t count, unwatched_count, names_length;
	uint32_t room, names_room;
	struct memo_entry *entries;
	char *names;
	/* Among those that calls on its core have. */
	LIST_ENTRY(memo) taken_link;
};

/* Takes the memo for `key` away from this core, or returns NULL. */
struct memo *memo_take(const struct memo_key *key);
/* Whether a call on this core has it, and so may give it back soon. */
bool memo_is_taken(const struct memo_key *key);
/* An empty one, or NULL. */
struct memo *memo_create(const struct memo_key *key, uint32_t expected);
/* Any thread. Adds a copy of `entry` if there is room. */
void memo_add(struct memo *memo, const struct memo_entry *entry, const char *name);
/* Each of these ends a taking, on the same core. */
void memo_keep(struct memo *memo);
void memo_free(struct memo *memo);
/* Once no core uses them. */
void memos_destroy(void);
