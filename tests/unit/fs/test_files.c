/* Names, attributes and the smaller operations. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "nfs-offload/fs/attr.h"
#include "tests/unit/fs/rig.h"

#include <linux/posix_acl.h>

enum { LISTED_MAX = 700 };

static int create(const char *name, struct fs_new what)
{
	return finish(fs_create(call, &rig.root, name_of(name), &what));
}

static int remove_entry(const char *name, enum fs_remove_kind kind)
{
	return finish(fs_remove(call, &rig.root, name_of(name), kind));
}

static int rename_entry(const char *name, const struct fs_handle *to_dir, const char *to_name)
{
	return finish(fs_rename(call, &rig.root, name_of(name), to_dir, name_of(to_name)));
}

static void every_type_is_made_as_asked(void **state __rte_unused)
{
	static char long_target[FS_SYMLINK_MAX + 2], target[FS_SYMLINK_MAX];
	const uint32_t types[] = { S_IFREG, S_IFDIR, S_IFIFO, S_IFSOCK };

	for (size_t i = 0; i < RTE_DIM(types); i++) {
		struct fs_handle made = make(&rig.root, "x", types[i], 0767), found = find("x");

		assert_true(fs_handle_equal(&made, &found));
		assert_int_equal(stat_local("data/x").st_mode, types[i] | 0767);
		assert_int_equal(attr_of(&made).id.inode, stat_local("data/x").st_ino);
		assert_ok(remove_entry("x", FS_REMOVE_ANY));
		assert_status(finish(fs_getattr(call, &made)), -ESTALE);
	}
	assert_ok(create("null", (struct fs_new){ S_IFCHR, .device_major = 1, .device_minor = 3 }));
	assert_int_equal(stat_local("data/null").st_rdev, makedev(1, 3));
	assert_status(read_bytes(&call->handle, 0, target, 1), -EMEDIUMTYPE);

	memset(long_target, 'a', FS_SYMLINK_MAX + 1);
	assert_status(create("link", (struct fs_new){ S_IFLNK, .target = name_of(long_target) }),
		      -ENAMETOOLONG);
	assert_ok(create("link", (struct fs_new){ S_IFLNK, .target = { long_target, 1000 } }));
	assert_ok(finish(fs_readlink(call, &call->handle, target)));
	assert_int_equal(call->length, 1000);
	assert_memory_equal(target, long_target, 1000);
}

static void create_modes_differ_on_a_file_that_exists(void **state __rte_unused)
{
	struct fs_new exclusive = { S_IFREG, FS_EXCLUSIVE, .verifier = 0x8123456789abcdef };
	struct fs_new emptying = { S_IFREG, FS_UNCHECKED, .set = { .which = FS_SET_SIZE } };

	assert_ok(create("f", exclusive));
	struct fs_handle file = call->handle;

	rig_restart(OPEN_EXPORT);
	assert_ok(create("f", exclusive));
	assert_true(call->created && fs_handle_equal(&call->handle, &file));
	exclusive.verifier++;
	assert_status(create("f", exclusive), -EEXIST);
	assert_status(create("f", (struct fs_new){ S_IFREG, .mode = FS_GUARDED }), -EEXIST);

	assert_ok(write_text(&file, 0, "kept"));
	assert_ok(create("f", (struct fs_new){ S_IFREG, .mode = FS_UNCHECKED }));
	assert_true(!call->created && call->attr.size == 4);
	assert_ok(create("f", emptying));
	assert_true(call->attr.size == 0 && call->dir.before.known);
	assert_string_equal(text_of(&file), "");
	shell("echo secret >outside && ln -s ../outside data/link");
	assert_status(create("link", emptying), -EEXIST);
	assert_string_equal(local_text("outside"), "secret\n");
}

static void umask_yields_to_a_default_acl(void **state __rte_unused)
{
	static const struct fs_acl open_to_all = {
		3, { { ACL_OTHER, 7, 0 }, { ACL_USER_OBJ, 7, 0 }, { ACL_GROUP_OBJ, 7, 0 } }
	};
	struct fs_new what = { S_IFREG, .umask = 027, .set = { FS_SET_MODE, .mode = 0666 } };

	assert_ok(create("masked", what));
	assert_int_equal(call->attr.mode, S_IFREG | 0640);
	assert_ok(finish(fs_setacl(call, &rig.root, NULL, &open_to_all)));
	assert_ok(create("inherits", what));
	assert_int_equal(call->attr.mode, S_IFREG | 0666);
}

static void every_change_to_a_folder_has_its_own_before_and_after(void **state __rte_unused)
{
	uint64_t change = attr_of(&rig.root).change;

	for (int i = 0; i < 100; i++) {
		if (i % 2)
			assert_ok(remove_entry("f", FS_REMOVE_FILE));
		else
			make_file("f");
		assert_int_equal(call->dir.before.change, change);
		assert_true(call->dir.after.change > change);
		change = call->dir.after.change;
		assert_int_equal(attr_of(&rig.root).change, change);
	}
}

static void handles_and_dirty_bytes_follow_renames_and_links(void **state __rte_unused)
{
	struct fs_handle dir = make(&rig.root, "dir", S_IFDIR, 0755);
	struct fs_handle file = make_file("a"), replaced = make(&dir, "b", S_IFREG, 0644);

	assert_ok(write_text(&file, 0, "moved"));
	assert_ok(write_text(&replaced, 0, "overwritten"));
	assert_ok(rename_entry("a", &dir, "b"));
	assert_true(call->dir.before.known && call->to_dir.after.mode);
	assert_status(write_text(&replaced, 0, "late"), -ESTALE);
	assert_ok(finish(fs_link(call, &file, &rig.root, name_of("c"))));
	assert_int_equal(call->attr.links, 2);
	assert_ok(rename_entry("c", &dir, "b"));
	assert_int_equal(call->dir.before.change, call->dir.after.change);
	assert_status(rename_entry("dir", &dir, "inside"), -EINVAL);
	assert_status(remove_entry("dir", FS_REMOVE_FILE), -EISDIR);
	assert_status(remove_entry("dir", FS_REMOVE_ANY), -ENOTEMPTY);
	assert_status(remove_entry("c", FS_REMOVE_DIR), -ENOTDIR);
	assert_status(finish(fs_link(call, &dir, &rig.root, name_of("d"))), -EISDIR);

	rig_restart(OPEN_EXPORT);
	assert_string_equal(text_of(&file), "moved");
	assert_string_equal(local_text("data/c"), "moved");
	assert_ok(finish(fs_parent(call, &dir)));
	assert_true(fs_handle_equal(&call->handle, &rig.root));
}

static void a_held_file_outlives_its_name(void **state __rte_unused)
{
	struct fs_handle file = make_file("f");

	assert_ok(finish(fs_hold(call, &file, FS_MAY_WRITE)));
	struct fs_hold *hold = call->hold;

	assert_ok(write_text(&file, 0, "still"));
	assert_ok(remove_entry("f", FS_REMOVE_FILE));
	rig_pass_time(20 * SECOND);
	assert_ok(write_bytes(&file, 5, " here", 5, FS_FILE_SYNC));
	assert_string_equal(text_of(&file), "still here");
	assert_int_equal(attr_of(&file).links, 0);
	assert_ok(write_text(&file, 0, "dirty"));
	fs_release(hold);
	assert_status(finish(fs_check(call, &file)), -ESTALE);
}

static void setattr_applies_everything_or_minds_its_guard(void **state __rte_unused)
{
	struct fs_handle file = make_file("f");
	struct fs_set set = { .which = UINT8_MAX, 04751, ALICE, STAFF, 3, { 11, 12 }, { 13, 14 } };

	assert_ok(write_text(&file, 0, "truncated"));
	struct timespec guard = call->attr.ctime, wrong = { guard.tv_sec - 1, guard.tv_nsec };

	assert_status(finish(fs_setattr(call, &file, &set, &wrong)), -ECANCELED);
	assert_ok(finish(fs_setattr(call, &file, &set, &guard)));
	assert_true(call->before.size == 9 && call->attr.size == 3);
	rig_pass_time(10 * SECOND);

	struct stat local = stat_local("data/f");

	assert_true(local.st_mode == (S_IFREG | 04751) && local.st_uid == ALICE);
	assert_true(local.st_gid == STAFF && local.st_size == 3);
	assert_true(time_equal(local.st_atim, set.atime) && time_equal(local.st_mtim, set.mtime));
	assert_status(set_attributes(&rig.root, (struct fs_set){ .which = FS_SET_SIZE }), -EISDIR);
	assert_status(set_attributes(&file, (struct fs_set){ FS_SET_SIZE, .size = UINT64_MAX }),
		      -EFBIG);

	shell("ln -s f data/link");
	struct fs_handle link = find("link");

	assert_ok(set_attributes(&link, (struct fs_set){ FS_SET_UID | FS_SET_MODE, .uid = BOB }));
	assert_int_equal(stat_local("data/link").st_uid, BOB);
	assert_int_equal(stat_local("data/f").st_mode, local.st_mode);
}

struct tally {
	struct fs_listing listing;
	unsigned int room, dots, seen[LISTED_MAX];
	uint64_t last_cookie;
};

static bool tally_entry(struct fs_listing *listing, const struct fs_entry *entry)
{
	struct tally *tally = container_of(listing, struct tally, listing);

	if (tally->room == 0)
		return false;
	tally->room--;
	tally->last_cookie = entry->cookie;
	assert_in_range(entry->cookie, 3, INT64_MAX);
	assert_int_equal(entry->inode, entry->attr->id.inode);
	assert_int_equal(entry->type, entry->attr->mode & S_IFMT);
	if (entry->name.bytes[0] == '.') {
		assert_true(fs_handle_equal(entry->handle, &rig.root));
		tally->dots++;
		return true;
	}
	unsigned long number = strtoul(entry->name.bytes, NULL, 10);

	assert_int_equal(entry->attr->size, number == 7 ? 5 : 0);
	tally->seen[number]++;
	return true;
}

static void list_in_pieces(uint32_t most)
{
	struct tally tally = { .listing = { .with_dots = true,
					    .with_attrs = true,
					    .with_handles = true,
					    .emit = tally_entry } };

	do {
		tally.listing.expected = tally.room = most;
		tally.listing.cookie = tally.last_cookie;
		assert_ok(finish(fs_readdir(call, &rig.root, &tally.listing)));
	} while (!call->eof);
	assert_int_equal(tally.dots, 2);
	for (size_t i = 0; i < LISTED_MAX; i++)
		assert_int_equal(tally.seen[i], 1);

	tally.listing.cookie = tally.last_cookie;
	tally.room = 1;
	assert_ok(finish(fs_readdir(call, &rig.root, &tally.listing)));
	assert_true(call->eof && tally.room == 1);
	tally.listing.cookie = 2;
	assert_status(finish(fs_readdir(call, &rig.root, &tally.listing)), -ESPIPE);
}

static void a_listing_in_pieces_has_each_entry_once(void **state __rte_unused)
{
	/* Later rounds meet what earlier ones left in memory. */
	static const uint32_t sizes[] = { 1, 7, 50, 50, 30, 200, 1000, 1000 };

	shell("cd data && seq 0 %d | xargs touch", LISTED_MAX - 1);
	struct fs_handle dirty = find("7");

	assert_ok(write_text(&dirty, 0, "dirty"));
	for (size_t i = 0; i < RTE_DIM(sizes); i++)
		list_in_pieces(sizes[i]);
	assert_status(finish(fs_readdir(call, &dirty, &(struct fs_listing){ 0 })), -ENOTDIR);
}

struct sizes {
	struct fs_listing listing;
	char of[4];
};

/* The entries are named 0 to 3. A folder shows its links. */
static bool note_size(struct fs_listing *listing, const struct fs_entry *entry)
{
	container_of(listing, struct sizes, listing)->of[entry->name.bytes[0] - '0'] =
		'0' + (S_ISDIR(entry->type) ? entry->attr->links : entry->attr->size);
	return true;
}

static void assert_listed_sizes(const char *wanted)
{
	for (int round = 0; round < 3; round++) {
		struct sizes sizes = { { .with_attrs = true, .expected = 4, .emit = note_size },
				       "----" };

		assert_ok(finish(fs_readdir(call, &rig.root, &sizes.listing)));
		assert_true(call->eof);
		assert_memory_equal(sizes.of, wanted, sizeof(sizes.of));
	}
}

static void a_repeated_listing_shows_every_change(void **state __rte_unused)
{
	uint64_t remembered = counter_total_of("nfs_listings_remembered");

	shell("touch data/0 data/1 && mkdir data/2 && ln data/1 elsewhere");
	assert_listed_sizes("002-");
	assert_true(counter_total_of("nfs_listings_remembered") > remembered);
	shell("printf x >data/0");
	assert_listed_sizes("102-");
	shell("printf xx >elsewhere && mkdir data/2/inner");
	assert_listed_sizes("123-");
	shell("touch data/3");
	assert_listed_sizes("1230");

	struct fs_handle file = find("3");

	assert_ok(write_text(&file, 0, "four"));
	assert_listed_sizes("1234");
	assert_ok(remove_entry("0", FS_REMOVE_FILE));
	assert_listed_sizes("-234");
}

static void listings_that_overlap_read_the_folder_once(void **state __rte_unused)
{
	struct request requests[3];
	struct sizes sizes[3];
	int statuses[3];

	shell("printf x >data/0");
	assert_listed_sizes("1---");
	shell("printf xx >data/1");

	uint64_t remembered = counter_total_of("nfs_listings_remembered");

	for (int i = 0; i < 3; i++) {
		sizes[i] = (struct sizes){ { .with_attrs = true, .expected = 4, .emit = note_size },
					   "----" };
		request_init(&requests[i]);
		statuses[i] = fs_readdir(&requests[i].call, &rig.root, &sizes[i].listing);
	}
	for (int i = 0; i < 3; i++) {
		assert_ok(await(&requests[i], statuses[i]));
		assert_memory_equal(sizes[i].of, "12--", sizeof(sizes[i].of));
	}
	assert_int_equal(counter_total_of("nfs_listings_remembered"), remembered + 2);
}

static void a_change_of_names_keeps_the_pages(void **state __rte_unused)
{
	struct fs_handle file = make_file("a");

	assert_ok(write_bytes(&file, 0, "text", 4, FS_FILE_SYNC));

	uint64_t misses = counter_total_of("nfs_cache_misses"), change = attr_of(&file).change;

	shell("sleep 0.02");
	assert_ok(finish(fs_rename(call, &rig.root, name_of("a"), &rig.root, name_of("b"))));
	assert_true(attr_of(&file).change > change);
	assert_ok(finish(fs_link(call, &file, &rig.root, name_of("c"))));
	shell("sleep 0.02");
	assert_ok(remove_entry("b", FS_REMOVE_FILE));
	assert_int_equal(attr_of(&file).links, 1);
	assert_string_equal(text_of(&file), "text");
	assert_int_equal(counter_total_of("nfs_cache_misses"), misses);

	shell("printf TEXT >data/c");
	assert_ok(finish(fs_rename(call, &rig.root, name_of("c"), &rig.root, name_of("d"))));
	assert_string_equal(text_of(&file), "TEXT");
}

static void holes_and_copies_see_dirty_bytes(void **state __rte_unused)
{
	struct fs_handle file = make_file("f"), copy = make_file("copy");
	struct fs_span span = { .from_offset = MIB, .to_offset = 2 };

	assert_ok(write_text(&file, MIB, "abcdef"));
	assert_ok(finish(fs_seek(call, &file, 0, false)));
	assert_true(call->offset == MIB && !call->eof);
	assert_ok(finish(fs_seek(call, &file, MIB, true)));
	assert_true(call->offset == MIB + 6 && call->eof);
	assert_status(finish(fs_seek(call, &file, 2 * MIB, true)), -ENXIO);

	assert_ok(write_text(&file, MIB, "A"));
	assert_ok(write_text(&copy, 0, "0123456789"));
	assert_ok(finish(fs_copy(call, &file, &copy, &span)));
	assert_int_equal(call->length, 6);
	assert_string_equal(text_of(&copy), "01Abcdef89");
	span.length = 7;
	assert_status(finish(fs_copy(call, &file, &copy, &span)), -EINVAL);

	assert_ok(finish(fs_deallocate(call, &copy, 4, 2)));
	assert_memory_equal(text_of(&copy), "01Ab\0\0ef89", 10);
	assert_ok(finish(fs_allocate(call, &copy, 0, MIB)));
	assert_true(call->attr.size == MIB && call->attr.used_bytes >= MIB);

	/* Only some file systems can clone. */
	int status = finish(fs_clone(call, &file, &copy, &(struct fs_span){ 0 }));

	if (status != -EOPNOTSUPP) {
		assert_ok(status);
		shell("cmp data/f data/copy");
		assert_string_equal(text_of(&copy), "");
	}
}

static void only_user_xattrs_are_served(void **state __rte_unused)
{
	static char names[FS_XATTR_MAX];
	struct fs_handle file = make_file("f");
	struct fs_name colour = name_of("colour");
	char value[8];

	assert_int_equal(setxattr("data/f", "trusted.secret", "x", 1, 0), 0);
	assert_ok(finish(fs_setxattr(call, &file, colour, "green", 5, XATTR_CREATE)));
	assert_true(call->attr.change > call->before.change);
	assert_status(finish(fs_setxattr(call, &file, colour, "red", 3, XATTR_CREATE)), -EEXIST);
	assert_int_equal(getxattr("data/f", "user.colour", value, sizeof(value)), 5);
	assert_status(finish(fs_getxattr(call, &file, colour, value, 4)), -ERANGE);
	assert_status(finish(fs_getxattr(call, &file, colour, value, 0)), -ERANGE);
	assert_ok(finish(fs_getxattr(call, &file, colour, value, sizeof(value))));
	assert_memory_equal(value, "green", call->length);
	assert_ok(finish(fs_listxattr(call, &file, names)));
	assert_int_equal(call->length, sizeof("colour"));
	assert_string_equal(names, "colour");
	assert_ok(finish(fs_removexattr(call, &file, colour)));
	assert_status(finish(fs_removexattr(call, &file, colour)), -ENODATA);
}

static void the_volume_is_described(void **state __rte_unused)
{
	struct fs_volume volume;

	assert_ok(finish(fs_statfs(call, &rig.root, &volume)));
	assert_int_equal(volume.total_bytes, TMPFS_MIB * MIB);
	assert_true(volume.name_max == FS_NAME_MAX && volume.has_acls);
	assert_true(exports_current()->folders[0].is_volatile);
}

int test_files(void)
{
	const struct CMUnitTest tests[] = {
		ON_BOTH(every_type_is_made_as_asked),
		ON_BOTH(create_modes_differ_on_a_file_that_exists),
		ON_DISK(umask_yields_to_a_default_acl),
		ON_BOTH(every_change_to_a_folder_has_its_own_before_and_after),
		ON_BOTH(handles_and_dirty_bytes_follow_renames_and_links),
		ON_BOTH(a_held_file_outlives_its_name),
		ON_BOTH(setattr_applies_everything_or_minds_its_guard),
		ON_BOTH(a_listing_in_pieces_has_each_entry_once),
		ON_BOTH(a_repeated_listing_shows_every_change),
		ON_BOTH(listings_that_overlap_read_the_folder_once),
		ON_BOTH(a_change_of_names_keeps_the_pages),
		ON_BOTH(holes_and_copies_see_dirty_bytes),
		ON_DISK(only_user_xattrs_are_served),
		IN_MEMORY(the_volume_is_described),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
