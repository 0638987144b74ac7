#include "dataplane/mirror.h"

#include <errno.h>
#include <linux/neighbour.h>
#include <sys/epoll.h>

#include "dataplane/core.h"
#include "dataplane/ethdev.h"
#include "dataplane/log.h"
#include "dataplane/netlink.h"
#include "dataplane/route.h"

enum {
	NEIGHBOUR_SETTLED = NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE,
	NEIGHBOUR_USABLE = NEIGHBOUR_SETTLED | NUD_STALE | NUD_DELAY | NUD_PROBE,
};

struct address_list {
	const struct port *port;
	unsigned int count;
	struct cidr addresses[2 * PORT_ADDRESSES_MAX];
};

struct kernel_route {
	struct port *port;
	struct in6_addr source, neighbour;
};

struct neighbour {
	struct port *port;
	struct in6_addr ip;
	unsigned int state;
	struct ether_addr mac;
};

struct changes {
	bool addresses, routes;
};

static struct mnl_socket *news;
static struct watch news_watch;

static struct port *port_of_ifindex(unsigned int ifindex)
{
	for (unsigned int i = 0; i < port_count(); i++)
		if (port_at(i)->ifindex == ifindex)
			return port_at(i);
	return NULL;
}

static void collect_address(const struct link_address *address, void *context)
{
	struct address_list *list = context;

	if (address->ifindex == list->port->ifindex && !address->tentative &&
	    list->count < RTE_DIM(list->addresses))
		list->addresses[list->count++] = address->cidr;
}

static void read_addresses(void)
{
	for (unsigned int i = 0; i < port_count(); i++) {
		struct address_list list = { .port = port_at(i) };

		if (link_addresses_visit(collect_address, &list) == 0)
			port_set_addresses(port_at(i), list.addresses, list.count);
	}
}

static int read_route(const struct nlmsghdr *message, void *context)
{
	const struct rtmsg *header = mnl_nlmsg_get_payload(message);
	const uint32_t *ifindex =
		netlink_attribute(message, sizeof(*header), RTA_OIF, sizeof(*ifindex));
	struct kernel_route *route = context;

	route->port = ifindex ? port_of_ifindex(*ifindex) : NULL;
	netlink_address(message, sizeof(*header), RTA_PREFSRC, header->rtm_family, &route->source);
	netlink_address(message, sizeof(*header), RTA_GATEWAY, header->rtm_family,
			&route->neighbour);
	return MNL_CB_OK;
}

/* `through` may be NULL. The answer's port is NULL if no port leads there. */
static struct kernel_route ask_for_route(const struct in6_addr *destination,
					 const struct port *through)
{
	struct kernel_route route = { .neighbour = *destination };
	struct nlmsghdr *request;
	struct rtmsg *header = netlink_begin(&request, RTM_GETROUTE, 0, sizeof(*header));

	header->rtm_family = ip_family(destination);
	header->rtm_dst_len = 8 * ip_size(destination);
	mnl_attr_put(request, RTA_DST, ip_size(destination), ip_bytes(destination));
	if (through)
		mnl_attr_put_u32(request, RTA_OIF, through->ifindex);
	netlink_finish(request, read_route, &route);
	return route;
}

static int read_neighbour(const struct nlmsghdr *message, void *context)
{
	const struct ndmsg *header = mnl_nlmsg_get_payload(message);
	const void *mac = netlink_attribute(message, sizeof(*header), NDA_LLADDR, ETHER_ADDR_LEN);
	struct neighbour *neighbour = context;

	if (mac && netlink_address(message, sizeof(*header), NDA_DST, header->ndm_family,
				   &neighbour->ip)) {
		neighbour->port = port_of_ifindex(header->ndm_ifindex);
		neighbour->state = header->ndm_state;
		memcpy(&neighbour->mac, mac, sizeof(neighbour->mac));
	}
	return MNL_CB_OK;
}

static struct nlmsghdr *neighbour_request(const struct route *route, uint16_t type, uint16_t flags,
					  uint8_t neighbour_flags)
{
	struct nlmsghdr *request;
	struct ndmsg *header = netlink_begin(&request, type, flags, sizeof(*header));

	header->ndm_family = ip_family(&route->neighbour);
	header->ndm_ifindex = (int)route->port->ifindex;
	header->ndm_flags = neighbour_flags;
	mnl_attr_put(request, NDA_DST, ip_size(&route->neighbour), ip_bytes(&route->neighbour));
	return request;
}

static void resolve(struct route *route)
{
	const struct port *own = port_with_address(&route->destination);
	struct neighbour neighbour = { 0 };

	if (own) {
		route->hop = (struct hop){ own->mac, HOP_LOCAL, own->number };
		return;
	}
	route->neighbour = ask_for_route(&route->destination, route->port).neighbour;
	netlink_finish(neighbour_request(route, RTM_GETNEIGH, 0, 0), read_neighbour, &neighbour);
	if (neighbour.state & NEIGHBOUR_USABLE)
		route->hop = (struct hop){ .mac = neighbour.mac, .kind = HOP_WIRE };
	/* The kernel sees none of our traffic, so it has to be told that the entry is in use. */
	if (!(neighbour.state & NEIGHBOUR_SETTLED))
		netlink_finish(neighbour_request(route, RTM_NEWNEIGH, NLM_F_CREATE, NTF_USE), NULL,
			       NULL);
}

static struct port *choose_port(const struct in6_addr *destination, struct in6_addr *source)
{
	struct port *own = port_with_address(destination);
	bool link_scope = IN6_IS_ADDR_LINKLOCAL(destination) || ip_is_multicast(destination);

	if (own) {
		*source = *destination;
		return own;
	}

	struct kernel_route route = ask_for_route(destination, link_scope ? port_at(0) : NULL);

	*source = route.source;
	return port_with_address(source) ? route.port : NULL;
}

/* udev gives each new tap a MAC address of its own, which the port would not receive. */
static void keep_mac(const struct nlmsghdr *message)
{
	const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
	const void *mac = netlink_attribute(message, sizeof(*link), IFLA_ADDRESS, ETHER_ADDR_LEN);
	const struct port *port = port_of_ifindex(link->ifi_index);

	if (port && mac && memcmp(mac, &port->mac, ETHER_ADDR_LEN) != 0)
		link_set(port->ifindex, port->mtu, &port->mac, false);
}

static int note_news(const struct nlmsghdr *message, void *context)
{
	struct changes *changes = context;
	struct neighbour neighbour = { 0 };

	if (message->nlmsg_type == RTM_NEWLINK)
		keep_mac(message);
	if (message->nlmsg_type == RTM_NEWNEIGH)
		read_neighbour(message, &neighbour);
	if (neighbour.port && (neighbour.state & NEIGHBOUR_USABLE))
		routes_set_neighbour(neighbour.port, &neighbour.ip, &neighbour.mac);
	changes->addresses |=
		message->nlmsg_type == RTM_NEWADDR || message->nlmsg_type == RTM_DELADDR;
	changes->routes |=
		message->nlmsg_type == RTM_NEWROUTE || message->nlmsg_type == RTM_DELROUTE;
	return MNL_CB_OK;
}

static void read_news(struct watch *watch __rte_unused, uint32_t events __rte_unused)
{
	_Alignas(struct nlmsghdr) char buffer[8192];
	struct changes changes = { 0 };
	ssize_t length;

	while ((length = mnl_socket_recvfrom(news, buffer, sizeof(buffer))) > 0)
		mnl_cb_run(buffer, length, 0, 0, note_news, &changes);

	bool missed_some = errno != EAGAIN;

	if (changes.addresses || missed_some)
		read_addresses();
	if (changes.addresses || changes.routes || missed_some)
		routes_resolve_all();
}

int mirror_start(void)
{
	static const struct router kernel = { .resolve = resolve, .port_toward = choose_port };
	unsigned int groups = RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
			      RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE;

	news = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (!news || mnl_socket_bind(news, groups, MNL_SOCKET_AUTOPID) < 0)
		return error_set("cannot listen to the kernel's routing changes: %m");
	news_watch = (struct watch){ mnl_socket_get_fd(news), read_news };
	core_watch(&news_watch, EPOLLIN);
	routes_set_router(&kernel);
	read_addresses();
	return 0;
}

void mirror_stop(void)
{
	if (news)
		mnl_socket_close(news);
	news = NULL;
}
