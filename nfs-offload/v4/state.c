#include "nfs-offload/v4/state.h"

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "dataplane/random.h"
#include "nfs-offload/fs/fs.h"
#include "nfs-offload/lock/tree.h"
#include "nfs-offload/v4/callback.h"

COUNTER(nfs4_stateids_created, "NFSv4 opens and lock owners created")
COUNTER(nfs4_stateids_freed, "NFSv4 opens and lock owners whose memory has been freed")

/* How many opens of one file have each mode, indexed by SHARE_READ and SHARE_WRITE. */
struct shared_file {
	struct fs_id id;
	uint32_t opens;
	uint32_t access[SHARE_BOTH], deny[SHARE_BOTH];
};

REGISTRY(by_id, NFS4_STATES_MAX);
static void *by_key;
static void *shared_files;
static atomic_uint denying_opens;
static uint32_t boot;

void nfs4_states_start(void)
{
	/* Neither all zeros nor all ones, as the special stateids are. */
	boot = (random_u32() | 1) & INT32_MAX;
}

static int compare_bytes(const void *a, uint32_t a_length, const void *b, uint32_t b_length)
{
	if (a_length != b_length)
		return a_length < b_length ? -1 : 1;
	return memcmp(a, b, a_length);
}

static int compare_keys(const void *first, const void *second)
{
	const struct state_key *a = first, *b = second;

	if (a->client != b->client)
		return (uintptr_t)a->client < (uintptr_t)b->client ? -1 : 1;
	if (a->is_lock != b->is_lock)
		return a->is_lock - b->is_lock;

	int order = compare_bytes(a->file->bytes, a->file->length, b->file->bytes, b->file->length);

	return order ? order
		     : compare_bytes(a->owner.bytes, a->owner.length, b->owner.bytes,
				     b->owner.length);
}

bool nfs4_state_fits(const struct nfs4_client *client)
{
	if (client->state_count < NFS4_STATES_PER_CLIENT && !registry_is_full(&by_id))
		return true;
	log_event("NFSv4: refused an open or a lock to %s: too many stateids",
		  ip_text(&client->host->ip).text);
	return false;
}

struct nfs4_state *nfs4_state_by_key(const struct state_key *key)
{
	struct state_key *found = tree_find(&by_key, compare_keys, key);

	return found ? container_of(found, struct nfs4_state, key) : NULL;
}

enum nfs4_status nfs4_state_by_id(struct stateid stateid, const struct nfs4_client *client,
				  const struct fs_handle *file, struct nfs4_state **state)
{
	struct nfs4_state *found = registry_find(&by_id, stateid.id);

	if (unlikely(!found || stateid.boot != boot || found->key.client != client ||
		     (file && !fs_handle_equal(file, found->key.file))))
		return NFS4ERR_BAD_STATEID;

	uint32_t seqid = atomic_load_explicit(&found->seqid, memory_order_relaxed);

	/* 0 stands for the latest. */
	if (unlikely(stateid.seqid && stateid.seqid != seqid))
		return (int32_t)(stateid.seqid - seqid) < 0 ? NFS4ERR_OLD_STATEID
							    : NFS4ERR_BAD_STATEID;
	*state = found;
	return NFS4_OK;
}

struct stateid nfs4_state_advance(struct nfs4_state *state)
{
	state->seqid = MAX(state->seqid + 1, 1);
	return (struct stateid){ state->entry.id, boot, state->seqid };
}

/* `owner` is the state's own room for the owner's name. */
static bool enroll(struct nfs4_state *state, const struct state_key *key, uint8_t *owner)
{
	state->key = *key;
	state->key.file = &state->open->file;
	state->key.owner.bytes = memcpy(owner, key->owner.bytes, key->owner.length);
	if (!nfs4_state_fits(key->client) || !tsearch(&state->key, &by_key, compare_keys))
		return false;
	key->client->state_count++;
	registry_add(&by_id, &state->entry);
	count(&nfs4_stateids_created);
	return true;
}

static bool dispose(struct registered *entry)
{
	free(entry);
	count(&nfs4_stateids_freed);
	return true;
}

static void retire(struct nfs4_state *state)
{
	tdelete(&state->key, &by_key, compare_keys);
	state->key.client->state_count--;
	registry_retire(&by_id, &state->entry, dispose);
}

static struct shared_file *shared_file_get(struct fs_id id)
{
	struct shared_file *shared =
		tree_find_or_add(&shared_files, compare_file_ids, &id, sizeof(id), sizeof(*shared));

	if (shared)
		shared->opens++;
	return shared;
}

static void shared_file_put(struct shared_file *shared)
{
	if (shared && --shared->opens == 0)
		tree_free(&shared_files, compare_file_ids, shared);
}

struct nfs4_open *nfs4_open_create(const struct state_key *key, struct fs_id id,
				   struct fs_hold *hold)
{
	struct nfs4_open *open = calloc(1, sizeof(*open) + key->owner.length);

	if (!open)
		return NULL;
	open->state.open = open;
	open->file = *key->file;
	open->hold = hold;
	open->shared = shared_file_get(id);
	if (!open->shared || !enroll(&open->state, key, open->owner)) {
		shared_file_put(open->shared);
		free(open);
		return NULL;
	}
	LIST_INSERT_HEAD(&key->client->opens, open, link);
	key->client->open_count++;
	return open;
}

void nfs4_open_set_modes(struct nfs4_open *open, unsigned int access, unsigned int deny)
{
	for (unsigned int mode = SHARE_READ; mode <= SHARE_WRITE; mode++) {
		open->shared->access[mode] += !!(access & mode) - !!(open->access & mode);
		open->shared->deny[mode] += !!(deny & mode) - !!(open->deny & mode);
	}
	if (!deny != !open->deny)
		denying_opens += deny ? 1 : -1;
	open->access = access;
	open->deny = deny;
}

bool nfs4_open_carries_other_locks(const struct nfs4_open *open)
{
	const struct nfs4_lock *lock;

	LIST_FOREACH(lock, &open->locks, link)
		if (lock->spans_opens && lock_owner_holds_any(&lock->locks))
			return true;
	return false;
}

void nfs4_open_destroy(struct nfs4_open *open)
{
	while (!LIST_EMPTY(&open->locks))
		nfs4_lock_destroy(LIST_FIRST(&open->locks));
	nfs4_open_set_modes(open, 0, 0);
	shared_file_put(open->shared);
	fs_release(open->hold);
	LIST_REMOVE(open, link);
	open->state.key.client->open_count--;
	retire(&open->state);
}

bool nfs4_share_conflicts(struct fs_id id, const struct nfs4_open *own, unsigned int access,
			  unsigned int deny)
{
	const struct shared_file *shared = tree_find(&shared_files, compare_file_ids, &id);

	for (unsigned int mode = SHARE_READ; shared && mode <= SHARE_WRITE; mode++)
		if (((access & mode) && shared->deny[mode] > (own && (own->deny & mode))) ||
		    ((deny & mode) && shared->access[mode] > (own && (own->access & mode))))
			return true;
	return false;
}

bool nfs4_any_share_denies(void)
{
	return atomic_load_explicit(&denying_opens, memory_order_relaxed);
}

static void forget_lock(struct nfs4_lock *lock)
{
	LIST_REMOVE(lock, link);
	retire(&lock->state);
}

static void lock_is_free(struct lock_waiter *waiter)
{
	struct nfs4_lock *lock = container_of(waiter, struct nfs4_lock, waiter);
	const struct state_key *key = &lock->state.key;

	nfs4_notify_lock(key->client, key->file, key->owner);
	/* The client has no stateid to free it by, and may have stopped waiting. */
	if (!lock->state.seqid)
		forget_lock(lock);
}

struct nfs4_lock *nfs4_lock_create(const struct state_key *key, struct nfs4_open *open)
{
	struct nfs4_lock *lock = calloc(1, sizeof(*lock) + key->owner.length);

	if (!lock)
		return NULL;
	lock->state.open = open;
	if (!enroll(&lock->state, key, lock->owner)) {
		free(lock);
		return NULL;
	}
	lock->locks = (struct lock_owner){
		.file = open->shared->id,
		.account = &key->client->account,
		.nfs4_client = key->client->entry.id,
		.name = lock->owner,
		.name_length = key->owner.length,
	};
	lock->waiter = (struct lock_waiter){ .owner = &lock->locks, .ready = lock_is_free };
	LIST_INSERT_HEAD(&open->locks, lock, link);
	return lock;
}

void nfs4_lock_destroy(struct nfs4_lock *lock)
{
	lock_cancel_wait(&lock->waiter);
	lock_release_all(&lock->locks);
	forget_lock(lock);
}
