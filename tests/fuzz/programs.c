/* Each RPC program's arguments. A record is a word that says how to call, then the arguments. */
#include <errno.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "nfs-offload/common.h"
#include "nfs-offload/v3/protocol.h"
#include "nfs-offload/v4/protocol.h"
#include "tests/fuzz/fuzz.h"

enum {
	PROCEDURE_MASK = 0x1f,
	AS_USER = 0x100,
	AS_RETRY = 0x200,
	OVER_UDP = 0x400,
	/*
	 * The record is no call, but follows the message type in the answer to the last callback.
	 */
	AS_ANSWER = 0x800,
	VERSION_SHIFT = 12,
	/* The next call follows before this one is answered. */
	IN_HASTE = 0x4000,
	/* An index into `programs`. */
	PROGRAM_SHIFT = 16,
	/* What happens first. It takes a whole byte, so that the slow ones stay rare. */
	EVENT_SHIFT = 24,
};

enum event { A_LEASE_PASSES = 1, SERVER_RESTARTS, CLIENT_RECONNECTS };
enum { CALL, REPLY, PORTMAP_CALLIT = 5 };
#define LAST_FRAGMENT UINT32_C(0x80000000)

/* The first is the target's own. */
static struct program {
	uint32_t number, version;
} programs[] = {
	{ 0, 0 },
	{ NFS_PROGRAM, NFS3_VERSION },
	{ NLM_PROGRAM, NLM_VERSION },
	{ NSM_PROGRAM, NSM_VERSION },
};

static struct {
	int stream;
	/* On the portmapper's port of another address, so that callbacks come here too. */
	int datagrams;
	uint32_t xid, callback_xid;
	struct sockaddr_in caller;
	/* Of slot 0 of the session "$ses". */
	uint32_t sequence;
	bool hasty;
} client;

static struct sockaddr_in address_of(uint8_t host, uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr = { htonl(UINT32_C(0xc6120000) | host) } };
}

void programs_start(void)
{
	struct sockaddr_in own = address_of(100, PORTMAP_PORT);
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };

	/* In our private namespace, all of 198.18.0.0/24 becomes local. */
	client.datagrams = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	REQUIRE(ioctl(client.datagrams, SIOCSIFFLAGS, &loopback) == 0);
	memcpy(&loopback.ifr_addr, &own, sizeof(own));
	REQUIRE(ioctl(client.datagrams, SIOCSIFADDR, &loopback) == 0);
	REQUIRE(bind(client.datagrams, (struct sockaddr *)&own, sizeof(own)) == 0);
	files_start();
}

static bool targets_portmap(void)
{
	return programs[0].number == PORTMAP_PROGRAM;
}

static void connect_stream(void)
{
	client.stream = server_connect_stream(targets_portmap() ? PORTMAP_PORT : NFS_TCP_PORT);
}

static void receive_datagrams(void)
{
	static uint8_t bytes[64 * KIB];
	struct sockaddr_in from;

	for (ssize_t length;
	     (length = recvfrom(client.datagrams, bytes, sizeof(bytes), 0, (struct sockaddr *)&from,
				&(socklen_t){ sizeof(from) })) > 0;) {
		files_check_reply(bytes, length);
		if (load_be32(bytes + XDR_UNIT) == CALL) {
			client.callback_xid = load_be32(bytes);
			client.caller = from;
		}
	}
}

/* Every call on the stream must get an answer. */
static struct xdr_in receive_message(void)
{
	static uint8_t message[2 * RPC_MESSAGE_MAX];
	uint64_t deadline = core_now() + 60 * SECOND;
	size_t used = 0, wanted = XDR_UNIT;

	while (used < wanted) {
		ssize_t length = read(client.stream, message + used, wanted - used);

		REQUIRE(length > 0 || (length < 0 && errno == EAGAIN && core_now() < deadline));
		if (length < 0) {
			network_step(10 * MILLISECOND);
			continue;
		}
		used += length;
		if (used == XDR_UNIT)
			wanted += load_be32(message) & ~LAST_FRAGMENT;
	}
	files_check_reply(message, used);
	REQUIRE(used % XDR_UNIT == 0);
	return xdr_in_of(message + XDR_UNIT, used - XDR_UNIT);
}

/* Returns the results of the last call. */
static struct xdr_in receive_reply(void)
{
	for (;;) {
		struct xdr_in in = receive_message();
		uint32_t xid = xdr_u32(&in);

		if (xdr_u32(&in) == CALL) {
			client.callback_xid = xid;
		} else if (xid == client.xid) {
			xdr_take(&in, RPC_REPLY_HEADER_BYTES - 2 * XDR_UNIT);
			return in;
		}
	}
}

/* `to` is NULL for the stream. */
static void send_message(const uint32_t *header, size_t words, const struct xdr_in *body,
			 const struct sockaddr_in *to)
{
	static uint8_t bytes[RECORD_MAX + 64];
	size_t length = words * XDR_UNIT + xdr_left(body);

	store_be32(bytes, LAST_FRAGMENT | length);
	for (size_t i = 0; i < words; i++)
		store_be32(bytes + (i + 1) * XDR_UNIT, header[i]);
	memcpy(bytes + (words + 1) * XDR_UNIT, body->next, xdr_left(body));
	if (to)
		sendto(client.datagrams, bytes + XDR_UNIT, length, 0, (const struct sockaddr *)to,
		       sizeof(*to));
	else
		REQUIRE(write(client.stream, bytes, XDR_UNIT + length) ==
			(ssize_t)(XDR_UNIT + length));
	if (!client.hasty)
		server_settle();
}

/* Makes tokens of what a COMPOUND's reply gives out. A result is known by its code and status. */
static void learn(struct xdr_in in)
{
	enum { SEQUENCE_BYTES = 36, AT_SEQUENCE = 16, AT_SLOT = 20, ID_BYTES = 16 };

	xdr_u32(&in);
	xdr_opaque(&in, NFS4_OPAQUE_MAX);
	for (const uint8_t *at = in.next; in.end - at >= 2 * XDR_UNIT + ID_BYTES; at += XDR_UNIT) {
		const uint8_t *result = at + 2 * (size_t)XDR_UNIT;
		uint32_t code = load_be32(at + XDR_UNIT) == NFS4_OK ? load_be32(at) : OP_ILLEGAL;
		bool first = at == in.next + XDR_UNIT;

		if (first && code == OP_SEQUENCE && in.end - result >= SEQUENCE_BYTES) {
			if (load_be32(result + AT_SLOT) == 0)
				client.sequence = load_be32(result + AT_SEQUENCE);
			at += SEQUENCE_BYTES;
		} else if (first && code == OP_EXCHANGE_ID) {
			token_set("$cid", result, sizeof(uint64_t));
			break;
		} else if (first && code == OP_CREATE_SESSION) {
			token_set("$ses", result, ID_BYTES);
			client.sequence = 0;
			break;
		} else if (code == OP_OPEN || code == OP_OPEN_DOWNGRADE) {
			token_set("$opn", result, ID_BYTES);
		} else if (code == OP_LOCK || code == OP_LOCKU) {
			token_set("$lck", result, ID_BYTES);
		}
	}
	token_set_u32("$old", client.sequence);
	token_set_u32("$seq", client.sequence + 1);
}

/* Returns false if the stream can no longer be followed. */
static bool call(uint32_t how, const struct xdr_in *args)
{
	struct program program = programs[(how >> PROGRAM_SHIFT) % RTE_DIM(programs)];
	uint32_t procedure = how & PROCEDURE_MASK, user = how & AS_USER ? 1000 : 0;
	struct sockaddr_in server = address_of(1, targets_portmap() ? PORTMAP_PORT : SIDE_PORT);

	program.version += how >> VERSION_SHIFT & 3;
	client.xid += !(how & AS_RETRY);

	/* clang-format off */
	const uint32_t header[] = {
		client.xid, CALL, 2, program.number, program.version, procedure,
		RPC_AUTH_SYS, 20, 0, 0, user, user, 0,
		RPC_AUTH_NONE, 0,
	};
	/* clang-format on */

	send_message(header, RTE_DIM(header), args, how & OVER_UDP ? &server : NULL);
	if (how & OVER_UDP || client.hasty)
		return true;
	/* It may get no reply. */
	if (program.number == PORTMAP_PROGRAM && procedure == PORTMAP_CALLIT)
		return false;

	struct xdr_in results = receive_reply();

	if (program.number == NFS_PROGRAM && program.version == NFS4_VERSION)
		learn(results);
	return true;
}

static void make_happen(enum event event)
{
	if (event == A_LEASE_PASSES) {
		network_run_for((SERVER_LEASE_SECONDS + 2) * SECOND);
	} else if (event == SERVER_RESTARTS || event == CLIENT_RECONNECTS) {
		close(client.stream);
		if (event == SERVER_RESTARTS)
			files_restart();
		connect_stream();
		network_run_for(MILLISECOND);
	}
}

static void play(const uint8_t *input, size_t length)
{
	struct script script = script_of(input, length);

	for (struct xdr_in record; script_next(&script, &record);) {
		uint32_t how = xdr_u32(&record);

		make_happen(how >> EVENT_SHIFT);
		receive_datagrams();
		/* The socket has room for one short call beside the next. */
		client.hasty = how & IN_HASTE && !client.hasty && xdr_left(&record) < KIB;
		if (how & AS_ANSWER)
			send_message((uint32_t[]){ client.callback_xid, REPLY }, 2, &record,
				     how & OVER_UDP ? &client.caller : NULL);
		else if (!call(how, &record))
			break;
	}
}

void program_run(uint32_t program, uint32_t version, const uint8_t *input, size_t length)
{
	static uint32_t boots;

	files_reset();
	token_set_u32("$new", ++boots);
	programs[0] = (struct program){ program, version };
	client.xid++;
	client.hasty = false;
	client.caller = address_of(1, SIDE_PORT);
	connect_stream();
	play(input, length);
	close(client.stream);
	server_settle();
}
