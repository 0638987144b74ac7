/* UD multicast: each member gets its own copy, addressed to it and looped back. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "roce/transport/transport.h"
#include "roce/wire/icrc.h"

struct group {
	LIST_ENTRY(group) link;
	struct port *port;
	struct in6_addr address;
	/* While it is open, the kernel tells the switches about us (IGMP, MLD). */
	int socket;
	unsigned int member_count;
	uint32_t members[QP_GROUP_MEMBERS_MAX];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, group) groups;
static unsigned int group_count;

static struct group *find_group(const struct port *port, const struct in6_addr *address)
{
	struct group *group;

	LIST_FOREACH(group, &groups, link)
		if (group->port == port && ip_equal(&group->address, address))
			break;
	return group;
}

static struct group *create_group(struct port *port, const struct in6_addr *address)
{
	struct group *group = group_count < QP_GROUPS_MAX ? calloc(1, sizeof(*group)) : NULL;
	struct group_req request = { .gr_interface = port->ifindex };

	if (!group)
		return NULL;
	group->port = port;
	group->address = *address;
	group->socket =
		port->ifindex ? socket(ip_family(address), SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
	endpoint_to_sockaddr(&(struct endpoint){ .ip = *address }, &request.gr_group);
	setsockopt(group->socket, ip_is_v4(address) ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP,
		   &request, sizeof(request));
	port_receive_group(port, address);
	LIST_INSERT_HEAD(&groups, group, link);
	group_count++;
	return group;
}

static unsigned int position_in(const struct group *group, uint32_t qpn)
{
	unsigned int i = 0;

	while (i < group->member_count && group->members[i] != qpn)
		i++;
	return i;
}

static bool leave(struct group *group, uint32_t qpn)
{
	unsigned int i = position_in(group, qpn);

	if (i == group->member_count)
		return false;
	group->members[i] = group->members[--group->member_count];
	if (group->member_count == 0) {
		LIST_REMOVE(group, link);
		group_count--;
		close(group->socket);
		free(group);
	}
	return true;
}

int multicast_join(struct qp *qp, const struct in6_addr *address)
{
	pthread_mutex_lock(&lock);

	struct group *group = find_group(qp->port, address);

	if (!group)
		group = create_group(qp->port, address);

	unsigned int i = group ? position_in(group, qp->qpn) : QP_GROUP_MEMBERS_MAX;

	if (i < QP_GROUP_MEMBERS_MAX) {
		group->members[i] = qp->qpn;
		group->member_count += i == group->member_count;
		transport_of(qp)->in_group = true;
	}
	pthread_mutex_unlock(&lock);
	return i < QP_GROUP_MEMBERS_MAX ? 0 : -ENOMEM;
}

static void leave_all(struct transport *self)
{
	pthread_mutex_lock(&lock);
	for (struct group *group = LIST_FIRST(&groups), *next; group; group = next) {
		next = LIST_NEXT(group, link);
		if (group->port == self->qp.port)
			leave(group, self->qp.qpn);
	}
	pthread_mutex_unlock(&lock);
}

int multicast_leave(struct qp *qp, const struct in6_addr *address)
{
	if (!address) {
		if (transport_of(qp)->in_group)
			leave_all(transport_of(qp));
		return 0;
	}
	pthread_mutex_lock(&lock);

	struct group *group = find_group(qp->port, address);
	bool left = group && leave(group, qp->qpn);

	pthread_mutex_unlock(&lock);
	return left ? 0 : -EINVAL;
}

static void copy_to_member(struct port *port, const struct packet *packet, uint32_t qpn)
{
	const uint8_t *start = packet->ip - ETHER_HDR_LEN;
	size_t length = packet->payload + packet->payload_length + packet->pad - start;
	struct rte_mbuf *copy = frame_alloc(ethdev_of(port), length + ICRC_BYTES);
	uint8_t *bytes = copy ? (uint8_t *)rte_pktmbuf_append(copy, length + ICRC_BYTES) : NULL;

	if (!bytes) {
		rte_pktmbuf_free(copy);
		return;
	}
	memcpy(bytes, start, length);
	((struct bth *)(bytes + (packet->extensions - start)) - 1)->qpn = htobe32(qpn);
	icrc_store(bytes + length, icrc_start(bytes + ETHER_HDR_LEN, length - ETHER_HDR_LEN));
	lane_loop_back(lane_to(port), copy);
}

void multicast_receive(struct port *port, const struct packet *packet)
{
	struct in6_addr address = packet_destination(packet);

	pthread_mutex_lock(&lock);

	const struct group *group = find_group(port, &address);

	for (unsigned int i = 0; group && i < group->member_count; i++)
		copy_to_member(port, packet, group->members[i]);
	pthread_mutex_unlock(&lock);
}
