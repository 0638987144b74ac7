/*
 * Operations as NFS version 4.1 COMPOUNDs (RFC 5661). Each connection is a client with a session.
 */
#include "bench/load/client.h"
#include "bench/load/pattern.h"
#include "dataplane/random.h"
#include "nfs-offload/v4/protocol.h"

enum {
	MINOR_VERSION = 1,
	UNSTABLE4 = 0,
	FILE_SYNC4 = 2,
	OPEN4_CREATE = 1,
	UNCHECKED4 = 0,
	CLAIM_NULL = 0,
	WANT_NO_DELEGATION = 0x400,
	/* Beside the data, in a request or a reply. */
	OVERHEAD_BYTES = 1024,
	OPERATIONS_WANTED = 32,
	CHANGE_INFO_BYTES = 20,
	SEQUENCE_RESULT_BYTES = 36,
};

struct compound {
	struct xdr_out *out;
	uint32_t count;
};

static uint32_t procedure(enum action action)
{
	(void)action;
	return NFS4_PROC_COMPOUND;
}

static struct xdr_out *add(struct compound *compound, enum nfs4_opcode opcode)
{
	compound->count++;
	xdr_put_u32(compound->out, opcode);
	return compound->out;
}

static void put_words(struct xdr_out *out, const uint32_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++)
		xdr_put_u32(out, words[i]);
}

#define PUT_WORDS(out, ...)                                                                        \
	put_words(out, (const uint32_t[]){ __VA_ARGS__ },                                          \
		  sizeof((const uint32_t[]){ __VA_ARGS__ }) / sizeof(uint32_t))

static void put_exchange_id(struct xdr_out *out)
{
	uint64_t owner = random_u64();

	/* The verifier. */
	xdr_put_u64(out, owner);
	xdr_put_opaque(out, &owner, sizeof(owner));
	/* No flags, state protection or implementation id. */
	PUT_WORDS(out, 0, 0, 0);
}

static void put_create_session(struct xdr_out *out, const struct client *client)
{
	uint32_t size = pattern_stripe_size() + OVERHEAD_BYTES;

	xdr_put_u64(out, client->client_id);
	PUT_WORDS(out, client->session_sequence, 0);
	/* Each channel: padding, three sizes, operations, slots, and no RDMA depth. */
	PUT_WORDS(out, 0, size, size, OVERHEAD_BYTES, OPERATIONS_WANTED, settings.depth, 0);
	PUT_WORDS(out, 0, PAGE_BYTES, PAGE_BYTES, 0, 2, 1, 0);
	/* A callback program that is never called, with AUTH_NONE. */
	PUT_WORDS(out, 0x40000000, 1, RPC_AUTH_NONE);
}

static void put_export_path(struct compound *compound)
{
	const char *rest = settings.path;

	/* For every file system. */
	xdr_put_bool(add(compound, OP_RECLAIM_COMPLETE), false);
	add(compound, OP_PUTROOTFH);
	while (*(rest += strspn(rest, "/"))) {
		size_t length = strcspn(rest, "/");

		xdr_put_opaque(add(compound, OP_LOOKUP), rest, (uint32_t)length);
		rest += length;
	}
	add(compound, OP_GETFH);
}

static void put_open(struct xdr_out *out, const struct operation *operation)
{
	/* The unused sequence number, access, and nothing denied. */
	PUT_WORDS(out, 0, SHARE_BOTH | WANT_NO_DELEGATION, 0);
	xdr_put_u64(out, operation->client->client_id);
	xdr_put_string(out, "load");
	PUT_WORDS(out, OPEN4_CREATE, UNCHECKED4);
	/* A bitmap of two words, and four bytes of attributes. */
	PUT_WORDS(out, 2, 0, 1 << (FATTR4_MODE - 32), XDR_UNIT, 0644, CLAIM_NULL);
	xdr_put_string(out, operation->name);
}

static void put_file_operation(struct compound *compound, const struct operation *operation)
{
	const struct client *client = operation->client;
	struct xdr_out *out = add(compound, OP_PUTFH);

	xdr_put_opaque(out, operation->target->bytes, operation->target->length);
	switch (operation->action) {
	case DO_READ:
	case DO_WRITE:
		add(compound, operation->action == DO_READ ? OP_READ : OP_WRITE);
		xdr_put_fixed(out, client->stateid, sizeof(client->stateid));
		xdr_put_u64(out, operation->offset);
		if (operation->action == DO_WRITE)
			xdr_put_u32(out, settings.stable ? FILE_SYNC4 : UNSTABLE4);
		xdr_put_u32(out, operation->length);
		break;
	case DO_COMMIT:
		/* From byte 0 to the end. */
		PUT_WORDS(add(compound, OP_COMMIT), 0, 0, 0);
		break;
	case DO_CREATE:
		put_open(add(compound, OP_OPEN), operation);
		add(compound, OP_GETFH);
		break;
	case DO_CLOSE:
		xdr_put_u32(add(compound, OP_CLOSE), 0);
		xdr_put_fixed(out, client->stateid, sizeof(client->stateid));
		break;
	default:
		xdr_put_string(add(compound, OP_REMOVE), operation->name);
	}
}

static void put_in_session(struct compound *compound, const struct operation *operation)
{
	const struct client *client = operation->client;
	struct xdr_out *out = add(compound, OP_SEQUENCE);

	xdr_put_fixed(out, client->session_id, sizeof(client->session_id));
	xdr_put_u32(out, operation->sequence + 1);
	xdr_put_u32(out, operation->slot);
	xdr_put_u32(out, client->depth - 1);
	/* Nothing is ever sent again, so nothing need be cached. */
	xdr_put_bool(out, false);
	if (operation->action == DO_FIND_EXPORT)
		put_export_path(compound);
	else
		put_file_operation(compound, operation);
}

static void encode(struct rpc_request *request, struct xdr_out *out)
{
	const struct operation *operation = operation_of(request);
	const struct client *client = operation->client;
	struct compound compound = { out, 0 };
	size_t count_word;

	xdr_put_string(out, "");
	xdr_put_u32(out, MINOR_VERSION);
	count_word = xdr_put_blank(out);
	switch (operation->action) {
	case DO_EXCHANGE_ID:
		put_exchange_id(add(&compound, OP_EXCHANGE_ID));
		break;
	case DO_CREATE_SESSION:
		put_create_session(add(&compound, OP_CREATE_SESSION), client);
		break;
	case DO_DESTROY_SESSION:
		xdr_put_fixed(add(&compound, OP_DESTROY_SESSION), client->session_id,
			      sizeof(client->session_id));
		break;
	case DO_DESTROY_CLIENT:
		xdr_put_u64(add(&compound, OP_DESTROY_CLIENTID), client->client_id);
		break;
	default:
		put_in_session(&compound, operation);
	}
	xdr_patch_u32(out, count_word, compound.count);
}

static void decode_session(struct client *client, struct xdr_in *in)
{
	xdr_fixed(in, client->session_id, sizeof(client->session_id));
	/* The sequence number, flags, and the fore channel's limits up to its slots. */
	xdr_take(in, 7 * XDR_UNIT);
	client->depth = xdr_u32(in);
	client->depth = MAX(MIN(client->depth, settings.depth), 1);
}

static void decode_open(struct client *client, struct xdr_in *in)
{
	enum { NO_DELEGATION = 0, NO_DELEGATION_BECAUSE = 3, CONTENTION = 1, RESOURCE = 2 };
	uint32_t delegation;

	xdr_fixed(in, client->stateid, sizeof(client->stateid));
	/* The folder's change, the flags, and the attributes that were set. */
	xdr_take(in, CHANGE_INFO_BYTES + XDR_UNIT);
	xdr_take(in, xdr_up_to(in, UINT8_MAX) * XDR_UNIT);
	delegation = xdr_u32(in);
	if (delegation == NO_DELEGATION_BECAUSE) {
		uint32_t reason = xdr_u32(in);

		if (reason == CONTENTION || reason == RESOURCE)
			xdr_bool(in);
	} else if (delegation != NO_DELEGATION) {
		xdr_fail(in);
	}
}

/* What an operation that ends its COMPOUND returns may be left unread. */
static void decode_result(struct operation *operation, uint32_t opcode, struct xdr_in *in)
{
	struct client *client = operation->client;

	switch (opcode) {
	case OP_SEQUENCE:
		xdr_take(in, SEQUENCE_RESULT_BYTES);
		operation->sequence++;
		break;
	case OP_READ:
		/* Whether the file ends here. */
		xdr_bool(in);
		read_data_decode(operation, in);
		break;
	case OP_WRITE:
		operation->count = xdr_u32(in);
		if (xdr_u32(in) != FILE_SYNC4 && settings.stable)
			xdr_fail(in);
		/* fallthrough */
	case OP_COMMIT:
		operation->verifier = xdr_u64(in);
		break;
	case OP_EXCHANGE_ID:
		client->client_id = xdr_u64(in);
		client->session_sequence = xdr_u32(in);
		break;
	case OP_CREATE_SESSION:
		decode_session(client, in);
		break;
	case OP_OPEN:
		decode_open(client, in);
		break;
	case OP_GETFH:
		handle_decode(operation->action == DO_FIND_EXPORT ? &client->export
								  : &operation->found,
			      in);
		break;
	default:
		break;
	}
}

static uint32_t decode(struct operation *operation, struct xdr_in *in)
{
	uint32_t status = xdr_u32(in);

	/* A reply that lacks the READ or the WRITE then shows as a short one. */
	operation->count = 0;
	xdr_opaque(in, NFS4_OPAQUE_MAX);
	for (uint32_t left = xdr_u32(in); left && !in->failed; left--) {
		uint32_t opcode = xdr_u32(in);

		if (xdr_u32(in) != NFS4_OK)
			break;
		decode_result(operation, opcode, in);
	}
	return status;
}

const struct dialect nfs4_dialect = { procedure, encode, decode };
