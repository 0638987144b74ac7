#include "dataplane/netlink.h"

#include <errno.h>
#include <net/ethernet.h>
#include <net/if.h>

/* After the C library's, for IFF_LOWER_UP. */
#include <linux/if.h>

static struct mnl_socket *kernel;
/* Holds the request, then each batch of answers. */
static _Alignas(struct nlmsghdr) char buffer[32768];

void *netlink_begin(struct nlmsghdr **request, uint16_t type, uint16_t flags, size_t header_size)
{
	static uint32_t sequence;

	*request = mnl_nlmsg_put_header(buffer);
	(*request)->nlmsg_type = type;
	(*request)->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
	(*request)->nlmsg_seq = ++sequence;
	return mnl_nlmsg_put_extra_header(*request, header_size);
}

int netlink_finish(struct nlmsghdr *request, mnl_cb_t answer, void *context)
{
	uint32_t sequence = request->nlmsg_seq;
	int result = MNL_CB_OK;

	if (!kernel)
		kernel = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
	if (!kernel || mnl_socket_sendto(kernel, request, request->nlmsg_len) < 0)
		return -1;
	while (result == MNL_CB_OK) {
		ssize_t length = mnl_socket_recvfrom(kernel, buffer, sizeof(buffer));

		result = length < 0 ? MNL_CB_ERROR
				    : mnl_cb_run(buffer, length, sequence, 0, answer, context);
	}
	if (result == MNL_CB_STOP)
		return 0;

	/* The rest of a broken answer must not be taken for the next one. */
	int cause = errno;

	netlink_close();
	errno = cause;
	return -1;
}

void netlink_close(void)
{
	if (kernel)
		mnl_socket_close(kernel);
	kernel = NULL;
}

const void *netlink_attribute(const struct nlmsghdr *message, size_t header_size, uint16_t type,
			      size_t size)
{
	const struct nlattr *attribute;

	mnl_attr_for_each(attribute, message, header_size)
		if (mnl_attr_get_type(attribute) == type &&
		    mnl_attr_get_payload_len(attribute) == size)
			return mnl_attr_get_payload(attribute);
	return NULL;
}

bool netlink_address(const struct nlmsghdr *message, size_t header_size, uint16_t type, int family,
		     struct in6_addr *ip)
{
	size_t size = family == AF_INET ? sizeof(struct in_addr) : sizeof(*ip);
	const void *bytes = netlink_attribute(message, header_size, type, size);

	if (bytes && family == AF_INET)
		*ip = ip_from_v4(bytes);
	else if (bytes)
		memcpy(ip, bytes, size);
	return bytes != NULL;
}

struct address_visit {
	void (*visit)(const struct link_address *address, void *context);
	void *context;
};

static int read_address(const struct nlmsghdr *message, void *context)
{
	const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
	const struct address_visit *visit = context;
	int family = header->ifa_family;
	struct link_address address = {
		.ifindex = header->ifa_index,
		.cidr.prefix = header->ifa_prefixlen + (family == AF_INET ? IPV4_MAPPED_BITS : 0),
		.tentative = header->ifa_flags & IFA_F_TENTATIVE,
		.link_scope = header->ifa_scope == RT_SCOPE_LINK,
	};

	if (netlink_address(message, sizeof(*header), IFA_LOCAL, family, &address.cidr.ip) ||
	    netlink_address(message, sizeof(*header), IFA_ADDRESS, family, &address.cidr.ip))
		visit->visit(&address, visit->context);
	return MNL_CB_OK;
}

int link_addresses_visit(void (*visit)(const struct link_address *address, void *context),
			 void *context)
{
	struct nlmsghdr *request;

	netlink_begin(&request, RTM_GETADDR, NLM_F_DUMP, sizeof(struct ifaddrmsg));
	return netlink_finish(request, read_address, &(struct address_visit){ visit, context });
}

static int read_state(const struct nlmsghdr *message, void *state)
{
	const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
	const uint32_t *mtu = netlink_attribute(message, sizeof(*link), IFLA_MTU, sizeof(*mtu));

	*(struct link_state *)state = (struct link_state){
		.mtu = mtu ? *mtu : 0,
		.has_carrier = link->ifi_flags & IFF_LOWER_UP,
		.has_master =
			netlink_attribute(message, sizeof(*link), IFLA_MASTER, sizeof(uint32_t)),
	};
	return MNL_CB_OK;
}

struct link_state link_state(unsigned int ifindex)
{
	struct nlmsghdr *request;
	struct ifinfomsg *link = netlink_begin(&request, RTM_GETLINK, 0, sizeof(*link));
	struct link_state state = { 0 };

	link->ifi_index = (int)ifindex;
	netlink_finish(request, read_state, &state);
	return state;
}

int link_set(unsigned int ifindex, unsigned int mtu, const void *mac, bool up)
{
	struct nlmsghdr *request;
	struct ifinfomsg *link = netlink_begin(&request, RTM_SETLINK, 0, sizeof(*link));

	link->ifi_index = (int)ifindex;
	link->ifi_flags = link->ifi_change = up ? IFF_UP : 0;
	mnl_attr_put_u32(request, IFLA_MTU, mtu);
	if (mac)
		mnl_attr_put(request, IFLA_ADDRESS, ETHER_ADDR_LEN, mac);
	return netlink_finish(request, NULL, NULL);
}
