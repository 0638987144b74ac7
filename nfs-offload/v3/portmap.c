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
#define REGISTRATION_TIMEOUT (2 * SECOND)

/* An entry in one address family. */
struct mapping {
	struct portmap_entry entry;
	bool ipv6;
	/* With the host's rpcbind. */
	bool registered;
};

/* Constant while the cores run, but for `registered`. */
static struct mapping mappings[MAPPINGS_MAX];
static size_t mapping_count;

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
static void put_address(struct xdr_out *out, const struct mapping *mapping,
			const struct in6_addr *ip)
{
	struct ip_text host = { "0.0.0.0" };
	char text[PORTMAP_TEXT_MAX];

	if (ip && ip_is_v4(ip) != mapping->ipv6)
		host = ip_text(ip);
	else if (mapping->ipv6)
		host = ip_text(&in6addr_any);
	snprintf(text, sizeof(text), "%s.%u.%u", host.text, mapping->entry.port >> 8,
		 mapping->entry.port & UINT8_MAX);
	xdr_put_string(out, text);
}

/* struct rpcb. */
static void put_mapping(struct xdr_out *out, const struct mapping *mapping)
{
	xdr_put_u32(out, mapping->entry.program->number);
	xdr_put_u32(out, mapping->entry.program->version);
	xdr_put_string(out, portmap_netid(mapping->entry.transport, mapping->ipv6));
	put_address(out, mapping, NULL);
	xdr_put_string(out, "superuser");
}

/* Unless `exact`, another version will do: the caller then learns ours from the program itself. */
static const struct mapping *find(uint32_t program, uint32_t version, const char *netid, bool exact)
{
	const struct mapping *found = NULL;

	for (const struct mapping *mapping = mappings; mapping < mappings + mapping_count;
	     mapping++) {
		const struct portmap_entry *entry = &mapping->entry;

		if (entry->program->number != program ||
		    strcmp(portmap_netid(entry->transport, mapping->ipv6), netid) != 0)
			continue;
		if (entry->program->version == version)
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

	xdr_put_u32(&call->results, mapping ? mapping->entry.port : 0);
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
		put_address(&call->results, mapping, local);
	else
		xdr_put_string(&call->results, "");
}

static void dump(struct rpc_call *call)
{
	struct xdr_out *out = &call->results;

	for (const struct mapping *mapping = mappings; mapping < mappings + mapping_count;
	     mapping++) {
		const struct portmap_entry *entry = &mapping->entry;

		if (call->program->version > 2) {
			xdr_put_bool(out, true);
			put_mapping(out, mapping);
		} else if (!mapping->ipv6 && entry->transport != RPC_RDMA) {
			xdr_put_bool(out, true);
			xdr_put_u32(out, entry->program->number);
			xdr_put_u32(out, entry->program->version);
			xdr_put_u32(out, entry->transport == RPC_TCP ? IPPROTO_TCP : IPPROTO_UDP);
			xdr_put_u32(out, entry->port);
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
	struct rpc_request request;
	/* The mapping that the request concerns, or NULL when there is no request. */
	struct mapping *current;
	void (*stopped)(void);
} host;

static void tell_host_from(struct mapping *mapping, uint32_t procedure);

static void encode_current(struct rpc_request *request __rte_unused, struct xdr_out *args)
{
	put_mapping(args, host.current);
}

static void host_answered(struct rpc_request *request, int error, struct xdr_in *results)
{
	struct mapping *mapping = host.current;
	const struct portmap_entry *entry = &mapping->entry;

	mapping->registered = request->procedure == PORTMAP_SET && !error && xdr_bool(results);
	if (error) {
		log_event("port %u is taken, yet no rpcbind answers there (%s): version 3 clients "
			  "need -o mountport=%u,nolock",
			  PORTMAP_PORT, strerror(-error), SIDE_PORT);
		tell_host_from(mappings + mapping_count, PORTMAP_UNSET);
	} else if (request->procedure == PORTMAP_UNSET || host.stopped) {
		tell_host_from(mappings, PORTMAP_UNSET);
	} else {
		if (!mapping->registered && entry->transport == RPC_TCP && !mapping->ipv6)
			log_event(
				"the host's rpcbind sends program %u version %u to another server: "
				"stop that one and restart rnicd, or version 3 locks may fail",
				entry->program->number, entry->program->version);
		tell_host_from(mapping + 1, PORTMAP_SET);
	}
}

static void tell_host_from(struct mapping *mapping, uint32_t procedure)
{
	const struct endpoint rpcbind = { ip_from_v4((uint8_t[]){ 127, 0, 0, 1 }), PORTMAP_PORT };

	while (mapping < mappings + mapping_count &&
	       mapping->registered != (procedure == PORTMAP_UNSET))
		mapping++;
	host.current = mapping < mappings + mapping_count ? mapping : NULL;
	if (host.current) {
		host.request = (struct rpc_request){
			.program = PORTMAP_PROGRAM,
			.version = RPCBIND_VERSION,
			.procedure = procedure,
			.timeout = REGISTRATION_TIMEOUT,
			.encode = encode_current,
			.done = host_answered,
		};
		rpc_request_to(RPC_UDP, NULL, &rpcbind, &host.request);
	} else if (host.stopped) {
		host.stopped();
	}
}

static void add(struct portmap_entry entry)
{
	RTE_VERIFY(mapping_count + 2 <= MAPPINGS_MAX);
	mappings[mapping_count++] = (struct mapping){ .entry = entry };
	mappings[mapping_count++] = (struct mapping){ .entry = entry, .ipv6 = true };
}

int portmap_start(const struct portmap_entry *entries, size_t count)
{
	const struct endpoint local = { .port = PORTMAP_PORT };
	bool ours = rpc_listen(RPC_TCP, &local, programs);

	if (ours ? !rpc_listen(RPC_UDP, &local, programs) : errno != EADDRINUSE)
		return -1;
	mapping_count = 0;
	for (size_t i = 0; ours && programs[i]; i++) {
		add((struct portmap_entry){ programs[i], RPC_TCP, PORTMAP_PORT });
		add((struct portmap_entry){ programs[i], RPC_UDP, PORTMAP_PORT });
	}
	for (size_t i = 0; i < count; i++)
		add(entries[i]);
	host.stopped = NULL;
	if (!ours)
		tell_host_from(mappings, PORTMAP_SET);
	return 0;
}

void portmap_stop(void (*stopped)(void))
{
	host.stopped = stopped;
	if (!host.current)
		tell_host_from(mappings, PORTMAP_UNSET);
}
