/* The client's orders as calls of version 3 (RFC 1813) and version 4.1 (RFC 5661). */
#include "nfs-offload/v3/protocol.h"
#include "nfs-offload/v4/protocol.h"
#include "tests/sim/nfs_client.h"

enum { FILE_SYNC = 2, SIZE_BIT = 1 << FATTR4_SIZE };

/* No file here reaches 4 GiB. */
#define WIDE(value) 0, (uint32_t)(value)
#define ANONYMOUS_STATEID 0, 0, 0, 0

uint32_t nfs_procedure_for(const struct nfs_slot *slot)
{
	static const uint8_t procedures[] = {
		[DO_READ] = NFS3_READ,	      [DO_WRITE] = NFS3_WRITE,
		[DO_COMMIT] = NFS3_COMMIT,    [DO_GET_SIZE] = NFS3_GETATTR,
		[DO_SET_SIZE] = NFS3_SETATTR, [DO_CREATE] = NFS3_CREATE,
		[DO_REMOVE] = NFS3_REMOVE,    [DO_RENAME] = NFS3_RENAME,
	};

	return slot->client->version == NFS3_VERSION ? procedures[slot->order.action]
						     : NFS4_PROC_COMPOUND;
}

static void put_target(struct xdr_out *out, const struct nfs_slot *slot)
{
	const struct fs_handle *handle =
		slot->order.action < DO_CREATE ? &slot->order.file : &slot->client->top;

	xdr_put_opaque(out, handle->bytes, handle->length);
}

static void put_payload(struct xdr_out *out, const struct nfs_slot *slot)
{
	PUT(out, slot->order.stable ? FILE_SYNC : 0, slot->order.length);
	if (slot->order.is_inline)
		xdr_put_fixed(out, slot->data, slot->order.length);
}

static void encode3(const struct nfs_slot *slot, struct xdr_out *out)
{
	const struct order *order = &slot->order;

	put_target(out, slot);
	if (order->action >= DO_CREATE)
		xdr_put_string(out, order->name);
	if (order->action <= DO_COMMIT)
		PUT(out, WIDE(order->offset), order->length);
	if (order->action == DO_WRITE)
		put_payload(out, slot);
	if (order->action == DO_SET_SIZE)
		PUT(out, 0, 0, 0, true, WIDE(order->offset), 0, 0, 0);
	if (order->action == DO_CREATE)
		PUT(out, order->guarded, 0, 0, 0, 0, 0, 0);
	if (order->action == DO_RENAME) {
		put_target(out, slot);
		xdr_put_string(out, order->new_name);
	}
}

static void put_file_operation(const struct nfs_slot *slot, struct xdr_out *out)
{
	const struct order *order = &slot->order;

	switch (order->action) {
	case DO_READ:
		PUT(out, OP_READ, ANONYMOUS_STATEID, WIDE(order->offset), order->length);
		break;
	case DO_WRITE:
		PUT(out, OP_WRITE, ANONYMOUS_STATEID, WIDE(order->offset));
		put_payload(out, slot);
		break;
	case DO_COMMIT:
		PUT(out, OP_COMMIT, WIDE(0), 0);
		break;
	case DO_GET_SIZE:
		PUT(out, OP_GETATTR, 1, SIZE_BIT);
		break;
	case DO_SET_SIZE:
		PUT(out, OP_SETATTR, ANONYMOUS_STATEID, 1, SIZE_BIT, 8, WIDE(order->offset));
		break;
	case DO_CREATE:
		/* An owner with an empty name, no attributes, and a claim by name. */
		PUT(out, OP_OPEN, 0, SHARE_BOTH, 0, WIDE(0), 0, true, order->guarded, 0, 0, 0);
		xdr_put_string(out, order->name);
		/* With the current stateid. */
		PUT(out, OP_GETFH, OP_CLOSE, 0, 1, 0, 0, 0);
		break;
	case DO_REMOVE:
		PUT(out, OP_REMOVE);
		xdr_put_string(out, order->name);
		break;
	default:
		PUT(out, OP_SAVEFH, OP_RENAME);
		xdr_put_string(out, order->name);
		xdr_put_string(out, order->new_name);
	}
}

static void encode4(const struct nfs_slot *slot, struct xdr_out *out)
{
	const struct nfs_client *client = slot->client;
	enum action action = slot->order.action;

	/* An empty tag, and the minor version. */
	PUT(out, 0, 1);
	if (action == DO_EXCHANGE_ID) {
		PUT(out, 1, OP_EXCHANGE_ID, WIDE(1), 8, WIDE(client->id), 0, 0, 0);
		return;
	}
	if (action == DO_CREATE_SESSION) {
		PUT(out, 1, OP_CREATE_SESSION, client->id >> 32, client->id,
		    client->session_sequence, 0);
		PUT(out, 0, RPC_MESSAGE_MAX, RPC_MESSAGE_MAX, 2048, 8, CLIENT_SLOTS, 0);
		PUT(out, 0, 4096, 4096, 0, 2, 1, 0, 0, 0);
		return;
	}
	PUT(out,
	    action == DO_RECLAIM_COMPLETE ? 2
	    : action == DO_CREATE	  ? 5
					  : 3 + (action == DO_RENAME),
	    OP_SEQUENCE);
	xdr_put_fixed(out, client->session, sizeof(client->session));
	PUT(out, slot->sequence + 1, slot - client->slots, CLIENT_SLOTS - 1, action >= DO_SET_SIZE);
	if (action == DO_RECLAIM_COMPLETE) {
		PUT(out, OP_RECLAIM_COMPLETE, false);
		return;
	}
	PUT(out, OP_PUTFH);
	put_target(out, slot);
	put_file_operation(slot, out);
}

void nfs_encode(struct rpc_request *request, struct xdr_out *out)
{
	const struct nfs_slot *slot = container_of(request, struct nfs_slot, request);

	(slot->client->version == NFS3_VERSION ? encode3 : encode4)(slot, out);
}

/* From the end-of-file flag on. */
static void take_data(struct nfs_slot *slot, struct xdr_in *in)
{
	xdr_bool(in);
	slot->order.length = xdr_up_to(in, slot->order.length);
	if (slot->order.is_inline)
		xdr_fixed(in, slot->data, slot->order.length);
	else
		REQUIRE(slot->request.placed == slot->order.length);
}

static void take_written(struct order *order, struct xdr_in *in)
{
	if (order->action == DO_WRITE) {
		REQUIRE(xdr_u32(in) == order->length);
		REQUIRE(xdr_u32(in) == FILE_SYNC || !order->stable);
	}
	order->verifier = xdr_u64(in);
}

static void take_handle(struct order *order, struct xdr_in *in)
{
	struct xdr_bytes handle = xdr_opaque(in, FS_HANDLE_MAX);

	fs_handle_set(&order->file, handle.bytes, handle.length);
}

static void decode3(struct nfs_slot *slot, struct xdr_in *in)
{
	enum { BEFORE_BYTES = 24, SIZE_AT = 20 };
	struct order *order = &slot->order;

	if (order->action == DO_READ) {
		xdr_take(in, xdr_bool(in) * NFS3_ATTR_BYTES + XDR_UNIT);
		take_data(slot, in);
	} else if (order->action <= DO_COMMIT) {
		xdr_take(in, xdr_bool(in) * BEFORE_BYTES);
		xdr_take(in, xdr_bool(in) * NFS3_ATTR_BYTES);
		take_written(order, in);
	} else if (order->action == DO_GET_SIZE) {
		xdr_take(in, SIZE_AT);
		order->offset = xdr_u64(in);
	} else if (order->action == DO_CREATE) {
		REQUIRE(xdr_bool(in));
		take_handle(order, in);
	}
}

static void decode_result(struct nfs_slot *slot, uint32_t code, struct xdr_in *in)
{
	struct nfs_client *client = slot->client;

	switch (code) {
	case OP_EXCHANGE_ID:
		client->id = xdr_u64(in);
		client->session_sequence = xdr_u32(in);
		break;
	case OP_CREATE_SESSION:
		xdr_fixed(in, client->session, sizeof(client->session));
		break;
	case OP_SEQUENCE:
		xdr_take(in, 36);
		slot->sequence++;
		break;
	case OP_READ:
		take_data(slot, in);
		break;
	case OP_WRITE:
	case OP_COMMIT:
		take_written(&slot->order, in);
		break;
	case OP_GETATTR:
		xdr_take(in, (xdr_u32(in) + 1) * XDR_UNIT);
		slot->order.offset = xdr_u64(in);
		break;
	case OP_OPEN:
		/* The stateid, the folder's change and the flags; a bitmap; no delegation. */
		xdr_take(in, 40);
		xdr_take(in, (xdr_u32(in) + 1) * XDR_UNIT);
		break;
	case OP_GETFH:
		take_handle(&slot->order, in);
		break;
	default:
		break;
	}
}

uint32_t nfs_decode(struct nfs_slot *slot, struct xdr_in *in)
{
	uint32_t status = xdr_u32(in);

	if (slot->client->version == NFS3_VERSION) {
		if (status == NFS3_OK)
			decode3(slot, in);
		return status;
	}
	xdr_opaque(in, 0);
	for (uint32_t left = xdr_up_to(in, 5); left; left--) {
		uint32_t code = xdr_u32(in);

		if (xdr_u32(in) == NFS4_OK)
			decode_result(slot, code, in);
	}
	return status;
}
