/* OPEN, OPEN_DOWNGRADE and CLOSE (RFC 5661, 18.16, 18.18 and 18.2). */
#include <errno.h>

#include "nfs-offload/v4/steps.h"

enum { UNCHECKED4, GUARDED4, EXCLUSIVE4, EXCLUSIVE4_1 };
enum {
	CLAIM_NULL,
	CLAIM_PREVIOUS,
	CLAIM_DELEGATE_CUR,
	CLAIM_DELEGATE_PREV,
	CLAIM_FH,
	CLAIM_DELEG_CUR_FH,
	CLAIM_DELEG_PREV_FH,
};
/* The bits of the access word that ask for a delegation. */
enum { WANT_MASK = 0xff00, WANT_NO_DELEG = 0x400, WANT_CANCEL = 0x500, WANT_FLAGS = 0x30000 };
enum { OPEN_DELEGATE_NONE = 0, OPEN_DELEGATE_NONE_EXT = 3 };
enum { WND4_NOT_WANTED = 0, WND4_NOT_SUPP_FTYPE = 3, WND4_CANCELLED = 7 };
enum { OPEN4_RESULT_LOCKTYPE_POSIX = 0x4, OPEN4_RESULT_MAY_NOTIFY_LOCK = 0x20 };
enum { OPEN_RESULTS_BYTES = STATEID_BYTES + CHANGE_INFO_BYTES + BITMAP_BYTES + 3 * XDR_UNIT };

/* How long an OPEN that has made its file waits for what it lacks: 5 s. */
#define PAUSE (20 * MILLISECOND)
enum { PAUSES_MAX = 250 };

static void get_create_how(struct xdr_in *in, struct open_args *args)
{
	uint32_t how = xdr_up_to(in, EXCLUSIVE4_1);

	args->mode = how == UNCHECKED4 ? FS_UNCHECKED : FS_GUARDED;
	if (how >= EXCLUSIVE4) {
		args->mode = FS_EXCLUSIVE;
		args->verifier = xdr_u64(in);
	}
	if (how != EXCLUSIVE4)
		args->attributes = nfs4_get_attribute_list(in);
}

static void decode_open(struct xdr_in *in, union arguments *all)
{
	struct open_args *args = &all->open;

	*args = (struct open_args){ .attributes.values.bytes = in->next };
	xdr_u32(in); /* version 4.0's sequence number */
	args->access = xdr_u32(in);
	args->deny = xdr_u32(in);
	xdr_u64(in); /* the client id, which the session overrides */
	args->owner = xdr_opaque(in, NFS4_OPAQUE_MAX);
	args->create = xdr_bool(in);
	if (args->create)
		get_create_how(in, args);
	args->claim = xdr_up_to(in, CLAIM_DELEG_PREV_FH);
	if (args->claim == CLAIM_PREVIOUS)
		xdr_u32(in); /* the kind of delegation that it had */
	if (args->claim == CLAIM_DELEGATE_CUR || args->claim == CLAIM_DELEG_CUR_FH)
		xdr_stateid(in);
	if (args->claim == CLAIM_NULL || args->claim == CLAIM_DELEGATE_CUR ||
	    args->claim == CLAIM_DELEGATE_PREV)
		args->name = nfs_name(in);
}

static bool modes_are_valid(const struct open_args *args)
{
	return args->access & SHARE_BOTH &&
	       !(args->access & ~(SHARE_BOTH | WANT_MASK | WANT_FLAGS)) &&
	       (args->access & WANT_MASK) <= WANT_CANCEL && args->deny <= SHARE_BOTH;
}

static void put_no_delegation(struct xdr_out *out, uint32_t want)
{
	xdr_put_u32(out, want ? OPEN_DELEGATE_NONE_EXT : OPEN_DELEGATE_NONE);
	if (want == WANT_NO_DELEG)
		xdr_put_u32(out, WND4_NOT_WANTED);
	else if (want)
		xdr_put_u32(out, want == WANT_CANCEL ? WND4_CANCELLED : WND4_NOT_SUPP_FTYPE);
}

static struct state_key key_of(struct compound *c)
{
	return (struct state_key){ .client = client_of(c),
				   .file = &c->current.handle,
				   .owner = c->args.open.owner };
}

static struct nfs4_open *existing_open(struct compound *c)
{
	struct state_key key = key_of(c);
	const struct nfs4_state *state = nfs4_state_by_key(&key);

	return state ? state->open : NULL;
}

static enum nfs4_status check_reservation(struct compound *c, const struct nfs4_open *own)
{
	const struct open_args *args = &c->args.open;
	unsigned int access = args->access | (c->opening.truncates ? SHARE_WRITE : 0);
	bool reclaim = args->claim == CLAIM_PREVIOUS;
	enum nfs4_status status = nfs4_check_grace(c, reclaim);

	if (!status && !reclaim && args->deny)
		status = nfs4_check_record(c);
	if (status || !nfs4_share_conflicts(c->opening.id, own, access, args->deny))
		return status;
	return reclaim ? NFS4ERR_RECLAIM_CONFLICT : NFS4ERR_SHARE_DENIED;
}

static enum nfs4_status reserve(struct compound *c)
{
	const struct open_args *args = &c->args.open;
	const struct opening *opening = &c->opening;
	struct xdr_out *results = results_of(c);
	struct nfs4_open *open = existing_open(c);
	enum nfs4_status status = check_reservation(c, open);
	uint64_t granted = (uint64_t)c->fs.user.uid << 8 | opening->granted;

	if (status)
		return status;
	/* This OPEN has taken a whole lease, and the record has gone again. */
	if (args->claim != CLAIM_PREVIOUS && !client_of(c)->recorded)
		return NFS4ERR_DELAY;
	if (!open) {
		struct state_key key = key_of(c);

		open = nfs4_open_create(&key, opening->id, c->hold);
		if (!open)
			return nfs4_state_fits(key.client) ? NFS4ERR_DELAY : NFS4ERR_NOSPC;
		c->hold = NULL;
	}
	nfs4_open_set_modes(open, open->access | (args->access & SHARE_BOTH),
			    open->deny | args->deny);
	open->granted = granted | (open->granted >> 8 == c->fs.user.uid ? open->granted : 0);

	nfs4_put_next_stateid(c, &open->state);
	nfs4_put_change(results, &opening->folder.before, &opening->folder.after);
	xdr_put_u32(results,
		    OPEN4_RESULT_LOCKTYPE_POSIX |
			    (client_of(c)->backchannels ? OPEN4_RESULT_MAY_NOTIFY_LOCK : 0));
	nfs4_put_attribute_set(results, opening->applied);
	put_no_delegation(results, args->access & WANT_MASK);
	return NFS4_OK;
}

static step_fn hold;

static void end_pause(struct timer *timer)
{
	struct compound *c = container_of(timer, struct compound, opening.pause);

	nfs4_resume(c, hold(c));
}

/* A client that was told to try again would find its own new file in the way. */
static enum nfs4_status persevere(struct compound *c, enum nfs4_status status)
{
	if (status != NFS4ERR_DELAY || !c->opening.created || c->opening.pauses++ == PAUSES_MAX)
		return status;
	if (c->hold)
		fs_release(c->hold);
	c->hold = NULL;
	timer_arm(&c->opening.pause, PAUSE, end_pause);
	return NFS4_SUSPENDED;
}

static enum nfs4_status truncated(struct compound *c)
{
	return persevere(c, nfs4_locked(c, reserve));
}

static enum nfs4_status check_before_truncating(struct compound *c)
{
	return check_reservation(c, existing_open(c));
}

/* An OPEN that a share reservation refuses must not have truncated the file. */
static enum nfs4_status truncate_if_asked(struct compound *c)
{
	static const struct fs_set empty = { .which = FS_SET_SIZE };

	if (!c->opening.truncates)
		return truncated(c);

	enum nfs4_status status = nfs4_locked(c, check_before_truncating);

	if (status)
		return status;
	c->fs.granted = rights_for(c->opening.granted);
	return nfs4_after(c, fs_setattr(&c->fs, &c->current.handle, &empty, NULL), truncated);
}

static void recorded(struct task *task)
{
	struct compound *c = container_of(task, struct compound, opening.record.task);

	nfs4_resume(c, truncate_if_asked(c));
}

/*
 * A client gets its first stateid only once it could reclaim that after a crash. If its record
 * cannot be written, it still gets opens that exclude nobody: those it can simply ask for again.
 */
static enum nfs4_status record_client(struct compound *c)
{
	struct nfs4_client *client = client_of(c);

	if (client->ended)
		return NFS4ERR_BADSESSION;
	if (c->args.open.claim == CLAIM_PREVIOUS)
		return NFS4_OK;
	client->seconds_without_state = 0;
	if (!client->recorded)
		client->recorded = nfs4_record_add(&client->record);
	if (!client->recorded)
		return NFS4ERR_DELAY;
	if (nfs4_record_progress(&client->record) != RECORD_CHANGING)
		return NFS4_OK;
	nfs4_record_await(&client->record, &c->opening.record, recorded);
	return NFS4_SUSPENDED;
}

static enum nfs4_status held(struct compound *c)
{
	if (c->error)
		return persevere(c, nfs4_status_of(c->error));
	c->hold = c->fs.hold;
	c->opening.id = c->fs.attr.id;

	enum nfs4_status status = nfs4_locked(c, record_client);

	return status ? persevere(c, status) : truncate_if_asked(c);
}

/*
 * A reclaim, or a repeated exclusive create, may meet a mode that would refuse a new OPEN. It gets
 * its stateid but no rights, so that each READ and WRITE is judged as in version 3.
 */
static enum nfs4_status hold_answered(struct compound *c)
{
	const struct open_args *args = &c->args.open;
	bool had_it = args->claim == CLAIM_PREVIOUS || c->opening.created;

	if (c->error != -EACCES || !had_it || (args->deny && !c->opening.created))
		return held(c);
	c->opening.granted = 0;
	return nfs4_after_any(c, fs_hold(&c->fs, &c->current.handle, 0), held);
}

static enum nfs4_status hold(struct compound *c)
{
	if (is_pseudo(&c->current.handle))
		return NFS4ERR_ISDIR;
	c->opening.granted = c->args.open.access & SHARE_BOTH;
	return nfs4_after_any(c,
			      fs_hold(&c->fs, &c->current.handle, rights_for(c->opening.granted)),
			      hold_answered);
}

static enum nfs4_status found(struct compound *c)
{
	if (!is_pseudo(&c->current.handle))
		c->opening.folder = c->fs.dir;
	set_current(c, &c->fs.handle);
	return hold(c);
}

static enum nfs4_status created(struct compound *c)
{
	const struct open_args *args = &c->args.open;
	struct opening *opening = &c->opening;
	bool irregular = c->error == -EEXIST && args->mode == FS_UNCHECKED && c->fs.attr.mode;

	/* Holding it then says what kind of file is in the way. */
	if (c->error && !irregular)
		return nfs4_status_of(c->error);
	opening->created = !c->error && c->fs.created;
	opening->truncates &= !opening->created;
	if (opening->created)
		opening->applied = nfs4_applied_at_creation(args->attributes.set,
							    &opening->what.set, &c->fs.attr);
	else if (opening->truncates)
		opening->applied = ATTR(SIZE);
	if (args->mode == FS_EXCLUSIVE)
		opening->applied |= ATTR(TIME_ACCESS) | ATTR(TIME_MODIFY);
	else if (opening->created)
		c->fs.granted = rights_for(args->access); /* whatever mode it was given */
	return found(c);
}

static enum nfs4_status create(struct compound *c)
{
	const struct open_args *args = &c->args.open;
	struct opening *opening = &c->opening;
	struct fs_new *what = &opening->what;

	*what = (struct fs_new){ .type = S_IFREG, .mode = args->mode, .verifier = args->verifier };

	enum nfs4_status status = nfs4_parse_attributes(&args->attributes, c->minor_version,
							&what->set, &what->umask);

	if (status)
		return status;
	if (args->mode == FS_EXCLUSIVE && args->attributes.set & ~EXCLUSIVE_CREATE_ATTRS)
		return NFS4ERR_INVAL;
	if (is_pseudo(&c->current.handle))
		return NFS4ERR_ROFS;
	if (args->mode != FS_EXCLUSIVE && !fs_can_hold())
		return NFS4ERR_DELAY;
	opening->truncates = what->set.which & FS_SET_SIZE && !what->set.size;
	if (opening->truncates)
		what->set.which &= ~FS_SET_SIZE;
	return nfs4_after_any(c, fs_create(&c->fs, &c->current.handle, args->name, what), created);
}

static enum nfs4_status check_client(struct compound *c)
{
	enum nfs4_status status = nfs4_check_grace(c, c->args.open.claim == CLAIM_PREVIOUS);

	return status || nfs4_state_fits(client_of(c)) ? status : NFS4ERR_NOSPC;
}

static enum nfs4_status open_file(struct compound *c)
{
	const struct open_args *args = &c->args.open;
	bool by_name = args->claim == CLAIM_NULL;

	/* We have given out no delegation. */
	if (args->claim == CLAIM_DELEGATE_CUR || args->claim == CLAIM_DELEG_CUR_FH)
		return NFS4ERR_BAD_STATEID;
	if (args->claim == CLAIM_DELEGATE_PREV || args->claim == CLAIM_DELEG_PREV_FH)
		return NFS4ERR_NOTSUPP;
	if (!modes_are_valid(args) || (args->create && !by_name))
		return NFS4ERR_INVAL;

	enum nfs4_status status = by_name ? nfs4_check_name(args->name) : NFS4_OK;

	if (!status)
		status = nfs4_locked(c, check_client);
	if (status)
		return status;
	c->opening = (struct opening){ 0 };
	if (!by_name)
		return hold(c);
	return args->create ? create(c) : nfs4_after(c, nfs4_lookup(c, args->name), found);
}

static enum nfs4_status find_open(struct compound *c, struct nfs4_open **open)
{
	struct nfs4_state *state;
	enum nfs4_status status = nfs4_find_state(c, &c->current, c->args.open.stateid, &state);

	if (status)
		return status;
	*open = state->open;
	return state->key.is_lock ? NFS4ERR_BAD_STATEID : NFS4_OK;
}

static void decode_downgrade(struct xdr_in *in, union arguments *args)
{
	args->open.stateid = xdr_stateid(in);
	xdr_u32(in);
	args->open.access = xdr_u32(in);
	args->open.deny = xdr_u32(in);
}

static enum nfs4_status downgrade(struct compound *c)
{
	const struct open_args *args = &c->args.open;
	unsigned int access = args->access & SHARE_BOTH;
	struct nfs4_open *open;
	enum nfs4_status status = find_open(c, &open);

	if (status)
		return status;
	if (!modes_are_valid(args) || access & ~open->access || args->deny & ~open->deny)
		return NFS4ERR_INVAL;
	nfs4_open_set_modes(open, access, args->deny);
	nfs4_put_next_stateid(c, &open->state);
	return NFS4_OK;
}

static void decode_close(struct xdr_in *in, union arguments *args)
{
	xdr_u32(in);
	args->open.stateid = xdr_stateid(in);
}

static enum nfs4_status close_file(struct compound *c)
{
	struct nfs4_open *open;
	enum nfs4_status status = find_open(c, &open);

	if (status)
		return status;
	/* RFC 5661, 18.2.3: closing one open must not affect the state of another. */
	if (nfs4_open_carries_other_locks(open))
		return NFS4ERR_LOCKS_HELD;
	nfs4_open_destroy(open);
	c->current.has_stateid = false;
	/* The stateid that is never valid (RFC 5661, 8.2.3). */
	xdr_put_stateid(results_of(c), (struct stateid){ .seqid = UINT32_MAX });
	return NFS4_OK;
}

const struct operation nfs4_open_operations[] = {
	{ OP_OPEN, NEEDS_FILE, OPEN_RESULTS_BYTES, .decode = decode_open, .run = open_file },
	{ OP_OPEN_DOWNGRADE, NEEDS_FILE | RUNS_LOCKED, STATEID_BYTES, .decode = decode_downgrade,
	  .run = downgrade },
	{ OP_CLOSE, NEEDS_FILE | RUNS_LOCKED, STATEID_BYTES, .decode = decode_close,
	  .run = close_file },
	{ 0 },
};
