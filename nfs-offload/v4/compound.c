#include "nfs-offload/v4/compound.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "dataplane/counter.h"
#include "nfs-offload/v4/pseudo.h"

static_assert(sizeof(struct compound) <= RPC_SCRATCH_BYTES, "a compound lives in its call");

enum { MINOR_FIRST = 1, MINOR_LAST = 2 };
enum { SEQUENCE_ARGS_BYTES = 32, WRITE_ARGS_BYTES = 32 };

COUNTER(nfs4_compounds, "NFSv4 COMPOUND calls")
COUNTER(nfs4_malformed, "NFSv4 COMPOUND calls that could not be decoded")

static const uint32_t last_opcode[MINOR_LAST + 1] = {
	[1] = OP_RECLAIM_COMPLETE,
	[2] = OP_REMOVEXATTR,
};

/* NULL for what we decline: delegations, pNFS, named attributes and version 4.0's operations. */
static const struct operation *operations[OP_REMOVEXATTR + 1];

void nfs4_compound_start(void)
{
	const struct operation *const families[] = {
		nfs4_client_operations,	   nfs4_sequence_operations, nfs4_handle_operations,
		nfs4_attribute_operations, nfs4_folder_operations,   nfs4_listing_operations,
		nfs4_open_operations,	   nfs4_lock_operations,     nfs4_data_operations,
		nfs4_xattr_operations,
	};

	for (size_t i = 0; i < RTE_DIM(families); i++)
		for (const struct operation *row = families[i]; row->run; row++)
			operations[row->code] = row;
}

enum nfs4_status nfs4_status_of(int error)
{
	static const uint16_t statuses[] = {
		[EPERM] = NFS4ERR_PERM,		[ENOENT] = NFS4ERR_NOENT,
		[ENXIO] = NFS4ERR_NXIO,		[E2BIG] = NFS4ERR_XATTR2BIG,
		[EBADF] = NFS4ERR_BADHANDLE,	[EAGAIN] = NFS4ERR_DELAY,
		[ENOMEM] = NFS4ERR_DELAY,	[EACCES] = NFS4ERR_ACCESS,
		[EBUSY] = NFS4ERR_ACCESS,	[EEXIST] = NFS4ERR_EXIST,
		[EXDEV] = NFS4ERR_XDEV,		[ENOTDIR] = NFS4ERR_NOTDIR,
		[EISDIR] = NFS4ERR_ISDIR,	[EINVAL] = NFS4ERR_INVAL,
		[ENFILE] = NFS4ERR_DELAY,	[EMFILE] = NFS4ERR_DELAY,
		[ETXTBSY] = NFS4ERR_ACCESS,	[EFBIG] = NFS4ERR_FBIG,
		[ENOSPC] = NFS4ERR_NOSPC,	[ESPIPE] = NFS4ERR_BAD_COOKIE,
		[EROFS] = NFS4ERR_ROFS,		[EMLINK] = NFS4ERR_MLINK,
		[ERANGE] = NFS4ERR_XATTR2BIG,	[ENAMETOOLONG] = NFS4ERR_NAMETOOLONG,
		[ENOTEMPTY] = NFS4ERR_NOTEMPTY, [ELOOP] = NFS4ERR_SYMLINK,
		[ENODATA] = NFS4ERR_NOXATTR,	[EILSEQ] = NFS4ERR_BADNAME,
		[EOPNOTSUPP] = NFS4ERR_NOTSUPP, [ESTALE] = NFS4ERR_STALE,
		[EDQUOT] = NFS4ERR_DQUOT,	[EMEDIUMTYPE] = NFS4ERR_WRONG_TYPE,
	};
	size_t number = (size_t)-error;

	if (!error)
		return NFS4_OK;
	return number < RTE_DIM(statuses) && statuses[number] ? statuses[number] : NFS4ERR_IO;
}

enum nfs4_status nfs4_done(struct compound *c __rte_unused)
{
	return NFS4_OK;
}

enum nfs4_status nfs4_locked(struct compound *c, step_fn *step)
{
	locks_enter();

	enum nfs4_status status = step(c);

	locks_leave();
	return status;
}

static bool is_legal(const struct compound *c, uint32_t code)
{
	return code >= OP_ACCESS && code <= last_opcode[c->minor_version];
}

static const struct operation *operation_for(const struct compound *c, uint32_t code)
{
	return is_legal(c, code) ? operations[code] : NULL;
}

const struct operation *nfs4_next_operation(struct compound *c)
{
	struct xdr_in in = call_of(c)->args;

	return c->remaining ? operation_for(c, xdr_u32(&in)) : NULL;
}

bool nfs4_rest_is_well_formed(struct compound *c)
{
	if (!c->remaining || c->rest_is_well_formed)
		return true;

	struct xdr_in in = call_of(c)->args;
	union arguments args;

	for (uint32_t i = 0; i < c->remaining && !in.failed; i++) {
		const struct operation *operation = operation_for(c, xdr_u32(&in));

		/* The COMPOUND ends there, with an error of its own. */
		if (!operation)
			break;
		if (!operation->decode)
			continue;
		operation->decode(&in, &args);
		if (operation->traits & HAS_PAYLOAD)
			xdr_take(&in, args.io.length);
	}
	c->rest_is_well_formed = !in.failed;
	return !in.failed;
}

int64_t nfs4_session_room(struct compound *c)
{
	return (int64_t)c->reply_limit - RPC_REPLY_HEADER_BYTES - rpc_results_length(call_of(c)) -
	       (c->remaining ? REFUSAL_BYTES : 0);
}

uint32_t nfs4_reply_room(struct compound *c)
{
	int64_t transport =
		(int64_t)rpc_results_room(call_of(c)) - (c->remaining ? REFUSAL_BYTES : 0);
	int64_t room = RTE_MIN(nfs4_session_room(c), transport);

	return MAX(room, 0);
}

enum nfs4_status nfs4_reply_too_big(const struct compound *c)
{
	return c->cache_this ? NFS4ERR_REP_TOO_BIG_TO_CACHE : NFS4ERR_REP_TOO_BIG;
}

/* For an operation that finds no slot held: it is the first, or this is an uncached retry. */
static enum nfs4_status check_position(const struct compound *c, uint32_t code)
{
	if (c->retry_uncached)
		return c->operation ? NFS4ERR_RETRY_UNCACHED_REP : NFS4ERR_NOTSUPP;
	if (code == OP_SEQUENCE)
		return NFS4_OK;
	if (!c->operation || !(c->operation->traits & STANDS_ALONE))
		return NFS4ERR_OP_NOT_IN_SESSION;
	return c->remaining ? NFS4ERR_NOT_ONLY_OP : NFS4_OK;
}

static enum nfs4_status check_file(const struct operation *operation, const struct cursor *file)
{
	if (unlikely(!file->handle.length))
		return NFS4ERR_NOFILEHANDLE;
	return unlikely(is_pseudo(&file->handle)) ? operation->on_pseudo : NFS4_OK;
}

/* Whatever could spoil the reply must come to light before anything changes. */
static enum nfs4_status prepare_change(struct compound *c)
{
	if (nfs4_reply_room(c) < c->operation->change_reply_bytes)
		return nfs4_reply_too_big(c);
	/* WRITE asks once it has its payload, because the rest may arrive with that. */
	if (!(c->operation->traits & HAS_PAYLOAD) && !nfs4_rest_is_well_formed(c))
		return NFS4ERR_BADXDR;
	if (c->slot && !nfs4_keep_reply(c, c->operation->change_reply_bytes))
		return NFS4ERR_DELAY;
	return NFS4_OK;
}

static enum nfs4_status apply_rules(struct compound *c, const struct operation *operation)
{
	enum nfs4_status status = NFS4_OK;

	if (operation->traits & NEEDS_SAVED_FILE)
		status = check_file(operation, &c->saved);
	if (!status && operation->traits & NEEDS_FILE)
		status = check_file(operation, &c->current);
	if (!status && operation->change_reply_bytes)
		status = prepare_change(c);
	return status;
}

static enum nfs4_status begin_operation(struct compound *c)
{
	struct rpc_call *call = call_of(c);
	uint32_t code = xdr_u32(&call->args);
	const struct operation *operation = operation_for(c, code);
	bool legal = operation || is_legal(c, code);
	enum nfs4_status status;

	c->operation = operation;
	c->begun++;
	c->remaining--;
	c->fs.granted = 0;
	c->status_position = xdr_position(&call->results) + XDR_UNIT;
	xdr_put_u64(&call->results, (uint64_t)(legal ? code : OP_ILLEGAL) << 32 | NFS4_OK);
	if (unlikely(!legal))
		return call->args.failed ? NFS4ERR_BADXDR : NFS4ERR_OP_ILLEGAL;
	status = c->slot ? NFS4_OK : check_position(c, code);
	if (unlikely(status))
		return status;
	if (unlikely(!operation))
		return NFS4ERR_NOTSUPP;
	if (!c->main_operation || c->main_operation->traits & PREAMBLE)
		c->main_operation = operation;
	if (operation->decode)
		operation->decode(&call->args, &c->args);
	if (unlikely(call->args.failed))
		return NFS4ERR_BADXDR;
	status = apply_rules(c, operation);
	if (unlikely(status))
		return status;
	return operation->traits & RUNS_LOCKED ? nfs4_locked(c, operation->run) : operation->run(c);
}

static void encode_failure(struct compound *c, enum nfs4_status status)
{
	struct xdr_out *results = results_of(c);

	/* Only a denied lock and SETATTR say more than their status. */
	if (status != NFS4ERR_DENIED && c->status_position + XDR_UNIT <= xdr_position(results))
		rpc_rewind(call_of(c), c->status_position + XDR_UNIT);
	if (c->operation && c->operation->code == OP_SETATTR)
		nfs4_put_attribute_set(results, 0);
	xdr_patch_u32(results, c->status_position, status);
	xdr_patch_u32(results, 0, status);
	if (status == NFS4ERR_BADXDR)
		count(&nfs4_malformed);
}

/* An operation that changed something had its room beforehand, and cannot fail here. */
static enum nfs4_status check_results(struct compound *c)
{
	if (unlikely(results_of(c)->failed || nfs4_session_room(c) < 0))
		return nfs4_reply_too_big(c);
	return c->keeps_reply && !nfs4_keep_reply(c, 0) ? NFS4ERR_DELAY : NFS4_OK;
}

/* Returns whether the COMPOUND may go on. */
static bool end_operation(struct compound *c, enum nfs4_status status)
{
	if (unlikely(c->hold || c->buffer)) {
		if (c->hold)
			fs_release(c->hold);
		free(c->buffer);
		c->hold = NULL;
		c->buffer = NULL;
	}
	if (likely(status == NFS4_OK || status == NFS4ERR_DENIED))
		status = check_results(c) ?: status;
	if (unlikely(status)) {
		encode_failure(c, status);
		return false;
	}
	if (!(c->operation->traits & KEEPS_ATTR))
		c->attr_is_current = c->operation->traits & LEAVES_ATTR && c->fs.attr.mode;
	return true;
}

static void reply(struct compound *c)
{
	xdr_patch_u32(results_of(c), c->count_position, c->begun);
	if (c->slot)
		nfs4_sequence_finish(c);
	nfs4_meter_finish(c);
	rpc_reply(call_of(c));
}

void nfs4_resume(struct compound *c, enum nfs4_status status)
{
	while (status != NFS4_SUSPENDED) {
		if (!end_operation(c, status) || !c->remaining) {
			reply(c);
			return;
		}
		status = begin_operation(c);
	}
}

static void file_operation_done(struct fs_call *fs, int result)
{
	struct compound *c = container_of(fs, struct compound, fs);

	nfs4_resume(c, c->next_step_takes_errors ? nfs4_after_any(c, result, c->next_step)
						 : nfs4_after(c, result, c->next_step));
}

void nfs4_compound_serve(struct rpc_call *call)
{
	struct compound *c = (struct compound *)call->scratch;

	if (call->procedure == NFS4_PROC_NULL) {
		rpc_reply(call);
		return;
	}
	count(&nfs4_compounds);
	memset(c, 0, offsetof(struct compound, minor_version));
	c->stamp = meter_start();

	struct xdr_bytes tag = xdr_opaque(&call->args, NFS4_OPAQUE_MAX);

	c->minor_version = xdr_u32(&call->args);
	c->remaining = xdr_u32(&call->args);
	if (unlikely(call->args.failed)) {
		count(&nfs4_malformed);
		rpc_refuse(call, RPC_GARBAGE_ARGS);
		return;
	}

	bool supported = c->minor_version >= MINOR_FIRST && c->minor_version <= MINOR_LAST;

	xdr_put_u32(&call->results, supported ? NFS4_OK : NFS4ERR_MINOR_VERS_MISMATCH);
	xdr_put_opaque(&call->results, tag.bytes, tag.length);
	c->count_position = xdr_put_blank(&call->results);
	if (unlikely(!supported || !c->remaining)) {
		rpc_reply(call);
		return;
	}
	c->reply_limit = RPC_MESSAGE_MAX;
	c->current.handle.length = c->saved.handle.length = 0;
	c->current.has_stateid = false;
	c->fs.done = file_operation_done;
	nfs_identify(&c->fs, call);
	nfs4_resume(c, begin_operation(c));
}

bool nfs4_skip_to_payload(struct xdr_in *in)
{
	if (xdr_u32(in) != OP_PUTFH)
		return false;
	xdr_opaque(in, NFS4_HANDLE_MAX);
	return xdr_u32(in) == OP_WRITE && xdr_take(in, WRITE_ARGS_BYTES);
}

/* A WRITE in any other company has its payload fetched with the arguments, and then copied. */
bool nfs4_find_payload(uint32_t procedure, struct xdr_in *args)
{
	enum { SEQUENCE_PUTFH_WRITE = 3 };

	if (procedure != NFS4_PROC_COMPOUND)
		return false;
	xdr_opaque(args, NFS4_OPAQUE_MAX);
	xdr_u32(args);

	uint32_t operation_count = xdr_u32(args);

	return operation_count >= SEQUENCE_PUTFH_WRITE && xdr_u32(args) == OP_SEQUENCE &&
	       xdr_take(args, SEQUENCE_ARGS_BYTES) && nfs4_skip_to_payload(args);
}
