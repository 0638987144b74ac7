/* Operations as NFS version 3 calls (RFC 1813). */
#include "bench/load/client.h"

enum { ATTRIBUTES_BYTES = 84, WCC_BYTES = 24, UNSTABLE = 0, FILE_SYNC = 2, UNCHECKED = 0 };

static uint32_t procedure(enum action action)
{
	static const uint8_t procedures[] = {
		[DO_GETATTR] = 1, [DO_LOOKUP] = 3,  [DO_READ] = 6,    [DO_WRITE] = 7,
		[DO_CREATE] = 8,  [DO_MKDIR] = 9,   [DO_REMOVE] = 12, [DO_RMDIR] = 13,
		[DO_LIST] = 17,	  [DO_COMMIT] = 21,
	};

	return procedures[action];
}

static void put_mode(struct xdr_out *out, uint32_t mode)
{
	xdr_put_bool(out, true);
	xdr_put_u32(out, mode);
	/* No owner, group, size or times. */
	for (unsigned int i = 0; i < 5; i++)
		xdr_put_u32(out, 0);
}

static void encode(struct rpc_request *request, struct xdr_out *out)
{
	const struct operation *operation = operation_of(request);

	xdr_put_opaque(out, operation->target->bytes, operation->target->length);
	if (operation->name)
		xdr_put_string(out, operation->name);
	switch (operation->action) {
	case DO_READ:
	case DO_WRITE:
		xdr_put_u64(out, operation->offset);
		xdr_put_u32(out, operation->length);
		if (operation->action == DO_WRITE) {
			xdr_put_u32(out, settings.stable ? FILE_SYNC : UNSTABLE);
			xdr_put_u32(out, operation->length);
		}
		break;
	case DO_COMMIT:
		xdr_put_u64(out, 0);
		xdr_put_u32(out, 0);
		break;
	case DO_CREATE:
		xdr_put_u32(out, UNCHECKED);
		put_mode(out, 0644);
		break;
	case DO_MKDIR:
		put_mode(out, 0755);
		break;
	case DO_LIST:
		xdr_put_u64(out, operation->offset);
		xdr_put_u64(out, operation->verifier);
		xdr_put_u32(out, LIST_BYTES);
		xdr_put_u32(out, LIST_BYTES);
		break;
	default:
		break;
	}
}

static void skip_optional(struct xdr_in *in, uint32_t length)
{
	if (xdr_bool(in))
		xdr_take(in, length);
}

static void skip_wcc(struct xdr_in *in)
{
	skip_optional(in, WCC_BYTES);
	skip_optional(in, ATTRIBUTES_BYTES);
}

/* Counts the entries other than . and .. */
static void decode_listing(struct operation *operation, struct xdr_in *in)
{
	skip_optional(in, ATTRIBUTES_BYTES);
	operation->verifier = xdr_u64(in);
	operation->count = 0;
	while (xdr_bool(in)) {
		struct xdr_bytes name;

		/* The file's number. */
		xdr_u64(in);
		name = xdr_opaque(in, UINT32_MAX);
		operation->offset = xdr_u64(in);
		skip_optional(in, ATTRIBUTES_BYTES);
		if (xdr_bool(in))
			xdr_opaque(in, HANDLE_MAX);
		operation->count += name.length && name.bytes[0] != '.';
	}
	operation->at_end = xdr_bool(in);
}

static uint32_t decode(struct operation *operation, struct xdr_in *in)
{
	uint32_t status = xdr_u32(in);

	if (status)
		return status;
	switch (operation->action) {
	case DO_READ:
		skip_optional(in, ATTRIBUTES_BYTES);
		/* The count, which the opaque repeats, and whether the file ends here. */
		xdr_u64(in);
		read_data_decode(operation, in);
		break;
	case DO_WRITE:
		skip_wcc(in);
		operation->count = xdr_u32(in);
		if (xdr_u32(in) != FILE_SYNC && settings.stable)
			xdr_fail(in);
		operation->verifier = xdr_u64(in);
		break;
	case DO_COMMIT:
		skip_wcc(in);
		operation->verifier = xdr_u64(in);
		break;
	case DO_CREATE:
		if (!xdr_bool(in))
			xdr_fail(in);
		/* fallthrough */
	case DO_LOOKUP:
		handle_decode(&operation->found, in);
		break;
	case DO_GETATTR:
		xdr_take(in, ATTRIBUTES_BYTES);
		break;
	case DO_LIST:
		decode_listing(operation, in);
		break;
	default:
		break;
	}
	return 0;
}

const struct dialect nfs3_dialect = { procedure, encode, decode };
