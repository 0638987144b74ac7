#include "mgmt/census.h"

#include <stdlib.h>

#include "dataplane/cores.h"
#include "nfs-offload/rpc/server.h"
#include "nfs-offload/service.h"
#include "nfs-offload/v4/nfs4.h"

static void add(struct census *census, const struct census_entry *entry)
{
	if (census->count == census->capacity) {
		size_t capacity = 2 * census->capacity + 64;
		void *grown = reallocarray(census->entries, capacity, sizeof(*entry));

		if (!grown)
			return;
		census->entries = grown;
		census->capacity = capacity;
	}
	census->entries[census->count++] = *entry;
}

static void add_connection(const struct rpc_connection *connection, void *census)
{
	add(census, &(struct census_entry){
			    .address = connection->peer.ip,
			    .id = connection->id,
			    .calls = connection->calls,
			    .bytes_received = connection->bytes_received,
			    .bytes_sent = connection->bytes_sent,
			    .rdma_connections = connection->transport == RPC_RDMA,
			    .tcp_connections = connection->transport == RPC_TCP,
		    });
}

static void add_record(const struct nfs4_client_summary *client, void *census)
{
	add(census, &(struct census_entry){ .address = client->address,
					    .nfs4_clients = 1,
					    .minor_version = client->minor_version,
					    .opens = client->opens,
					    .locks = client->locks });
}

static int compare(const void *left, const void *right)
{
	const struct census_entry *a = left, *b = right;

	return memcmp(&a->address, &b->address, sizeof(a->address))
		       ?: (a->id > b->id) - (a->id < b->id);
}

static void visit_control_core(struct task *task)
{
	struct census *census = container_of(task, struct census, task);

	rpc_visit_connections(add_connection, census);
	if (nfs_service_is_serving())
		nfs4_visit_clients(add_record, census);
	if (census->count > 0)
		qsort(census->entries, census->count, sizeof(*census->entries), compare);
	census->taken(census);
}

static void visit_poll_core(struct task *task)
{
	struct census *census = container_of(task, struct census, task);

	if (core_self() != control_core())
		rpc_visit_connections(add_connection, census);
	if (census->cores_visited < poll_core_count())
		core_post(poll_core(census->cores_visited++), task, visit_poll_core);
	else
		core_post(control_core(), task, visit_control_core);
}

void census_take(struct census *census, void (*taken)(struct census *))
{
	census->taken = taken;
	visit_poll_core(&census->task);
}

void census_subtract(struct census *census, const struct census *earlier)
{
	for (size_t i = 0; earlier->count > 0 && i < census->count; i++) {
		struct census_entry *now = &census->entries[i];
		const struct census_entry *then =
			bsearch(now, earlier->entries, earlier->count, sizeof(*now), compare);

		if (!then)
			continue;
		now->calls -= then->calls;
		now->bytes_received -= then->bytes_received;
		now->bytes_sent -= then->bytes_sent;
	}
}

static void add_up(struct census_entry *sum, const struct census_entry *more)
{
	sum->calls += more->calls;
	sum->bytes_received += more->bytes_received;
	sum->bytes_sent += more->bytes_sent;
	sum->rdma_connections += more->rdma_connections;
	sum->tcp_connections += more->tcp_connections;
	sum->nfs4_clients += more->nfs4_clients;
	sum->minor_version = MAX(sum->minor_version, more->minor_version);
	sum->opens += more->opens;
	sum->locks += more->locks;
}

void census_merge(struct census *census)
{
	struct census_entry *entries = census->entries;
	size_t kept = 0;

	for (size_t i = 0; i < census->count; i++) {
		if (kept > 0 && ip_equal(&entries[kept - 1].address, &entries[i].address))
			add_up(&entries[kept - 1], &entries[i]);
		else
			entries[kept++] = entries[i];
	}
	census->count = kept;
}

void census_free(struct census *census)
{
	free(census->entries);
}
