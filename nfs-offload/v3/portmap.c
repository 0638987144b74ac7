#include "nfs-offload/v3/portmap.h"

#include <errno.h>
#include <stdio.h>
#include <time.h>

#include <rte_debug.h>

#include "dataplane/log.h"
#include "nfs-offload/rpc/client.h"
#include "nfs-offload/rpc/server.h"
#include "nfs-offload/v3/protocol.h"

enum { PORTMAP_CALLIT = 5, PORTMAP_GETTIME = 6, PORTMAP_GETVERSADDR = 9 };
enum { MAPPINGS_MAX = 64 };
#define REGISTRATION_TIMEOUT (10 * SECOND)

/* One version of one program on one netid. */
struct mapping {
	const struct rpc_program *program;
	enum rpc_transport transport;
	bool ipv6;
	/* 0: not served. Any core reads it. */
	_Atomic uint16_t port;
	/* What the host's rpcbind was last asked to record, and whether it has. */
	uint16_t requested_port;
	bool registered;
};

static struct mapping mappings[MAPPINGS_MAX], *mappings_end;

const char *portmap_netid(enum rpc_transport transport, bool ipv6)
{
	static const char *const netids[][2] = {
		[RPC_RDMA] = { "rdma", "rdma6" },
		[RPC_TCP] = { "tcp", "tcp6" },
		[RPC_UDP] = { "udp", "udp6" },
	};

	return netids[transport][ipv6];
}

/* A universal address (RFC 5665, 5.2.3), with `ip` if that is of the mapping's family. */
static void put_address(struct xdr_out *out, const struct mapping *mapping, uint16_t port,
			const struct in6_addr *ip)
{
	struct ip_text host = { "0.0.0.0" };
	char text[PORTMAP_TEXT_MAX];

	if (ip && ip_is_v4(ip) != mapping->ipv6)
		host = ip_text(ip);
	else if (mapping->ipv6)
		host = ip_text(&in6addr_any);
	snprintf(text, sizeof(text), "%s.%u.%u", host.text, port >> 8, port & UINT8_MAX);
	xdr_put_string(out, text);
}

/* struct rpcb. */
static void put_mapping(struct xdr_out *out, const struct mapping *mapping, uint16_t port)
{
	xdr_put_u32(out, mapping->program->number);
	xdr_put_u32(out, mapping->program->version);
	xdr_put_string(out, portmap_netid(mapping->transport, mapping->ipv6));
	put_address(out, mapping, port, NULL);
	xdr_put_string(out, "superuser");
}

/* Unless `exact`, another version will do: the caller then learns ours from the program itself. */
static const struct mapping *find(uint32_t program, uint32_t version, const char *netid, bool exact)
{
	const struct mapping *found = NULL;

	for (const struct mapping *mapping = mappings; mapping < mappings_end; mapping++) {
		if (!mapping->port || mapping->program->number != program ||
		    strcmp(portmap_netid(mapping->transport, mapping->ipv6), netid) != 0)
			continue;
		if (mapping->program->version == version)
			return mapping;
		if (!exact)
			found = mapping;
	}
	return found;
}

static void get_port(struct rpc_call *call)
{
	uint32_t program = xdr_u32(&call->args);
	uint32_t version = xdr_u32(&call->args);
	uint32_t protocol = xdr_u32(&call->args);
	const char *netid = protocol == IPPROTO_TCP ? "tcp" : protocol == IPPROTO_UDP ? "udp" : "";
	const struct mapping *mapping = find(program, version, netid, false);

	xdr_put_u32(&call->results, mapping ? mapping->port : 0);
}

static void get_address(struct rpc_call *call)
{
	const struct in6_addr *local = &call->connection->local.ip;
	uint32_t program = xdr_u32(&call->args);
	uint32_t version = xdr_u32(&call->args);
	struct xdr_bytes asked = xdr_opaque(&call->args, PORTMAP_TEXT_MAX - 1);
	const struct mapping *mapping;
	char netid[PORTMAP_TEXT_MAX] = "";

	memcpy(netid, asked.bytes, asked.length);
	mapping =
		find(program, version,
		     *netid ? netid : portmap_netid(call->connection->transport, !ip_is_v4(local)),
		     call->procedure == PORTMAP_GETVERSADDR);
	if (mapping)
		put_address(&call->results, mapping, mapping->port, local);
	else
		xdr_put_string(&call->results, "");
}

static void dump(struct rpc_call *call)
{
	struct xdr_out *out = &call->results;

	for (const struct mapping *mapping = mappings; mapping < mappings_end; mapping++) {
		if (!mapping->port)
			continue;
		if (call->program->version > 2) {
			xdr_put_bool(out, true);
			put_mapping(out, mapping, mapping->port);
		} else if (!mapping->ipv6 && mapping->transport != RPC_RDMA) {
			xdr_put_bool(out, true);
			xdr_put_u32(out, mapping->program->number);
			xdr_put_u32(out, mapping->program->version);
			xdr_put_u32(out, mapping->transport == RPC_TCP ? IPPROTO_TCP : IPPROTO_UDP);
			xdr_put_u32(out, mapping->port);
		}
	}
	xdr_put_bool(out, false);
}

static void serve(struct rpc_call *call)
{
	switch (call->procedure) {
	case 0:
		break;
	case PORTMAP_SET:
	case PORTMAP_UNSET:
		xdr_put_bool(&call->results, false);
		break;
	case PORTMAP_GET:
	case PORTMAP_GETVERSADDR:
		(call->program->version == 2 ? get_port : get_address)(call);
		break;
	case PORTMAP_DUMP:
		dump(call);
		break;
	case PORTMAP_CALLIT:
		/* We forward no calls, and a failed one gets no answer. */
		rpc_discard(call);
		return;
	case PORTMAP_GETTIME:
		xdr_put_u32(&call->results, time(NULL));
		break;
	default:
		rpc_refuse(call, RPC_PROC_UNAVAIL);
		return;
	}
	if (call->args.failed)
		rpc_refuse(call, RPC_GARBAGE_ARGS);
	else
		rpc_reply(call);
}

#define PORTMAP(its_version, last_procedure)                                                       \
	&(const struct rpc_program)                                                                \
	{                                                                                          \
		.number = PORTMAP_PROGRAM, .version = (its_version),                               \
		.procedure_count = (last_procedure) + 1, .over_udp = true, .serve = serve          \
	}

static const struct rpc_program *const programs[] = {
	PORTMAP(4, PORTMAP_GETVERSADDR),
	PORTMAP(3, PORTMAP_GETTIME),
	PORTMAP(2, PORTMAP_CALLIT),
	NULL,
};

/* The host's rpcbind is told of one mapping after another. */
static struct {
	bool present;
	struct task first_turn;
	struct rpc_request request;
	/* The mapping that the request concerns, or NULL when there is no request. */
	struct mapping *current;
	void (*stopped)(void);
} host;

static void tell_host(void);

static void encode_current(struct rpc_request *request __rte_unused, struct xdr_out *args)
{
	put_mapping(args, host.current, host.current->requested_port);
}

static void host_answered(struct rpc_request *request, int error, struct xdr_in *results)
{
	struct mapping *mapping = host.current;
	bool setting = request->procedure == PORTMAP_SET;

	mapping->registered = setting && !error && xdr_bool(results);
	if (error) {
		log_event("port %u is taken, yet no rpcbind answers there (%s): version 3 clients "
			  "need -o mountport=%u,nolock",
			  PORTMAP_PORT, strerror(-error), SIDE_PORT);
		host.present = false;
	} else if (setting && !mapping->registered && mapping->transport == RPC_TCP &&
		   !mapping->ipv6) {
		log_event("the host's rpcbind sends program %u version %u to another server: "
			  "stop that one and restart rnicd, or version 3 locks may fail",
			  mapping->program->number, mapping->program->version);
	}
	tell_host();
}

static void tell_host(void)
{
	const struct endpoint rpcbind = { ip_from_v4((uint8_t[]){ 127, 0, 0, 1 }), PORTMAP_PORT };

	for (struct mapping *mapping = mappings; host.present && mapping < mappings_end;
	     mapping++) {
		if (mapping->requested_port == mapping->port)
			continue;
		/* A port is changed by withdrawing the old one first. */
		mapping->requested_port = mapping->registered ? 0 : mapping->port;
		if (!mapping->registered && !mapping->port)
			continue;
		host.current = mapping;
		host.request = (struct rpc_request){
			.program = PORTMAP_PROGRAM,
			.version = RPCBIND_VERSION,
			.procedure = mapping->registered ? PORTMAP_UNSET : PORTMAP_SET,
			.timeout = REGISTRATION_TIMEOUT,
			.encode = encode_current,
			.done = host_answered,
		};
		rpc_request_to(RPC_UDP, NULL, &rpcbind, &host.request);
		return;
	}
	host.current = NULL;
	if (host.stopped)
		host.stopped();
}

static bool serves(const struct rpc_listener *listener, const struct mapping *mapping)
{
	const struct in6_addr *ip = &listener->local.ip;

	if (listener->transport != mapping->transport ||
	    (!IN6_IS_ADDR_UNSPECIFIED(ip) && ip_is_v4(ip) == mapping->ipv6))
		return false;
	for (size_t i = 0; listener->programs[i]; i++)
		if (listener->programs[i] == mapping->program)
			return true;
	return false;
}

void portmap_refresh(void)
{
	for (struct mapping *mapping = mappings; mapping < mappings_end; mapping++) {
		const struct rpc_listener *listener = host.stopped ? NULL : rpc_listeners();

		while (listener && !serves(listener, mapping))
			listener = listener->next;
		mapping->port = listener ? listener->local.port : 0;
	}
	if (!host.current)
		tell_host();
}

static void add_mappings(const struct rpc_program *const *list)
{
	for (; *list; list++) {
		enum rpc_transport last = (*list)->over_udp ? RPC_UDP : RPC_TCP;

		for (enum rpc_transport transport = RPC_RDMA; transport <= last; transport++) {
			RTE_VERIFY(mappings_end + 2 <= mappings + MAPPINGS_MAX);
			*mappings_end++ =
				(struct mapping){ .program = *list, .transport = transport };
			*mappings_end++ = (struct mapping){ .program = *list,
							    .transport = transport,
							    .ipv6 = true };
		}
	}
}

/* Not before the cores run, or a slow start would use up the first request's time. */
static void announce(struct task *task __rte_unused)
{
	if (!host.stopped)
		portmap_refresh();
}

int portmap_start(const struct rpc_program *const *announced)
{
	const struct endpoint local = { .port = PORTMAP_PORT };
	bool ours = rpc_listen(RPC_TCP, &local, programs);

	if (ours ? !rpc_listen(RPC_UDP, &local, programs) : errno != EADDRINUSE)
		return -1;
	host = (typeof(host)){ .present = !ours };
	mappings_end = mappings;
	add_mappings(programs);
	add_mappings(announced);
	core_post(core_self(), &host.first_turn, announce);
	return 0;
}

void portmap_stop(void (*stopped)(void))
{
	host.stopped = stopped;
	portmap_refresh();
}
