/*
 * The operations that make and end clients and sessions (RFC 5661, 18.33 to 18.37, 18.50, 18.51).
 */
#include <inttypes.h>
#include <stdio.h>

#include "dataplane/log.h"
#include "nfs-offload/fs/state.h"
#include "nfs-offload/v4/compound.h"

#define EXCHGID4_FLAG_SUPP_FENCE_OPS 0x00000004U
#define EXCHGID4_FLAG_USE_NON_PNFS 0x00010000U
#define EXCHGID4_FLAG_UPD_CONFIRMED_REC_A 0x40000000U
#define EXCHGID4_FLAG_CONFIRMED_R 0x80000000U
/* All that a client of version 4.1 may set. */
#define EXCHGID4_FLAG_MASK_A 0x40070103U

enum { SP4_NONE, SP4_MACH_CRED, SP4_SSV };
enum { SESSION4_FLAG_CONN_BACK_CHAN = 0x2, SESSION4_FLAG_MASK = 0x7 };
enum { CDFC4_FORE = 1, CDFC4_BACK = 2, CDFC4_FORE_OR_BOTH = 3, CDFC4_BACK_OR_BOTH = 7 };
enum { CDFS4_FORE = 1, CDFS4_BOTH = 3 };
enum { RPCSEC_GSS = 6 };

/* The shortest call and reply that hold a SEQUENCE. */
enum { REQUEST_BYTES_MIN = 88, REPLY_BYTES_MIN = 80 };
enum { EXCHANGE_ID_RESULTS_BYTES = 96, CREATE_SESSION_RESULTS_BYTES = 80, BIND_RESULTS_BYTES = 24 };

static void skip_opaque_list(struct xdr_in *in)
{
	for (uint32_t left = xdr_u32(in); left && !in->failed; left--)
		xdr_opaque(in, UINT32_MAX);
}

static void decode_exchange_id(struct xdr_in *in, union arguments *all)
{
	struct exchange_id_args *args = &all->exchange_id;

	args->verifier = xdr_u64(in);
	args->owner = xdr_opaque(in, NFS4_OPAQUE_MAX);
	args->flags = xdr_u32(in);
	args->protection = xdr_up_to(in, SP4_SSV);
	if (args->protection != SP4_NONE) {
		nfs4_get_attribute_set(in); /* bitmaps of operations */
		nfs4_get_attribute_set(in);
	}
	if (args->protection == SP4_SSV) {
		skip_opaque_list(in); /* hashes */
		skip_opaque_list(in); /* ciphers */
		xdr_take(in, 2 * XDR_UNIT);
	}
	/* The client's implementation: a domain, a name and a date. */
	if (xdr_up_to(in, 1)) {
		xdr_opaque(in, UINT32_MAX);
		xdr_opaque(in, UINT32_MAX);
		xdr_take(in, 3 * XDR_UNIT);
	}
}

static enum nfs4_status put_client(struct compound *c, const struct nfs4_client *client)
{
	struct xdr_out *results = results_of(c);
	char server[sizeof("rnicd-") + 2 * sizeof(uint64_t)];

	/* The same on every address, which permits trunking, and after a restart, for reclaims. */
	snprintf(server, sizeof(server), "rnicd-%016" PRIx64, state_server_id());
	xdr_put_u64(results, client->entry.id);
	xdr_put_u32(results, client->last_grant.sequence + 1);
	xdr_put_u32(results, EXCHGID4_FLAG_USE_NON_PNFS |
				     (client->confirmed ? EXCHGID4_FLAG_CONFIRMED_R : 0));
	xdr_put_u32(results, SP4_NONE);
	xdr_put_u64(results, 0);	 /* the owner's minor id */
	xdr_put_string(results, server); /* its major id */
	xdr_put_string(results, server); /* scope */
	xdr_put_u32(results, 0);	 /* implementation ids */
	return NFS4_OK;
}

/* The cases of RFC 5661, 18.35.4. */
static enum nfs4_status find_or_create_client(struct compound *c)
{
	const struct exchange_id_args *args = &c->args.exchange_id;
	struct nfs4_client *client = nfs4_client_by_owner(args->owner, true);
	bool same_user = client && client->uid == c->fs.user.uid;

	if (same_user && client->verifier == args->verifier)
		return put_client(c, client);
	if (args->flags & EXCHGID4_FLAG_UPD_CONFIRMED_REC_A) {
		if (!client)
			return NFS4ERR_NOENT;
		return same_user ? NFS4ERR_NOT_SAME : NFS4ERR_PERM;
	}
	if (client && !same_user) {
		if (nfs4_client_is_in_use(client))
			return NFS4ERR_CLID_INUSE;
		nfs4_client_destroy(client);
	}
	client = nfs4_client_by_owner(args->owner, false);
	if (client)
		nfs4_client_destroy(client);
	client = nfs4_client_create(args->owner, args->verifier, c->fs.user.uid, &c->fs.client);
	return client ? put_client(c, client) : NFS4ERR_DELAY;
}

/* It errs toward yes, as `export_visible_to` does. */
static bool may_use_an_export(const struct fs_call *caller)
{
	const struct export_table *table = exports_current();

	for (size_t i = 0; i < table->count; i++) {
		const struct export_folder *folder = &table->folders[i];
		bool port_will_do = !caller->unprivileged_port;

		for (size_t rule = 0; rule < folder->rule_count; rule++)
			port_will_do |= !folder->rules[rule].options.secure;
		if (port_will_do && export_visible_to(folder, &caller->client))
			return true;
	}
	return false;
}

/* By giving a client's name, a stranger could pass for its next boot and end its locks. */
static enum nfs4_status refuse_stranger(struct compound *c)
{
	log_event("NFSv4: refused %s: no export admits that client and port",
		  endpoint_text(&call_of(c)->connection->peer).text);
	if (c->slot)
		return NFS4ERR_PERM;
	rpc_refuse_credentials(call_of(c), RPC_AUTH_BADCRED);
	return NFS4_SUSPENDED;
}

static enum nfs4_status exchange_id(struct compound *c)
{
	const struct exchange_id_args *args = &c->args.exchange_id;
	/* RFC 7862, 14.1: it may ask, and our reply declines. */
	uint32_t known =
		EXCHGID4_FLAG_MASK_A | (c->minor_version >= 2 ? EXCHGID4_FLAG_SUPP_FENCE_OPS : 0);

	if (!may_use_an_export(&c->fs))
		return refuse_stranger(c);
	/* Both kinds of state protection need RPCSEC_GSS. */
	if (args->flags & ~known || args->protection == SP4_MACH_CRED)
		return NFS4ERR_INVAL;
	if (args->protection == SP4_SSV)
		return NFS4ERR_ENCR_ALG_UNSUPP;
	return nfs4_locked(c, find_or_create_client);
}

static struct channel_limits get_channel(struct xdr_in *in)
{
	struct channel_limits limits;

	xdr_u32(in); /* header padding */
	limits.request_bytes = xdr_u32(in);
	limits.reply_bytes = xdr_u32(in);
	limits.cached_bytes = xdr_u32(in);
	limits.operations = xdr_u32(in);
	limits.slots = xdr_u32(in);
	xdr_take(in, xdr_up_to(in, 1) * XDR_UNIT); /* iWARP's read queue depth */
	return limits;
}

static void put_channel(struct xdr_out *out, const struct channel_limits *limits)
{
	xdr_put_u32(out, 0);
	xdr_put_u32(out, limits->request_bytes);
	xdr_put_u32(out, limits->reply_bytes);
	xdr_put_u32(out, limits->cached_bytes);
	xdr_put_u32(out, limits->operations);
	xdr_put_u32(out, limits->slots);
	xdr_put_u32(out, 0);
}

/* Returns whether we can call with it. */
static bool get_callback_security(struct xdr_in *in, struct callback_target *target)
{
	struct rpc_credentials *credentials = &target->credentials;
	uint32_t flavor = xdr_u32(in);

	if (flavor == RPCSEC_GSS) {
		xdr_u32(in);
		xdr_opaque(in, UINT32_MAX);
		xdr_opaque(in, UINT32_MAX);
		return false;
	}
	if (flavor == RPC_AUTH_SYS) {
		xdr_u32(in); /* stamp */

		struct xdr_bytes machine = xdr_opaque(in, NFS4_MACHINE_NAME_MAX);

		memcpy(target->machine, machine.bytes, machine.length);
		credentials->flavor = RPC_AUTH_SYS;
		credentials->uid = xdr_u32(in);
		credentials->gid = xdr_u32(in);
		credentials->group_count = xdr_up_to(in, RPC_GROUPS_MAX);
		for (uint32_t i = 0; i < credentials->group_count; i++)
			credentials->groups[i] = xdr_u32(in);
	} else if (flavor != RPC_AUTH_NONE) {
		xdr_fail(in);
	}
	return true;
}

static void get_callback_target(struct xdr_in *in, struct callback_target *target)
{
	struct callback_target ignored;

	*target = (struct callback_target){ .program = xdr_u32(in) };
	for (uint32_t left = xdr_u32(in); left && !in->failed; left--)
		if (get_callback_security(in, target->usable ? &ignored : target))
			target->usable = true;
}

static void decode_create_session(struct xdr_in *in, union arguments *all)
{
	struct create_session_args *args = &all->create_session;

	args->client = xdr_u64(in);
	args->sequence = xdr_u32(in);
	args->flags = xdr_u32(in);
	args->fore = get_channel(in);
	args->back = get_channel(in);
	get_callback_target(in, &args->target);
}

static bool is_too_small(const struct channel_limits *limits)
{
	return limits->request_bytes < REQUEST_BYTES_MIN || limits->reply_bytes < REPLY_BYTES_MIN;
}

static struct channel_limits negotiate(struct channel_limits limits)
{
	limits.request_bytes = MIN(limits.request_bytes, RPC_MESSAGE_MAX);
	limits.reply_bytes = MIN(limits.reply_bytes, RPC_MESSAGE_MAX);
	limits.cached_bytes = MIN(limits.cached_bytes, NFS4_CACHED_BYTES_MAX);
	limits.cached_bytes = MIN(limits.cached_bytes, limits.reply_bytes);
	limits.operations = MIN(limits.operations, NFS4_OPERATIONS_MAX);
	limits.slots = MIN(limits.slots, NFS4_SLOTS_MAX);
	return limits;
}

static enum nfs4_status put_grant(struct compound *c, const struct session_grant *grant)
{
	struct xdr_out *results = results_of(c);

	if (grant->status)
		return grant->status;
	xdr_put_sessionid(results, grant->id);
	xdr_put_u32(results, grant->sequence);
	xdr_put_u32(results, grant->flags);
	put_channel(results, &grant->fore);
	put_channel(results, &grant->back);
	return NFS4_OK;
}

static enum nfs4_status grant_session(struct compound *c)
{
	enum { CALLBACK_OPERATIONS = 2 };
	const struct create_session_args *args = &c->args.create_session;
	struct nfs4_client *client = nfs4_client_by_id(args->client);

	if (!client)
		return NFS4ERR_STALE_CLIENTID;
	if (args->sequence == client->last_grant.sequence)
		return put_grant(c, &client->last_grant);
	if (args->sequence != client->last_grant.sequence + 1)
		return NFS4ERR_SEQ_MISORDERED;
	if (!client->confirmed && client->uid != c->fs.user.uid)
		return NFS4ERR_CLID_INUSE;
	/* RFC 5661, 18.36.4: this refusal uses up its sequence number. */
	if (!nfs4_session_fits(client)) {
		client->last_grant = (struct session_grant){ .status = NFS4ERR_NOSPC,
							     .sequence = args->sequence };
		return NFS4ERR_NOSPC;
	}

	struct session_grant grant = { .sequence = args->sequence,
				       .fore = negotiate(args->fore),
				       .back = args->back };
	struct nfs4_session *session = nfs4_session_create(client, &grant.fore);

	if (!session)
		return NFS4ERR_DELAY;
	grant.id = nfs4_session_id(session);
	session->back.target = args->target;
	session->back.minor_version = c->minor_version;
	if (args->back.slots && args->back.operations >= CALLBACK_OPERATIONS)
		session->back.request_bytes = args->back.request_bytes;
	if (args->flags & SESSION4_FLAG_CONN_BACK_CHAN &&
	    nfs4_backchannel_bind(session, call_of(c)->connection))
		grant.flags = SESSION4_FLAG_CONN_BACK_CHAN;
	if (!client->confirmed)
		nfs4_client_confirm(client);
	nfs4_client_renew(client);
	client->last_grant = grant;
	return put_grant(c, &grant);
}

static enum nfs4_status create_session(struct compound *c)
{
	const struct create_session_args *args = &c->args.create_session;

	if (args->flags & ~SESSION4_FLAG_MASK)
		return NFS4ERR_INVAL;
	if (is_too_small(&args->fore) || is_too_small(&args->back) || !args->fore.slots ||
	    !args->fore.operations)
		return NFS4ERR_TOOSMALL;
	return nfs4_locked(c, grant_session);
}

static void decode_session(struct xdr_in *in, union arguments *args)
{
	args->session = xdr_sessionid(in);
}

static enum nfs4_status destroy_session(struct compound *c)
{
	struct nfs4_session *session = nfs4_session_find(c->args.session);

	if (!session)
		return NFS4ERR_BADSESSION;
	if (session == c->session && c->remaining)
		return NFS4ERR_NOT_ONLY_OP;
	nfs4_session_destroy(session);
	return NFS4_OK;
}

static void decode_client(struct xdr_in *in, union arguments *args)
{
	args->client = xdr_u64(in);
}

static enum nfs4_status destroy_clientid(struct compound *c)
{
	struct nfs4_client *client = nfs4_client_by_id(c->args.client);

	if (!client)
		return NFS4ERR_STALE_CLIENTID;
	if (nfs4_client_is_in_use(client))
		return NFS4ERR_CLIENTID_BUSY;
	nfs4_client_destroy(client);
	return NFS4_OK;
}

static void decode_bind(struct xdr_in *in, union arguments *args)
{
	args->bind.session = xdr_sessionid(in);
	args->bind.direction = xdr_u32(in);
	xdr_bool(in); /* use the connection in RDMA mode */
}

/* With SP4_NONE any connection may carry a session's requests, so only the way back is news. */
static enum nfs4_status bind_conn_to_session(struct compound *c)
{
	const struct bind_args *args = &c->args.bind;
	struct rpc_connection *connection = call_of(c)->connection;
	struct nfs4_session *session = nfs4_session_find(args->session);
	uint32_t direction = args->direction == CDFC4_BACK ? CDFC4_BACK : CDFS4_BOTH;

	if (c->begun > 1)
		return NFS4ERR_NOT_ONLY_OP;
	if (!session)
		return NFS4ERR_BADSESSION;
	if (args->direction == CDFC4_FORE)
		direction = CDFS4_FORE;
	else if (args->direction != CDFC4_BACK && args->direction != CDFC4_FORE_OR_BOTH &&
		 args->direction != CDFC4_BACK_OR_BOTH)
		return NFS4ERR_INVAL;
	else if (!nfs4_backchannel_bind(session, connection))
		return NFS4ERR_DELAY;
	xdr_put_sessionid(results_of(c), args->session);
	xdr_put_u32(results_of(c), direction);
	xdr_put_bool(results_of(c), connection->transport == RPC_RDMA);
	return NFS4_OK;
}

static void decode_backchannel_ctl(struct xdr_in *in, union arguments *args)
{
	get_callback_target(in, &args->target);
}

static enum nfs4_status backchannel_ctl(struct compound *c)
{
	/* We have given out no RPCSEC_GSS handle. */
	if (!c->args.target.usable)
		return NFS4ERR_NOENT;
	c->session->back.target = c->args.target;
	return NFS4_OK;
}

static void decode_set_ssv(struct xdr_in *in, union arguments *args __rte_unused)
{
	xdr_opaque(in, UINT32_MAX);
	xdr_opaque(in, UINT32_MAX);
}

/* No client has negotiated SP4_SSV. */
static enum nfs4_status set_ssv(struct compound *c __rte_unused)
{
	return NFS4ERR_INVAL;
}

static void decode_reclaim_complete(struct xdr_in *in, union arguments *args)
{
	args->word = xdr_bool(in);
}

static enum nfs4_status reclaim_complete(struct compound *c)
{
	struct nfs4_client *client = client_of(c);
	bool one_file_system = c->args.word;

	/* That form ends a migration, which we never start. */
	if (one_file_system)
		return c->current.handle.length ? NFS4_OK : NFS4ERR_NOFILEHANDLE;
	if (client->ended)
		return NFS4ERR_BADSESSION;
	if (client->reclaim_complete)
		return NFS4ERR_COMPLETE_ALREADY;
	client->reclaim_complete = true;
	nfs4_reclaim_complete(&client->record, client->state_count);
	if (client->state_count)
		client->recorded = nfs4_record_add(&client->record);
	return NFS4_OK;
}

const struct operation nfs4_client_operations[] = {
	{ OP_EXCHANGE_ID, STANDS_ALONE, EXCHANGE_ID_RESULTS_BYTES, .decode = decode_exchange_id,
	  .run = exchange_id },
	{ OP_CREATE_SESSION, STANDS_ALONE, CREATE_SESSION_RESULTS_BYTES,
	  .decode = decode_create_session, .run = create_session },
	{ OP_DESTROY_SESSION, STANDS_ALONE | RUNS_LOCKED, NO_RESULTS, .decode = decode_session,
	  .run = destroy_session },
	{ OP_DESTROY_CLIENTID, STANDS_ALONE | RUNS_LOCKED, NO_RESULTS, .decode = decode_client,
	  .run = destroy_clientid },
	{ OP_BIND_CONN_TO_SESSION, STANDS_ALONE | RUNS_LOCKED, BIND_RESULTS_BYTES,
	  .decode = decode_bind, .run = bind_conn_to_session },
	{ OP_BACKCHANNEL_CTL, RUNS_LOCKED, NO_RESULTS, .decode = decode_backchannel_ctl,
	  .run = backchannel_ctl },
	{ OP_SET_SSV, .decode = decode_set_ssv, .run = set_ssv },
	{ OP_RECLAIM_COMPLETE, RUNS_LOCKED, NO_RESULTS, .decode = decode_reclaim_complete,
	  .run = reclaim_complete },
	{ 0 },
};
