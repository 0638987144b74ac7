/* Each RPC program's arguments. A record is a word that says how to call, then the arguments. */
#include <errno.h>
#include <unistd.h>

#include "nfs-offload/common.h"
#include "nfs-offload/v3/protocol.h"
#include "nfs-offload/v4/protocol.h"
#include "tests/fuzz/fuzz.h"

enum {
	PROCEDURE_MASK = 0x1f,
	AS_USER = 0x100,
	AS_RETRY = 0x200,
	AFTER_A_LEASE = 0x400,
	VERSION_SHIFT = 12,
	PORTMAP_CALLIT = 5,
};

static struct {
	uint32_t program, version, xid;
	int socket;
	/* Of slot 0 of the session "$ses". */
	uint32_t sequence;
} client;

/* Returns the results. Every call must get an answer. */
static struct xdr_in receive_reply(void)
{
	static uint8_t reply[2 * RPC_MESSAGE_MAX];
	uint64_t deadline = core_now() + 60 * SECOND;
	size_t used = 0, wanted = XDR_UNIT;

	for (server_settle(); used < wanted;) {
		ssize_t length = read(client.socket, reply + used, wanted - used);

		REQUIRE(length > 0 || (length < 0 && errno == EAGAIN && core_now() < deadline));
		if (length < 0) {
			network_step(10 * MILLISECOND);
			continue;
		}
		used += length;
		if (used == XDR_UNIT)
			wanted += load_be32(reply) & INT32_MAX;
		/* A callback, which gets no answer. */
		if (used == wanted && load_be32(reply + 2 * (size_t)XDR_UNIT) == 0) {
			used = 0;
			wanted = XDR_UNIT;
		}
	}

	struct xdr_in in = xdr_in_of(reply + XDR_UNIT, used - XDR_UNIT);

	files_check_reply(reply, used);
	REQUIRE(used % XDR_UNIT == 0 && xdr_u32(&in) == client.xid);
	xdr_take(&in, RPC_REPLY_HEADER_BYTES - XDR_UNIT);
	return in;
}

/* Returns whether a reply is due. */
static bool send_call(struct xdr_in *record)
{
	static uint8_t bytes[RECORD_MAX + 64];
	uint32_t how = xdr_u32(record), procedure = how & PROCEDURE_MASK;
	uint32_t user = how & AS_USER ? 1000 : 0;
	/* The record mark, the call's header, AUTH_SYS and an empty verifier. */
	uint32_t header[] = { 0,
			      client.xid += !(how & AS_RETRY),
			      0,
			      2,
			      client.program,
			      client.version + (how >> VERSION_SHIFT & 3),
			      procedure,
			      RPC_AUTH_SYS,
			      20,
			      0,
			      0,
			      user,
			      user,
			      0,
			      0,
			      0 };
	size_t length = sizeof(header) + xdr_left(record);

	if (how & AFTER_A_LEASE)
		network_run_for((SERVER_LEASE_SECONDS + 2) * SECOND);
	header[0] = UINT32_C(0x80000000) | (length - XDR_UNIT);
	for (size_t i = 0; i < RTE_DIM(header); i++)
		store_be32(bytes + i * XDR_UNIT, header[i]);
	memcpy(bytes + sizeof(header), record->next, xdr_left(record));
	REQUIRE(write(client.socket, bytes, length) == (ssize_t)length);
	return client.program != PORTMAP_PROGRAM || procedure != PORTMAP_CALLIT;
}

/* Makes tokens of what a COMPOUND's reply gives out, as far as it is easy to follow. */
static void learn(struct xdr_in in)
{
	xdr_u32(&in);
	xdr_opaque(&in, NFS4_OPAQUE_MAX);
	xdr_u32(&in);
	for (uint32_t code;
	     (code = xdr_u32(&in)) && xdr_u32(&in) == NFS4_OK && xdr_left(&in) >= 8;) {
		const uint8_t *result = in.next;

		if (code == OP_SEQUENCE && xdr_take(&in, 36)) {
			client.sequence =
				load_be32(result + 20) ? client.sequence : load_be32(result + 16);
		} else if (code == OP_EXCHANGE_ID) {
			token_set("$cid", result, 8);
		} else if (code == OP_CREATE_SESSION) {
			token_set("$ses", result, 16);
			client.sequence = 0;
		} else if (code == OP_OPEN || code == OP_LOCK) {
			token_set(code == OP_OPEN ? "$opn" : "$lck", result, 16);
		}
		if (code != OP_SEQUENCE && code != OP_PUTFH && code != OP_RECLAIM_COMPLETE)
			break;
	}
	token_set_u32("$old", client.sequence);
	token_set_u32("$seq", client.sequence + 1);
}

static void make_calls(const uint8_t *input, size_t length)
{
	struct script script = script_of(input, length);

	for (struct xdr_in record; script_next(&script, &record);) {
		if (!send_call(&record))
			break;

		struct xdr_in results = receive_reply();

		if (client.program == NFS_PROGRAM && client.version == NFS4_VERSION)
			learn(results);
	}
}

void program_run(uint32_t program, uint32_t version, const uint8_t *input, size_t length)
{
	static uint32_t boots;

	files_reset();
	token_set_u32("$new", ++boots);
	client.program = program;
	client.version = version;
	client.xid++;
	client.socket =
		server_connect_stream(program == PORTMAP_PROGRAM ? PORTMAP_PORT : NFS_TCP_PORT);
	make_calls(input, length);
	close(client.socket);
	server_settle();
}
