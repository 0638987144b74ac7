/* The Ethernet, IP and UDP headers of one flow, made once and copied in front of each packet. */
#pragma once

#include "dataplane/bytes.h"
#include "rdma/path.h"
#include "roce/wire/headers.h"

struct envelope {
	/* With no destination MAC, lengths or checksum. */
	uint8_t bytes[ETHER_HDR_LEN + IPV6_BYTES + UDP_BYTES];
	uint8_t length;
	bool ipv6;
	/* The sum of the IPv4 header's words. */
	uint32_t ipv4_sum;
};

/* Without a flow label, `flow` picks the UDP source port, which is what switches hash. */
void envelope_prepare(struct envelope *envelope, const struct port *port, const struct path *path,
		      uint32_t flow);

/* Writes it for `inner` bytes from the BTH to the ICRC. It touches all of `sizeof(*envelope)`. */
static inline void envelope_write(const struct envelope *envelope, uint8_t *frame,
				  const struct ether_addr *destination, uint32_t inner)
{
	uint8_t *ip = frame + ETHER_HDR_LEN;
	uint32_t udp_length = UDP_BYTES + inner;

	memcpy(frame, envelope, offsetof(struct envelope, ipv4_sum));
	memcpy(frame, destination, sizeof(*destination));
	if (envelope->ipv6) {
		store_be16(ip + 4, udp_length);
		store_be16(ip + IPV6_BYTES + 4, udp_length);
		return;
	}

	uint32_t sum = envelope->ipv4_sum + IPV4_BYTES + udp_length;

	sum = (sum & 0xffff) + (sum >> 16);
	store_be16(ip + 2, IPV4_BYTES + udp_length);
	store_be16(ip + 10, ~(sum + (sum >> 16)));
	store_be16(ip + IPV4_BYTES + 4, udp_length);
}
