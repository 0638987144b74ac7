/* Two real poll cores and real workers on one file. */
#include <pthread.h>
#include <sched.h>

#include "dataplane/cores.h"
#include "tests/unit/fs/rig.h"

/* Stripes alternate between the cores, so almost every page has bytes of both. */
enum { STRIPE = 3001, STRIPES = 4000, ROUNDS = 3, CORES = 2, WORKERS = 4 };

struct writer {
	pthread_t thread;
	unsigned int number;
	struct request request;
	/* cmocka's assertions are for the main thread. */
	unsigned int wrong;
	uint8_t bytes[STRIPE], read_back[STRIPE];
};

static struct fs_handle file;
static atomic_uint writers_at_work;

static void step(struct core *core)
{
	if (!core_step(core, rig.now + clock_now()))
		sched_yield();
}

static int wait_for(struct writer *writer, int status)
{
	while (status == FS_PENDING) {
		step(core_self());
		status = writer->request.status;
	}
	writer->request.status = FS_PENDING;
	writer->wrong += status != 0;
	return status;
}

static uint8_t byte_of(unsigned int stripe, unsigned int round)
{
	return 1 + (stripe * ROUNDS + round) % 101;
}

static void write_and_check(struct writer *writer, unsigned int stripe, unsigned int round)
{
	struct fs_call *its = &writer->request.call;
	uint64_t offset = (uint64_t)stripe * STRIPE;
	struct page *pages[2];

	if (wait_for(writer, fs_prepare_write(its, &file, offset, STRIPE, pages)))
		return;
	copy_into_pages(pages, offset, memset(writer->bytes, byte_of(stripe, round), STRIPE),
			STRIPE);
	wait_for(writer, fs_write(its, &file, offset, STRIPE, pages, FS_UNSTABLE));
	uint64_t change = its->attr.change;

	if (stripe % 1000 < CORES)
		wait_for(writer, fs_commit(its, &file));
	if (stripe % 1500 < CORES)
		wait_for(writer, fs_setattr(its, &file,
					    &(struct fs_set){ FS_SET_MODE, .mode = 0600 }, NULL));
	if (stripe % 7 == 0 && wait_for(writer, fs_getattr(its, &file)) == 0)
		writer->wrong += its->attr.change < change || its->attr.size < offset + STRIPE;
	if (stripe % 5 == 0 && wait_for(writer, fs_read(its, &file, offset, STRIPE, pages)) == 0) {
		copy_from_pages(pages, offset, writer->read_back, its->length);
		writer->wrong += memcmp(writer->read_back, writer->bytes, STRIPE) != 0;
	}
}

static void churn_names(struct writer *writer)
{
	struct fs_call *its = &writer->request.call;
	struct fs_name name = name_of(writer->number ? "one" : "zero"), moved = { name.bytes, 2 };

	wait_for(writer, fs_create(its, &rig.root, name, &(struct fs_new){ .type = S_IFREG }));
	struct fs_handle made = its->handle;

	wait_for(writer, fs_rename(its, &rig.root, name, &rig.root, moved));
	wait_for(writer, fs_lookup(its, &rig.root, moved));
	writer->wrong += !fs_handle_equal(&made, &its->handle);
	wait_for(writer, fs_remove(its, &rig.root, moved, FS_REMOVE_FILE));
}

static void *run_writer(void *argument)
{
	struct writer *writer = argument;

	thread_unpin(-1);
	counters_join();
	step(poll_core(writer->number));
	for (unsigned int round = 0; round < ROUNDS; round++) {
		for (unsigned int stripe = writer->number; stripe < STRIPES; stripe += CORES) {
			write_and_check(writer, stripe, round);
			if (stripe % 200 < CORES)
				churn_names(writer);
		}
	}
	for (writers_at_work--; writers_at_work;)
		step(core_self());
	return NULL;
}

static void two_cores_sharing_edge_pages_lose_nothing(void **state __rte_unused)
{
	static struct writer writers[CORES];
	static uint8_t stored[STRIPES * STRIPE + 1];

	file = make_file("f");
	assert_ok(workers_start(WORKERS, -1));
	writers_at_work = CORES;
	for (unsigned int i = 0; i < CORES; i++) {
		writers[i] = (struct writer){ .number = i };
		request_init(&writers[i].request);
		assert_int_equal(pthread_create(&writers[i].thread, NULL, run_writer, &writers[i]),
				 0);
	}
	for (unsigned int i = 0; i < CORES; i++)
		pthread_join(writers[i].thread, NULL);
	workers_stop();
	rig.now += clock_now();
	assert_int_equal(writers[0].wrong + writers[1].wrong, 0);
	assert_ok(rig_stop());

	assert_int_equal(read_local("data/f", stored, sizeof(stored)), STRIPES * STRIPE);
	for (size_t i = 0; i < STRIPES * STRIPE; i++)
		if (stored[i] != byte_of(i / STRIPE, ROUNDS - 1))
			fail_msg("byte %zu is wrong", i);
}

int test_threads(void)
{
	const struct CMUnitTest tests[] = { ON_BOTH(two_cores_sharing_edge_pages_lose_nothing) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
