#include "dataplane/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

bool ip_is_any(const struct in6_addr *ip)
{
	return ip_is_v4(ip) ? ip->s6_addr32[3] == 0 : IN6_IS_ADDR_UNSPECIFIED(ip);
}

bool ip_parse(const char *text, struct in6_addr *ip)
{
	struct in_addr v4;

	if (inet_pton(AF_INET, text, &v4) != 1)
		return inet_pton(AF_INET6, text, ip) == 1;
	*ip = ip_from_v4(&v4);
	return true;
}

struct ip_text ip_text(const struct in6_addr *ip)
{
	struct ip_text out;

	inet_ntop(ip_family(ip), ip_bytes(ip), out.text, sizeof(out.text));
	return out;
}

bool cidr_parse(const char *text, struct cidr *cidr)
{
	const char *slash = strchrnul(text, '/');
	char address[INET6_ADDRSTRLEN], *end;

	if ((size_t)(slash - text) >= sizeof(address))
		return false;
	*(char *)mempcpy(address, text, slash - text) = '\0';
	if (!ip_parse(address, &cidr->ip))
		return false;
	cidr->prefix = 128;
	if (!*slash)
		return true;

	unsigned int skipped = strchr(address, ':') ? 0 : IPV4_MAPPED_BITS;
	unsigned long bits = strtoul(slash + 1, &end, 10);

	cidr->prefix = skipped + bits;
	/* ::ffff:10.0.0.0/8 would hold every IPv4 address. */
	return isdigit((unsigned char)slash[1]) && !*end && bits <= 128 - skipped &&
	       (!ip_is_v4(&cidr->ip) || cidr->prefix >= IPV4_MAPPED_BITS);
}

bool cidr_contains(const struct cidr *subnet, const struct in6_addr *ip)
{
	unsigned int whole = subnet->prefix / 8, rest = subnet->prefix % 8;

	if (ip_is_v4(&subnet->ip) != ip_is_v4(ip) || memcmp(&subnet->ip, ip, whole) != 0)
		return false;
	return rest == 0 || (subnet->ip.s6_addr[whole] ^ ip->s6_addr[whole]) >> (8 - rest) == 0;
}

struct ip_text cidr_text(const struct cidr *cidr)
{
	struct ip_text out = ip_text(&cidr->ip);
	size_t used = strlen(out.text);

	snprintf(out.text + used, sizeof(out.text) - used, "/%u", cidr_bits(cidr));
	return out;
}

struct ip_text endpoint_text(const struct endpoint *endpoint)
{
	struct ip_text out;

	snprintf(out.text, sizeof(out.text), ip_is_v4(&endpoint->ip) ? "%.45s:%u" : "[%.45s]:%u",
		 ip_text(&endpoint->ip).text, endpoint->port);
	return out;
}

bool endpoint_from_sockaddr(struct endpoint *endpoint, const struct sockaddr *address)
{
	const struct sockaddr_in *v4 = (const void *)address;
	const struct sockaddr_in6 *v6 = (const void *)address;

	if (address->sa_family == AF_INET)
		*endpoint = (struct endpoint){ ip_from_v4(&v4->sin_addr), ntohs(v4->sin_port) };
	else if (address->sa_family == AF_INET6)
		*endpoint = (struct endpoint){ v6->sin6_addr, ntohs(v6->sin6_port) };
	else
		return false;
	return true;
}

socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, struct sockaddr_storage *address)
{
	struct sockaddr_in v4 = { .sin_family = AF_INET,
				  .sin_port = htons(endpoint->port),
				  .sin_addr.s_addr = endpoint->ip.s6_addr32[3] };
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6,
				   .sin6_port = htons(endpoint->port),
				   .sin6_addr = endpoint->ip };
	socklen_t length = ip_is_v4(&endpoint->ip) ? sizeof(v4) : sizeof(v6);

	memcpy(address, ip_is_v4(&endpoint->ip) ? (void *)&v4 : (void *)&v6, length);
	return length;
}
