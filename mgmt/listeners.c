#include "mgmt/listeners.h"

#include <strings.h>

#include "dataplane/launch.h"
#include "dataplane/log.h"
#include "nfs-offload/rpc/server.h"
#include "nfs-offload/service.h"

static const char *family_of(const struct in6_addr *ip)
{
	return ip_is_v4(ip) ? "ipv4" : "ipv6";
}

static void add_row(json_t *table, const struct rpc_listener *listener, struct in6_addr ip)
{
	table_add_row(table,
		      json_pack("[sssi]", family_of(&ip), rpc_transport_name(listener->transport),
				ip_text(&ip).text, listener->local.port));
}

/* A listener on :: serves both families, and has a line for each. */
static json_t *list_listeners(void)
{
	json_t *table = table_create("family transport address port");

	for (const struct rpc_listener *on = rpc_listeners(); on; on = on->next) {
		if (IN6_IS_ADDR_UNSPECIFIED(&on->local.ip))
			add_row(table, on, ip_from_v4(&(struct in_addr){ INADDR_ANY }));
		add_row(table, on, on->local.ip);
	}
	return table;
}

static int parse_transport(const char *word)
{
	for (int transport = RPC_RDMA; transport <= RPC_UDP; transport++)
		if (strcasecmp(word, rpc_transport_name(transport)) == 0)
			return transport;
	return error_set("'%s' is not rdma, tcp or udp", word);
}

/* Returns the transport, or -1 with an error. */
static int parse_listener(char *const *words, int count, struct endpoint *local)
{
	const char *family = count == 4 ? *words++ : NULL;

	count -= family != NULL;
	if (count < 2)
		return error_set("name a listener like 'rdma 20049' or 'tcp 10.1.0.5 2049'");
	if (count == 3 && !ip_parse(words[1], &local->ip))
		return error_set("'%s' is not an IP address", words[1]);
	if (family && strcasecmp(family, family_of(&local->ip)) != 0)
		return error_set("%s is not an address of the family '%s'", words[1], family);

	int port = parse_number("the port", words[count - 1], 1, UINT16_MAX);

	local->port = port;
	return port < 0 ? -1 : parse_transport(words[0]);
}

static int remove_listener(enum rpc_transport transport, struct endpoint local)
{
	/* Either of its lines names a listener on ::. */
	for (const struct rpc_listener *on = rpc_listeners(); on; on = on->next)
		if (on->transport == transport && on->local.port == local.port &&
		    ip_is_any(&on->local.ip) && ip_is_any(&local.ip))
			local.ip = on->local.ip;
	return nfs_service_unlisten(transport, &local);
}

static int change(char *const *words, int count)
{
	bool adding = strcmp(words[0], "add") == 0;
	struct endpoint local = { 0 };

	if (!adding && strcmp(words[0], "remove") != 0)
		return error_set("listeners takes add or remove, not '%s'", words[0]);

	int transport = parse_listener(words + 1, count - 1, &local);

	if (transport < 0)
		return -1;
	if (adding && !ip_is_any(&local.ip) && !port_with_address(&local.ip))
		return error_set("no port has the address %s", ip_text(&local.ip).text);
	if ((adding ? nfs_service_listen(transport, &local) : remove_listener(transport, local)) <
	    0)
		return -1;
	log_event("%s on %s %s", adding ? "listening" : "no longer listening",
		  rpc_transport_name(transport), endpoint_text(&local).text);
	return 0;
}

void listeners_command(struct request *request)
{
	if (request->word_count > 1 && change(request->words + 1, request->word_count - 1) < 0)
		request_fail(request);
	else
		request_answer(request, list_listeners());
}
