/* Handles, the edges of an export, and permissions. */
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/unit/fs/rig.h"

#include <linux/posix_acl.h>

static int look_up(const struct fs_handle *dir, const char *name)
{
	return finish(fs_lookup(call, dir, name_of(name)));
}

static int read_status(const struct fs_handle *file)
{
	char byte;

	return read_bytes(file, 0, &byte, 1);
}

static unsigned int rights_to(const struct fs_handle *file)
{
	assert_ok(finish(fs_access(call, file)));
	return call->rights;
}

static void no_altered_handle_is_accepted(void **state __rte_unused)
{
	struct fs_handle file = make_file("f");

	assert_ok(read_status(&file));
	for (unsigned int bit = 0; bit < 8 * file.length; bit++) {
		struct fs_handle forged = file;

		forged.bytes[bit / 8] ^= 1 << bit % 8;
		int status = read_status(&forged);

		assert_true(status == -ESTALE || status == -EBADF);
		assert_status(finish(fs_check(call, &forged)), status);
	}
	for (uint32_t length = 0; length <= FS_HANDLE_MAX; length++) {
		struct fs_handle cut = file;

		cut.length = length;
		assert_status(finish(fs_check(call, &cut)), length == file.length ? 0 : -EBADF);
	}
}

static void a_stranger_gets_no_pages_for_a_write(void **state __rte_unused)
{
	struct fs_handle file = make_file("f"), forged = file;
	struct page *page;

	assert_ok(write_text(&file, 0, "ours"));
	forged.bytes[file.length - 1] ^= 1;
	assert_status(finish(fs_prepare_write(call, &forged, 0, 1, &page)), -ESTALE);
	rig_restart("data " CLIENT "(rw,no_root_squash)");
	assert_ok(write_text(&file, 0, "ours"));
	assert_true(exports_may_admit(&call->client));
	ip_parse("198.18.0.3", &call->client);
	assert_false(exports_may_admit(&call->client));
	assert_status(finish(fs_prepare_write(call, &file, 0, 1, &page)), -EACCES);
}

static void handles_go_stale_with_their_file_export_or_key(void **state __rte_unused)
{
	struct fs_handle kept = make_file("kept"), deleted = make_file("deleted");

	assert_ok(rig_stop());
	/* The new file is likely to get the same inode number. */
	shell("rm data/deleted && touch data/deleted && mkdir other");
	assert_ok(rig_start(OPEN_EXPORT, NULL));
	assert_ok(read_status(&kept));
	assert_status(read_status(&deleted), -ESTALE);
	rig_restart("other *(rw)");
	assert_status(read_status(&kept), -ESTALE);

	shell("mv data away && mkdir data");
	rig_restart(OPEN_EXPORT);
	assert_status(read_status(&kept), -ESTALE);
	shell("rmdir data && mv away data && mv state/handle-key key");
	rig_restart(OPEN_EXPORT);
	assert_status(read_status(&kept), -ESTALE);
	shell("mv key state/handle-key");
	rig_restart(OPEN_EXPORT);
	assert_ok(read_status(&kept));
}

static void no_name_leads_out_of_the_export(void **state __rte_unused)
{
	char long_name[FS_NAME_MAX + 2] = { 0 };
	struct fs_new file = { .type = S_IFREG };

	shell("mkdir outside data/dir && touch outside/secret && ln -s ../outside data/link");
	assert_ok(look_up(&rig.root, ".."));
	assert_true(fs_handle_equal(&call->handle, &rig.root));
	assert_status(finish(fs_parent(call, &rig.root)), -ENOENT);
	assert_status(look_up(&rig.root, "../outside"), -EILSEQ);
	assert_status(finish(fs_lookup(call, &rig.root, (struct fs_name){ "..\0x", 4 })), -EILSEQ);
	assert_status(look_up(&rig.root, ""), -EINVAL);
	assert_status(look_up(&rig.root, memset(long_name, 'x', FS_NAME_MAX + 1)), -ENAMETOOLONG);
	assert_status(finish(fs_create(call, &rig.root, name_of("../new"), &file)), -EILSEQ);
	assert_status(finish(fs_create(call, &rig.root, name_of(".."), &file)), -EEXIST);
	assert_status(finish(fs_remove(call, &rig.root, name_of(".."), FS_REMOVE_ANY)), -EINVAL);
	assert_status(
		finish(fs_rename(call, &rig.root, name_of("dir"), &rig.root, name_of("../x"))),
		-EILSEQ);

	struct fs_handle link = find("link");

	assert_status(look_up(&link, "secret"), -ELOOP);
	assert_status(finish(fs_create(call, &link, name_of("new"), &file)), -ELOOP);
	assert_status(read_status(&link), -ELOOP);
	assert_status(mount_folder("data/link"), -EACCES);
	assert_status(mount_folder("data/../outside"), -EACCES);
	assert_status(mount_folder("database"), -EACCES);
	assert_status(mount_folder(""), -EACCES);
	assert_ok(mount_folder("/data/./dir/"));
}

static void a_symlink_swapped_in_during_a_lookup_is_not_followed(void **state __rte_unused)
{
	shell("mkdir -p outside data/dir && touch outside/secret");
	struct fs_handle dir = find("dir");
	int status = fs_lookup(call, &dir, name_of("secret"));

	assert_status(status, FS_PENDING);
	shell("mv data/dir data/old && ln -s ../outside data/dir");
	assert_status(finish(status), -ENOENT);

	/* Nor one that takes the place of the name itself. */
	rig_pass_time(2 * SECOND);
	shell("mkdir data/old/sub");
	status = fs_lookup(call, &dir, name_of("sub"));
	assert_status(status, FS_PENDING);
	shell("rmdir data/old/sub && ln -s ../../outside data/old/sub");
	assert_ok(finish(status));
	assert_true(S_ISLNK(call->attr.mode));
}

static void a_folder_moved_out_of_the_export_is_stale(void **state __rte_unused)
{
	shell("mkdir -p outside data/a/b && touch data/a/b/f");
	struct fs_handle a = find("a"), b = find("a/b");

	assert_ok(look_up(&b, "f"));
	shell("mv data/a outside");
	assert_status(look_up(&a, "b"), -ESTALE);
	assert_status(look_up(&b, ".."), -ESTALE);
	rig_pass_time(SECOND);
	assert_status(look_up(&b, "f"), -ESTALE);
}

static void users_who_share_cached_pages_get_only_their_own_rights(void **state __rte_unused)
{
	become(ALICE, STAFF);
	struct fs_handle file = make(&rig.root, "f", S_IFREG, 0640);

	assert_true(call->attr.uid == ALICE && call->attr.gid == STAFF);
	assert_ok(write_text(&file, 0, "private"));
	become(BOB, BOB);
	assert_status(read_status(&file), -EACCES);
	call->user = (struct fs_user){ BOB, BOB, 2, { 5, STAFF } };
	assert_ok(read_status(&file));
	assert_status(write_text(&file, 0, "mine"), -EACCES);
	assert_status(set_attributes(&file, (struct fs_set){ .which = FS_SET_SIZE }), -EACCES);
	assert_status(set_attributes(&file, (struct fs_set){ FS_SET_MODE, .mode = 0777 }), -EPERM);
	assert_status(finish(fs_setxattr(call, &file, name_of("x"), "", 0, 0)), -EACCES);
	assert_status(finish(fs_deallocate(call, &file, 0, 1)), -EACCES);
	call->user.groups[1] = 6;
	assert_status(read_status(&file), -EACCES);

	call->user.groups[1] = STAFF;
	assert_ok(read_status(&file));
	shell("chmod 600 data/f");
	assert_int_equal(rights_to(&file), 0);
	assert_status(read_status(&file), -EACCES);
	shell("chmod 601 data/f");
	rig_pass_time(SECOND);
	become(BOB, BOB);
	assert_ok(read_status(&file));
}

static void an_owner_may_use_but_not_open_a_file_without_permissions(void **state __rte_unused)
{
	become(ALICE, ALICE);
	struct fs_handle file = make(&rig.root, "f", S_IFREG, 0);

	assert_ok(write_bytes(&file, 0, "mine", 4, FS_FILE_SYNC));
	assert_ok(set_attributes(&file, (struct fs_set){ FS_SET_SIZE, .size = 2 }));
	assert_string_equal(text_of(&file), "mi");
	assert_int_equal(rights_to(&file), 0);
	assert_status(finish(fs_hold(call, &file, FS_MAY_READ)), -EACCES);
	assert_ok(finish(fs_hold(call, &file, FS_MAY_WRITE | FS_OR_OWNER)));
	fs_release(call->hold);
	assert_status(set_attributes(&file, (struct fs_set){ FS_SET_UID, .uid = BOB }), -EPERM);
}

static bool refuse_attributes(struct fs_listing *listing, const struct fs_entry *entry)
{
	assert_true(entry->status == -EACCES && !entry->handle && !entry->attr);
	listing->expected++;
	return true;
}

static void folders_need_their_permissions(void **state __rte_unused)
{
	struct fs_listing listing = { .with_handles = true, .emit = refuse_attributes };
	struct fs_new file = { .type = S_IFREG }, device = { S_IFBLK, .device_major = 8 };

	shell("mkdir -p data/closed/open && chmod 744 data/closed && touch data/f && chmod +t "
	      "data");
	struct fs_handle closed = find("closed");

	become(ALICE, ALICE);
	assert_status(look_up(&closed, "open"), -EACCES);
	assert_status(mount_folder("data/closed/open"), -EACCES);
	assert_ok(finish(fs_readdir(call, &closed, &listing)));
	assert_int_equal(listing.expected, 1);
	assert_status(finish(fs_create(call, &closed, name_of("new"), &file)), -EACCES);
	assert_status(finish(fs_create(call, &rig.root, name_of("disk"), &device)), -EPERM);
	assert_status(finish(fs_remove(call, &rig.root, name_of("f"), FS_REMOVE_FILE)), -EPERM);
	shell("chmod 700 data/closed");
	assert_status(finish(fs_readdir(call, &closed, &listing)), -EACCES);
}

static void an_acl_takes_effect_at_once(void **state __rte_unused)
{
	static struct fs_acl acl;
	struct fs_handle file = make(&rig.root, "f", S_IFREG, 0660);

	assert_ok(finish(fs_getacl(call, &file, &acl, NULL)));
	assert_true(acl.count == 3 && acl.entries[1].rights == 6);
	acl.entries[acl.count++] = (struct fs_acl_entry){ ACL_MASK, 6, 0 };
	acl.entries[acl.count++] = (struct fs_acl_entry){ ACL_USER, 4, BOB };
	for (int round = 0; round < 2; round++) {
		become(BOB, BOB);
		assert_status(read_status(&file), round ? 0 : -EACCES);
		assert_status(finish(fs_setacl(call, &file, &acl, NULL)), -EPERM);
		become(0, 0);
		assert_ok(finish(fs_setacl(call, &file, &acl, NULL)));
		acl.entries[4].id = ALICE;
	}
	assert_ok(finish(fs_getacl(call, &file, &acl, NULL)));
	assert_true(acl.count == 5 && acl.entries[1].id == ALICE);
	become(BOB, BOB);
	assert_status(read_status(&file), -EACCES);
}

static void root_and_others_are_squashed(void **state __rte_unused)
{
	shell("echo x >data/secret && chmod 660 data/secret");
	rig_restart("data *(rw)");
	struct fs_handle secret = find("secret");

	assert_status(read_status(&secret), -EACCES);
	call->user = (struct fs_user){ ALICE, ALICE, 1, { 0 } };
	assert_status(read_status(&secret), -EACCES);
	become(0, 0);
	make_file("by-root");
	assert_true(call->attr.uid == SQUASHED && call->attr.gid == SQUASHED);
	assert_status(set_attributes(&call->handle, (struct fs_set){ .which = FS_SET_UID }),
		      -EPERM);

	rig_restart("data *(rw,all_squash,anonuid=77,anongid=78)");
	become(ALICE, ALICE);
	make_file("by-alice");
	assert_true(call->attr.uid == 77 && call->attr.gid == 78);
	rig_restart(OPEN_EXPORT);
	become(FS_ANONYMOUS, FS_ANONYMOUS);
	assert_status(read_status(&secret), -EACCES);
}

static void assert_nothing_changes(const struct fs_handle *dir)
{
	struct fs_name f = name_of("f"), g = name_of("g");

	assert_ok(look_up(dir, "f"));
	struct fs_handle file = call->handle;

	assert_int_equal(rights_to(&file), FS_MAY_READ);
	call->granted = FS_MAY_WRITE;
	assert_status(write_text(&file, 0, "x"), -EROFS);
	call->granted = 0;
	assert_status(set_attributes(&file, (struct fs_set){ .which = FS_SET_MODE }), -EROFS);
	assert_status(finish(fs_create(call, dir, g, &(struct fs_new){ .type = S_IFDIR })), -EROFS);
	assert_status(finish(fs_remove(call, dir, f, FS_REMOVE_ANY)), -EROFS);
	assert_status(finish(fs_rename(call, dir, f, dir, g)), -EROFS);
	assert_status(finish(fs_link(call, &file, dir, g)), -EROFS);
	assert_status(finish(fs_allocate(call, &file, 0, 1)), -EROFS);
	assert_status(finish(fs_copy(call, &file, &file, &(struct fs_span){ 0 })), -EROFS);
	assert_status(finish(fs_setxattr(call, &file, g, "", 0, 0)), -EROFS);
	assert_status(finish(fs_hold(call, &file, FS_MAY_WRITE)), -EROFS);
}

static void read_only_exports_and_mounts_share_a_writable_ones_cache(void **state __rte_unused)
{
	shell("touch data/f && mkdir ro-export ro-mount && mount --bind data ro-export && "
	      "mount --bind -o ro data ro-mount");
	rig_restart(OPEN_EXPORT "\nro-export *(ro,no_root_squash)\nro-mount *(rw,no_root_squash)");
	for (size_t i = 2; i > 0; i--)
		assert_nothing_changes(&exports_current()->folders[i].root);

	struct fs_handle writable = find("f");

	assert_ok(write_text(&writable, 0, "shared"));
	assert_ok(look_up(&exports_current()->folders[1].root, "f"));
	struct fs_handle readable = call->handle;

	assert_string_equal(text_of(&readable), "shared");
	assert_status(finish(fs_link(call, &readable, &rig.root, name_of("g"))), -EXDEV);
	assert_ok(finish(fs_commit(call, &readable)));
	assert_string_equal(local_text("data/f"), "shared");
}

static void set_id_bits_clear_as_on_a_local_write(void **state __rte_unused)
{
	struct fs_handle file = make(&rig.root, "f", S_IFREG, 06777);

	assert_ok(write_bytes(&file, 0, "root", 4, FS_FILE_SYNC));
	assert_int_equal(stat_local("data/f").st_mode & ALLPERMS, 06777);
	become(ALICE, ALICE);
	assert_ok(write_text(&file, 0, "user"));
	assert_int_equal(call->attr.mode & ALLPERMS, 0777);
	assert_int_equal(stat_local("data/f").st_mode & ALLPERMS, 0777);

	/* A write that is still allowed by what we remember of the file. */
	assert_ok(write_text(&file, 0, "once"));
	shell("chmod 4777 data/f");
	assert_ok(write_bytes(&file, 0, "more", 4, FS_FILE_SYNC));
	assert_int_equal(stat_local("data/f").st_mode & ALLPERMS, 0777);
	shell("chmod 4777 data/f");
	assert_ok(set_attributes(&file, (struct fs_set){ FS_SET_SIZE, .size = 1 }));
	assert_int_equal(call->attr.mode & ALLPERMS, 0777);
}

int test_access(void)
{
	const struct CMUnitTest tests[] = {
		ON_DISK(no_altered_handle_is_accepted),
		ON_DISK(a_stranger_gets_no_pages_for_a_write),
		ON_BOTH(handles_go_stale_with_their_file_export_or_key),
		ON_BOTH(no_name_leads_out_of_the_export),
		ON_DISK(a_symlink_swapped_in_during_a_lookup_is_not_followed),
		ON_BOTH(a_folder_moved_out_of_the_export_is_stale),
		ON_BOTH(users_who_share_cached_pages_get_only_their_own_rights),
		ON_DISK(an_owner_may_use_but_not_open_a_file_without_permissions),
		ON_BOTH(folders_need_their_permissions),
		ON_DISK(an_acl_takes_effect_at_once),
		ON_DISK(root_and_others_are_squashed),
		ON_BOTH(read_only_exports_and_mounts_share_a_writable_ones_cache),
		ON_BOTH(set_id_bits_clear_as_on_a_local_write),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
