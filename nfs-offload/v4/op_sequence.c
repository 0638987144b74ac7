/* SEQUENCE, which makes every request run exactly once (RFC 5661, 2.10.6 and 18.46). */
#include <isa-l/crc.h>

#include "dataplane/counter.h"
#include "nfs-offload/v4/compound.h"

enum { SEQ4_STATUS_CB_PATH_DOWN = 0x1, SEQ4_STATUS_CB_PATH_DOWN_SESSION = 0x200 };
enum { SEQUENCE_RESULTS_BYTES = 36, DIGEST_BYTES_MAX = 2048 };
/* Enough for OPEN, GETFH, ACCESS and GETATTR together, so that they do not fail halfway. */
enum { USUAL_RESULTS_BYTES = 640 };

/* Linux sits out NFS4ERR_DELAY for 15 s, so a retry first waits here for its original to end. */
#define SLOT_WAIT (5 * MILLISECOND)
enum { SLOT_WAITS_MAX = 400 };

COUNTER(nfs4_replays, "NFSv4 retries answered from a session's reply cache")
COUNTER(nfs4_uncached_retries, "NFSv4 retries of a request that changed nothing and was not kept")
COUNTER(nfs4_false_retries, "NFSv4 requests that reused another request's slot and sequence number")
COUNTER(nfs4_misordered, "NFSv4 requests whose sequence number was out of order")
COUNTER(nfs4_superseded_writes, "NFSv4 WRITEs whose connection was dropped in favour of a retry")

static void decode_sequence(struct xdr_in *in, union arguments *args)
{
	args->sequence.session = xdr_sessionid(in);
	args->sequence.sequence = xdr_u32(in);
	args->sequence.slot = xdr_u32(in);
	args->sequence.highest_slot = xdr_u32(in);
	args->sequence.cache_this = xdr_bool(in);
}

/* It leaves out a payload, so it is the same however the request travelled. */
static uint32_t digest_of(struct xdr_in request, uint32_t operation_count)
{
	struct xdr_in head = request;
	size_t length = nfs4_skip_to_payload(&head) ? (size_t)(head.next - request.next)
						    : MIN(xdr_left(&request), DIGEST_BYTES_MAX);

	return crc32_iscsi((uint8_t *)request.next, (int)length, operation_count);
}

static uint32_t room_for_reply(struct compound *c, uint32_t more)
{
	return rpc_results_length(call_of(c)) + more + REFUSAL_BYTES + RPC_SAVED_OVERHEAD;
}

bool nfs4_keep_reply(struct compound *c, uint32_t more)
{
	uint32_t bytes = room_for_reply(c, more);

	c->keeps_reply = true;
	if (likely(bytes <= c->slot->capacity))
		return true;
	if (c->cache_this || (bytes <= NFS4_CACHED_BYTES_MAX && !nfs4_reply_cache_is_full()))
		return nfs4_slot_reserve(c->slot, bytes);
	c->keeps_reply = false;
	return true;
}

void nfs4_sequence_finish(struct compound *c)
{
	struct slot *slot = c->slot;
	const struct rpc_call *call = call_of(c);

	slot->used = true;
	slot->sequence = c->sequence;
	slot->uid = call->credentials.uid;
	slot->has_reply = c->keeps_reply && rpc_save(call, slot->reply, slot->capacity);
	if (slot->has_reply)
		slot->digest = digest_of(c->request, c->begun + c->remaining);
	nfs4_client_renew(client_of(c));
	slot_release(slot);
}

static uint32_t status_flags(const struct nfs4_session *session)
{
	if (likely(!atomic_load_explicit(&session->back.lost, memory_order_relaxed)))
		return 0;
	return SEQ4_STATUS_CB_PATH_DOWN_SESSION |
	       (session->client->backchannels ? 0 : SEQ4_STATUS_CB_PATH_DOWN);
}

static enum nfs4_status put_results(struct compound *c)
{
	struct xdr_out *results = results_of(c);
	uint32_t highest_slot = c->session->fore.slots - 1;

	xdr_put_sessionid(results, c->args.sequence.session);
	xdr_put_u32(results, c->args.sequence.sequence);
	xdr_put_u32(results, c->args.sequence.slot);
	xdr_put_u32(results, highest_slot);
	/* The target: slots that have no room for a reply yet would only be refused. */
	xdr_put_u32(results, nfs4_reply_cache_is_full() ? 0 : highest_slot);
	xdr_put_u32(results, status_flags(c->session));
	return NFS4_OK;
}

/* Releases the slot. */
static enum nfs4_status answer_retry(struct compound *c, struct slot *slot)
{
	struct rpc_call *call = call_of(c);

	if (slot->uid != call->credentials.uid ||
	    (slot->has_reply && slot->digest != digest_of(call->args, c->begun + c->remaining))) {
		slot_release(slot);
		count(&nfs4_false_retries);
		return NFS4ERR_SEQ_FALSE_RETRY;
	}
	nfs4_client_renew(client_of(c));
	if (!slot->has_reply) {
		slot_release(slot);
		count(&nfs4_uncached_retries);
		c->retry_uncached = true;
		return put_results(c);
	}
	count(&nfs4_replays);
	rpc_restore(call, slot->reply);
	slot_release(slot);
	rpc_reply(call);
	return NFS4_SUSPENDED;
}

static step_fn sequence;

static void try_again(struct timer *timer)
{
	struct compound *c = container_of(timer, struct compound, slot_wait.timer);

	nfs4_resume(c, sequence(c));
}

static void back_home(struct task *task)
{
	struct slot_wait *wait = container_of(task, struct slot_wait, task);

	timer_arm(&wait->timer, SLOT_WAIT, try_again);
}

/*
 * Runs on the holder's core. If the original is still waiting for its payload, the client has given
 * up on that path, which may never close by itself. Dropping it frees the slot with nothing
 * written.
 */
static void visit_holder(struct task *task)
{
	struct compound *retry = container_of(task, struct compound, slot_wait.task);
	const struct sequence_args *args = &retry->args.sequence;
	struct rpc_connection *connection = call_of(retry)->connection;
	struct nfs4_session *session = nfs4_session_find(args->session);

	if (session && session->slots[args->slot].holder == core_self()) {
		struct compound *original = session->slots[args->slot].compound;

		if (original->payload == PAYLOAD_AWAITED && original->sequence == args->sequence &&
		    call_of(original)->connection != connection) {
			count(&nfs4_superseded_writes);
			rpc_connection_drop(call_of(original)->connection);
		}
	}
	core_post(connection->core, task, back_home);
}

static enum nfs4_status wait_for_slot(struct compound *c, struct core *holder)
{
	/* At first, give a payload that is merely on its way the time to arrive. */
	enum { VISIT_EVERY = 20 };

	if (++c->slot_waits > SLOT_WAITS_MAX)
		return NFS4ERR_DELAY;
	c->slot_wait = (struct slot_wait){ 0 };
	if (c->slot_waits % VISIT_EVERY)
		back_home(&c->slot_wait.task);
	else
		core_post(holder, &c->slot_wait.task, visit_holder);
	return NFS4_SUSPENDED;
}

static enum nfs4_status check_limits(struct compound *c, const struct channel_limits *limits)
{
	const struct sequence_args *args = &c->args.sequence;

	if (args->slot >= limits->slots)
		return NFS4ERR_BADSLOT;
	if (args->highest_slot >= limits->slots)
		return NFS4ERR_BAD_HIGH_SLOT;
	if (c->remaining >= limits->operations)
		return NFS4ERR_TOO_MANY_OPS;
	if (call_of(c)->length > limits->request_bytes)
		return NFS4ERR_REQ_TOO_BIG;
	c->cache_this = args->cache_this;
	c->reply_limit = c->cache_this ? limits->cached_bytes : limits->reply_bytes;
	return nfs4_session_room(c) < SEQUENCE_RESULTS_BYTES ? nfs4_reply_too_big(c) : NFS4_OK;
}

static enum nfs4_status admit(struct compound *c, struct slot *slot)
{
	const struct sequence_args *args = &c->args.sequence;

	if (args->sequence != slot->sequence + 1) {
		count(&nfs4_misordered);
		return NFS4ERR_SEQ_MISORDERED;
	}
	if (!c->cache_this)
		return NFS4_OK;

	uint32_t bytes = room_for_reply(c, USUAL_RESULTS_BYTES);

	if (bytes > slot->capacity && args->slot > 0 && nfs4_reply_cache_is_full())
		return NFS4ERR_DELAY;
	c->keeps_reply = nfs4_slot_reserve(slot, bytes);
	return c->keeps_reply ? NFS4_OK : NFS4ERR_DELAY;
}

static enum nfs4_status sequence(struct compound *c)
{
	const struct sequence_args *args = &c->args.sequence;

	if (unlikely(c->begun > 1))
		return NFS4ERR_SEQUENCE_POS;
	c->session = nfs4_session_find(args->session);
	if (unlikely(!c->session))
		return NFS4ERR_BADSESSION;

	enum nfs4_status status = check_limits(c, &c->session->fore);

	if (unlikely(status))
		return status;

	struct slot *slot = &c->session->slots[args->slot];
	struct core *holder = slot_acquire(slot);

	if (unlikely(holder))
		return wait_for_slot(c, holder);
	if (unlikely(args->sequence == slot->sequence && slot->used))
		return answer_retry(c, slot);
	status = admit(c, slot);
	if (unlikely(status)) {
		slot_release(slot);
		return status;
	}
	slot->compound = c;
	c->slot = slot;
	c->sequence = args->sequence;
	c->request = call_of(c)->args;
	nfs4_client_renew(client_of(c));
	return put_results(c);
}

const struct operation nfs4_sequence_operations[] = {
	{ OP_SEQUENCE, PREAMBLE, .decode = decode_sequence, .run = sequence },
	{ 0 },
};
