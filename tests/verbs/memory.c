/* Any memory can be registered, and the program sees no difference. */
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "tests/verbs/check.h"

enum { SIZE = 64 * PAGE, READ_WRITE = PROT_READ | PROT_WRITE };

static struct end a, b;

static void open_qps(void)
{
	open_pair(&a, &b, (struct setup){ 0 });
}

static struct ibv_mr *register_and_use(void *bytes, size_t length, bool adopted)
{
	fill(bytes, length, 1);

	struct ibv_mr *mr = must_register(bytes, length);

	CHECK(holds(bytes, length, 1));
	CHECK_EQUAL(is_adopted(bytes), adopted);
	exercise(&a, mr);
	return mr;
}

static void deregister(struct ibv_mr *mr)
{
	void *bytes = mr->addr;
	size_t length = mr->length;

	fill(bytes, length, 2);
	CHECK_EQUAL(ibv_dereg_mr(mr), 0);
	CHECK(holds(bytes, length, 2));
}

static bool is_zero(const volatile uint8_t *bytes, size_t length)
{
	while (length > 0 && bytes[length - 1] == 0)
		length--;
	return length == 0;
}

CASE(heap_blocks_of_any_size_are_adopted)
{
	static const size_t sizes[] = { 1, 100, PAGE, 5000, 65537, 500000 };

	open_qps();
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		uint8_t *before = malloc(50), *block = malloc(sizes[i]), *after = malloc(50);

		fill(before, 50, 3);
		fill(after, 50, 4);
		deregister(register_and_use(block, sizes[i], true));
		CHECK(!is_adopted(block) && holds(before, 50, 3) && holds(after, 50, 4));
		free(block);
	}
}

CASE(the_stack_and_thread_storage_are_foreign)
{
	static __thread uint8_t local[100];
	uint8_t automatic[3 * PAGE];

	open_qps();
	deregister(register_and_use(automatic, sizeof(automatic), false));
	deregister(register_and_use(local, sizeof(local), false));
}

CASE(static_data_works)
{
	static uint8_t initialised[2 * PAGE] = { 1 }, zeroed[16 * PAGE];

	open_qps();
	deregister(register_and_use(zeroed + 2 * PAGE, 8 * PAGE + 1, true));
	deregister(register_and_use(initialised, sizeof(initialised), false));
}

CASE(writes_reach_a_mapped_file_unless_it_is_private)
{
	static uint8_t stored[SIZE];
	int fd = fileno(tmpfile());

	open_qps();
	CHECK_EQUAL(ftruncate(fd, SIZE), 0);

	uint8_t *shared = mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, fd, 0);
	struct ibv_sge range = range_in(a.mr, 0, SIZE);

	fill(a.bytes, SIZE, 5);
	CHECK_EQUAL(
		perform(&a, request_for(IBV_WR_RDMA_WRITE, &range, must_register(shared, SIZE), 0)),
		IBV_WC_SUCCESS);
	register_and_use(mmap(NULL, SIZE, READ_WRITE, MAP_PRIVATE, fd, 0), SIZE, false);
	CHECK(pread(fd, stored, SIZE, 0) == SIZE && holds(stored, SIZE, 5));
}

CASE(transparent_huge_pages_work)
{
	enum { HUGE = 2 << 20 };
	uint8_t *bytes = memalign(HUGE, 2 * HUGE);

	open_qps();
	madvise(bytes, 2 * HUGE, MADV_HUGEPAGE);
	memset(bytes, 9, 2 * HUGE);
	deregister(register_and_use(bytes + HUGE - 1000, SIZE, true));
	CHECK(bytes[HUGE - 1001] == 9 && bytes[HUGE - 1000 + SIZE] == 9);
}

CASE(overlapping_regions_outlive_each_other)
{
	uint8_t *bytes = map_pages(3 * SIZE);

	open_qps();

	struct ibv_mr *left = register_and_use(bytes + 7, SIZE, true);
	struct ibv_mr *right = register_and_use(bytes + SIZE + 7, SIZE, true);
	struct ibv_mr *across = register_and_use(bytes + SIZE / 2, 2 * SIZE, true);

	deregister(left);
	exercise(&a, across);
	deregister(across);
	exercise(&a, right);
	CHECK(!is_adopted(bytes) && !is_adopted(bytes + 2 * SIZE + PAGE));
	deregister(right);
}

CASE(adopted_and_foreign_regions_can_overlap)
{
	uint8_t *bytes = map_pages(2 * SIZE);

	open_qps();
	CHECK(mmap(bytes + SIZE, SIZE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
	      MAP_FAILED);

	struct ibv_mr *adopted = register_and_use(bytes, SIZE, true);
	struct ibv_mr *foreign = must_register(bytes, 2 * SIZE);

	exercise(&a, foreign);
	exercise(&a, adopted);
	deregister(adopted);
	exercise(&a, foreign);
}

CASE(page_protection_and_holes_are_respected)
{
	uint8_t *bytes = map_pages(3 * PAGE);

	CHECK(mprotect(bytes, PAGE, PROT_READ) == 0 && munmap(bytes + 2 * PAGE, PAGE) == 0);
	CHECK(!ibv_reg_mr(pd, bytes + PAGE, PAGE + 1, 0) && errno == EFAULT);
	CHECK(!ibv_reg_mr(pd, bytes, 2 * PAGE, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
	CHECK(!ibv_reg_mr(pd, bytes + PAGE, 1, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
	CHECK(!ibv_reg_mr(pd, bytes, SIZE_MAX, 0) && errno == EINVAL);
	CHECK(!is_adopted(bytes + PAGE));
	CHECK(ibv_reg_mr(pd, bytes, 2 * PAGE, IBV_ACCESS_REMOTE_READ));

	/* Protection that is set later outlasts the region. */
	uint8_t *later = map_pages(PAGE);
	struct ibv_mr *mr = must_register(later, PAGE);

	CHECK(mprotect(later, PAGE, PROT_READ) == 0 && ibv_dereg_mr(mr) == 0);
	CHECK(madvise(later, PAGE, MADV_POPULATE_WRITE) < 0);
}

struct counting {
	pthread_t thread;
	volatile uint64_t *counter;
	atomic_bool stop;
	uint64_t increments;
};

static void *count_up(void *argument)
{
	struct counting *counting = argument;

	for (; !counting->stop; counting->increments++)
		++*counting->counter;
	return NULL;
}

static void start_counting(struct counting *counting, void *where)
{
	counting->counter = where;
	CHECK_EQUAL(pthread_create(&counting->thread, NULL, count_up, counting), 0);
	while (*counting->counter == 0)
		usleep(100);
}

static void stop_counting(struct counting *counting)
{
	counting->stop = true;
	pthread_join(counting->thread, NULL);
	CHECK_EQUAL(*counting->counter, counting->increments);
}

CASE(registering_loses_no_store_of_another_thread)
{
	struct counting counting = { 0 };
	uint8_t *bytes = map_pages(SIZE);

	open_qps();
	start_counting(&counting, bytes);
	for (int i = 0; i < 20; i++)
		deregister(register_and_use(bytes + 8, SIZE - 8, false));
	stop_counting(&counting);
}

CASE(deregistering_loses_no_store_of_another_thread)
{
	for (int i = 0; i < 20; i++) {
		struct counting counting = { 0 };
		uint8_t *bytes = map_pages(SIZE);
		struct ibv_mr *mr = must_register(bytes + 8, SIZE - 8);

		start_counting(&counting, bytes);
		deregister(mr);
		stop_counting(&counting);
		CHECK(!is_adopted(bytes));
		CHECK(madvise(bytes, SIZE, MADV_FREE) == 0 &&
		      madvise(bytes, SIZE, MADV_DONTNEED) == 0);
		CHECK(is_zero(bytes, SIZE));
	}
}

static void check_fork(bool stays_adopted)
{
	uint8_t *block = malloc(10000);
	struct ibv_mr *mr = register_and_use(block, 10000, true);
	struct counting counting = { 0 };

	if (!stays_adopted)
		start_counting(&counting, calloc(1, sizeof(uint64_t)));
	for (unsigned int round = 0; round < 10; round++) {
		fill(block, 10000, round);

		pid_t child = fork();

		if (child == 0) {
			CHECK(holds(block, 10000, round));
			fill(block, 10000, 77);
			free(malloc(100));
			free(block);
			_exit(0);
		}
		fill(block, 10000, 88);
		expect_exit(child);
		CHECK(holds(block, 10000, 88));
		exercise(&a, mr);
	}
	CHECK_EQUAL(is_adopted(block), stays_adopted);
	if (!stays_adopted)
		stop_counting(&counting);
}

CASE(a_child_gets_a_copy)
{
	open_qps();
	check_fork(true);
}

CASE(a_child_of_a_threaded_program_gets_a_copy)
{
	open_qps();
	check_fork(false);
}

CASE(a_child_has_its_own_objects)
{
	open_qps();

	pid_t child = fork();

	if (child == 0) {
		CHECK(ibv_destroy_qp(a.qp) == 0 && ibv_dereg_mr(b.mr) == 0);
		CHECK(pd = ibv_alloc_pd(context));
		open_qps();
		register_and_use(malloc(5000), 5000, true);
		CHECK_EQUAL(ibv_close_device(context), 0);
		_exit(0);
	}
	expect_exit(child);
	exercise(&a, b.mr);
}

static void *make_qps(void *cq)
{
	for (;;)
		ibv_destroy_qp(create_qp(cq, (struct setup){ 0 }));
	return NULL;
}

CASE(a_child_finds_no_lock_taken)
{
	pthread_t thread;

	pthread_create(&thread, NULL, make_qps, ibv_create_cq(context, 1, NULL, NULL, 0));
	for (int i = 0; i < 8; i++) {
		pid_t child = fork();

		if (child == 0) {
			alarm(10);
			open_device();
			create_qp(ibv_create_cq(context, 1, NULL, NULL, 0), (struct setup){ 0 });
			_exit(0);
		}
		expect_exit(child);
	}
}

CASE(discarded_pages_read_as_zeros)
{
	uint8_t *bytes = map_pages(SIZE);

	open_qps();

	struct ibv_mr *mr = register_and_use(bytes, SIZE, true);

	CHECK(madvise(bytes, SIZE, MADV_DONTNEED) == 0 && is_zero(bytes, SIZE));
	CHECK_EQUAL(madvise(bytes, SIZE, MADV_FREE), 0);
	exercise(&a, mr);
	deregister(mr);
	CHECK(syscall(SYS_madvise, bytes, SIZE, MADV_DONTNEED) == 0 && is_zero(bytes, SIZE));
}

CASE(a_mapping_can_grow_during_and_after_registration)
{
	open_qps();
	for (int registered = 0; registered < 2; registered++) {
		uint8_t *bytes = map_pages(3 * SIZE);
		struct ibv_mr *mr = register_and_use(bytes + SIZE, SIZE, true);

		if (!registered)
			deregister(mr);
		fill(bytes, 3 * SIZE, 6);
		bytes = mremap(bytes, 3 * SIZE, 30 * SIZE, MREMAP_MAYMOVE);
		CHECK(bytes != MAP_FAILED);
		CHECK(holds(bytes, 3 * SIZE, 6) && is_zero(bytes + 3 * SIZE, 27 * SIZE));
		exercise(&a, b.mr);
	}
}

CASE(realloc_of_a_registered_block_spares_its_neighbours)
{
	enum { LENGTH = SIZE - 32 };
	uint8_t *upper = malloc(LENGTH), *lower = malloc(LENGTH);

	must_register(upper, LENGTH);

	struct ibv_mr *mr = must_register(lower, LENGTH);

	fill(upper, LENGTH, 1);
	fill(lower, LENGTH, 2);
	lower = realloc(lower, 8 * SIZE);
	CHECK(lower && holds(lower, LENGTH, 2));
	fill(lower, 8 * SIZE, 3);
	CHECK_EQUAL(ibv_dereg_mr(mr), 0);
	CHECK(holds(upper, LENGTH, 1) && holds(lower, 8 * SIZE, 3));
}

CASE(a_stale_region_leaves_newer_memory_alone)
{
	uint8_t *bytes = map_pages(SIZE);

	open_qps();

	struct ibv_mr *stale = register_and_use(bytes, SIZE, true);

	CHECK(mmap(bytes, SIZE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
	      bytes);

	struct ibv_mr *fresh = register_and_use(bytes, SIZE, false);

	deregister(stale);
	exercise(&a, fresh);
}

CASE(pages_that_the_kernel_may_hold_are_foreign)
{
	uint8_t *locked = map_pages(PAGE);
	aio_context_t io = 0;

	open_qps();
	CHECK_EQUAL(mlock(locked, PAGE), 0);
	register_and_use(locked, PAGE, false);
	CHECK_EQUAL(munlock(locked, PAGE), 0);
	register_and_use(map_pages(PAGE), PAGE, true);
	CHECK_EQUAL(syscall(SYS_io_setup, 1, &io), 0);
	register_and_use(map_pages(PAGE), PAGE, false);
}

CASE(pages_to_be_wiped_in_a_child_still_are)
{
	uint8_t *before = map_pages(PAGE), *after = map_pages(PAGE);

	open_qps();
	CHECK_EQUAL(madvise(before, PAGE, MADV_WIPEONFORK), 0);
	register_and_use(before, PAGE, false);

	struct ibv_mr *mr = register_and_use(after, PAGE, true);

	CHECK_EQUAL(madvise(after, PAGE, MADV_WIPEONFORK), 0);
	exercise(&a, mr);

	pid_t child = fork();

	if (child == 0)
		_exit(!is_zero(before, PAGE) || !is_zero(after, PAGE));
	expect_exit(child);
}

CASE(qps_under_load_move_to_a_side_core)
{
	uint8_t automatic[8];

	open_qps();

	struct ibv_sge range = range_in(a.mr, 0, BUFFER_BYTES);
	struct ibv_send_wr wr = request_for(IBV_WR_RDMA_WRITE, &range, b.mr, 0);

	fill(a.bytes, BUFFER_BYTES, 1);
	for (int i = 0; i < DEPTH; i++)
		post(a.qp, &wr);
	must_register(automatic, sizeof(automatic));
	for (int i = 0; i < DEPTH; i++)
		expect(a.cq, IBV_WC_SUCCESS);
	CHECK(holds(b.bytes, BUFFER_BYTES, 1));
}

CASE(atomics_of_two_processes_on_shared_memory_add_up)
{
	enum { ADDS = 4000, BATCH = 16 };
	uint64_t *total = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child = fork();

	open_device();
	open_qps();

	struct ibv_sge range = range_in(a.mr, 0, sizeof(*total));
	struct ibv_send_wr wr =
		request_for(IBV_WR_ATOMIC_FETCH_AND_ADD, &range, must_register(total, PAGE), 0);

	wr.wr.atomic.compare_add = 1;
	for (int i = 0; i < ADDS + BATCH; i++) {
		if (i < ADDS)
			post(a.qp, &wr);
		if (i >= BATCH)
			expect(a.cq, IBV_WC_SUCCESS);
	}
	if (child == 0)
		_exit(0);
	expect_exit(child);
	CHECK_EQUAL(*total, 2 * ADDS);
}
