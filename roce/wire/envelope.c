#include "roce/wire/envelope.h"

#include "dataplane/ethdev.h"

enum { HOP_LIMIT_DEFAULT = 64, FLOW_LABEL_MASK = 0xfffff, IPV4_DONT_FRAGMENT = 0x4000 };

/* As Linux derives it, so that both directions of a connection hash alike. */
static uint16_t source_port(uint32_t label)
{
	return 0xc000 | ((label & 0x3fff) ^ (label >> 14 & 0x3f));
}

void envelope_prepare(struct envelope *envelope, const struct port *port, const struct path *path,
		      uint32_t flow)
{
	bool ipv6 = !ip_is_v4(&path->source);
	uint8_t hop_limit = path->hop_limit ? path->hop_limit : HOP_LIMIT_DEFAULT;
	uint8_t traffic_class = marked_class(&port->marking, path->traffic_class);
	uint32_t label = path->flow_label & FLOW_LABEL_MASK;
	uint8_t *ip = envelope->bytes + ETHER_HDR_LEN, *udp = ip + (ipv6 ? IPV6_BYTES : IPV4_BYTES);
	size_t address_size = ip_size(&path->source);

	*envelope = (struct envelope){ .length = udp + UDP_BYTES - envelope->bytes, .ipv6 = ipv6 };
	memcpy(envelope->bytes + ETHER_ADDR_LEN, &port->mac, ETHER_ADDR_LEN);
	store_be16(ip - 2, ipv6 ? ETHERTYPE_IPV6 : ETHERTYPE_IP);
	memcpy(udp - 2 * address_size, ip_bytes(&path->source), address_size);
	memcpy(udp - address_size, ip_bytes(&path->destination), address_size);
	store_be16(udp, source_port(label ? label : flow));
	store_be16(udp + 2, ROCE_UDP_PORT);
	if (ipv6) {
		store_be32(ip, 6U << 28 | (uint32_t)traffic_class << 20 | label);
		ip[6] = IPPROTO_UDP;
		ip[7] = hop_limit;
		return;
	}
	ip[0] = 0x45;
	ip[1] = traffic_class;
	store_be16(ip + 6, IPV4_DONT_FRAGMENT);
	ip[8] = hop_limit;
	ip[9] = IPPROTO_UDP;
	for (size_t i = 0; i < IPV4_BYTES; i += 2)
		envelope->ipv4_sum += load_be16(ip + i);
}
