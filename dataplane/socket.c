#include "dataplane/socket.h"

#include <errno.h>
#include <unistd.h>

#include "dataplane/port.h"

/* A link-local address needs the interface that it is on. */
static socklen_t scoped_address(const struct endpoint *endpoint, unsigned int ifindex,
				struct sockaddr_storage *address)
{
	socklen_t length = endpoint_to_sockaddr(endpoint, address);

	if (IN6_IS_ADDR_LINKLOCAL(&endpoint->ip))
		((struct sockaddr_in6 *)address)->sin6_scope_id = ifindex;
	return length;
}

int socket_open(int type, const struct endpoint *local, bool reuse)
{
	const struct port *port =
		IN6_IS_ADDR_LINKLOCAL(&local->ip) ? port_with_address(&local->ip) : NULL;
	struct sockaddr_storage address;
	socklen_t length = scoped_address(local, port ? port->ifindex : 0, &address);
	int fd = socket(ip_family(&local->ip), type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const int on = 1;

	if (fd < 0)
		return -errno;
	/* A new IPv6 address cannot otherwise be bound until duplicate detection is over. */
	if (setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on)) == 0 &&
	    (!reuse || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0) &&
	    bind(fd, (struct sockaddr *)&address, length) == 0)
		return fd;

	int result = -errno;

	close(fd);
	return result;
}

int socket_dial(int fd, const struct endpoint *remote, unsigned int ifindex)
{
	struct sockaddr_storage address;
	socklen_t length = scoped_address(remote, ifindex, &address);

	return connect(fd, (struct sockaddr *)&address, length) == 0 || errno == EINPROGRESS
		       ? 0
		       : -errno;
}

void socket_endpoints(int fd, struct endpoint *local, struct endpoint *remote)
{
	struct sockaddr_storage storage;
	struct sockaddr *address = (struct sockaddr *)&storage;

	if (getsockname(fd, address, &(socklen_t){ sizeof(storage) }) == 0)
		endpoint_from_sockaddr(local, address);
	if (getpeername(fd, address, &(socklen_t){ sizeof(storage) }) == 0)
		endpoint_from_sockaddr(remote, address);
}
