/* The processes that hold or await version 3 locks, and telling one that its wait is over. */
#include <errno.h>
#include <stdlib.h>

#include "dataplane/cores.h"
#include "nfs-offload/lock/tree.h"
#include "nfs-offload/v3/codec.h"
#include "nfs-offload/v3/nlm.h"

/* An answer this quick is to the first copy of a datagram. */
#define BEFORE_ANY_REPEAT (900 * MILLISECOND)

/* One process on one file. It lasts while it has a lock or a blocked request. */
struct nlm_owner {
	struct owner_key {
		struct host *host;
		struct fs_id file;
		uint64_t pid;
	} key;
	struct lock_owner locks;
	struct fs_hold *hold;
	LIST_HEAD(, blocked) blocked;
	LIST_ENTRY(nlm_owner) link;
	uint8_t name[];
};

/*
 * A request that waits in the lock table, and then holds its lock but has yet to hear of it. A
 * client that never gets our GRANTED asks again or cancels, and either settles the matter.
 */
struct blocked {
	struct lock_waiter waiter;
	/* NULL once it is settled, if a task or a callback still has the struct. */
	struct nlm_owner *owner;
	struct host *host;
	struct fs_handle handle;
	uint64_t length;
	/* GRANTED has been sent in vain, so nothing has the struct. */
	bool unheard;
	/*
	 * The process had a lock in this range already, which it counts on whatever comes of this.
	 */
	bool upgrades;
	uint64_t sent_at;
	struct task task;
	struct callback callback;
	LIST_ENTRY(blocked) link;
};

static void *owners;

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct owner_key));
}

static struct owner_key key_of(const struct nlm_request *request)
{
	return (struct owner_key){ request->host, request->file, request->pid };
}

static struct nlm_owner *find_owner(const struct nlm_request *request)
{
	const struct owner_key key = key_of(request);

	return tree_find(&owners, compare_keys, &key);
}

static struct nlm_owner *find_or_add_owner(struct nlm_request *request)
{
	const struct owner_key key = key_of(request);
	struct xdr_bytes name = request->owner_handle;
	struct nlm_owner *owner = tree_find_or_add(&owners, compare_keys, &key, sizeof(key),
						   sizeof(*owner) + name.length);

	if (!owner || owner->hold)
		return owner;
	owner->locks = (struct lock_owner){
		.file = request->file,
		.account = &request->host->account,
		.nlm_pid = request->pid,
		.name_length = name.length,
		.name = memcpy(owner->name, name.bytes, name.length),
	};
	owner->hold = request->hold;
	request->hold = NULL;
	host_get(request->host);
	LIST_INSERT_HEAD(&request->host->owners, owner, link);
	return owner;
}

/* With nothing blocked, no other core can change its locks, so this needs no mutex. */
static void free_if_empty(struct nlm_owner *owner)
{
	struct host *host = owner->key.host;

	if (!LIST_EMPTY(&owner->blocked) || lock_owner_holds_any(&owner->locks))
		return;
	LIST_REMOVE(owner, link);
	fs_release(owner->hold);
	tree_free(&owners, compare_keys, owner);
	host_put(host);
}

/* Blocked requests. */

static void free_blocked(struct blocked *blocked)
{
	struct host *host = blocked->host;

	host->blocked_count--;
	free(blocked);
	host_put(host);
}

/* Under the mutex. The lock, if the table has taken it, stays unless it is `unwanted`. */
static void settle(struct blocked *blocked, bool unwanted)
{
	bool queued = blocked->waiter.queued;

	lock_cancel_wait(&blocked->waiter);
	if (unwanted && !queued && !blocked->upgrades)
		lock_release(&blocked->owner->locks, blocked->waiter.span);
	LIST_REMOVE(blocked, link);
	blocked->owner = NULL;
	if (queued || blocked->unheard)
		free_blocked(blocked);
}

static void encode_grant(struct callback *callback, struct xdr_out *args)
{
	const struct blocked *blocked = container_of(callback, struct blocked, callback);
	const struct nlm_owner *owner = blocked->owner;

	/* The client may be waiting for this range anew, so a settled grant must not reach it. */
	if (!owner) {
		args->failed = true;
		return;
	}
	xdr_put_opaque(args, NULL, 0); /* cookie */
	xdr_put_bool(args, blocked->waiter.span.exclusive);
	xdr_put_string(args, blocked->host->key.name);
	nfs3_put_handle(args, &blocked->handle);
	xdr_put_opaque(args, owner->name, owner->locks.name_length);
	xdr_put_u32(args, owner->locks.nlm_pid);
	xdr_put_u64(args, blocked->waiter.span.first);
	xdr_put_u64(args, blocked->length);
}

static void grant_answered(struct callback *callback, struct xdr_in *results)
{
	struct blocked *blocked = container_of(callback, struct blocked, callback);
	struct nlm_owner *owner = blocked->owner;
	enum nlm_status status;

	if (!owner) {
		free_blocked(blocked);
		return;
	}
	blocked->unheard = true;
	if (!results)
		return;
	xdr_opaque(results, NLM_OPAQUE_MAX);
	status = xdr_u32(results);
	/*
	 * A client refuses the second copy of a grant that it took, so a late refusal means
	 * nothing.
	 */
	if (results->failed ||
	    (status != NLM4_GRANTED && core_now() - blocked->sent_at > BEFORE_ANY_REPEAT))
		return;
	locks_enter();
	settle(blocked, status != NLM4_GRANTED);
	locks_leave();
	free_if_empty(owner);
}

static void send_grant(struct task *task)
{
	struct blocked *blocked = container_of(task, struct blocked, task);

	if (!blocked->owner) {
		free_blocked(blocked);
		return;
	}
	blocked->sent_at = core_now();
	blocked->callback = (struct callback){
		.local = blocked->host->key.local,
		.peer = blocked->host->key.peer,
		.program = NLM_PROGRAM,
		.version = NLM_VERSION,
		.procedure = NLM_GRANTED,
		.encode = encode_grant,
		.done = grant_answered,
	};
	callback_send(&blocked->callback);
}

static void lock_taken(struct lock_waiter *waiter)
{
	core_post(control_core(), &container_of(waiter, struct blocked, waiter)->task, send_grant);
}

/* Under the mutex. */
static enum nlm_status block(struct nlm_owner *owner, const struct nlm_request *request)
{
	struct host *host = request->host;
	struct blocked *blocked =
		host->blocked_count < LOCK_WAITERS_PER_CLIENT ? malloc(sizeof(*blocked)) : NULL;

	if (!blocked)
		return NLM4_DENIED_NOLOCKS;
	*blocked = (struct blocked){
		.waiter = { .owner = &owner->locks,
			    .span = request->span,
			    .take = true,
			    .ready = lock_taken },
		.owner = owner,
		.host = host,
		.handle = request->handle,
		.length = request->length,
		.upgrades = lock_owner_holds_part_of(&owner->locks, request->span),
	};
	if (lock_wait(&blocked->waiter) < 0) {
		free(blocked);
		return NLM4_DENIED_NOLOCKS;
	}
	host_get(host);
	host->blocked_count++;
	LIST_INSERT_HEAD(&owner->blocked, blocked, link);
	return NLM4_BLOCKED;
}

static struct blocked *find_blocked(struct nlm_owner *owner, struct lock_span span)
{
	struct blocked *blocked;

	LIST_FOREACH(blocked, &owner->blocked, link)
		if (blocked->waiter.span.first == span.first &&
		    blocked->waiter.span.last == span.last &&
		    blocked->waiter.span.exclusive == span.exclusive)
			break;
	return blocked;
}

/* The procedures. */

enum nlm_status nlm_test(const struct nlm_request *request, struct nlm_holder *holder)
{
	const struct lock_owner stranger = { .file = request->file };
	const struct nlm_owner *owner = find_owner(request);
	struct lock_conflict conflict;
	bool denied;

	locks_enter();
	denied = lock_conflicts(owner ? &owner->locks : &stranger, request->span, &conflict);
	if (denied) {
		holder->pid = conflict.owner->nlm_pid;
		holder->span = conflict.span;
		holder->name_length = MIN(conflict.owner->name_length, NLM_OPAQUE_MAX);
		if (holder->name_length)
			memcpy(holder->name, conflict.owner->name, holder->name_length);
	}
	locks_leave();
	return denied ? NLM4_DENIED : NLM4_GRANTED;
}

enum nlm_status nlm_lock(struct nlm_request *request)
{
	struct nlm_owner *owner = find_or_add_owner(request);
	struct lock_conflict conflict;
	struct blocked *earlier;
	enum nlm_status status;
	int result;

	if (!owner)
		return NLM4_DENIED_NOLOCKS;
	locks_enter();
	earlier = find_blocked(owner, request->span);
	result = lock_acquire(&owner->locks, request->span, &conflict);
	if (result == 0 && earlier)
		settle(earlier, false);
	if (result != -EAGAIN)
		status = result ? NLM4_DENIED_NOLOCKS : NLM4_GRANTED;
	else if (!request->blocking)
		status = NLM4_DENIED;
	else
		status = earlier && earlier->waiter.queued ? NLM4_BLOCKED : block(owner, request);
	locks_leave();
	free_if_empty(owner);
	return status;
}

enum nlm_status nlm_cancel(const struct nlm_request *request)
{
	struct nlm_owner *owner = find_owner(request);
	struct blocked *blocked = owner ? find_blocked(owner, request->span) : NULL;

	if (!blocked)
		return NLM4_DENIED;
	locks_enter();
	settle(blocked, true);
	locks_leave();
	free_if_empty(owner);
	return NLM4_GRANTED;
}

enum nlm_status nlm_unlock(const struct nlm_request *request)
{
	struct nlm_owner *owner = find_owner(request);
	struct blocked *next;
	int result;

	if (!owner)
		return NLM4_GRANTED;
	locks_enter();
	/* A grant of what is released here is no longer true. */
	for (struct blocked *blocked = LIST_FIRST(&owner->blocked); blocked; blocked = next) {
		next = LIST_NEXT(blocked, link);
		if (!blocked->waiter.queued && blocked->waiter.span.first <= request->span.last &&
		    request->span.first <= blocked->waiter.span.last)
			settle(blocked, false);
	}
	result = lock_release(&owner->locks, request->span);
	locks_leave();
	free_if_empty(owner);
	return result ? NLM4_DENIED_NOLOCKS : NLM4_GRANTED;
}

void nlm_drop_host(struct host *host)
{
	struct nlm_owner *owner, *next;

	locks_enter();
	/* Waiters go first, or one of the host's processes would be granted another's lock. */
	LIST_FOREACH(owner, &host->owners, link)
		while (!LIST_EMPTY(&owner->blocked))
			settle(LIST_FIRST(&owner->blocked), false);
	LIST_FOREACH(owner, &host->owners, link)
		lock_release_all(&owner->locks);
	locks_leave();
	for (owner = LIST_FIRST(&host->owners); owner; owner = next) {
		next = LIST_NEXT(owner, link);
		free_if_empty(owner);
	}
}
