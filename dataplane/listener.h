/* Kernel sockets that listen on the ports' addresses as they come and go. Control core only. */
#pragma once

#include <sys/queue.h>

#include "dataplane/port.h"
#include "dataplane/socket.h"

/* The owner fills in the fields down to `readable`. The callbacks must not close the listener. */
struct listener {
	/* A wildcard stands for the ports' addresses, not for the host's others. */
	struct endpoint local;
	bool ipv6_only;
	/* For TCP: takes a new connection over. */
	void (*accepted)(struct listener *listener, int fd);
	/* Or for UDP: takes one datagram, and returns false if none was waiting. */
	bool (*readable)(struct listener *listener, int fd, const struct endpoint *local);

	struct port_observer observer;
	LIST_HEAD(, bound_socket) sockets;
};

/* Returns 0, or a negative errno with an error. */
int listener_open(struct listener *listener);
void listener_close(struct listener *listener);
