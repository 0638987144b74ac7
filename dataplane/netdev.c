#include "dataplane/netdev.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/if_tun.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/lane.h"
#include "dataplane/log.h"
#include "dataplane/marking.h"
#include "dataplane/netlink.h"

enum { SEGMENTS_MAX = 16 };

COUNTER(netdev_frames_in, "Frames passed to the kernel")
COUNTER(netdev_frames_out, "Frames taken from the kernel")
COUNTER(netdev_dropped_too_long, "Frames from the kernel that were longer than the port's MTU")
COUNTER(netdev_dropped, "Frames lost between a port and the kernel")

static struct tap {
	struct watch watch;
	struct port *port;
} taps[PORTS_MAX];

void netdev_receive(struct rte_mbuf *frame)
{
	const struct tap *tap = &taps[frame->port];
	struct iovec pieces[SEGMENTS_MAX];
	int used = 0;

	if (core_self() != control_core()) {
		lane_hand_over(control_core(), frame);
		return;
	}
	for (struct rte_mbuf *segment = frame; segment && used < SEGMENTS_MAX;
	     segment = segment->next)
		pieces[used++] =
			(struct iovec){ rte_pktmbuf_mtod(segment, void *), segment->data_len };

	bool passed =
		tap->port && used == frame->nb_segs && writev(tap->watch.fd, pieces, used) > 0;

	count(passed ? &netdev_frames_in : &netdev_dropped);
	rte_pktmbuf_free(frame);
}

/* Buffers for the longest frame: one, or two where the port chains them. */
static int allocate_pieces(const struct ethdev *device, struct rte_mbuf *segments[2],
			   struct iovec pieces[2])
{
	size_t room = rte_pktmbuf_data_room_size(device->frames) - RTE_PKTMBUF_HEADROOM;
	int count = room <= device->port.mtu + ETHER_HDR_LEN ? 2 : 1;

	if (rte_pktmbuf_alloc_bulk(device->frames, segments, count) < 0)
		return 0;
	for (int i = 0; i < count; i++)
		pieces[i] = (struct iovec){ rte_pktmbuf_mtod(segments[i], void *), room };
	return count;
}

static struct rte_mbuf *read_frame(const struct tap *tap)
{
	struct rte_mbuf *segments[2];
	struct iovec pieces[2];
	int count = allocate_pieces(ethdev_of(tap->port), segments, pieces);
	ssize_t length = count > 0 ? readv(tap->watch.fd, pieces, count) : -1;
	int used = 0;

	for (; used < count && length > 0; used++) {
		uint16_t part = MIN((size_t)length, pieces[used].iov_len);

		rte_pktmbuf_append(segments[used], part);
		length -= part;
	}
	if (used == 2)
		rte_pktmbuf_chain(segments[0], segments[1]);
	rte_pktmbuf_free_bulk(segments + used, count - used);
	return used > 0 ? segments[0] : NULL;
}

static void send_kernel_frames(struct watch *watch, uint32_t events)
{
	struct tap *tap = container_of(watch, struct tap, watch);
	struct lane *lane = lane_to(tap->port);

	if (events & EPOLLERR) {
		log_event("%s was deleted, so the port is cut off: restart", tap->port->name);
		core_unwatch(watch);
		return;
	}
	for (struct rte_mbuf *frame;
	     lane->outgoing.count < 2 * BURST && (frame = read_frame(tap));) {
		if (frame->pkt_len > tap->port->mtu + ETHER_HDR_LEN) {
			count(&netdev_dropped_too_long);
			log_event("%s has a larger MTU than its port: use --mtu instead",
				  tap->port->name);
			rte_pktmbuf_free(frame);
			return;
		}
		count(&netdev_frames_out);
		marking_set_dscp(&tap->port->marking, frame);
		lane_send(lane, frame);
	}
}

static FILE *open_setting(const char *interface, const char *family, const char *name)
{
	char path[96];

	snprintf(path, sizeof(path), "/proc/sys/net/%s/conf/%s/%s", family, interface, name);
	return fopen(path, "r+e");
}

static void write_setting(const char *interface, const char *family, const char *name,
			  const char *value)
{
	FILE *setting = open_setting(interface, family, name);

	if (setting) {
		fputs(value, setting);
		fclose(setting);
	}
}

/* By default Linux speaks ARP for all of its addresses on all of its interfaces. */
static void limit_arp_to_own_addresses(const char *interface)
{
	write_setting(interface, "ipv4", "arp_ignore", "1");
	write_setting(interface, "ipv4", "arp_announce", "2");
}

static void write_settings(const struct port *port)
{
	/* Else the link-local address, which neighbour discovery needs, comes a second late. */
	write_setting(port->name, "ipv6", "accept_dad", "0");
	write_setting(port->name, "ipv4", "arp_notify", "1");
	write_setting(port->name, "ipv6", "ndisc_notify", "1");
	/* For several ports in one subnet. */
	limit_arp_to_own_addresses(port->name);
	write_setting(port->name, "ipv4", "rp_filter", "2");
}

/*
 * A VF's PF hears the same ARP requests. Its answers would draw clients to its own MAC address,
 * where ping works and RoCE does not. The change stays, since another VF may need it too.
 */
static void limit_arp_of_pf(const struct port *port)
{
	char pattern[128];
	glob_t found;

	snprintf(pattern, sizeof(pattern), "/sys/bus/pci/devices/%s/physfn/net/*",
		 port->device_name);
	if (glob(pattern, 0, NULL, &found) != 0)
		return;

	const char *pf = strrchr(found.gl_pathv[0], '/') + 1;
	FILE *ignore = open_setting(pf, "ipv4", "arp_ignore");

	if (ignore && fgetc(ignore) == '0') {
		limit_arp_to_own_addresses(pf);
		log_event("set arp_ignore=1 and arp_announce=2 on %s, the PF of %s", pf,
			  port->name);
	}
	if (ignore)
		fclose(ignore);
	globfree(&found);
}

int netdev_create(struct port *port)
{
	struct tap *tap = &taps[port->number];
	struct ifreq request = { .ifr_name = "rnic%d", .ifr_flags = IFF_TAP | IFF_NO_PI };
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return error_set("cannot open /dev/net/tun (%m): run as root, with the tun module");
	*tap = (struct tap){ .watch = { fd, send_kernel_frames }, .port = port };
	if (ioctl(fd, TUNSETIFF, &request) < 0)
		return error_set("cannot create a netdev (%m): run as root, or with CAP_NET_ADMIN");
	memcpy(port->name, request.ifr_name, sizeof(port->name));
	port->ifindex = if_nametoindex(port->name);
	write_settings(port);
	limit_arp_of_pf(port);
	/* Where the kernel reaches the wire by itself, it need not cut and checksum for us. */
	if (netdev_bypasses_port(port))
		ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6);
	else
		core_watch(&tap->watch, EPOLLIN);
	if (link_set(port->ifindex, port->mtu, &port->mac, false) < 0)
		return error_set("cannot give %s its MAC address and MTU %u: %m", port->name,
				 port->mtu);
	return 0;
}

static void find_holder(const struct link_address *address, void *context)
{
	struct link_address *wanted = context;

	if (!address->link_scope && ip_equal(&address->cidr.ip, &wanted->cidr.ip))
		wanted->ifindex = address->ifindex;
}

int netdev_add_address(struct port *port, const struct cidr *cidr)
{
	struct link_address held = { .cidr = *cidr };
	char holder[IF_NAMESIZE];

	link_addresses_visit(find_holder, &held);
	if (held.ifindex && if_indextoname(held.ifindex, holder))
		return error_set("%s already has %s: give --addr an address that is not in use",
				 holder, ip_text(&cidr->ip).text);

	struct nlmsghdr *request;
	struct ifaddrmsg *address =
		netlink_begin(&request, RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, sizeof(*address));

	*address = (struct ifaddrmsg){ .ifa_family = ip_family(&cidr->ip),
				       .ifa_prefixlen = cidr_bits(cidr),
				       .ifa_flags = IFA_F_NODAD,
				       .ifa_index = port->ifindex };
	mnl_attr_put(request, IFA_LOCAL, ip_size(&cidr->ip), ip_bytes(&cidr->ip));
	if (netlink_finish(request, NULL, NULL) < 0)
		return error_set("cannot add %s to %s (%m): check --addr", cidr_text(cidr).text,
				 port->name);
	return 0;
}

void netdev_announce(struct port *port)
{
	ioctl(taps[port->number].watch.fd, TUNSETCARRIER, &(int){ port->link_up });
	link_set(port->ifindex, port->mtu, &port->mac, false);
}

void netdev_destroy(struct port *port)
{
	struct tap *tap = &taps[port->number];

	if (tap->port)
		close(tap->watch.fd);
	tap->port = NULL;
}
