#include "nfs-offload/v4/locations.h"

#include <stdio.h>

#include "dataplane/port.h"
#include "nfs-offload/lock/lock.h"

/* A copy of the ports' tables that every core may read, under the lock table's mutex. */
static struct in6_addr addresses[PORTS_MAX * PORT_ADDRESSES_MAX];
static size_t address_count;

static void copy_addresses(struct port_observer *observer __rte_unused,
			   struct port *changed __rte_unused)
{
	locks_enter();
	address_count = 0;
	for (unsigned int number = 0; number < port_count(); number++) {
		const struct port *port = port_at(number);

		for (size_t i = 0; i < PORT_ADDRESSES_MAX && port->link_up; i++) {
			const struct port_address *address = &port->addresses[i];

			/* A link-local address means nothing without the client's own interface. */
			if (address->used && !IN6_IS_ADDR_LINKLOCAL(&address->cidr.ip))
				addresses[address_count++] = address->cidr.ip;
		}
	}
	locks_leave();
}

static struct port_observer observer = { .changed = copy_addresses };

void nfs4_locations_start(void)
{
	port_observe(&observer);
	copy_addresses(&observer, NULL);
}

void nfs4_locations_stop(void)
{
	port_unobserve(&observer);
}

static void put_path(struct xdr_out *out, struct fs_name path)
{
	size_t count_position = xdr_put_blank(out);
	const char *end = path.bytes + path.length;
	uint32_t count = 0;

	for (const char *slash = path.bytes; slash < end; count++) {
		const char *name = slash + 1;

		slash = strchrnul(name, '/');
		xdr_put_opaque(out, name, slash - name);
	}
	xdr_patch_u32(out, count_position, count);
}

/* Universal addresses (RFC 5661, 11.9), with the port of the transport that the client chose. */
static void put_servers(struct xdr_out *out, const struct endpoint *local)
{
	size_t count_position = xdr_put_blank(out);
	uint32_t count = 0;

	locks_enter();
	for (size_t i = 0; i < address_count; i++) {
		char text[sizeof(struct ip_text) + sizeof(".255.255")];

		if (ip_is_v4(&addresses[i]) != ip_is_v4(&local->ip))
			continue;
		snprintf(text, sizeof(text), "%s.%u.%u", ip_text(&addresses[i]).text,
			 local->port >> 8, local->port & 0xffU);
		xdr_put_string(out, text);
		count++;
	}
	locks_leave();
	xdr_patch_u32(out, count_position, count);
}

void nfs4_put_locations(struct xdr_out *out, const struct rpc_connection *connection,
			struct fs_name path)
{
	put_path(out, path);
	xdr_put_u32(out, 1);
	put_servers(out, &connection->local);
	put_path(out, path);
}
