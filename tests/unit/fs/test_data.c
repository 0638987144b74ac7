/* The cache, write-back, and local programs that use the same files. */
#include "dataplane/cores.h"
#include "nfs-offload/cache/cache.h"
#include "nfs-offload/cache/disk.h"
#include "nfs-offload/fs/attr.h"
#include "tests/unit/fs/rig.h"

static uint8_t pattern[FS_IO_MAX], scratch[FS_IO_MAX];

static void edit_locally(uint64_t offset, const char *text)
{
	shell("printf '%s' | dd of=data/f bs=1 seek=%ju conv=notrunc status=none", text,
	      (uintmax_t)offset);
}

static void hits_finish_at_once_and_hand_out_the_written_page(void **state __rte_unused)
{
	struct fs_handle file = make_file("f");
	struct page *written, *read;

	assert_ok(write_bytes(&file, 0, pattern, PAGE_BYTES, FS_UNSTABLE));
	assert_ok(fs_prepare_write(call, &file, 0, PAGE_BYTES, &written));
	assert_ok(fs_write(call, &file, 0, PAGE_BYTES, &written, FS_UNSTABLE));
	assert_ok(fs_read(call, &file, 0, PAGE_BYTES, &read));
	assert_ptr_equal(read, written);
	assert_ok(fs_getattr(call, &file));

	/* It stays as it is for whoever is sending it. */
	memcpy(scratch, read->bytes, PAGE_BYTES);
	assert_ok(write_text(&file, 10, "newer"));
	assert_ok(set_attributes(&file, (struct fs_set){ FS_SET_SIZE, .size = 5 }));
	assert_memory_equal(read->bytes, scratch, PAGE_BYTES);
	page_put(read);
}

static void a_short_write_goes_into_a_page_that_nobody_holds(void **state __rte_unused)
{
	struct fs_handle file = make_file("f");
	struct page *before, *after;

	assert_ok(write_text(&file, 0, "old text"));
	assert_ok(finish(fs_read(call, &file, 0, 1, &before)));
	page_keep_crc(before, 1);
	page_put(before);
	assert_ok(write_text(&file, 0, "new"));
	assert_ok(finish(fs_read(call, &file, 0, 1, &after)));
	assert_ptr_equal(after, before);
	assert_false(after->crc_known);
	page_put(after);
	rig_restart(OPEN_EXPORT);
	assert_string_equal(local_text("data/f"), "new text");
}

/* Whoever takes a page next finds another file's bytes in it. */
static void poison_free_pages(void)
{
	static struct page *pages[CACHE_BYTES_MIN / PAGE_BYTES];
	unsigned int count = 0;

	for (; count < RTE_DIM(pages) && cache_take(&pages[count], 1, NULL); count++)
		memset(pages[count]->bytes, 0xa5, PAGE_BYTES);
	pages_put(pages, count);
}

static void holes_and_regrown_tails_read_as_zeros(void **state __rte_unused)
{
	static const uint8_t zeros[3 * PAGE_BYTES];
	struct fs_handle file = make_file("f");

	assert_ok(write_bytes(&file, 0, pattern, sizeof(zeros), FS_UNSTABLE));
	assert_ok(set_attributes(&file, (struct fs_set){ FS_SET_SIZE, .size = 100 }));
	assert_ok(write_text(&file, 100 + sizeof(zeros), "end"));
	assert_ok(write_text(&file, 103 + 2 * sizeof(zeros), "end"));
	poison_free_pages();
	assert_ok(read_bytes(&file, 100, scratch, FS_IO_MAX));
	assert_true(call->length == 2 * (sizeof(zeros) + 3) && call->eof);
	assert_memory_equal(scratch, zeros, sizeof(zeros));
	assert_memory_equal(scratch + sizeof(zeros) + 3, zeros, sizeof(zeros));
	assert_ok(read_bytes(&file, UINT64_MAX, scratch, 1));
	assert_true(call->length == 0 && call->eof);
	assert_status(write_text(&file, FS_SIZE_MAX, "x"), -EFBIG);
}

static void the_last_offset_works(void **state __rte_unused)
{
	struct fs_handle file = make_file("f");

	assert_ok(write_text(&file, 0, "first"));
	assert_ok(write_text(&file, FS_SIZE_MAX - PAGE_BYTES - 4, "last"));
	rig_restart(OPEN_EXPORT);
	assert_ok(read_bytes(&file, FS_SIZE_MAX - PAGE_BYTES - 4, scratch, 100));
	assert_int_equal(call->length, 4);
	assert_memory_equal(scratch, "last", 4);
	assert_ok(set_attributes(&file, (struct fs_set){ FS_SET_SIZE, .size = FS_SIZE_MAX }));
	assert_ok(read_bytes(&file, FS_SIZE_MAX - 1, scratch, 100));
	assert_true(call->length == 1 && scratch[0] == 0);
}

static void write_back_starts_within_five_seconds_and_changes_no_time(void **state __rte_unused)
{
	struct fs_handle file = make_file("f");
	uint64_t direct = counter_total_of("nfs_disk_direct_bytes");

	assert_ok(write_bytes(&file, 100, pattern, FS_IO_MAX, FS_UNSTABLE));
	struct fs_attr written = call->attr;

	assert_true(written.change > call->before.change && written.used_bytes > 0);
	assert_int_equal(stat_local("data/f").st_size, 0);
	shell("sleep 0.02");
	rig_pass_time(5 * SECOND);
	assert_int_equal(stat_local("data/f").st_size, 100 + FS_IO_MAX);
	assert_true(time_equal(stat_local("data/f").st_mtim, written.mtime));
	assert_int_equal(counter_total_of("nfs_disk_direct_bytes") - direct,
			 exports_current()->folders[0].is_volatile ? 0 : FS_IO_MAX - PAGE_BYTES);

	/* Also once it has been closed, and its pages are still there. */
	rig_pass_time(20 * SECOND);
	assert_int_equal(inodes_descriptor_count(), 0);
	find("f");
	assert_true(call->attr.change == written.change &&
		    time_equal(call->attr.mtime, written.mtime));
	assert_true(time_equal(attr_of(&file).ctime, written.ctime));

	uint64_t misses = counter_total_of("nfs_cache_misses");

	assert_ok(read_bytes(&file, 100, scratch, FS_IO_MAX));
	assert_memory_equal(scratch, pattern, FS_IO_MAX);
	assert_int_equal(counter_total_of("nfs_cache_misses"), misses);
}

static void a_growing_file_streams_to_the_disk(void **state __rte_unused)
{
	rig.cache_bytes = 64 * MIB;
	rig_restart(OPEN_EXPORT);
	struct fs_handle file = make_file("f");

	for (uint64_t offset = 0; offset < 10 * MIB; offset += FS_IO_MAX)
		assert_ok(write_bytes(&file, offset, pattern, FS_IO_MAX, FS_UNSTABLE));
	rig_settle();
	assert_int_equal(stat_local("data/f").st_size, 10 * MIB);
}

static void a_local_edit_is_seen_and_not_undone(void **state __rte_unused)
{
	struct fs_handle file = make_file("f");

	assert_ok(write_bytes(&file, 0, "0123456789", 10, FS_FILE_SYNC));
	assert_ok(write_text(&file, 1, "a"));
	assert_ok(write_text(&file, 8, "b"));
	uint64_t change = call->attr.change;

	edit_locally(4, "XY");
	edit_locally(10, "Z");
	assert_true(attr_of(&file).change > change);
	assert_string_equal(text_of(&file), "0a23XY67b9Z");
	edit_locally(0, "W");
	assert_ok(finish(fs_commit(call, &file)));
	assert_string_equal(local_text("data/f"), "Wa23XY67b9Z");
	assert_string_equal(text_of(&file), "Wa23XY67b9Z");

	/* A reader that never asks for the attributes sees it too. */
	shell("echo short >data/f");
	rig_pass_time(SECOND);
	assert_string_equal(text_of(&file), "short\n");
	rig_pass_time(20 * SECOND);
	shell("touch -r data/f times && echo other >data/f && touch -r times data/f");
	assert_string_equal(text_of(&file), "other\n");
}

static void write_then_edit(int fd, struct disk_transfer *transfers, size_t count)
{
	real_disk.write(fd, transfers, count);
	disk = &real_disk;
	edit_locally(0, "local");
}

static void a_local_edit_in_the_middle_of_write_back_is_seen(void **state __rte_unused)
{
	struct fs_handle file = make_file("f");
	struct disk meddling = real_disk;

	assert_ok(write_text(&file, 0, "from a client"));
	uint64_t change = call->attr.change;

	meddling.write = write_then_edit;
	disk = &meddling;
	assert_ok(finish(fs_commit(call, &file)));
	assert_true(attr_of(&file).change > change);
	assert_string_equal(text_of(&file), "locala client");
}

static struct fs_handle meddled_file;
static struct request meddled;

/* Runs while a worker waits for the disk, as another core would. */
static void meddle(void (*action)(void))
{
	disk = &real_disk;
	core_enter(poll_core(1), rig.now);
	action();
	core_enter(poll_core(0), rig.now);
}

static void write_again(void)
{
	assert_ok(write_text(&meddled_file, 6, "second"));
}

static void write_then_write_again(int fd, struct disk_transfer *transfers, size_t count)
{
	real_disk.write(fd, transfers, count);
	meddle(write_again);
}

static void committed_bytes_are_not_written_twice(void **state __rte_unused)
{
	struct disk meddling = real_disk;

	meddled_file = make_file("f");
	assert_ok(write_text(&meddled_file, 0, "first "));
	meddling.write = write_then_write_again;
	disk = &meddling;
	request_init(&meddled);
	assert_ok(await(&meddled, fs_commit(&meddled.call, &meddled_file)));
	edit_locally(0, "local");
	assert_ok(finish(fs_commit(call, &meddled_file)));
	assert_string_equal(local_text("data/f"), "local second");
}

static void write_store_and_evict(void)
{
	assert_ok(write_bytes(&meddled_file, 0, pattern, PAGE_BYTES, FS_FILE_SYNC));
	assert_ok(write_bytes(&meddled_file, PAGE_BYTES + 1, "new", 3, FS_FILE_SYNC));
	file_caches_evict(SIZE_MAX);
}

static void read_then_write(int fd, struct disk_transfer *transfer)
{
	real_disk.read(fd, transfer);
	meddle(write_store_and_evict);
}

static void a_slow_fill_never_replaces_newer_bytes(void **state __rte_unused)
{
	struct disk meddling = real_disk;

	meddled_file = make_file("f");
	meddling.read = read_then_write;
	for (uint64_t offset = 0; offset <= PAGE_BYTES; offset += PAGE_BYTES) {
		struct page *page;

		shell("head -c 8192 /dev/zero | tr '\\0' o >data/f");
		attr_of(&meddled_file);
		disk = &meddling;
		request_init(&meddled);
		assert_ok(
			await(&meddled, fs_read(&meddled.call, &meddled_file, offset, 10, &page)));
		page_put(page);
		assert_ok(read_bytes(&meddled_file, 0, scratch, 2 * PAGE_BYTES));
		assert_memory_equal(scratch, pattern, PAGE_BYTES);
		assert_memory_equal(&scratch[PAGE_BYTES], "onewo", 5);
	}
}

static void edit_and_look(void)
{
	edit_locally(0, "new");
	attr_of(&meddled_file);
}

static void read_then_edit(int fd, struct disk_transfer *transfer)
{
	real_disk.read(fd, transfer);
	meddle(edit_and_look);
}

static void a_fill_that_a_local_edit_overtakes_is_not_kept(void **state __rte_unused)
{
	struct disk meddling = real_disk;
	struct page *page;

	shell("printf old >data/f");
	meddled_file = find("f");
	meddling.read = read_then_edit;
	disk = &meddling;
	request_init(&meddled);
	assert_ok(await(&meddled, fs_read(&meddled.call, &meddled_file, 0, 3, &page)));
	page_put(page);
	assert_string_equal(text_of(&meddled_file), "new");
}

static void a_local_truncation_never_reads_as_zeros(void **state __rte_unused)
{
	shell("seq 10000 >data/f");
	struct fs_handle file = find("f");

	assert_ok(read_bytes(&file, 0, scratch, 1));
	shell("truncate -s %d data/f", PAGE_BYTES + 5);
	assert_ok(read_bytes(&file, PAGE_BYTES, scratch, PAGE_BYTES));
	assert_true(call->length == 5 && call->eof);
}

static void cut_short(void)
{
	assert_ok(set_attributes(&meddled_file, (struct fs_set){ FS_SET_SIZE, .size = 2 }));
}

static void cut_then_read(int fd, struct disk_transfer *transfer)
{
	meddle(cut_short);
	real_disk.read(fd, transfer);
}

static void a_read_that_a_truncation_overtakes_comes_back_short(void **state __rte_unused)
{
	struct disk meddling = real_disk;
	struct page *page;

	shell("printf whole >data/f");
	meddled_file = find("f");
	meddling.read = cut_then_read;
	disk = &meddling;
	request_init(&meddled);
	assert_ok(await(&meddled, fs_read(&meddled.call, &meddled_file, 0, 5, &page)));
	assert_int_equal(meddled.call.length, 2);
	page_put(page);
}

static struct request late_read, late_write;
static struct page *late_read_page, *late_write_page;

static void read_and_write_late(void)
{
	request_init(&late_read);
	request_init(&late_write);
	assert_status(fs_read(&late_read.call, &meddled_file, 0, 12, &late_read_page), FS_PENDING);
	assert_ok(fs_prepare_write(&late_write.call, &meddled_file, 2, 4, &late_write_page));
	copy_into_pages(&late_write_page, 2, "late", 4);
	assert_status(
		fs_write(&late_write.call, &meddled_file, 2, 4, &late_write_page, FS_UNSTABLE),
		FS_PENDING);
}

/* A truncation writes back twice: the second time, what came in during the first. */
static void write_then_come_late(int fd, struct disk_transfer *transfers, size_t count)
{
	const struct disk *meddling = disk;
	bool first = transfers->offset == 0;

	real_disk.write(fd, transfers, count);
	meddle(first ? write_again : read_and_write_late);
	disk = first ? meddling : &real_disk;
}

static void reads_and_writes_wait_for_a_truncation(void **state __rte_unused)
{
	const struct fs_set cut = { FS_SET_SIZE, .size = 2 };
	struct disk meddling = real_disk;

	meddled_file = make_file("f");
	assert_ok(write_text(&meddled_file, 0, "first "));
	meddling.write = write_then_come_late;
	disk = &meddling;
	request_init(&meddled);
	assert_ok(await(&meddled, fs_setattr(&meddled.call, &meddled_file, &cut, NULL)));
	assert_ok(await(&late_read, FS_PENDING));
	assert_true(late_read.call.length <= 6);
	page_put(late_read_page);
	assert_ok(await(&late_write, FS_PENDING));
	assert_string_equal(text_of(&meddled_file), "filate");
}

static void scattered_bytes_in_one_page_all_arrive(void **state __rte_unused)
{
	shell("printf .................... >data/f");
	struct fs_handle file = find("f");

	for (uint64_t offset = 0; offset < 20; offset += 2)
		assert_ok(write_text(&file, offset, "x"));
	assert_string_equal(text_of(&file), "x.x.x.x.x.x.x.x.x.x.");
	assert_ok(finish(fs_commit(call, &file)));
	assert_string_equal(local_text("data/f"), "x.x.x.x.x.x.x.x.x.x.");
}

static void a_file_far_larger_than_the_cache_is_read_ahead(void **state __rte_unused)
{
	enum { BLOCK = 64 * KIB, BLOCKS = 10 * CACHE_BYTES_MIN / BLOCK };
	struct fs_handle file = make_file("f");

	for (uint64_t block = 0; block < BLOCKS; block++)
		assert_ok(write_bytes(&file, block * BLOCK, &pattern[block], BLOCK, FS_UNSTABLE));
	assert_ok(finish(fs_commit(call, &file)));
	uint64_t misses = counter_total_of("nfs_cache_misses");
	uint64_t read = counter_total_of("nfs_disk_read_bytes");

	for (uint64_t block = 0; block < BLOCKS; block++) {
		assert_ok(read_bytes(&file, block * BLOCK, scratch, BLOCK));
		assert_memory_equal(scratch, &pattern[block], BLOCK);
	}
	assert_in_range(counter_total_of("nfs_cache_misses") - misses, 1, BLOCKS / 20);
	assert_in_range(counter_total_of("nfs_disk_read_bytes") - read, 1,
			BLOCKS * BLOCK * 21 / 20);
}

static void a_damaged_page_is_never_served_or_stored(void **state __rte_unused)
{
	struct fs_handle file = make_file("f");
	struct page *page;

	assert_ok(write_bytes(&file, 0, "stored", 6, FS_FILE_SYNC));
	for (int round = 0; round < 3; round++) {
		if (round)
			assert_ok(write_text(&file, 0, "dirty!"));
		uint64_t verifier = call->verifier;

		assert_ok(finish(fs_read(call, &file, 0, 6, &page)));
		page->bytes[0] ^= 1;
		page->damaged = true;
		page_put(page);
		if (round < 2)
			assert_string_equal(text_of(&file), "stored");
		assert_ok(finish(fs_commit(call, &file)));
		assert_int_equal(call->verifier == verifier, round == 0);
		assert_string_equal(local_text("data/f"), "stored");
	}
}

static void a_cache_that_is_all_in_use_delays_and_then_defers(void **state __rte_unused)
{
	static struct page *held[3][FS_IO_PAGES_MAX], *wanted[FS_IO_PAGES_MAX];
	struct fs_handle file = make_file("f");

	for (size_t i = 0; i < RTE_DIM(held); i++)
		assert_ok(fs_prepare_write(call, &file, 1, FS_IO_MAX, held[i]));
	assert_status(finish(fs_prepare_write(call, &file, 1, FS_IO_MAX, wanted)), -EAGAIN);
	assert_status(fs_prepare_write(call, &file, 1, FS_IO_MAX, wanted), FS_PENDING);
	rig_pass_time(SECOND);
	for (size_t i = 0; i < RTE_DIM(held); i++)
		pages_put(held[i], FS_IO_PAGES_MAX);
	assert_ok(finish(FS_PENDING));
	pages_put(wanted, FS_IO_PAGES_MAX);
}

static void a_written_program_can_be_run_locally(void **state __rte_unused)
{
	struct fs_handle file = make(&rig.root, "f", S_IFREG, 0755);

	assert_ok(write_text(&file, 0, "#!/bin/sh\n"));
	assert_ok(finish(fs_commit(call, &file)));
	shell("data/f");
}

int test_data(void)
{
	const struct CMUnitTest tests[] = {
		ON_DISK(hits_finish_at_once_and_hand_out_the_written_page),
		ON_BOTH(a_short_write_goes_into_a_page_that_nobody_holds),
		ON_BOTH(holes_and_regrown_tails_read_as_zeros),
		IN_MEMORY(the_last_offset_works),
		ON_BOTH(write_back_starts_within_five_seconds_and_changes_no_time),
		ON_DISK(a_growing_file_streams_to_the_disk),
		ON_BOTH(a_local_edit_is_seen_and_not_undone),
		ON_BOTH(a_local_edit_in_the_middle_of_write_back_is_seen),
		ON_DISK(committed_bytes_are_not_written_twice),
		ON_DISK(a_slow_fill_never_replaces_newer_bytes),
		ON_DISK(a_fill_that_a_local_edit_overtakes_is_not_kept),
		ON_DISK(a_local_truncation_never_reads_as_zeros),
		ON_DISK(a_read_that_a_truncation_overtakes_comes_back_short),
		IN_MEMORY(reads_and_writes_wait_for_a_truncation),
		ON_DISK(scattered_bytes_in_one_page_all_arrive),
		ON_BOTH(a_file_far_larger_than_the_cache_is_read_ahead),
		ON_DISK(a_damaged_page_is_never_served_or_stored),
		ON_DISK(a_cache_that_is_all_in_use_delays_and_then_defers),
		ON_DISK(a_written_program_can_be_run_locally),
	};

	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = 1 + random_below(100);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
