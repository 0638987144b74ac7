/* More files than there are descriptors or inodes for. */
#include <stdio.h>
#include <sys/resource.h>

#include "nfs-offload/fs/inode.h"
#include "tests/unit/fs/rig.h"

enum { DESCRIPTOR_LIMIT = 256, FILES = 1000 };

static struct fs_handle files[FILES];

static struct fs_handle make_numbered(unsigned int number)
{
	char name[16];

	snprintf(name, sizeof(name), "%u", number);
	return make_file(name);
}

static void many_dirty_files_stay_within_the_descriptors(void **state __rte_unused)
{
	for (unsigned int i = 0; i < FILES; i++) {
		files[i] = make_numbered(i);
		assert_ok(write_bytes(&files[i], 0, &i, sizeof(i), FS_UNSTABLE));
		assert_in_range(inodes_descriptor_count(), 1, DESCRIPTOR_LIMIT / 2);
	}
	for (unsigned int i = 0, stored; i < FILES; i++) {
		assert_ok(read_bytes(&files[i], 0, &stored, sizeof(stored)));
		assert_int_equal(stored, i);
		assert_in_range(inodes_descriptor_count(), 1, DESCRIPTOR_LIMIT / 2);
	}
}

static void holds_past_the_limit_are_deferred_and_others_go_on(void **state __rte_unused)
{
	struct fs_hold *holds[DESCRIPTOR_LIMIT / 4];

	for (unsigned int i = 0; i < RTE_DIM(holds); i++) {
		files[i] = make_numbered(i);
		assert_ok(finish(fs_hold(call, &files[i], FS_MAY_READ)));
		holds[i] = call->hold;
		assert_ok(write_bytes(&files[i], 0, "x", 1, FS_FILE_SYNC));
	}
	struct fs_handle more = make_file("more");

	assert_status(finish(fs_hold(call, &more, FS_MAY_READ)), -EAGAIN);
	assert_ok(write_bytes(&more, 0, "x", 1, FS_FILE_SYNC));
	for (unsigned int i = 0; i < RTE_DIM(holds); i++)
		fs_release(holds[i]);
	assert_ok(finish(fs_hold(call, &more, FS_MAY_READ)));
	fs_release(call->hold);
}

static void a_file_is_right_after_its_inode_was_reused(void **state __rte_unused)
{
	enum { OTHERS = 70000 };
	struct fs_handle file = make_file("f");
	char name[16];

	assert_ok(write_bytes(&file, 0, "first", 5, FS_FILE_SYNC));
	shell("cd data && seq %d | xargs touch", OTHERS);
	for (unsigned int i = 1; i <= OTHERS; i++) {
		snprintf(name, sizeof(name), "%u", i);
		find(name);
		assert_int_equal(call->attr.size, 0);
	}
	assert_string_equal(text_of(&call->handle), "");
	assert_string_equal(text_of(&file), "first");
}

int test_scale(void)
{
	const struct CMUnitTest tests[] = {
		IN_MEMORY(many_dirty_files_stay_within_the_descriptors),
		IN_MEMORY(holds_past_the_limit_are_deferred_and_others_go_on),
		IN_MEMORY(a_file_is_right_after_its_inode_was_reused),
	};

	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT }))
		return 1;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
