/* IP addresses. Both families are an `in6_addr`, with IPv4 as ::ffff:a.b.c.d: the form of a GID. */
#pragma once

#include <netinet/in.h>
#include <string.h>

#include "dataplane/base.h"

struct endpoint {
	struct in6_addr ip;
	uint16_t port;
};

/* An address within its subnet. `prefix` counts bits of the 128, so an IPv4 /24 is 120. */
struct cidr {
	struct in6_addr ip;
	uint8_t prefix;
};

/* Returned by value, so that `ip_text(&ip).text` can be an argument of printf. */
struct ip_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

enum { IPV4_MAPPED_BITS = 96, IPV4_MAPPED_BYTES = 12 };

static inline bool ip_is_v4(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip);
}

static inline bool ip_equal(const struct in6_addr *a, const struct in6_addr *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

/* From four bytes in network order. */
static inline struct in6_addr ip_from_v4(const void *bytes)
{
	struct in6_addr ip = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	memcpy(&ip.s6_addr[IPV4_MAPPED_BYTES], bytes, sizeof(struct in_addr));
	return ip;
}

/* An address as the kernel takes it. */
static inline int ip_family(const struct in6_addr *ip)
{
	return ip_is_v4(ip) ? AF_INET : AF_INET6;
}

static inline const uint8_t *ip_bytes(const struct in6_addr *ip)
{
	return &ip->s6_addr[ip_is_v4(ip) ? IPV4_MAPPED_BYTES : 0];
}

static inline size_t ip_size(const struct in6_addr *ip)
{
	return ip_is_v4(ip) ? sizeof(struct in_addr) : sizeof(*ip);
}

/* The prefix length as people write it. */
static inline unsigned int cidr_bits(const struct cidr *cidr)
{
	return cidr->prefix - (ip_is_v4(&cidr->ip) ? IPV4_MAPPED_BITS : 0);
}

static inline bool ip_is_multicast(const struct in6_addr *ip)
{
	return ip_is_v4(ip) ? ip->s6_addr[IPV4_MAPPED_BYTES] >> 4 == 0xe : ip->s6_addr[0] == 0xff;
}

/* Whether it is 0.0.0.0 or ::. */
bool ip_is_any(const struct in6_addr *ip);
bool ip_parse(const char *text, struct in6_addr *ip);
struct ip_text ip_text(const struct in6_addr *ip);

/* Takes ADDRESS/BITS, or a bare address as a subnet of one. */
bool cidr_parse(const char *text, struct cidr *cidr);
bool cidr_contains(const struct cidr *subnet, const struct in6_addr *ip);
struct ip_text cidr_text(const struct cidr *cidr);

struct ip_text endpoint_text(const struct endpoint *endpoint);
/* Returns false for a family other than AF_INET and AF_INET6. */
bool endpoint_from_sockaddr(struct endpoint *endpoint, const struct sockaddr *address);
/* Returns the length used. */
socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, struct sockaddr_storage *address);
