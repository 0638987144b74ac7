#include "dataplane/shared_interface.h"

#include <dirent.h>
#include <errno.h>
#include <linux/ethtool.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/sockios.h>
#include <linux/tc_act/tc_mirred.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "dataplane/ethdev.h"
#include "dataplane/log.h"
#include "dataplane/netlink.h"

enum { PRIORITY_ROCE = ROCE_UDP_PORT, PRIORITY_REST, PROGRAM_LENGTH = 15 };

struct program {
	struct sock_filter steps[PROGRAM_LENGTH];
};

static struct claim {
	bool filtered, had_gro;
	/* 0 if we did not change it. */
	unsigned int old_mtu;
} claims[PORTS_MAX];

/* Classic BPF that tells RoCE from the rest, as the frame receiver does. */
static struct program sort_frames(uint32_t if_roce, uint32_t otherwise)
{
	return (struct program){ {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 12),
		BPF_JUMP(BPF_JMP | BPF_JEQ, ETHERTYPE_IP, 0, 5),
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 20), /* the fragment's offset */
		BPF_JUMP(BPF_JMP | BPF_JSET, 0x1fff, 9, 0),
		BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 14), /* the IPv4 header's length */
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 23),
		BPF_STMT(BPF_JMP | BPF_JA, 3),
		BPF_JUMP(BPF_JMP | BPF_JEQ, ETHERTYPE_IPV6, 0, 5),
		BPF_STMT(BPF_LDX | BPF_IMM, 40),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 20),
		BPF_JUMP(BPF_JMP | BPF_JEQ, IPPROTO_UDP, 0, 2),
		BPF_STMT(BPF_LD | BPF_H | BPF_IND, 16), /* the destination port */
		BPF_JUMP(BPF_JMP | BPF_JEQ, ROCE_UDP_PORT, 1, 0),
		BPF_STMT(BPF_RET, otherwise),
		BPF_STMT(BPF_RET, if_roce),
	} };
}

static int change_qdisc(uint16_t type, uint16_t flags, unsigned int ifindex)
{
	struct nlmsghdr *request;
	struct tcmsg *header = netlink_begin(&request, type, flags, sizeof(*header));

	header->tcm_ifindex = (int)ifindex;
	header->tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0);
	header->tcm_parent = TC_H_CLSACT;
	mnl_attr_put_strz(request, TCA_KIND, "clsact");
	return netlink_finish(request, NULL, NULL);
}

static int add_qdisc(unsigned int ifindex)
{
	return change_qdisc(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, ifindex);
}

static struct nlmsghdr *filter_request(uint16_t type, uint16_t flags, unsigned int ifindex,
				       uint32_t direction, uint32_t priority)
{
	struct nlmsghdr *request;
	struct tcmsg *header = netlink_begin(&request, type, flags, sizeof(*header));

	header->tcm_ifindex = (int)ifindex;
	header->tcm_handle = 1;
	header->tcm_parent = TC_H_MAKE(TC_H_CLSACT, direction);
	header->tcm_info = TC_H_MAKE(priority << 16, htons(ETH_P_ALL));
	mnl_attr_put_strz(request, TCA_KIND, "bpf");
	return request;
}

static void put_program(struct nlmsghdr *request, const struct sock_filter *steps, uint16_t count)
{
	mnl_attr_put_u16(request, TCA_BPF_OPS_LEN, count);
	mnl_attr_put(request, TCA_BPF_OPS, count * sizeof(*steps), steps);
}

static int drop_at_ingress(unsigned int ifindex, bool only_roce)
{
	struct program program = sort_frames(TC_ACT_SHOT, only_roce ? TC_ACT_UNSPEC : TC_ACT_SHOT);
	struct nlmsghdr *request = filter_request(RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_REPLACE,
						  ifindex, TC_H_MIN_INGRESS, PRIORITY_ROCE);
	struct nlattr *options = mnl_attr_nest_start(request, TCA_OPTIONS);

	put_program(request, program.steps, PROGRAM_LENGTH);
	mnl_attr_put_u32(request, TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
	mnl_attr_nest_end(request, options);
	return netlink_finish(request, NULL, NULL);
}

static int redirect(unsigned int from, unsigned int to, uint32_t direction)
{
	static const struct sock_filter match_all = BPF_STMT(BPF_RET, UINT32_MAX);
	struct tc_mirred mirred = {
		.action = TC_ACT_STOLEN,
		.eaction = direction == TC_H_MIN_INGRESS ? TCA_INGRESS_REDIR : TCA_EGRESS_REDIR,
		.ifindex = to,
	};
	struct nlmsghdr *request = filter_request(RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_REPLACE,
						  from, direction, PRIORITY_REST);
	struct nlattr *nests[4];

	nests[0] = mnl_attr_nest_start(request, TCA_OPTIONS);
	put_program(request, &match_all, 1);
	nests[1] = mnl_attr_nest_start(request, TCA_BPF_ACT);
	nests[2] = mnl_attr_nest_start(request, 1);
	mnl_attr_put_strz(request, TCA_ACT_KIND, "mirred");
	nests[3] = mnl_attr_nest_start(request, TCA_ACT_OPTIONS);
	mnl_attr_put(request, TCA_MIRRED_PARMS, sizeof(mirred), &mirred);
	for (size_t i = 0; i < RTE_DIM(nests); i++)
		mnl_attr_nest_end(request, nests[i]);
	return netlink_finish(request, NULL, NULL);
}

static int remove_filter(unsigned int ifindex, uint32_t priority)
{
	struct nlmsghdr *request =
		filter_request(RTM_DELTFILTER, 0, ifindex, TC_H_MIN_INGRESS, priority);

	((struct tcmsg *)mnl_nlmsg_get_payload(request))->tcm_handle = 0;
	return netlink_finish(request, NULL, NULL);
}

static int note_filter(const struct nlmsghdr *message __rte_unused, void *found)
{
	*(bool *)found = true;
	return MNL_CB_OK;
}

static bool has_filters(unsigned int ifindex, uint32_t direction)
{
	struct nlmsghdr *request =
		filter_request(RTM_GETTFILTER, NLM_F_DUMP, ifindex, direction, 0);
	bool found = false;

	netlink_finish(request, note_filter, &found);
	return found;
}

static bool is_packet_socket_on(int fd, unsigned int ifindex)
{
	struct sockaddr_ll address = { 0 };
	socklen_t length = sizeof(address);

	return getsockname(fd, (struct sockaddr *)&address, &length) == 0 &&
	       address.sll_family == AF_PACKET && address.sll_ifindex == (int)ifindex;
}

/* The driver does not give out its sockets. It opened one per queue, in order. */
static int take_over_sockets(struct ethdev *device)
{
	struct program program =
		sort_frames(UINT32_MAX, netdev_bypasses_port(&device->port) ? 0 : UINT32_MAX);
	struct sock_fprog filter = { PROGRAM_LENGTH, program.steps };
	struct packet_mreq all_groups = {
		(int)device->kernel_ifindex, PACKET_MR_ALLMULTI, 0, { 0 }
	};
	DIR *descriptors = opendir("/proc/self/fd");
	unsigned int found = 0;
	int yes = 1;

	for (struct dirent *entry; descriptors && (entry = readdir(descriptors));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (found < device->queue_count &&
		    is_packet_socket_on(fd, device->kernel_ifindex) &&
		    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) == 0 &&
		    setsockopt(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &yes, sizeof(yes)) == 0 &&
		    setsockopt(fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &all_groups,
			       sizeof(all_groups)) == 0)
			device->queues[found++].wakeup_fd = fd;
	}
	if (descriptors)
		closedir(descriptors);
	return found == device->queue_count ? 0 : -1;
}

/* Merged frames would not fit the port. Returns whether it was on. */
static bool set_gro(unsigned int ifindex, bool on)
{
	struct ethtool_value old = { ETHTOOL_GGRO, 0 }, new = { ETHTOOL_SGRO, on };
	struct ifreq request = { .ifr_data = (void *)&old };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if_indextoname(ifindex, request.ifr_name);
	ioctl(fd, SIOCETHTOOL, &request);
	request.ifr_data = (void *)&new;
	ioctl(fd, SIOCETHTOOL, &request);
	close(fd);
	return old.data;
}

static int add_filters(struct port *port)
{
	unsigned int shared = ethdev_of(port)->kernel_ifindex;

	claims[port->number].filtered = true;
	if (take_over_sockets(ethdev_of(port)) < 0 || (add_qdisc(shared) < 0 && errno != EEXIST) ||
	    drop_at_ingress(shared, netdev_bypasses_port(port)) < 0)
		return -1;
	if (!netdev_bypasses_port(port)) {
		claims[port->number].had_gro = set_gro(shared, false);
		return 0;
	}
	if (add_qdisc(port->ifindex) < 0 || redirect(shared, port->ifindex, TC_H_MIN_INGRESS) < 0)
		return -1;
	return redirect(port->ifindex, shared, TC_H_MIN_EGRESS);
}

static void remove_filters(unsigned int ifindex)
{
	remove_filter(ifindex, PRIORITY_REST);
	remove_filter(ifindex, PRIORITY_ROCE);
	if (!has_filters(ifindex, TC_H_MIN_INGRESS) && !has_filters(ifindex, TC_H_MIN_EGRESS))
		change_qdisc(RTM_DELQDISC, 0, ifindex);
}

static void cross_off_if_addressed(const struct link_address *address, void *context)
{
	unsigned int *ifindex = context;

	if (address->ifindex == *ifindex && !address->link_scope)
		*ifindex = 0;
}

int shared_interface_check(const struct port *port)
{
	unsigned int shared = ethdev_of(port)->kernel_ifindex, unaddressed = shared;
	char name[IF_NAMESIZE] = "";

	if (!shared)
		return 0;
	if_indextoname(shared, name);
	link_addresses_visit(cross_off_if_addressed, &unaddressed);
	if (!unaddressed)
		return error_set("%s has an IP address, and this would cut it off: remove it, and "
				 "pass it as --addr",
				 name);
	if (link_state(shared).has_master)
		return error_set("%s belongs to a bridge or a bond, and this would cut that off: "
				 "run 'ip link set %s nomaster'",
				 name, name);
	return 0;
}

int shared_interface_claim(struct port *port)
{
	unsigned int shared = ethdev_of(port)->kernel_ifindex;
	char name[IF_NAMESIZE] = "";

	if (!shared)
		return 0;
	if_indextoname(shared, name);

	unsigned int mtu = link_state(shared).mtu;

	if (mtu < port->mtu && link_set(shared, port->mtu, NULL, false) < 0)
		return error_set("cannot raise the MTU of %s to %u (%m): lower --mtu", name,
				 port->mtu);
	claims[port->number] = (struct claim){ .old_mtu = mtu < port->mtu ? mtu : 0 };
	if (ethdev_of(port)->kind == PORT_AF_PACKET && add_filters(port) < 0)
		return error_set("cannot filter %s (%m): the kernel needs sch_ingress, cls_bpf and "
				 "act_mirred",
				 name);
	return 0;
}

void shared_interface_release(struct port *port)
{
	struct claim *claim = &claims[port->number];
	unsigned int shared = ethdev_of(port)->kernel_ifindex;

	if (claim->filtered)
		remove_filters(shared);
	if (claim->had_gro)
		set_gro(shared, true);
	if (claim->old_mtu)
		link_set(shared, claim->old_mtu, NULL, false);
	*claim = (struct claim){ 0 };
}
