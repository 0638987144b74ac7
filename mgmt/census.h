/* Who is connected, gathered from the cores that own the connections. Control core only. */
#pragma once

#include "dataplane/address.h"
#include "dataplane/core.h"

/* One connection, or one NFSv4 client's record, or the sum of an address's. */
struct census_entry {
	struct in6_addr address;
	/* The connection's; 0 for a record. */
	uint64_t id;
	uint64_t calls, bytes_received, bytes_sent;
	uint32_t rdma_connections, tcp_connections;
	uint32_t nfs4_clients, minor_version, opens, locks;
};

/* Starts as zeros. */
struct census {
	struct census_entry *entries;
	size_t count, capacity;

	struct task task;
	unsigned int cores_visited;
	void (*taken)(struct census *census);
};

/* Calls `taken` later, with the entries sorted by address. */
void census_take(struct census *census, void (*taken)(struct census *));
/* Leaves what each connection has done since `earlier`. */
void census_subtract(struct census *census, const struct census *earlier);
/* Leaves one entry for each address. */
void census_merge(struct census *census);
void census_free(struct census *census);
