/* NLM's calls. Each is decoded on its connection's core and decided on the control core. */
#include "nfs-offload/v3/nlm.h"

#include <assert.h>
#include <errno.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "nfs-offload/v3/codec.h"

COUNTER(nlm_calls, "Version 3 lock calls")

struct nlm_call {
	struct task task;
	struct xdr_bytes cookie;
	struct host_key key;
	uint32_t host_state;
	bool reclaim;
	struct nlm_request request;
	struct record_waiter waiter;
	struct fs_call fs;
	enum nlm_status status;
	struct nlm_holder holder;
};
static_assert(sizeof(struct nlm_call) <= RPC_SCRATCH_BYTES, "a call fits its scratch space");

static void put_holder(struct xdr_out *out, const struct nlm_holder *holder)
{
	const struct lock_span *span = &holder->span;

	xdr_put_bool(out, span->exclusive);
	xdr_put_u32(out, holder->pid);
	xdr_put_opaque(out, holder->name, holder->name_length);
	xdr_put_u64(out, span->first);
	xdr_put_u64(out, span->last == UINT64_MAX ? 0 : span->last - span->first + 1);
}

static void reply(struct task *task)
{
	struct nlm_call *call = container_of(task, struct nlm_call, task);
	struct rpc_call *rpc = rpc_call_of_scratch(call);

	xdr_put_opaque(&rpc->results, call->cookie.bytes, call->cookie.length);
	xdr_put_u32(&rpc->results, call->status);
	if (rpc->procedure == NLM_TEST && call->status == NLM4_DENIED)
		put_holder(&rpc->results, &call->holder);
	rpc_reply(rpc);
}

static void finish(struct nlm_call *call, enum nlm_status status)
{
	if (call->request.hold)
		fs_release(call->request.hold);
	if (call->request.host)
		host_put(call->request.host);
	call->status = status;
	core_post(rpc_call_of_scratch(call)->connection->core, &call->task, reply);
}

static enum nlm_status carry_out(struct nlm_call *call, bool recorded)
{
	struct nlm_request *request = &call->request;

	switch (rpc_call_of_scratch(call)->procedure) {
	case NLM_LOCK:
		return recorded ? nlm_lock(request) : NLM4_DENIED_NOLOCKS;
	case NLM_UNLOCK:
		return nlm_unlock(request);
	case NLM_CANCEL:
		return nlm_cancel(request);
	default:
		return lock_grace_active() ? NLM4_DENIED_GRACE_PERIOD
					   : nlm_test(request, &call->holder);
	}
}

static void host_recorded(struct record_waiter *waiter, bool recorded)
{
	struct nlm_call *call = container_of(waiter, struct nlm_call, waiter);

	finish(call, carry_out(call, recorded));
}

static void decide(struct task *task)
{
	struct nlm_call *call = container_of(task, struct nlm_call, task);
	bool locks = rpc_call_of_scratch(call)->procedure == NLM_LOCK;
	struct host *host = host_find(&call->key, locks);

	call->request.host = host;
	call->waiter.done = host_recorded;
	if (host && locks && (call->reclaim ? !host->may_reclaim : lock_grace_active())) {
		finish(call, NLM4_DENIED_GRACE_PERIOD);
	} else if (host && locks) {
		host_saw_state(host, call->host_state);
		host_record(host, &call->waiter);
	} else if (host && host_is_awaited(host)) {
		/* An UNLOCK that overtook its LOCK would leave that for ever. */
		host_record(host, &call->waiter);
	} else {
		finish(call, carry_out(call, false));
	}
}

static enum nlm_status status_of(int result)
{
	switch (-result) {
	case EBADF:
	case ESTALE:
		return NLM4_STALE_FH;
	case EROFS:
		return NLM4_ROFS;
	case EAGAIN:
		/* The one status that makes a client try again. */
		return NLM4_DENIED_GRACE_PERIOD;
	default:
		return NLM4_FAILED;
	}
}

static void held(struct fs_call *fs, int result)
{
	struct nlm_call *call = container_of(fs, struct nlm_call, fs);

	if (result == FS_PENDING)
		return;
	if (result) {
		finish(call, status_of(result));
		return;
	}
	call->request.hold = fs->hold;
	call->request.file = fs->attr.id;
	core_post(control_core(), &call->task, decide);
}

/* As in READ and WRITE, a file's owner is let in: its open may have preceded a chmod. */
static unsigned int rights_needed(const struct nlm_call *call, uint32_t procedure)
{
	if (procedure != NLM_LOCK)
		return 0;
	return FS_OR_OWNER | (call->request.span.exclusive ? FS_MAY_WRITE : FS_MAY_READ);
}

/* nlm4_lock. */
static void decode_lock(struct nlm_call *call, struct xdr_in *args)
{
	struct nlm_request *request = &call->request;
	struct xdr_bytes name = xdr_opaque(args, HOST_NAME_BYTES - 1);
	struct xdr_bytes handle = xdr_opaque(args, NLM_OPAQUE_MAX);

	memcpy(call->key.name, name.bytes, name.length);
	/* One that is too long stays empty, and so is stale. */
	fs_handle_set(&request->handle, handle.bytes, handle.length);
	request->owner_handle = xdr_opaque(args, NLM_OPAQUE_MAX);
	request->pid = xdr_u32(args);
	request->span.first = xdr_u64(args);
	request->length = xdr_u64(args);
	request->span.last =
		request->length ? request->span.first + request->length - 1 : UINT64_MAX;
}

static void decode(struct nlm_call *call, struct xdr_in *args, uint32_t procedure)
{
	call->cookie = xdr_opaque(args, NLM_OPAQUE_MAX);
	if (procedure == NLM_LOCK || procedure == NLM_CANCEL)
		call->request.blocking = xdr_bool(args);
	if (procedure != NLM_UNLOCK)
		call->request.span.exclusive = xdr_bool(args);
	decode_lock(call, args);
	if (procedure == NLM_LOCK) {
		call->reclaim = xdr_bool(args);
		call->host_state = xdr_u32(args);
	}
}

static void serve(struct rpc_call *rpc)
{
	struct nlm_call *call = (struct nlm_call *)rpc->scratch;

	count(&nlm_calls);
	if (rpc->procedure == NLM_NULL) {
		rpc_reply(rpc);
		return;
	}
	*call = (struct nlm_call){
		.key = { .peer = rpc->connection->peer.ip, .local = rpc->connection->local.ip },
		.fs.done = held,
	};
	nfs_identify(&call->fs, rpc);
	decode(call, &rpc->args, rpc->procedure);
	if (rpc->args.failed)
		rpc_refuse(rpc, RPC_GARBAGE_ARGS);
	else if (call->request.span.last < call->request.span.first)
		finish(call, NLM4_FBIG);
	else
		held(&call->fs, fs_hold(&call->fs, &call->request.handle,
					rights_needed(call, rpc->procedure)));
}

/* The asynchronous forms and DOS shares, which Linux's client never sends, are refused. */
const struct rpc_program nlm_program = {
	.number = NLM_PROGRAM,
	.version = NLM_VERSION,
	.procedure_count = NLM_UNLOCK + 1,
	.over_udp = true,
	.serve = serve,
};
