#include "nfs-offload/v4/callback.h"

#include <stdlib.h>

#include "dataplane/counter.h"
#include "nfs-offload/rpc/client.h"
#include "nfs-offload/v4/session.h"

enum { CB_VERSION = 1, CB_COMPOUND = 1, OP_CB_SEQUENCE = 11, OP_CB_NOTIFY_LOCK = 13 };
/* A call without its lock owner and machine name, at its longest. */
enum { CALLBACK_FIXED_BYTES = 280 };
#define CALLBACK_TIMEOUT (15 * SECOND)

COUNTER(nfs4_callbacks_answered, "NFSv4 callbacks that the client accepted")
COUNTER(nfs4_callbacks_failed, "NFSv4 callbacks that got an error or no answer")

/* It copies all that it needs, because the session may go while it is in flight. */
struct callback {
	struct rpc_request request;
	struct rpc_connection *connection;
	struct callback_target target;
	struct sessionid session;
	uint32_t minor_version, sequence;
	uint64_t client;
	struct fs_handle file;
	STAILQ_ENTRY(callback) link;
	uint32_t owner_length;
	uint8_t owner[];
};

/* A connection's `binding`. */
LIST_HEAD(backchannels, backchannel);

static struct nfs4_session *session_of(struct backchannel *back)
{
	return container_of(back, struct nfs4_session, back);
}

static void unbind(struct backchannel *back)
{
	if (!back->connection)
		return;
	LIST_REMOVE(back, link);
	back->connection = NULL;
	back->lost = true;
	session_of(back)->client->backchannels--;
}

static void encode(struct rpc_request *request, struct xdr_out *args)
{
	const struct callback *callback = container_of(request, struct callback, request);

	xdr_put_string(args, ""); /* tag */
	xdr_put_u32(args, callback->minor_version);
	xdr_put_u32(args, 0); /* callback_ident */
	xdr_put_u32(args, 2); /* operations */

	xdr_put_u32(args, OP_CB_SEQUENCE);
	xdr_put_sessionid(args, callback->session);
	xdr_put_u32(args, callback->sequence);
	xdr_put_u32(args, 0);	   /* slot */
	xdr_put_u32(args, 0);	   /* highest slot */
	xdr_put_bool(args, false); /* cache this */
	xdr_put_u32(args, 0);	   /* referring calls */

	xdr_put_u32(args, OP_CB_NOTIFY_LOCK);
	xdr_put_opaque(args, callback->file.bytes, callback->file.length);
	xdr_put_u64(args, callback->client);
	xdr_put_opaque(args, callback->owner, callback->owner_length);
}

/* Whether the client's slot has seen this sequence number, now or in a call whose reply we lost. */
static bool sequence_was_used(struct xdr_in results)
{
	xdr_u32(&results);
	xdr_opaque(&results, NFS4_OPAQUE_MAX);
	xdr_take(&results, 2 * XDR_UNIT);

	enum nfs4_status status = (enum nfs4_status)xdr_u32(&results);

	return !results.failed && (status == NFS4_OK || status == NFS4ERR_SEQ_FALSE_RETRY ||
				   status == NFS4ERR_RETRY_UNCACHED_REP);
}

static void call_next(struct backchannel *back);

static void answered(struct rpc_request *request, int error, struct xdr_in *results)
{
	struct callback *callback = container_of(request, struct callback, request);
	bool advance = !error && sequence_was_used(*results);

	count(advance && xdr_u32(results) == NFS4_OK ? &nfs4_callbacks_answered
						     : &nfs4_callbacks_failed);
	locks_enter();

	struct nfs4_session *session = nfs4_session_find(callback->session);

	if (session) {
		session->back.calling = false;
		session->back.sequence += advance;
		if (error && session->back.connection == callback->connection)
			unbind(&session->back);
		call_next(&session->back);
	}
	locks_leave();
	rpc_connection_put(callback->connection);
	free(callback);
}

static void call_next(struct backchannel *back)
{
	struct callback *callback = STAILQ_FIRST(&back->queue);

	if (!callback || back->calling || !back->connection)
		return;
	STAILQ_REMOVE_HEAD(&back->queue, link);
	back->queued--;
	back->calling = true;
	callback->connection = back->connection;
	callback->target = back->target;
	callback->session = nfs4_session_id(session_of(back));
	callback->minor_version = back->minor_version;
	callback->sequence = back->sequence + 1;
	callback->request = (struct rpc_request){
		.program = back->target.program,
		.version = CB_VERSION,
		.procedure = CB_COMPOUND,
		.credentials = back->target.credentials.flavor == RPC_AUTH_SYS
				       ? &callback->target.credentials
				       : NULL,
		.machine = callback->target.machine,
		.timeout = CALLBACK_TIMEOUT,
		.encode = encode,
		.done = answered,
	};
	rpc_connection_get(callback->connection);
	rpc_request_on(callback->connection, &callback->request);
}

static void connection_closed(struct rpc_connection *connection)
{
	struct backchannels *bound = connection->binding;

	locks_enter();
	while (!LIST_EMPTY(bound))
		unbind(LIST_FIRST(bound));
	locks_leave();
	free(bound);
}

bool nfs4_backchannel_bind(struct nfs4_session *session, struct rpc_connection *connection)
{
	struct backchannel *back = &session->back;

	if (!connection->binding)
		connection->binding = calloc(1, sizeof(struct backchannels));

	struct backchannels *bound = connection->binding;

	if (!bound)
		return false;
	connection->closed = connection_closed;
	unbind(back);
	LIST_INSERT_HEAD(bound, back, link);
	back->connection = connection;
	back->lost = false;
	session->client->backchannels++;
	call_next(back);
	return true;
}

void nfs4_backchannel_close(struct nfs4_session *session)
{
	struct backchannel *back = &session->back;

	unbind(back);
	while (!STAILQ_EMPTY(&back->queue)) {
		struct callback *callback = STAILQ_FIRST(&back->queue);

		STAILQ_REMOVE_HEAD(&back->queue, link);
		free(callback);
	}
}

/* One that is connected, or else one that the client is about to connect again. */
static struct backchannel *choose(struct nfs4_client *client, uint32_t owner_length)
{
	struct backchannel *chosen = NULL;
	struct nfs4_session *session;

	LIST_FOREACH(session, &client->sessions, link) {
		struct backchannel *back = &session->back;
		size_t length = CALLBACK_FIXED_BYTES + strlen(back->target.machine) + owner_length;

		if (!back->target.usable || length > back->request_bytes ||
		    back->queued >= LOCK_WAITERS_PER_CLIENT)
			continue;
		if (back->connection)
			return back;
		if (back->lost)
			chosen = back;
	}
	return chosen;
}

void nfs4_notify_lock(struct nfs4_client *client, const struct fs_handle *file,
		      struct xdr_bytes owner)
{
	struct backchannel *back = choose(client, owner.length);
	struct callback *callback = back ? malloc(sizeof(*callback) + owner.length) : NULL;

	if (!callback)
		return;
	callback->client = client->entry.id;
	callback->file = *file;
	callback->owner_length = owner.length;
	memcpy(callback->owner, owner.bytes, owner.length);
	STAILQ_INSERT_TAIL(&back->queue, callback, link);
	back->queued++;
	call_next(back);
}
