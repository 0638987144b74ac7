#include "nfs-offload/fs/export_load.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <mntent.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "dataplane/log.h"
#include "nfs-offload/fs/export_syntax.h"
#include "nfs-offload/fs/signing.h"

#define EXPORTS_FILE_MAX (16 * MIB)
#define ZFS_SUPER_MAGIC 0x2fc12fc1

static int parse_file(struct export_entries *entries, const char *path)
{
	FILE *file = fopen(path, "re");
	char *text = file ? malloc(EXPORTS_FILE_MAX + 1) : NULL;
	size_t length = text ? fread(text, 1, EXPORTS_FILE_MAX + 1, file) : 0;
	int status;

	if (!text || ferror(file))
		status = error_set("cannot read the exports in %s: %m", path);
	else if (length > EXPORTS_FILE_MAX)
		status = error_set("%s is larger than %d MiB", path, (int)(EXPORTS_FILE_MAX / MIB));
	else
		status = exports_parse(entries, text, length, path);
	free(text);
	if (file)
		fclose(file);
	return status;
}

static int is_exports_file(const struct dirent *entry)
{
	return fnmatch("*.exports", entry->d_name, FNM_PERIOD) == 0;
}

static int parse_folder(struct export_entries *entries, const char *file)
{
	char path[PATH_MAX + NAME_MAX + sizeof(".d/")];
	struct dirent **names;

	snprintf(path, sizeof(path), "%s.d", file);
	int count = scandir(path, &names, is_exports_file, versionsort), status = 0;

	if (count < 0)
		return errno == ENOENT || errno == ENOTDIR ? 0
							   : error_set("cannot list %s: %m", path);
	for (int i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "%s.d/%s", file, names[i]->d_name);
		status = status ?: parse_file(entries, path);
		free(names[i]);
	}
	free(names);
	return status;
}

static int parse_sources(struct export_entries *entries, const struct export_sources *sources)
{
	for (size_t i = 0; i < sources->line_count; i++) {
		const char *line = sources->lines[i];

		if (!line[strspn(line, " \t\r\n")])
			return error_set("--export needs a folder");
		if (exports_parse(entries, line, strlen(line), NULL))
			return -1;
	}
	if (!sources->file)
		return 0;
	return parse_file(entries, sources->file) ?: parse_folder(entries, sources->file);
}

/* Returns 0, or what `getaddrinfo` did. */
static int resolve_host(struct export_rule *rule)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	int status = getaddrinfo(rule->client, NULL, &hints, &found);

	if (status)
		return status;
	for (const struct addrinfo *address = found; address; address = address->ai_next) {
		struct cidr *subnets =
			reallocarray(rule->subnets, rule->subnet_count + 1, sizeof(*subnets));
		struct endpoint endpoint;

		rule->subnets = subnets ?: rule->subnets;
		if (!subnets)
			status = EAI_MEMORY;
		else if (endpoint_from_sockaddr(&endpoint, address->ai_addr))
			subnets[rule->subnet_count++] = (struct cidr){ endpoint.ip, 128 };
	}
	freeaddrinfo(found);
	return status;
}

static int resolve_hosts(struct export_entry *entry)
{
	bool has_wider_rule = false;

	for (size_t i = 0; i < entry->rule_count; i++)
		has_wider_rule |= entry->rules[i].kind != CLIENT_HOST;
	for (struct export_rule *rule = entry->rules; rule < entry->rules + entry->rule_count;
	     rule++) {
		int status =
			rule->kind == CLIENT_HOST && !rule->subnet_count ? resolve_host(rule) : 0;

		/* The host might otherwise get more from the wider rule than its own allows. */
		if (status && has_wider_rule)
			return error_set("%s: cannot resolve '%s': %s", entry->origin, rule->client,
					 gai_strerror(status));
		if (status)
			log_event("%s: cannot resolve '%s', which gets no access: %s",
				  entry->origin, rule->client, gai_strerror(status));
	}
	return 0;
}

/* Rules of one kind keep the order in which they were written. */
static struct export_rule *by_precedence(const struct export_entry *entry)
{
	struct export_rule *rules = calloc(entry->rule_count + 1, sizeof(*rules)), *next = rules;

	for (enum client_kind kind = 0; rules && kind <= CLIENT_ANY; kind++)
		for (size_t i = 0; i < entry->rule_count; i++)
			if (entry->rules[i].kind == kind)
				*next++ = entry->rules[i];
	return rules;
}

static uint64_t export_id(const struct export_entry *entry, const struct statfs *volume,
			  const struct kernel_handle *root)
{
	uint8_t volume_id[VOLUME_ID_BYTES] = { 0 };

	/* XFS gives the device number, which can change at a reboot. */
	if (!entry->fsid && volume->f_type != XFS_SUPER_MAGIC)
		memcpy(volume_id, &volume->f_fsid, sizeof(volume_id));
	return handle_export_id(entry->path, entry->fsid ?: "", volume_id, root);
}

static bool is_local(const struct statfs *volume)
{
	switch (volume->f_type) {
	case BTRFS_SUPER_MAGIC:
	case EXT4_SUPER_MAGIC:
	case F2FS_SUPER_MAGIC:
	case TMPFS_MAGIC:
	case XFS_SUPER_MAGIC:
	case ZFS_SUPER_MAGIC:
		return true;
	default:
		return false;
	}
}

static int open_folder(struct export_folder *folder, const struct export_entry *entry)
{
	struct kernel_handle root;
	struct statfs volume;
	struct stat stat;

	folder->fd = open(entry->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder->fd < 0 || fstat(folder->fd, &stat) || fstatfs(folder->fd, &volume) ||
	    !(folder->real_path = realpath(entry->path, NULL)) ||
	    !(folder->path = strdup(entry->path)))
		return error_set("%s: cannot export %s: %m; name a folder that exists",
				 entry->origin, entry->path);
	int fd = kernel_handle_at(folder->fd, "", &root, &folder->mount_id)
			 ?: kernel_handle_open(folder->fd, &root);

	if (fd == -EPERM)
		return error_set("%s: cannot export %s: opening files by handle is not permitted; "
				 "grant CAP_DAC_READ_SEARCH outside any user namespace",
				 entry->origin, entry->path);
	if (fd < 0)
		return error_set(
			"%s: cannot export %s: its file system has no usable file handles; "
			"use one such as ext4, XFS, btrfs or tmpfs",
			entry->origin, entry->path);
	close(fd);
	folder->id = export_id(entry, &volume, &root);
	folder->device = stat.st_dev;
	folder->root_inode = stat.st_ino;
	folder->is_v4_root = entry->is_v4_root;
	folder->is_volatile = volume.f_type == TMPFS_MAGIC;
	folder->is_local = is_local(&volume);
	handle_sign(&folder->root, folder->id, &root);
	return 0;
}

static void close_folder(struct export_folder *folder)
{
	if (folder->fd >= 0)
		close(folder->fd);
	export_rules_free(folder->rules, folder->rule_count);
	free(folder->path);
	free(folder->real_path);
}

/* Takes the entry's rules. */
static int add_folder(struct export_table *table, struct export_entry *entry)
{
	struct export_folder folder = { .fd = -1 };

	if (open_folder(&folder, entry) || !(folder.rules = by_precedence(entry))) {
		int status = folder.id ? error_set("no memory for the exports") : -1;

		close_folder(&folder);
		return status;
	}
	folder.rule_count = entry->rule_count;
	entry->rule_count = 0;
	table->folders[table->count++] = folder;
	return 0;
}

static bool is_mount_point(const char *path)
{
	struct statx status;

	return statx(AT_FDCWD, path, 0, 0, &status) == 0 &&
	       status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static bool is_available(const struct export_entry *entry)
{
	return !entry->mount_point ||
	       is_mount_point(*entry->mount_point ? entry->mount_point : entry->path);
}

static int add_crossed_mount(struct export_entries *entries, size_t parent, const char *rest)
{
	const char *top = entries->at[parent].path;
	char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", top[1] ? top : "", rest);
	if (export_entry_find(entries, path))
		return 0;
	struct export_entry *entry = export_entry_add(entries, path, entries->at[parent].origin);

	for (size_t i = 0; entry && i < entries->at[parent].rule_count; i++) {
		struct export_rule *rule = &entries->at[parent].rules[i];

		if (rule->options.cross_mounts && export_entry_add_rule(entry, rule))
			return -1;
	}
	return entry ? 0 : -1;
}

static bool crosses_mounts(const struct export_entry *entry)
{
	for (size_t i = 0; i < entry->rule_count; i++)
		if (entry->rules[i].options.cross_mounts)
			return is_available(entry);
	return false;
}

/* Whether `mount` lies beneath entry `parent` with none of the first `named` entries in between. */
static bool belongs_to(const struct export_entries *entries, size_t named, size_t parent,
		       const char *rest)
{
	const char *top = entries->at[parent].path;

	for (size_t i = 0; i < named; i++) {
		const char *between = path_beneath(entries->at[i].path, top);

		if (between && *between && strncmp(rest, between, strlen(between)) == 0 &&
		    rest[strlen(between)] == '/')
			return false;
	}
	return true;
}

static int add_crossed_mounts(struct export_entries *entries, size_t named, size_t parent)
{
	char top[PATH_MAX], strings[4 * PATH_MAX];
	struct mntent mount;
	int status = 0;

	if (!crosses_mounts(&entries->at[parent]) || !realpath(entries->at[parent].path, top))
		return 0;
	FILE *mounts = setmntent("/proc/self/mounts", "re");

	if (!mounts)
		return error_set("cannot read /proc/self/mounts: %m");
	while (status == 0 && getmntent_r(mounts, &mount, strings, sizeof(strings))) {
		const char *rest = path_beneath(mount.mnt_dir, top);

		if (rest && *rest && belongs_to(entries, named, parent, rest))
			status = add_crossed_mount(entries, parent, rest);
	}
	endmntent(mounts);
	return status;
}

static int add_folders(struct export_table *table, struct export_entries *entries)
{
	const struct export_entry *v4_root = NULL;
	size_t named = entries->count;

	for (size_t i = 0; i < named; i++)
		if (resolve_hosts(&entries->at[i]) || add_crossed_mounts(entries, named, i))
			return -1;
	table->folders = calloc(entries->count + 1, sizeof(*table->folders));
	table->by_id = calloc(entries->count + 1, sizeof(void *));
	if (!table->folders || !table->by_id)
		return error_set("no memory for the exports");
	for (size_t i = 0; i < entries->count; i++) {
		struct export_entry *entry = &entries->at[i];

		if (entry->is_v4_root && v4_root)
			return error_set("%s: both %s and %s have fsid=0; keep one", entry->origin,
					 v4_root->path, entry->path);
		v4_root = entry->is_v4_root ? entry : v4_root;
		if (!is_available(entry))
			log_event("%s: %s is not exported, because its mountpoint is not mounted",
				  entry->origin, entry->path);
		/* A mount that nobody named, such as /proc, need not be exportable. */
		else if (add_folder(table, entry) && i < named)
			return -1;
	}
	return 0;
}

static int compare_paths(const void *a, const void *b)
{
	return strcmp(((const struct export_folder *)a)->path,
		      ((const struct export_folder *)b)->path);
}

static int compare_ids(const void *a, const void *b)
{
	uint64_t first = (*(struct export_folder *const *)a)->id;
	uint64_t second = (*(struct export_folder *const *)b)->id;

	return (first > second) - (first < second);
}

/* As text, but with the slash before every other character, so that children follow parents. */
static int compare_real_paths(const void *a, const void *b)
{
	const char *first = (*(struct export_folder *const *)a)->real_path;
	const char *second = (*(struct export_folder *const *)b)->real_path;

	while (*first && *first == *second) {
		first++;
		second++;
	}
	return (*first == '/' ? 1 : 2 * (uint8_t)*first) -
	       (*second == '/' ? 1 : 2 * (uint8_t)*second);
}

static void index_folders(struct export_table *table)
{
	qsort(table->folders, table->count, sizeof(*table->folders), compare_paths);
	for (size_t i = 0; i < table->count; i++)
		table->by_id[i] = &table->folders[i];
	qsort(table->by_id, table->count, sizeof(void *), compare_real_paths);
	for (size_t i = 1; i < table->count; i++)
		table->by_id[i - 1]->has_nested =
			path_beneath(table->by_id[i]->real_path, table->by_id[i - 1]->real_path);
	qsort(table->by_id, table->count, sizeof(void *), compare_ids);
}

struct export_table *export_table_load(const struct export_sources *sources)
{
	struct export_table *table = calloc(1, sizeof(*table));
	struct export_entries entries = { 0 };

	if (!table) {
		error_set("no memory for the exports");
		return NULL;
	}
	int status = parse_sources(&entries, sources) ?: add_folders(table, &entries);

	export_entries_free(&entries);
	if (status) {
		export_table_free(table);
		return NULL;
	}
	index_folders(table);
	table->references = 1;
	return table;
}

void export_table_free(struct export_table *table)
{
	for (size_t i = 0; i < table->count; i++)
		close_folder(&table->folders[i]);
	free(table->folders);
	free(table->by_id);
	free(table);
}
