/* Kernel sockets, non-blocking, with addresses as endpoints. */
#pragma once

#include <sys/socket.h>

#include "dataplane/address.h"

/*
 * A socket of `type` that is bound to `local`, or a negative errno. With `reuse`, connections that
 * have the port do not stand in the way.
 */
int socket_open(int type, const struct endpoint *local, bool reuse);
/* Begins to connect. `ifindex` is for a link-local address. Returns 0 or a negative errno. */
int socket_dial(int fd, const struct endpoint *remote, unsigned int ifindex);
/* Leaves an endpoint alone if the socket has none. */
void socket_endpoints(int fd, struct endpoint *local, struct endpoint *remote);
