/*
 * Random operations, several at a time on two cores, against files kept in plain memory. The cache
 * is far smaller than the files. RNIC_SEEDS=N runs more seeds.
 */
#include <stdio.h>
#include <stdlib.h>

#include "dataplane/cores.h"
#include "nfs-offload/cache/cache.h"
#include "tests/unit/fs/rig.h"

enum { FILES = 2, CLIENTS = 6, OPERATIONS = 500, FILE_BYTES = 5 * MIB, SEEDS = 4 };

enum action { IDLE, READ, TAKE, WRITE, TRUNCATE, PUNCH, COMMIT };

struct model_file {
	struct fs_handle handle;
	char path[16];
	uint64_t size;
	uint8_t bytes[FILE_BYTES];
};

/* Operations that run together touch different bytes, so any order gives the same result. */
struct client {
	struct request request;
	enum action action;
	struct model_file *file;
	uint64_t offset, length;
	struct fs_set set;
	struct page *pages[FS_IO_PAGES_MAX];
};

static struct model_file files[FILES];
static struct client clients[CLIENTS];
static uint8_t noise[2 * FS_IO_MAX], scratch[FILE_BYTES + 1];

static void check_read(struct client *client)
{
	const struct fs_call *result = &client->request.call;
	uint64_t end = client->offset + result->length;

	assert_true(result->length == client->length || result->eof);
	assert_true(result->length == 0 || end <= result->attr.size);
	assert_int_equal(result->eof, end >= result->attr.size);
	copy_from_pages(client->pages, client->offset, scratch, result->length);
	if (memcmp(scratch, &client->file->bytes[client->offset], result->length) != 0)
		fail_msg("wrong bytes in %ju+%u", (uintmax_t)client->offset, result->length);
}

static int start_write(struct client *client)
{
	struct model_file *file = client->file;
	const uint8_t *bytes = &noise[random_below(FS_IO_MAX)];

	copy_into_pages(client->pages, client->offset, bytes, client->length);
	memcpy(&file->bytes[client->offset], bytes, client->length);
	file->size = MAX(file->size, client->offset + client->length);
	client->action = WRITE;
	return fs_write(&client->request.call, &file->handle, client->offset, client->length,
			client->pages, random_below(20) ? FS_UNSTABLE : FS_DATA_SYNC);
}

static int start(struct client *client)
{
	struct fs_call *its = &client->request.call;
	struct model_file *file = client->file;

	switch (client->action) {
	case READ:
		return fs_read(its, &file->handle, client->offset, client->length, client->pages);
	case TAKE:
		return fs_prepare_write(its, &file->handle, client->offset, client->length,
					client->pages);
	case TRUNCATE:
		client->set = (struct fs_set){ FS_SET_SIZE, .size = client->offset };
		file->size = client->offset;
		memset(&file->bytes[client->offset], 0, client->length);
		return fs_setattr(its, &file->handle, &client->set, NULL);
	case PUNCH:
		memset(&file->bytes[client->offset], 0, client->length);
		return fs_deallocate(its, &file->handle, client->offset, client->length);
	default:
		return fs_commit(its, &file->handle);
	}
}

static void advance(struct client *client, int status)
{
	if (status == 0 && client->action == TAKE)
		status = start_write(client);
	client->request.status = FS_PENDING;
	if (status == FS_PENDING)
		return;
	assert_ok(status);
	if (client->action == READ)
		check_read(client);
	client->action = IDLE;
}

static bool collides(const struct client *client)
{
	for (const struct client *other = clients; other < &clients[CLIENTS]; other++)
		if (other != client && other->action != IDLE && other->file == client->file &&
		    other->offset < client->offset + client->length &&
		    client->offset < other->offset + other->length &&
		    (other->action != READ || client->action != READ))
			return true;
	return false;
}

static void choose(struct client *client)
{
	static const uint64_t longest[] = { 9, 700, 3 * PAGE_BYTES, 100 * KIB, FS_IO_MAX };
	uint64_t dice = random_below(100);
	/* Half of them crowd into a few pages. */
	uint64_t span = random_below(2) ? FILE_BYTES - FS_IO_MAX : 3 * PAGE_BYTES;

	client->action = dice < 40   ? READ
			 : dice < 93 ? TAKE
			 : dice < 95 ? TRUNCATE
			 : dice < 97 ? PUNCH
				     : COMMIT;
	client->file = &files[random_below(FILES)];
	client->offset = random_below(span);
	client->length = 1 + random_below(longest[random_below(RTE_DIM(longest))]);
	if (random_below(4) == 0) {
		client->offset = RTE_ALIGN_FLOOR(client->offset, PAGE_BYTES);
		client->length = RTE_ALIGN_CEIL(client->length, PAGE_BYTES);
	}
	if (client->action == TRUNCATE)
		client->length = FILE_BYTES - client->offset;
	if (collides(client))
		client->action = IDLE;
}

/* Returns whether the client is at work. */
static bool step_client(struct client *client, unsigned int *operations_left)
{
	core_enter(poll_core((client - clients) % 2), rig.now);
	if (client->action != IDLE) {
		advance(client, client->request.status);
	} else if (*operations_left) {
		choose(client);
		if (client->action != IDLE) {
			--*operations_left;
			advance(client, start(client));
		}
	}
	return client->action != IDLE;
}

/* A slow disk fills the cache, so that writers have to wait. */
static void run_operations(bool slow_disk)
{
	unsigned int operations_left = OPERATIONS, turns = 0;

	for (bool busy = true; busy || operations_left; turns++) {
		busy = false;
		for (struct client *client = clients; client < &clients[CLIENTS]; client++)
			busy |= step_client(client, &operations_left);
		for (uint64_t steps = slow_disk && turns % 16 ? 0 : random_below(4); steps; steps--)
			rig_step();
		rig.now += random_below(100) ? 100 * MICROSECOND : SECOND;
		assert_true(turns < 100 * OPERATIONS);
	}
}

static void run_seed(uint64_t seed)
{
	rig.random = seed;
	for (struct model_file *file = files; file < &files[FILES]; file++) {
		snprintf(file->path, sizeof(file->path), "data/%d", (int)(file - files));
		file->size = random_below(2 * FS_IO_MAX);
		memset(file->bytes, 0, sizeof(file->bytes));
		write_local(file->path, memcpy(file->bytes, noise, file->size), file->size);
		file->handle = find(basename(file->path));
	}
	for (struct client *client = clients; client < &clients[CLIENTS]; client++)
		request_init(&client->request);
	run_operations(seed % 2 == 0);
	for (struct model_file *file = files; file < &files[FILES]; file++)
		assert_int_equal(attr_of(&file->handle).size, file->size);
	rig_restart(OPEN_EXPORT);
	for (struct model_file *file = files; file < &files[FILES]; file++) {
		assert_int_equal(read_local(file->path, scratch, sizeof(scratch)), file->size);
		if (memcmp(scratch, file->bytes, file->size) != 0)
			fail_msg("%s is wrong after seed %ju", file->path, (uintmax_t)seed);
	}
}

static void random_operations_match_the_model(void **state __rte_unused)
{
	const char *wanted = getenv("RNIC_SEEDS");
	uint64_t seeds = wanted ? strtoull(wanted, NULL, 10) : SEEDS;
	uint64_t waits = counter_total_of("nfs_cache_waits");

	for (size_t i = 0; i < sizeof(noise); i++)
		noise[i] = 1 + random_below(100);
	for (uint64_t seed = 1; seed <= seeds; seed++)
		run_seed(seed);
	assert_true(counter_total_of("nfs_cache_waits") > waits);
}

int test_model(void)
{
	const struct CMUnitTest tests[] = { ON_BOTH(random_operations_match_the_model) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
