/*
 * test_system [FIRST-SEED COUNT]
 *
 * Clients of versions 3 and 4.1 share a few files, and every answer is held against a model. The
 * link loses, repeats, reorders, damages and cuts; connections drop; allocations fail; the cache is
 * smaller than the files, and its free pages hold poison. Operations on one file overlap in time
 * and share pages, but not bytes, so the model always knows the one right answer.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "nfs-offload/cache/cache.h"
#include "nfs-offload/rpc/link.h"
#include "tests/sim/nfs_client.h"

enum {
	CLIENTS = 4,
	DEPTH = 3,
	FILES = 4,
	OPERATIONS = 160,
	/* One seed in this many has the largest transfers, and the whole cache. */
	LARGE_EVERY = 32,
	SMALL_TRANSFER = 64 * KIB,
	TRANSFERS_PER_FILE = 4,
	SMALL_CACHE_PAGES = 148,
	INLINE_DATA_MAX = 3000,
	POISON = 0xa5,
	QUICK_SEEDS = 100,
	/* These clients do not renew theirs. */
	LEASE_SECONDS = 3600,
};

static struct model_file {
	bool exists;
	unsigned int name_number;
	struct fs_handle handle;
	/* As acknowledged, and with the writes that are under way. */
	uint32_t size, size_max;
	/* Zeros beyond `size`. */
	uint8_t bytes[TRANSFERS_PER_FILE * RPC_PAYLOAD_MAX];
} files[FILES];

/* What an operation that is under way has to itself. */
static struct claim {
	struct model_file *file;
	uint32_t start, end, size_at_start;
	bool changes;
} claims[CLIENTS][DEPTH];

static struct nfs_client clients[CLIENTS];

static struct {
	uint64_t seed, start, trace, verifier;
	uint32_t transfer_max;
	unsigned int started, finished, names;
	/* One allocation in this many fails, if that is not 0. */
	unsigned int allocation_odds;
	struct network_faults weather;
	uint64_t cut_until;
} run;

static uint64_t allocations_failed, calls_timed_out, calls_forsaken;

/* The linker sends the product's calls here. NOLINTBEGIN(bugprone-reserved-identifier,cert-*) */
#define WRAP(type, name, ...)                                                                      \
	type __real_##name(__VA_ARGS__);                                                           \
	type __wrap_##name(__VA_ARGS__);                                                           \
	type __wrap_##name(__VA_ARGS__)

static bool allocation_fails(void)
{
	if (!run.allocation_odds || network_random(run.allocation_odds))
		return false;
	allocations_failed++;
	errno = ENOMEM;
	return true;
}

WRAP(void *, malloc, size_t size)
{
	return allocation_fails() ? NULL : __real_malloc(size);
}

WRAP(void *, calloc, size_t count, size_t size)
{
	return allocation_fails() ? NULL : __real_calloc(count, size);
}

WRAP(void *, realloc, void *old, size_t size)
{
	return allocation_fails() ? NULL : __real_realloc(old, size);
}

WRAP(void *, reallocarray, void *old, size_t count, size_t size)
{
	return allocation_fails() ? NULL : __real_reallocarray(old, count, size);
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
	return allocation_fails() ? NULL : __real_aligned_alloc(alignment, size);
}

WRAP(void, page_free, struct page *page)
{
	memset(page->bytes, POISON, PAGE_BYTES);
	__real_page_free(page);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-*) */

#define EXPECT(condition, format, ...)                                                             \
	((condition) ? (void)0 : (warnx(format, __VA_ARGS__), abort()))

static void name_file(char *name, unsigned int number)
{
	snprintf(name, NAME_BYTES, "file%u", number);
}

static void check_read(const struct nfs_slot *slot, const struct claim *claim)
{
	const struct model_file *file = claim->file;
	uint32_t length = slot->order.length, end = claim->start + length;

	EXPECT(end >= MIN(claim->end, claim->size_at_start) && (!length || end <= file->size_max),
	       "read %u bytes of %u at %u, in a file of %u", length, claim->end - claim->start,
	       claim->start, file->size);
	EXPECT(memcmp(slot->data, file->bytes + claim->start, length) == 0,
	       "wrong bytes among %u at %u", length, claim->start);
}

static void resize(struct model_file *file, uint32_t size)
{
	memset(file->bytes + size, 0, MAX(file->size, size) - size);
	file->size = file->size_max = size;
}

static void on_done(struct nfs_slot *slot, uint32_t status)
{
	struct claim *claim = &claims[slot->client - clients][slot - slot->client->slots];
	const struct order *order = &slot->order;
	struct model_file *file = claim->file;

	EXPECT(status == 0, "action %d of version %u gave status %u", order->action,
	       slot->client->version, status);
	if (order->action == DO_WRITE || order->action == DO_COMMIT) {
		run.verifier = run.verifier ?: order->verifier;
		EXPECT(order->verifier == run.verifier, "action %d met a new verifier",
		       order->action);
	}
	switch (order->action) {
	case DO_READ:
		check_read(slot, claim);
		break;
	case DO_WRITE:
		memcpy(file->bytes + claim->start, slot->data, order->length);
		file->size = MAX(file->size, claim->end);
		break;
	case DO_GET_SIZE:
		EXPECT(order->offset >= claim->size_at_start && order->offset <= file->size_max,
		       "a file of %u bytes has the size %" PRIu64, file->size, order->offset);
		break;
	case DO_SET_SIZE:
		resize(file, order->offset);
		break;
	case DO_CREATE:
	case DO_REMOVE:
		file->exists = order->action == DO_CREATE;
		file->handle = order->file;
		resize(file, 0);
		break;
	default:
		break;
	}
	claim->file = NULL;
	run.finished++;
	run.trace = run.trace * 1000003 + (core_now() - run.start) * 16 + order->action;
}

/* Often at the edge of a page. */
static uint32_t random_place(uint32_t limit)
{
	uint32_t place = network_random(limit);

	return network_random(2) ? place : RTE_ALIGN_FLOOR(place, PAGE_BYTES);
}

static struct order choose_order(const struct model_file *file)
{
	static const enum action actions[] = {
		DO_READ,     DO_READ,	  DO_READ,   DO_READ,	DO_READ,  DO_READ,
		DO_WRITE,    DO_WRITE,	  DO_WRITE,  DO_WRITE,	DO_WRITE, DO_COMMIT,
		DO_GET_SIZE, DO_SET_SIZE, DO_RENAME, DO_REMOVE,
	};
	struct order order = {
		.action = file->exists ? actions[network_random(RTE_DIM(actions))] : DO_CREATE,
		.file = file->handle,
		.guarded = true,
	};

	if (order.action == DO_REMOVE && network_random(2))
		order.action = DO_WRITE;
	if (order.action <= DO_WRITE || order.action == DO_SET_SIZE)
		order.offset = random_place((TRANSFERS_PER_FILE - 1) * run.transfer_max);
	if (order.action <= DO_WRITE) {
		order.length = random_place(network_random(2) ? run.transfer_max + 1 : 9000) ?: 1;
		order.is_inline = order.length <= INLINE_DATA_MAX && network_random(2);
		order.stable = network_random(6) == 0;
	}
	return order;
}

static bool is_free(const struct claim *wanted)
{
	for (unsigned int i = 0; i < CLIENTS * DEPTH; i++) {
		const struct claim *held = &claims[i / DEPTH][i % DEPTH];

		if (held->file == wanted->file && (held->changes || wanted->changes) &&
		    held->start <= wanted->end - 1 && wanted->start <= held->end - 1)
			return false;
	}
	return true;
}

static void fill(uint8_t *bytes, uint32_t length)
{
	uint64_t word = (uint64_t)network_random(UINT32_MAX) << 32;

	for (uint32_t at = 0; at < length; at += sizeof(word)) {
		word += UINT64_C(0x9e3779b97f4a7c15);
		memcpy(bytes + at, &word, sizeof(word));
	}
}

static void try_to_start(unsigned int client, unsigned int number)
{
	struct nfs_slot *slot = &clients[client].slots[number];

	if (slot->busy || !clients[client].ready)
		return;

	struct model_file *file = &files[network_random(FILES)];
	struct order order = choose_order(file);
	struct claim claim = { file, 0, UINT32_MAX, file->size, order.action >= DO_SET_SIZE };

	if (order.action < DO_SET_SIZE) {
		claim.start = order.action <= DO_WRITE ? order.offset : UINT32_MAX - 1;
		claim.end = claim.start + MAX(order.length, 1);
		claim.changes = order.action == DO_WRITE;
	}
	if (!is_free(&claim))
		return;
	name_file(order.name, file->name_number);
	if (order.action == DO_RENAME) {
		file->name_number = run.names++;
		name_file(order.new_name, file->name_number);
	}
	if (order.action == DO_WRITE) {
		fill(slot->data, order.length);
		file->size_max = MAX(file->size_max, claim.end);
	}
	claims[client][number] = claim;
	slot->order = order;
	run.started++;
	nfs_slot_start(slot);
}

static double chance_up_to(double most)
{
	return network_random(2) ? 0 : most * network_random(1000) / 1000;
}

static void choose_weather(void)
{
	run.weather = (struct network_faults){ .queue_limit = network_random(3) ? 0 : 24 };
	run.weather.loss = chance_up_to(0.1);
	run.weather.duplication = chance_up_to(0.1);
	run.weather.reordering = chance_up_to(0.1);
	run.weather.damage = chance_up_to(0.02);
	run.weather.chaining = chance_up_to(0.1);
	run.weather.job_time = network_random(2) * network_random(200 * MICROSECOND);
	run.allocation_odds = network_random(2) * (10 + network_random(200));
}

static void make_trouble(void)
{
	struct rpc_connection *connection = clients[network_random(CLIENTS)].connection;
	uint32_t dice = network_random(500);

	if (dice < 6 && connection)
		rpc_connection_drop(connection);
	if (dice == 6 && core_now() > run.cut_until)
		run.cut_until =
			core_now() +
			network_random(30000) * (network_random(4) ? MICROSECOND : MILLISECOND);
}

static void work(void)
{
	uint64_t deadline = core_now() + LEASE_SECONDS * SECOND;

	while (run.finished < OPERATIONS) {
		EXPECT(core_now() < deadline, "stuck after %u operations", run.finished);
		network_faults = run.weather;
		if (core_now() < run.cut_until)
			network_faults.loss = 1;
		for (unsigned int i = 0; i < CLIENTS; i++)
			nfs_client_tend(&clients[i]);
		if (run.started < OPERATIONS)
			try_to_start(network_random(CLIENTS), network_random(DEPTH));
		if (network_step(run.started == run.finished ? 100 * MICROSECOND : SECOND) &&
		    network_faults.loss < 1)
			make_trouble();
	}
	run.allocation_odds = 0;
	network_faults = (struct network_faults){ 0 };
}

/* After the server has stopped. */
static void check_folder(void)
{
	static uint8_t bytes[sizeof(files->bytes)];
	char name[NAME_BYTES];

	for (struct model_file *file = files; file < files + FILES; file++) {
		name_file(name, file->name_number);

		int fd = open(name, O_RDONLY);

		EXPECT(file->exists ? read(fd, bytes, sizeof(bytes)) == file->size &&
					      memcmp(bytes, file->bytes, file->size) == 0
				    : fd < 0,
		       "%s is wrong in the folder", name);
		if (fd >= 0)
			close(fd);
		resize(file, 0);
		file->exists = false;
	}
}

static bool server_has(const struct rpc_connection *connection)
{
	const struct link *link;

	for (unsigned int core = 0; core < CORES_MAX; core++)
		LIST_FOREACH(link, &rpc_cores[core].links, sibling)
			if (!link->closing && link->rpc.peer.port == connection->local.port &&
			    ip_equal(&link->rpc.peer.ip, &connection->local.ip))
				return true;
	return false;
}

/*
 * Reconnecting must not hide a server that stalls. A call may go unanswered only across a cut, or
 * if the server has given up on the connection and its notice was lost.
 */
static void on_time_out(const struct rpc_connection *connection)
{
	bool forsaken = !server_has(connection);

	EXPECT(forsaken || core_now() < run.cut_until + CLIENT_PATIENCE, "%s",
	       "a call got no answer on a sound connection");
	calls_timed_out++;
	calls_forsaken += forsaken;
}

static void open_clients(void)
{
	for (unsigned int i = 0; i < CLIENTS; i++) {
		clients[i] = (struct nfs_client){ .version = 3 + i % 2,
						  .data_bytes = run.transfer_max,
						  .port = 1 + i / 2,
						  .ipv6 = network_random(2),
						  .core = poll_core(i / 2),
						  .done = on_done,
						  .timed_out = on_time_out };
		nfs_client_open(&clients[i]);
	}
}

static bool all_ready(void)
{
	bool ready = true;

	for (unsigned int i = 0; i < CLIENTS; i++) {
		nfs_client_tend(&clients[i]);
		ready &= clients[i].ready;
	}
	return ready;
}

/* Returns a digest of when each operation finished. */
static uint64_t run_seed(uint64_t seed)
{
	static struct page *withheld[CACHE_BYTES_MIN / PAGE_BYTES];
	bool large = seed % LARGE_EVERY == LARGE_EVERY - 1;
	unsigned int withheld_count = large ? 0 : RTE_DIM(withheld) - SMALL_CACHE_PAGES;

	run = (typeof(run)){ .seed = seed,
			     .start = core_now(),
			     .transfer_max = large ? RPC_PAYLOAD_MAX : SMALL_TRANSFER };
	for (; run.names < FILES; run.names++)
		files[run.names].name_number = run.names;
	while (poll_core_next() != poll_core(0))
		continue;
	network_seed(seed);
	server_start(CACHE_BYTES_MIN, LEASE_SECONDS);
	REQUIRE(chdir(SERVER_FOLDER) == 0 && cache_take(withheld, RTE_DIM(withheld), NULL));
	pages_put(withheld + withheld_count, RTE_DIM(withheld) - withheld_count);
	open_clients();
	choose_weather();
	work();
	REQUIRE(network_run_until(all_ready(), 60 * SECOND));
	for (unsigned int i = 0; i < CLIENTS; i++)
		nfs_client_close(&clients[i]);
	pages_put(withheld, withheld_count);
	server_stop();
	check_folder();
	/* Until the connection manager has forgotten it all. */
	network_run_for(200 * SECOND);
	return run.trace;
}

/* A run that met none of these would prove little. */
static void report(uint64_t seeds)
{
	static const char *const events[] = {
		"roce_packets_resent", "roce_dropped_bad_icrc", "roce_retries_exceeded",
		"rpc_duplicates",      "nfs4_replays",		"nfs_cache_waits",
		"nfs_disk_read_bytes",
	};

	printf("%" PRIu64 " seeds passed\n%12" PRIu64 " failed allocations\n", seeds,
	       allocations_failed);
	printf("%12" PRIu64 " calls timed out, %" PRIu64 " of them after the server had hung up\n",
	       calls_timed_out, calls_forsaken);
	for (size_t i = 0; i < RTE_DIM(events); i++) {
		printf("%12" PRIu64 " %s\n", counter_total_of(events[i]), events[i]);
		REQUIRE(counter_total_of(events[i]) || seeds < QUICK_SEEDS);
	}
}

/* Only `abort` raises it. NOLINTBEGIN(bugprone-signal-handler,cert-*) */
static void describe_failure(int signal __rte_unused)
{
	warnx("that was seed %" PRIu64 ", after %u operations and %.3f s; the counters are:",
	      run.seed, run.finished, (double)(core_now() - run.start) / SECOND);
	for (const struct counter *counter = counters_first(); counter; counter = counter->next)
		if (counter_total(counter))
			fprintf(stderr, "%12" PRIu64 " %s\n", counter_total(counter),
				counter->name);
}
/* NOLINTEND(bugprone-signal-handler,cert-*) */

int main(int count, char **arguments)
{
	uint64_t first = count == 3 ? strtoull(arguments[1], NULL, 10) : 0;
	uint64_t seeds = count == 3 ? strtoull(arguments[2], NULL, 10) : QUICK_SEEDS;

	signal(SIGABRT, describe_failure);
	server_isolate(NULL);
	network_start(3, 2, 4200);

	uint64_t trace = run_seed(first);

	for (uint64_t seed = first + 1; seed < first + seeds; seed++)
		run_seed(seed);
	EXPECT(run_seed(first) == trace, "%s", "it did not replay exactly");
	report(seeds);
	network_close_ports();
	network_stop();
	return 0;
}
