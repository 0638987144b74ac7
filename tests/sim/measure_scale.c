/*
 * The CPU time and the heap that each file, client and QP takes, at a usual number of them and at
 * ten times that. It fails if either grows much faster than the number. Both ends and the simulated
 * network count. It needs a build without sanitizers, which keep their own heap.
 */
#include <malloc.h>
#include <stdio.h>
#include <sys/mount.h>
#include <time.h>

#include "tests/sim/nfs_client.h"

enum { FILES = 10000, CLIENTS = 1000, FACTOR = 10, GROWTH_MAX = 3 };
enum { CACHE_MIB = 16, LEASE_SECONDS = 3600, AT_ONCE = 50 };

struct cost {
	double microseconds, bytes;
};

static struct nfs_client clients[FACTOR * CLIENTS];
static struct fs_handle files[FACTOR * FILES];
static unsigned int client_count, under_way;

static struct cost cost_so_far(void)
{
	struct mallinfo2 heap = mallinfo2();

	return (struct cost){ (double)clock() * 1e6 / CLOCKS_PER_SEC,
			      (double)(heap.uordblks + heap.hblkhd) };
}

static void on_done(struct nfs_slot *slot __rte_unused, uint32_t status)
{
	REQUIRE(status == 0);
	under_way--;
}

/* One address may not have them all. */
static void add_clients(unsigned int how_many, uint32_t version)
{
	for (client_count = 0; client_count < how_many; client_count++) {
		struct nfs_client *client = &clients[client_count];

		*client = (struct nfs_client){ .version = version,
					       .data_bytes = how_many == 1 ? PAGE_BYTES : 4,
					       .port = 1 + client_count % 2,
					       .ipv6 = client_count / 2 % 2,
					       .core = poll_core(0),
					       .done = on_done };
		nfs_client_open(client);
		nfs_client_tend(client);
		REQUIRE(network_run_until(client->connection && client->ready, SECOND));
		memset(client->region.memory.bytes, 1, client->region.length);
	}
}

/* Does it to each of the first files, through one client after another. */
static void use_files(unsigned int how_many, enum action action)
{
	for (unsigned int i = 0; i < how_many; i++) {
		struct nfs_client *client = &clients[i % client_count];
		struct nfs_slot *slot = &client->slots[i / client_count % CLIENT_SLOTS];

		REQUIRE(network_run_until(!slot->busy && under_way < AT_ONCE, 60 * SECOND));
		slot->order = (struct order){ .action = action, .length = client->data_bytes };
		snprintf(slot->order.name, NAME_BYTES, "%u", i);
		if (action == DO_WRITE)
			files[i] = server_handle(slot->order.name);
		slot->order.file = files[i];
		under_way++;
		nfs_slot_start(slot);
	}
	REQUIRE(network_run_until(!under_way, 60 * SECOND));
}

/* Each file is created, written and read. */
static struct cost measure(unsigned int file_count, unsigned int how_many_clients, uint32_t version)
{
	server_start(CACHE_MIB * MIB, LEASE_SECONDS);

	struct cost before = cost_so_far();

	add_clients(how_many_clients, version);
	use_files(file_count, DO_CREATE);
	use_files(file_count, DO_WRITE);
	use_files(file_count, DO_READ);

	double bytes = cost_so_far().bytes - before.bytes;

	for (unsigned int i = 0; i < client_count; i++)
		nfs_client_close(&clients[i]);
	server_stop();
	network_run_for(60 * SECOND);
	return (struct cost){ (cost_so_far().microseconds - before.microseconds) / file_count,
			      bytes / file_count };
}

static bool compare(const char *what, unsigned int usual, bool has_clients, uint32_t version)
{
	struct cost few = measure(usual, has_clients ? usual : 1, version);
	struct cost many = measure(FACTOR * usual, has_clients ? FACTOR * usual : 1, version);

	printf("%-8s %6u: %5.0f us, %5.0f bytes each; %6u: %5.0f us, %5.0f bytes each\n", what,
	       usual, few.microseconds, few.bytes, FACTOR * usual, many.microseconds, many.bytes);
	return many.microseconds < GROWTH_MAX * few.microseconds &&
	       many.bytes < GROWTH_MAX * few.bytes;
}

int main(void)
{
	server_isolate(NULL);
	REQUIRE(mount(NULL, SERVER_TOP, NULL, MS_REMOUNT, "size=512m") == 0);
	network_start(3, 2, 4200);

	bool passed = compare("files", FILES, false, 3);

	passed &= compare("QPs", CLIENTS, true, 3);
	passed &= compare("clients", CLIENTS, true, 4);
	network_close_ports();
	network_stop();
	return !passed;
}
