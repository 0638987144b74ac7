#include "nfs-offload/fs/pass.h"

#include <stdlib.h>

#include "nfs-offload/fs/attr.h"

#define LIFETIME SECOND
/* One call renews a pass this long before its end, so that the others never have to stop. */
#define RENEWAL (LIFETIME / 8)

enum { SET_BITS = 11, WAYS = 4 };

struct pass {
	uint64_t generation, expires;
	struct target target;
	bool renewing, unprivileged_port;
	struct fs_handle handle;
	struct in6_addr client;
	struct fs_user user;
};

struct passes {
	uint64_t tags[1 << SET_BITS][WAYS];
	struct pass at[1 << SET_BITS][WAYS];
};

static struct passes *passes_of_core[CORES_MAX];

static uint64_t word_at(const void *bytes)
{
	uint64_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

/* A handle ends with its signature, which is as good as a hash. */
static uint64_t tag_of(const struct fs_call *call, const struct fs_handle *handle)
{
	const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t who = ((uint64_t)call->user.gid << 32 | call->user.uid) + call->user.group_count;
	uint64_t from = word_at(&call->client.s6_addr[8]) + call->unprivileged_port;

	return (word_at(&handle->bytes[handle->length - sizeof(uint64_t)]) ^ from ^ who * odd) *
	       odd;
}

static unsigned int set_of(uint64_t tag)
{
	return tag >> (64 - SET_BITS);
}

static bool is_for(const struct pass *pass, const struct fs_call *call,
		   const struct fs_handle *handle)
{
	const struct fs_user *user = &call->user;

	return fs_handle_equal(&pass->handle, handle) && ip_equal(&pass->client, &call->client) &&
	       pass->unprivileged_port == call->unprivileged_port && pass->user.uid == user->uid &&
	       pass->user.gid == user->gid && pass->user.group_count == user->group_count &&
	       (!user->group_count || memcmp(pass->user.groups, user->groups,
					     user->group_count * sizeof(*user->groups)) == 0);
}

static struct pass *find(const struct fs_call *call, const struct fs_handle *handle)
{
	struct passes *passes = passes_of_core[core_self_index()];

	if (unlikely(!passes || handle->length < sizeof(uint64_t) ||
		     handle->length > FS_HANDLE_MAX))
		return NULL;
	uint64_t tag = tag_of(call, handle);

	for (unsigned int set = set_of(tag), way = 0; way < WAYS; way++)
		if (passes->tags[set][way] == tag && is_for(&passes->at[set][way], call, handle))
			return &passes->at[set][way];
	return NULL;
}

static bool is_current(struct pass *pass, unsigned int needs)
{
	if (likely(core_now() + RENEWAL < pass->expires))
		return true;
	if (core_now() >= pass->expires)
		return false;
	/* Only a call that asks for the rights again can renew them. */
	if (pass->renewing || !(needs & NEED_RIGHTS))
		return true;
	pass->renewing = true;
	return false;
}

bool pass_use(struct target *target, const struct export_table *table, const struct fs_call *call,
	      const struct fs_handle *handle, unsigned int needs)
{
	struct pass *pass = find(call, handle);

	if (!pass || pass->generation != table->generation ||
	    (needs & NEED_RIGHTS && !(pass->target.rights & RIGHTS_KNOWN)) ||
	    !is_current(pass, needs) || !inode_get_at(pass->target.inode, pass->target.epoch))
		return false;
	*target = pass->target;
	if (!(needs & NEED_FRESH) ||
	    (target->folder->is_local && inode_refresh(target->inode) == 0 &&
	     target->inode->epoch == target->epoch))
		return true;
	target_release(target);
	return false;
}

struct inode *pass_admits(const struct fs_call *call, const struct fs_handle *handle)
{
	const struct pass *pass = find(call, handle);

	if (!pass || pass->generation != exports_current()->generation ||
	    core_now() >= pass->expires)
		return NULL;
	return pass->target.inode;
}

/* Passes with rights cost a trip to a worker, so a sweep over many files must not displace them. */
static uint64_t worth(const struct pass *pass)
{
	return pass->expires + (pass->target.rights & RIGHTS_KNOWN ? LIFETIME : 0);
}

void pass_issue(const struct target *target, const struct export_table *table,
		const struct fs_call *call, const struct fs_handle *handle)
{
	struct passes **passes = &passes_of_core[core_self_index()];

	if (target->from_pass || (!*passes && !(*passes = calloc(1, sizeof(**passes)))))
		return;
	struct pass *pass = find(call, handle);

	if (!pass) {
		uint64_t tag = tag_of(call, handle);
		struct pass *set = (*passes)->at[set_of(tag)];

		pass = set;
		for (unsigned int way = 1; way < WAYS; way++)
			if (worth(&set[way]) < worth(pass))
				pass = &set[way];
		(*passes)->tags[set_of(tag)][pass - set] = tag;
	}
	*pass = (struct pass){ .generation = table->generation,
			       .expires = core_now() + LIFETIME,
			       .target = *target,
			       .unprivileged_port = call->unprivileged_port,
			       .handle = *handle,
			       .client = call->client,
			       .user = call->user };
	pass->target.from_pass = true;
}

void passes_destroy(void)
{
	for (unsigned int core = 0; core < CORES_MAX; core++) {
		free(passes_of_core[core]);
		passes_of_core[core] = NULL;
	}
}
