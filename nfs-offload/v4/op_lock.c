/* Byte-range locks (RFC 5661, 18.10 to 18.12), and the operations on bare stateids. */
#include <errno.h>

#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "nfs-offload/v4/steps.h"

enum { READ_LT = 1, WRITE_LT, READW_LT, WRITEW_LT };

COUNTER(nfs4_lock_waits, "NFSv4 LOCKs that were denied and asked to be told when to try again")

static uint32_t get_type(struct xdr_in *in)
{
	uint32_t type = xdr_up_to(in, WRITEW_LT);

	if (!type)
		xdr_fail(in);
	return type;
}

static void get_range(struct xdr_in *in, struct lock_args *args)
{
	args->offset = xdr_u64(in);
	args->length = xdr_u64(in);
}

static struct xdr_bytes get_owner(struct xdr_in *in)
{
	xdr_u64(in); /* the client id, which the session overrides */
	return xdr_opaque(in, NFS4_OPAQUE_MAX);
}

/* A length of all ones reaches to the end of the file. */
static bool range_is_valid(const struct lock_args *args)
{
	return args->length &&
	       (args->length == UINT64_MAX || range_fits(args->offset, args->length, UINT64_MAX));
}

static struct lock_span span_of(const struct lock_args *args)
{
	return (struct lock_span){
		.first = args->offset,
		.last = args->length == UINT64_MAX ? UINT64_MAX : args->offset + args->length - 1,
		.exclusive = args->type == WRITE_LT || args->type == WRITEW_LT,
	};
}

static enum nfs4_status put_denied(struct compound *c, const struct lock_conflict *conflict)
{
	struct xdr_out *results = results_of(c);
	struct lock_span span = conflict->span;

	xdr_put_u64(results, span.first);
	xdr_put_u64(results, span.last == UINT64_MAX ? UINT64_MAX : span.last - span.first + 1);
	xdr_put_u32(results, span.exclusive ? WRITE_LT : READ_LT);
	xdr_put_u64(results, conflict->owner->nfs4_client);
	xdr_put_opaque(results, conflict->owner->name, conflict->owner->name_length);
	return NFS4ERR_DENIED;
}

/* Version 4.1 has no error for this, and NFS4ERR_DELAY would have the client try for ever. */
static enum nfs4_status refuse_at_limit(struct compound *c)
{
	log_event("NFSv4: refused to change the locks of %s: too many locks",
		  ip_text(&c->fs.client).text);
	return NFS4ERR_SERVERFAULT;
}

static struct state_key key_of(struct compound *c)
{
	return (struct state_key){ client_of(c), true, &c->current.handle, c->args.lock.owner };
}

static void decode_lock(struct xdr_in *in, union arguments *all)
{
	struct lock_args *args = &all->lock;

	args->type = get_type(in);
	args->reclaim = xdr_bool(in);
	get_range(in, args);
	args->new_owner = xdr_bool(in);
	if (args->new_owner)
		xdr_u32(in); /* version 4.0's sequence numbers, here and below */
	args->stateid = xdr_stateid(in);
	xdr_u32(in);
	if (args->new_owner)
		args->owner = get_owner(in);
}

static enum nfs4_status find_state(struct compound *c, bool is_lock, struct nfs4_state **state)
{
	if (!range_is_valid(&c->args.lock))
		return NFS4ERR_INVAL;

	enum nfs4_status status = nfs4_find_state(c, &c->current, c->args.lock.stateid, state);

	return status || (*state)->key.is_lock == is_lock ? status : NFS4ERR_BAD_STATEID;
}

static struct nfs4_lock *find_or_create_owner(struct compound *c, struct nfs4_open *open)
{
	struct state_key key = key_of(c);
	struct nfs4_state *state = nfs4_state_by_key(&key);

	return state ? nfs4_lock_of(state) : nfs4_lock_create(&key, open);
}

static enum nfs4_status acquire(struct compound *c, struct nfs4_lock *lock)
{
	const struct lock_args *args = &c->args.lock;
	struct lock_conflict conflict;

	lock_cancel_wait(&lock->waiter);

	int result = lock_acquire(&lock->locks, span_of(args), &conflict);

	if (result == 0) {
		nfs4_put_next_stateid(c, &lock->state);
		return NFS4_OK;
	}
	if (result != -EAGAIN)
		return refuse_at_limit(c);
	if (args->reclaim)
		return NFS4ERR_RECLAIM_CONFLICT;
	/* If the queue is full, the client's polling finds the lock all the same. */
	if (args->type >= READW_LT) {
		lock->waiter.span = span_of(args);
		lock_wait(&lock->waiter);
		count(&nfs4_lock_waits);
	}
	return put_denied(c, &conflict);
}

static enum nfs4_status lock_range(struct compound *c)
{
	const struct lock_args *args = &c->args.lock;
	struct nfs4_state *state;
	enum nfs4_status status = find_state(c, !args->new_owner, &state);

	if (!status)
		status = nfs4_check_grace(c, args->reclaim);
	if (!status && !args->reclaim)
		status = nfs4_check_record(c);
	if (status)
		return status;
	if (!(state->open->access & (span_of(args).exclusive ? SHARE_WRITE : SHARE_READ)))
		return NFS4ERR_OPENMODE;

	struct nfs4_lock *lock =
		args->new_owner ? find_or_create_owner(c, state->open) : nfs4_lock_of(state);

	if (!lock)
		return refuse_at_limit(c);
	status = acquire(c, lock);
	if (!status && state->open != lock->state.open)
		lock->spans_opens = true;
	if (!lock->state.seqid && !lock->waiter.queued)
		nfs4_lock_destroy(lock);
	return status;
}

static void decode_locku(struct xdr_in *in, union arguments *args)
{
	args->lock.type = get_type(in);
	xdr_u32(in);
	args->lock.stateid = xdr_stateid(in);
	get_range(in, &args->lock);
}

static enum nfs4_status unlock_range(struct compound *c)
{
	struct nfs4_state *state;
	enum nfs4_status status = find_state(c, true, &state);

	if (status)
		return status;
	if (lock_release(&nfs4_lock_of(state)->locks, span_of(&c->args.lock)) < 0)
		return refuse_at_limit(c);
	nfs4_put_next_stateid(c, state);
	return NFS4_OK;
}

static void decode_lockt(struct xdr_in *in, union arguments *args)
{
	args->lock.type = get_type(in);
	get_range(in, &args->lock);
	args->lock.owner = get_owner(in);
}

static enum nfs4_status find_conflict(struct compound *c)
{
	struct state_key key = key_of(c);
	struct nfs4_state *state = nfs4_state_by_key(&key);
	struct lock_owner stranger = { .file = c->fs.attr.id };
	struct lock_conflict conflict;

	if (lock_conflicts(state ? &nfs4_lock_of(state)->locks : &stranger, span_of(&c->args.lock),
			   &conflict))
		return put_denied(c, &conflict);
	return NFS4_OK;
}

static enum nfs4_status test_file(struct compound *c)
{
	uint32_t mode = c->fs.attr.mode;

	if (S_ISREG(mode))
		return nfs4_locked(c, find_conflict);
	if (S_ISDIR(mode))
		return NFS4ERR_ISDIR;
	return S_ISLNK(mode) ? NFS4ERR_SYMLINK : NFS4ERR_WRONG_TYPE;
}

static enum nfs4_status test_range(struct compound *c)
{
	if (!range_is_valid(&c->args.lock))
		return NFS4ERR_INVAL;
	if (lock_grace_active())
		return NFS4ERR_GRACE;
	return nfs4_after(c, fs_check(&c->fs, &c->current.handle), test_file);
}

static void decode_free_stateid(struct xdr_in *in, union arguments *args)
{
	args->stateid = xdr_stateid(in);
}

static enum nfs4_status free_stateid(struct compound *c)
{
	struct nfs4_state *state;
	enum nfs4_status status = nfs4_state_by_id(nfs4_resolve(&c->current, c->args.stateid),
						   client_of(c), NULL, &state);

	if (status)
		return status;
	if (!state->key.is_lock || lock_owner_holds_any(&nfs4_lock_of(state)->locks))
		return NFS4ERR_LOCKS_HELD;
	nfs4_lock_destroy(nfs4_lock_of(state));
	return NFS4_OK;
}

static void decode_test_stateid(struct xdr_in *in, union arguments *args)
{
	args->bytes.length = xdr_up_to(in, RPC_MESSAGE_MAX / STATEID_BYTES) * STATEID_BYTES;
	args->bytes.bytes = xdr_take(in, args->bytes.length);
}

static enum nfs4_status test_stateid(struct compound *c)
{
	struct xdr_in in = xdr_in_of(c->args.bytes.bytes, c->args.bytes.length);
	struct nfs4_state *state;

	xdr_put_u32(results_of(c), c->args.bytes.length / STATEID_BYTES);
	while (xdr_left(&in))
		xdr_put_u32(results_of(c),
			    nfs4_state_by_id(xdr_stateid(&in), client_of(c), NULL, &state));
	return NFS4_OK;
}

const struct operation nfs4_lock_operations[] = {
	{ OP_LOCK, NEEDS_FILE | RUNS_LOCKED, STATEID_BYTES, NFS4ERR_ISDIR, decode_lock,
	  lock_range },
	{ OP_LOCKU, NEEDS_FILE | RUNS_LOCKED, STATEID_BYTES, NFS4ERR_ISDIR, decode_locku,
	  unlock_range },
	{ OP_LOCKT, NEEDS_FILE, 0, NFS4ERR_ISDIR, decode_lockt, test_range },
	{ OP_FREE_STATEID, RUNS_LOCKED, NO_RESULTS, .decode = decode_free_stateid,
	  .run = free_stateid },
	{ OP_TEST_STATEID, .decode = decode_test_stateid, .run = test_stateid },
	{ 0 },
};
