/* Disks that fail, fill up and lose power. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nfs-offload/cache/disk.h"
#include "nfs-offload/fs/inode.h"
#include "tests/unit/fs/rig.h"

enum { WORDS = 32 * 1024, FILE_BYTES = WORDS * sizeof(uint32_t), WRITES = 1500 };

/* A disk with one file on it, "data/f", which keeps only what was synced. */
static struct {
	/* Each call fails once in this many, if that is not 0. */
	unsigned int odds;
	/* Or always, with these. */
	int read_error, write_error, sync_error;
	unsigned int syncs, folder_syncs;
	uint32_t synced[WORDS];
	size_t synced_length;
	void (*after_call)(void);
} faulty;

static int fault(int forced)
{
	static const int errors[] = { -EIO, -ENOSPC, -EDQUOT };

	if (!forced && faulty.odds && random_below(faulty.odds) == 0)
		return errors[random_below(RTE_DIM(errors))];
	return forced;
}

static void faulty_read(int fd, struct disk_transfer *transfer)
{
	real_disk.read(fd, transfer);
	transfer->result = faulty.read_error ?: transfer->result;
}

static void faulty_write(int fd, struct disk_transfer *transfers, size_t count)
{
	for (struct disk_transfer *transfer = transfers; transfer < transfers + count; transfer++) {
		struct disk_transfer shortened = *transfer;

		if (faulty.odds && random_below(4) == 0)
			shortened.piece_count = 1 + random_below(transfer->piece_count);
		shortened.result = fault(faulty.write_error);
		if (shortened.result == 0)
			real_disk.write(fd, &shortened, 1);
		transfer->result = shortened.result;
		if (faulty.after_call)
			faulty.after_call();
	}
}

static int faulty_sync(int fd)
{
	int status = fault(faulty.sync_error);
	struct stat file;

	assert_int_equal(fstat(fd, &file), 0);
	if (S_ISDIR(file.st_mode)) {
		faulty.folder_syncs++;
		return status;
	}
	faulty.syncs++;
	/* As in Linux, a failed sync forgets the bytes, and the next one succeeds. */
	if (status)
		write_local(fd_path(fd).text, faulty.synced, faulty.synced_length);
	else
		faulty.synced_length = read_local(fd_path(fd).text, faulty.synced, FILE_BYTES);
	if (faulty.after_call)
		faulty.after_call();
	return status;
}

static struct fs_handle use_faulty_disk(void)
{
	static const struct disk faulty_disk = { faulty_read, faulty_write, faulty_sync };
	struct fs_handle file = make_file("f");

	memset(&faulty, 0, sizeof(faulty));
	disk = &faulty_disk;
	return file;
}

static void a_failed_write_back_reaches_the_client(void **state __rte_unused)
{
	struct fs_handle file = use_faulty_disk();

	assert_ok(write_bytes(&file, 0, "old", 3, FS_FILE_SYNC));
	assert_ok(write_text(&file, 0, "never stored"));
	uint64_t verifier = call->verifier, change = call->attr.change;

	faulty.write_error = -EDQUOT;
	rig_pass_time(5 * SECOND);
	assert_string_equal(text_of(&file), "old");
	assert_true(call->attr.change > change);
	assert_status(finish(fs_commit(call, &file)), -EDQUOT);
	assert_ok(finish(fs_commit(call, &file)));
	assert_int_not_equal(call->verifier, verifier);

	/* Until a write succeeds again, each one hears for itself. */
	assert_status(write_text(&file, 0, "refused"), -EDQUOT);
	faulty.write_error = 0;
	assert_ok(write_text(&file, 0, "new"));
	assert_int_equal(call->stability, FS_FILE_SYNC);
	assert_ok(write_text(&file, 3, "er"));
	assert_int_equal(call->stability, FS_UNSTABLE);
}

static void a_failed_sync_is_reported_and_changes_the_verifier(void **state __rte_unused)
{
	struct fs_handle file = use_faulty_disk();

	assert_ok(write_text(&file, 0, "lost"));
	uint64_t verifier = call->verifier;

	faulty.sync_error = -EIO;
	assert_status(finish(fs_commit(call, &file)), -EIO);
	assert_string_equal(text_of(&file), "");
	assert_status(write_bytes(&file, 0, "lost", 4, FS_DATA_SYNC), -EIO);
	assert_status(set_attributes(&file, (struct fs_set){ .which = FS_SET_MODE }), -EIO);
	assert_status(finish(fs_remove(call, &rig.root, name_of("f"), FS_REMOVE_FILE)), -EIO);
	faulty.sync_error = 0;
	file = make_file("g");
	assert_ok(finish(fs_commit(call, &file)));
	assert_int_not_equal(call->verifier, verifier);
}

static void refuse_direct_writes(int fd, struct disk_transfer *transfers, size_t count)
{
	int flags = fcntl(fd, F_GETFL);

	if (!(flags & O_DIRECT)) {
		real_disk.write(fd, transfers, count);
		return;
	}
	assert_false(flags & O_NONBLOCK);
	for (size_t i = 0; i < count; i++)
		transfers[i].result = faulty.write_error;
}

static void a_write_that_io_uring_gives_up_on_is_made_the_other_way(void **state __rte_unused)
{
	static const int errors[] = { -EAGAIN, -EINTR, -ECANCELED, -ENOMEM, -EINVAL };
	static const uint8_t page[PAGE_BYTES] = { 1 };
	static struct disk refusing;
	struct fs_handle file = use_faulty_disk();

	refusing = (struct disk){ real_disk.read, refuse_direct_writes, faulty_sync };
	disk = &refusing;
	for (size_t i = 0; i < RTE_DIM(errors); i++) {
		faulty.write_error = errors[i];
		assert_ok(write_bytes(&file, i * PAGE_BYTES, page, PAGE_BYTES, FS_FILE_SYNC));
		assert_int_equal(faulty.synced_length, (i + 1) * PAGE_BYTES);
	}
}

enum { RING_WRITES = 300, FULL_RING = 128 };

/* Returns how many writes succeeded. The filter ends with the thread. */
static void *write_through_a_failing_ring(void *bytes)
{
	/* Only a full queue is taken, so the ring fails with writes in flight. */
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_enter, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, FULL_RING, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENXIO),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct disk_transfer transfers[RING_WRITES];
	struct iovec pieces[RING_WRITES];
	uintptr_t written = 0;

	if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		  &(struct sock_fprog){ RTE_DIM(rules), rules }))
		return NULL;
	int fd = creat("data/f", 0600);

	for (size_t i = 0; i < RING_WRITES; i++) {
		pieces[i] = (struct iovec){ (uint8_t *)bytes + i, 1 };
		transfers[i] = (struct disk_transfer){ i, &pieces[i], 1, -EIO };
	}
	real_disk.write(fd, transfers, RING_WRITES);
	close(fd);
	for (size_t i = 0; i < RING_WRITES; i++)
		written += transfers[i].result == 1;
	return (void *)written;
}

static void writes_finish_when_the_ring_itself_fails(void **state __rte_unused)
{
	uint8_t bytes[RING_WRITES], stored[RING_WRITES];
	struct timespec deadline = { .tv_sec = time(NULL) + 30 };
	pthread_t thread;
	void *written;

	for (size_t i = 0; i < RING_WRITES; i++)
		bytes[i] = 1 + i % 251;
	assert_int_equal(pthread_create(&thread, NULL, write_through_a_failing_ring, bytes), 0);
	assert_int_equal(pthread_timedjoin_np(thread, &written, &deadline), 0);
	assert_int_equal((uintptr_t)written, RING_WRITES);
	assert_int_equal(read_local("data/f", stored, sizeof(stored)), RING_WRITES);
	assert_memory_equal(stored, bytes, RING_WRITES);
}

static void a_failed_read_is_reported_and_not_cached(void **state __rte_unused)
{
	struct fs_handle file = use_faulty_disk();
	char byte;

	shell("printf stored >data/f");
	faulty.read_error = -EIO;
	assert_status(read_bytes(&file, 0, &byte, 1), -EIO);
	faulty.read_error = 0;
	assert_string_equal(text_of(&file), "stored");
}

static void a_stop_flushes_or_says_that_it_could_not(void **state __rte_unused)
{
	struct fs_handle file = use_faulty_disk();

	assert_ok(write_text(&file, 0, "kept"));
	uint64_t verifier = call->verifier;

	rig_restart(OPEN_EXPORT);
	assert_int_equal(faulty.synced_length, 4);
	assert_ok(write_text(&file, 0, "lost"));
	assert_int_not_equal(call->verifier, verifier);
	faulty.write_error = -ENOSPC;
	assert_status(rig_stop(), -ENOSPC);
}

static void a_create_that_must_be_tried_again_leaves_nothing(void **state __rte_unused)
{
	use_faulty_disk();
	faulty.sync_error = -ENOMEM;
	assert_status(finish(fs_create(call, &rig.root, name_of("dir"),
				       &(struct fs_new){ .type = S_IFDIR })),
		      -EAGAIN);
	faulty.sync_error = 0;
	make(&rig.root, "dir", S_IFDIR, 0755);
}

static void assert_synced(unsigned int files, unsigned int folders)
{
	assert_int_equal(faulty.syncs, files);
	assert_int_equal(faulty.folder_syncs, folders);
	faulty.syncs = faulty.folder_syncs = 0;
}

static void changes_to_names_and_attributes_are_synced_before_they_finish(void **state __rte_unused)
{
	struct fs_handle file = use_faulty_disk(), dir = make(&rig.root, "dir", S_IFDIR, 0755);

	assert_synced(0, 2);
	make_file("g");
	assert_synced(1, 1);
	assert_ok(finish(fs_link(call, &file, &dir, name_of("link"))));
	assert_synced(0, 1);
	assert_ok(finish(fs_rename(call, &rig.root, name_of("g"), &dir, name_of("g"))));
	assert_synced(0, 2);
	assert_ok(finish(fs_remove(call, &dir, name_of("g"), FS_REMOVE_FILE)));
	assert_synced(0, 1);
	assert_ok(set_attributes(&file, (struct fs_set){ FS_SET_SIZE, .size = 1 }));
	assert_synced(1, 0);
}

static void commits_that_wait_together_share_a_sync(void **state __rte_unused)
{
	static struct request requests[10];
	struct fs_handle file = use_faulty_disk();

	for (size_t i = 0; i < RTE_DIM(requests); i++) {
		assert_ok(write_text(&file, i, "x"));
		request_init(&requests[i]);
		assert_status(fs_commit(&requests[i].call, &file), FS_PENDING);
	}
	for (size_t i = 0; i < RTE_DIM(requests); i++)
		assert_ok(await(&requests[i], FS_PENDING));
	assert_synced(1, 0);
	assert_int_equal(faulty.synced_length, RTE_DIM(requests));
}

static void a_really_full_disk_says_so_and_recovers(void **state __rte_unused)
{
	static const uint8_t block[FS_IO_MAX] = { 1 };
	struct fs_handle file = make_file("f");
	int status = 0;

	shell("fallocate -l %dM data/filler", TMPFS_MIB - 2);
	for (uint64_t offset = 0; status == 0 && offset < 20 * MIB; offset += sizeof(block))
		status = write_bytes(&file, offset, block, sizeof(block), FS_UNSTABLE);
	assert_status(status, -ENOSPC);
	find("filler");
	assert_ok(finish(fs_remove(call, &rig.root, name_of("filler"), FS_REMOVE_FILE)));
	for (uint64_t offset = 0; offset < 20 * MIB; offset += sizeof(block))
		assert_ok(write_bytes(&file, offset, block, sizeof(block), FS_UNSTABLE));
	assert_ok(finish(fs_commit(call, &file)));
	assert_int_equal(stat_local("data/f").st_size, 20 * MIB);
}

/* What a client knows. Write N fills its words with N. */
static struct {
	struct extent {
		uint32_t first, count;
		uint64_t verifier;
	} writes[WRITES + 1];
	/* The newest write to each word that was acknowledged as stable. */
	uint32_t promised[WORDS];
	unsigned int crash_points;
} ledger;

/* A power cut leaves each word as it was synced, or as it is now. */
static void check_crash_point(void)
{
	static uint32_t current[WORDS];
	const uint32_t *images[] = { faulty.synced, current };
	size_t lengths[] = { faulty.synced_length, read_local("data/f", current, FILE_BYTES) };

	for (size_t image = 0; image < RTE_DIM(images); image++) {
		for (uint32_t word = 0; word < WORDS; word++) {
			uint32_t write =
				word < lengths[image] / sizeof(word) ? images[image][word] : 0;

			if (write < ledger.promised[word] || write > WRITES ||
			    (write &&
			     word - ledger.writes[write].first >= ledger.writes[write].count))
				fail_msg("word %u is %u, promised %u", word, write,
					 ledger.promised[word]);
		}
	}
	ledger.crash_points++;
}

static void promise(uint32_t write)
{
	const struct extent *extent = &ledger.writes[write];

	for (uint32_t word = extent->first; word < extent->first + extent->count; word++)
		ledger.promised[word] = MAX(ledger.promised[word], write);
}

static void write_at_random(const struct fs_handle *file, uint32_t write)
{
	static uint32_t words[WORDS];
	struct extent *extent = &ledger.writes[write];

	extent->first = random_below(WORDS);
	extent->count = 1 + random_below(random_below(2) ? 100 : 25000);
	extent->count = MIN(extent->count, WORDS - extent->first);
	for (uint32_t word = 0; word < extent->count; word++)
		words[word] = write;
	if (write_bytes(file, extent->first * sizeof(*words), words, extent->count * sizeof(*words),
			random_below(8) ? FS_UNSTABLE : FS_FILE_SYNC))
		return;
	extent->verifier = call->verifier;
	if (call->stability != FS_UNSTABLE)
		promise(write);
}

static void nothing_stable_is_lost_at_any_crash_point(void **state __rte_unused)
{
	struct fs_handle file = use_faulty_disk();
	uint32_t uncommitted = 1;

	memset(&ledger, 0, sizeof(ledger));
	faulty.odds = 25;
	faulty.after_call = check_crash_point;
	for (uint32_t write = 1; write <= WRITES; write++) {
		write_at_random(&file, write);
		if (random_below(10) == 0)
			rig_pass_time(5 * SECOND);
		/* Another client's commit may be the one that hears of an error. */
		if (random_below(10) == 0)
			finish(fs_commit(call, &file));
		if (random_below(4))
			continue;
		bool committed = finish(fs_commit(call, &file)) == 0;

		for (; uncommitted <= write; uncommitted++)
			if (committed && ledger.writes[uncommitted].verifier == call->verifier)
				promise(uncommitted);
		check_crash_point();
	}
	assert_true(ledger.crash_points > 1000);
}

int test_failures(void)
{
	const struct CMUnitTest tests[] = {
		ON_DISK(a_failed_write_back_reaches_the_client),
		ON_DISK(a_failed_sync_is_reported_and_changes_the_verifier),
		ON_DISK(a_write_that_io_uring_gives_up_on_is_made_the_other_way),
		ON_DISK(writes_finish_when_the_ring_itself_fails),
		ON_DISK(a_failed_read_is_reported_and_not_cached),
		ON_DISK(a_create_that_must_be_tried_again_leaves_nothing),
		ON_DISK(a_stop_flushes_or_says_that_it_could_not),
		ON_DISK(changes_to_names_and_attributes_are_synced_before_they_finish),
		ON_DISK(commits_that_wait_together_share_a_sync),
		IN_MEMORY(a_really_full_disk_says_so_and_recovers),
		ON_DISK(nothing_stable_is_lost_at_any_crash_point),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
