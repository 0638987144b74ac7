/* Requests to the kernel's network stack. Control core only. */
#pragma once

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "dataplane/address.h"

/* Starts a request with a zeroed family header of `header_size`. One at a time. */
void *netlink_begin(struct nlmsghdr **request, uint16_t type, uint16_t flags, size_t header_size);
/* Sends it and passes each answer to `answer`, if given. Returns 0, or -1 with errno. */
int netlink_finish(struct nlmsghdr *request, mnl_cb_t answer, void *context);
void netlink_close(void);

/* NULL unless the message has this attribute, with `size` bytes. */
const void *netlink_attribute(const struct nlmsghdr *message, size_t header_size, uint16_t type,
			      size_t size);
/* The same for an address of `family`. */
bool netlink_address(const struct nlmsghdr *message, size_t header_size, uint16_t type, int family,
		     struct in6_addr *ip);

struct link_state {
	unsigned int mtu;
	bool has_carrier;
	/* It belongs to a bridge, a bond or the like. */
	bool has_master;
};

struct link_address {
	unsigned int ifindex;
	struct cidr cidr;
	/* Duplicate detection is not over; it is valid on its link only. */
	bool tentative, link_scope;
};

/* Visits every address of every link. `visit` must make no request. Returns 0, or -1 with errno. */
int link_addresses_visit(void (*visit)(const struct link_address *address, void *context),
			 void *context);

/* All zeros if there is no such link. */
struct link_state link_state(unsigned int ifindex);
/* Sets the MTU, and the MAC address if given; brings the link up if asked. */
int link_set(unsigned int ifindex, unsigned int mtu, const void *mac, bool up);
