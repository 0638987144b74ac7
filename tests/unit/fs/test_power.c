/*
 * Power cuts among random changes to files and names. This disk is as forgetful as POSIX allows:
 * of each file and folder it keeps only what it was at its own last sync. Every call to the disk,
 * and every answer, is a crash point.
 */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "nfs-offload/cache/disk.h"
#include "nfs-offload/fs/inode.h"
#include "tests/unit/fs/rig.h"

enum { FOLDERS = 3, NAMES = 4, WORDS = 8192, OPERATIONS = 3000, NODES_MAX = 512 };

/* Operation N writes words that hold N. */
typedef uint16_t word;

struct image {
	uint32_t mode;
	size_t length;
	word words[WORDS];
	struct node *entries[NAMES];
};

struct node {
	/* Kept open, so that no later file gets its inode number. */
	int fd;
	struct stat stat;
	struct fs_handle handle;
	/* Its mode is 0 until the first sync. */
	struct image synced;

	/* What the client was told. The two modes differ while one replaces the other. */
	uint32_t mode, next_mode;
	word written[WORDS];
	/* The oldest operation that each word may show, and whether it must show one. */
	word oldest[WORDS];
	bool promised[WORDS];
};

/* A name, as the client was told and as an operation under way may leave it. */
struct entry {
	struct node *node, *next;
	bool being_made;
};

static struct {
	struct node nodes[NODES_MAX];
	unsigned int node_count, crash_points;
	struct entry entries[FOLDERS * NAMES];
	/* What a rename under way must leave under one of its names. */
	struct node *moving;
	struct {
		const struct node *node;
		uint32_t first, count;
	} writes[OPERATIONS + 1];
} world;

static const char *const names[NAMES] = { "0", "1", "2", "3" };

/* The first nodes are the folders. NULL if there is no such name; "" is `fd` itself. */
static struct node *node_at(int fd, const char *name)
{
	struct node *node = world.nodes;
	struct stat stat;

	if (fstatat(fd, name, &stat, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
		return NULL;
	while (node < &world.nodes[world.node_count] && node->stat.st_ino != stat.st_ino)
		node++;
	if (node < &world.nodes[world.node_count])
		return node;
	assert_in_range(++world.node_count, 1, NODES_MAX);
	node->fd = *name ? openat(fd, name, O_PATH | O_NOFOLLOW) : reopen(fd, O_PATH);
	node->stat = stat;
	return node;
}

static void take_image(const struct node *node, struct image *image)
{
	struct stat stat;

	assert_int_equal(stat_fd(node->fd, &stat), 0);
	image->mode = stat.st_mode;
	if (S_ISREG(stat.st_mode))
		image->length =
			read_local(fd_path(node->fd).text, image->words, sizeof(image->words));
	for (unsigned int i = 0; S_ISDIR(stat.st_mode) && i < NAMES; i++)
		image->entries[i] = node_at(node->fd, names[i]);
}

static void check_image(const struct node *node, const struct image *image)
{
	assert_true(!node->mode || image->mode == node->mode || image->mode == node->next_mode);
	for (uint32_t at = 0; S_ISREG(node->mode) && at < WORDS; at++) {
		word write = at < image->length / sizeof(word) ? image->words[at] : 0;
		bool was_written = write <= OPERATIONS && world.writes[write].node == node &&
				   at - world.writes[write].first < world.writes[write].count;

		if (write ? !was_written || write < node->oldest[at] : node->promised[at])
			fail_msg("word %u is %u, promised %u", at, write, node->oldest[at]);
	}
}

static void check_names(void)
{
	bool has_moving = !world.moving;

	for (unsigned int i = 0; i < RTE_DIM(world.entries); i++) {
		const struct entry *entry = &world.entries[i];
		const struct node *kept = world.nodes[i / NAMES].synced.entries[i % NAMES];

		assert_true(kept == entry->node || kept == entry->next || entry->being_made);
		/* A symlink cannot be synced, so a file system keeps it with its name. */
		assert_true(!kept || kept->synced.mode || S_ISLNK(kept->stat.st_mode));
		has_moving |= kept == world.moving && entry->node != entry->next;
	}
	assert_true(has_moving);
}

static bool has_name(const struct node *node)
{
	for (unsigned int i = 0; i < RTE_DIM(world.entries); i++)
		if (world.entries[i].node == node)
			return true;
	return false;
}

/* Only `changed`, which may be NULL, differs from the last crash point in more than its names. */
static void crash_point(const struct node *changed)
{
	static struct image current;

	check_names();
	if (changed && has_name(changed) && !S_ISLNK(changed->stat.st_mode)) {
		check_image(changed, &changed->synced);
		/* The kernel may have written any of the rest by itself. */
		take_image(changed, &current);
		check_image(changed, &current);
	}
	world.crash_points++;
}

static void forgetful_write(int fd, struct disk_transfer *transfers, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		real_disk.write(fd, &transfers[i], 1);
		crash_point(node_at(fd, ""));
	}
}

static int forgetful_sync(int fd)
{
	struct node *node = node_at(fd, "");

	take_image(node, &node->synced);
	crash_point(node);
	return 0;
}

static const struct fs_handle *folder_of(const struct entry *entry)
{
	return &world.nodes[(entry - world.entries) / NAMES].handle;
}

static const char *text_in(const struct entry *entry)
{
	return names[(entry - world.entries) % NAMES];
}

static void create(struct entry *entry)
{
	static const uint32_t types[] = { S_IFREG, S_IFREG, S_IFREG, S_IFREG, S_IFDIR, S_IFLNK };
	struct fs_new what = { .type = types[random_below(RTE_DIM(types))],
			       .mode = random_below(3),
			       .set = { .which = FS_SET_MODE, .mode = 0777 },
			       .target = name_of("target") };

	entry->being_made = true;
	assert_ok(finish(fs_create(call, folder_of(entry), name_of(text_in(entry)), &what)));
	entry->being_made = false;
	entry->next = node_at(world.nodes[(entry - world.entries) / NAMES].fd, text_in(entry));
	entry->next->handle = call->handle;
	entry->next->mode = entry->next->next_mode = what.type | 0777;
}

static void rename_to(struct entry *entry, struct entry *to)
{
	if (to->node == entry->node ||
	    (to->node && S_ISDIR(to->node->mode) != S_ISDIR(entry->node->mode)))
		return;
	world.moving = to->next = entry->node;
	entry->next = NULL;
	assert_ok(finish(fs_rename(call, folder_of(entry), name_of(text_in(entry)), folder_of(to),
				   name_of(text_in(to)))));
	world.moving = NULL;
}

static void link_to(struct node *node, struct entry *to)
{
	if (to->node || S_ISDIR(node->mode))
		return;
	to->next = node;
	assert_ok(finish(fs_link(call, &node->handle, folder_of(to), name_of(text_in(to)))));
}

static void remove_name(struct entry *entry)
{
	entry->next = NULL;
	assert_ok(
		finish(fs_remove(call, folder_of(entry), name_of(text_in(entry)), FS_REMOVE_ANY)));
}

static void change_mode(struct node *node)
{
	node->next_mode = (node->mode & S_IFMT) | random_below(ACCESSPERMS);
	assert_ok(set_attributes(&node->handle,
				 (struct fs_set){ FS_SET_MODE, .mode = node->next_mode }));
	node->mode = node->next_mode;
}

static void promise(struct node *node, uint32_t first, uint32_t end)
{
	for (uint32_t at = first; at < end; at++) {
		node->oldest[at] = MAX(node->oldest[at], node->written[at]);
		node->promised[at] = node->written[at];
	}
}

static void write_words(struct node *node, word operation)
{
	static word words[WORDS];
	uint32_t first = random_below(WORDS);
	uint32_t count = 1 + random_below(random_below(2) ? 50 : WORDS) % (WORDS - first);

	world.writes[operation] = (typeof(*world.writes)){ node, first, count };
	for (uint32_t i = 0; i < count; i++)
		node->written[first + i] = words[i] = operation;
	assert_ok(write_bytes(&node->handle, first * sizeof(word), words, count * sizeof(word),
			      random_below(4) ? FS_UNSTABLE : FS_DATA_SYNC));
	if (call->stability != FS_UNSTABLE)
		promise(node, first, first + count);
}

/* Truncates, or punches a hole. */
static void erase_words(struct node *node, word operation)
{
	bool punches = random_below(2);
	uint32_t first = random_below(WORDS);
	uint32_t count = punches ? 1 + random_below(WORDS - first) : WORDS - first;

	memset(&node->promised[first], false, count);
	memset(&node->written[first], 0, count * sizeof(word));
	if (punches)
		assert_ok(finish(fs_deallocate(call, &node->handle, first * sizeof(word),
					       count * sizeof(word))));
	else
		assert_ok(set_attributes(
			&node->handle,
			(struct fs_set){ FS_SET_SIZE, .size = first * sizeof(word) }));
	for (uint32_t at = first; at < first + count; at++)
		node->oldest[at] = operation;
}

static void change_data(struct node *node, word operation)
{
	uint64_t dice = random_below(10);

	if (dice < 7) {
		write_words(node, operation);
	} else if (dice < 9) {
		assert_ok(finish(fs_commit(call, &node->handle)));
		promise(node, 0, WORDS);
	} else {
		erase_words(node, operation);
	}
}

static void operate(word operation)
{
	struct entry *entry = &world.entries[random_below(RTE_DIM(world.entries))];
	struct entry *other = &world.entries[random_below(RTE_DIM(world.entries))];
	struct node *node = entry->node;
	uint64_t dice = random_below(20);

	if (!node)
		create(entry);
	else if (dice < 2)
		rename_to(entry, other);
	else if (dice < 4)
		link_to(node, other);
	else if (dice < 5)
		remove_name(entry);
	else if (dice < 6 && !S_ISLNK(node->mode))
		change_mode(node);
	else if (dice < 7)
		rig_pass_time(2 * SECOND);
	else if (S_ISREG(node->mode))
		change_data(node, operation);
	entry->node = entry->next;
	other->node = other->next;
	crash_point(node ?: entry->node);
}

static void nothing_acknowledged_is_lost_at_any_power_cut(void **state __rte_unused)
{
	static const char *const paths[FOLDERS] = { "data", "data/a", "data/b" };
	static struct disk forgetful;

	shell("mkdir data/a data/b");
	for (unsigned int i = 0; i < FOLDERS; i++)
		node_at(AT_FDCWD, paths[i])->handle = i ? find(basename(paths[i])) : rig.root;
	forgetful = (struct disk){ real_disk.read, forgetful_write, forgetful_sync };
	disk = &forgetful;
	for (unsigned int operation = 1; operation <= OPERATIONS; operation++)
		operate(operation);
	assert_ok(rig_stop());
	print_message("%u crash points, %u files\n", world.crash_points, world.node_count);
	assert_true(world.crash_points > OPERATIONS + 1000);
	for (unsigned int i = 0; i < world.node_count; i++)
		close(world.nodes[i].fd);
}

int test_power(void)
{
	const struct CMUnitTest tests[] = {
		ON_DISK(nothing_acknowledged_is_lost_at_any_power_cut),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
