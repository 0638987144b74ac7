/* What the listeners and the client ask of each transport. Private to this folder. */
#pragma once

#include "nfs-offload/rpc/link.h"
#include "nfs-offload/rpc/server.h"
#include "rdma/connection.h"

/* rdma.c. The service of a passive connection is its list of programs. */
extern const struct connection_ops rdma_server_ops;
/* Control core. Returns 0, or -1 with an error. */
int rdma_dial(const struct endpoint *remote, struct core *core, struct rpc_dial *dial);

/* The next two take over a connected socket, on this core. They close it if they return NULL. */
struct link *tcp_link_create(int fd, const struct rpc_program *const *programs);
struct link *udp_link_create(int fd);

enum { STREAM_BUFFER_BYTES = 128 * 1024 };

/* Receives one datagram from a bound socket and serves it. Returns false if none was waiting. */
bool udp_serve_one(int fd, const struct endpoint *local, const struct rpc_program *const *programs);

/* sockets.c */

/* The sockets of one TCP or UDP listener. */
struct socket_set;

/* Control core. Returns NULL with an error and errno. */
struct socket_set *socket_set_open(const struct rpc_listener *listener);
void socket_set_close(struct socket_set *set);
/* A non-blocking socket that has begun to connect, or -1 with an error. `local` may be NULL. */
int socket_connect(enum rpc_transport transport, const struct in6_addr *local,
		   const struct endpoint *remote);
/* Fills in the addresses of the link that owns `fd`. */
void socket_name(int fd, struct rpc_connection *connection);

/* Half of the descriptors are left for files. */
unsigned int tcp_links_max(void);

extern atomic_uint tcp_link_count;
