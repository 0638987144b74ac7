/* A path here is a prefix of some export's, with no slash at its end: the root's is empty. */
#include "nfs-offload/v4/pseudo.h"

#include <errno.h>

#include "dataplane/bytes.h"

/* Its format, and a hash of its path, so that it outlives restarts and reloads. */
enum { HANDLE_BYTES = 1 + sizeof(uint64_t) };
/* Lower cookies are reserved. */
enum { FIRST_COOKIE = 3 };

/* FNV-1a. The paths are the administrator's, so nobody aims for a collision. */
static uint64_t hash_of(struct fs_name path)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	for (uint32_t i = 0; i < path.length; i++)
		hash = (hash ^ (uint8_t)path.bytes[i]) * UINT64_C(0x100000001b3);
	return hash;
}

static struct fs_name path_of(const struct export_folder *export)
{
	return (struct fs_name){ export->path, export->path[1] ? strlen(export->path) : 0 };
}

static bool is_within(struct fs_name path, struct fs_name folder)
{
	return path.length >= folder.length && !memcmp(path.bytes, folder.bytes, folder.length) &&
	       (path.length == folder.length || path.bytes[folder.length] == '/');
}

static struct fs_name parent_of(struct fs_name path)
{
	while (path.bytes[--path.length] != '/')
		;
	return path;
}

/* The first `length` bytes of an export's path, and the name that follows them. */
static struct fs_name one_deeper(const struct export_folder *export, uint32_t length)
{
	return (struct fs_name){ export->path,
				 strchrnul(export->path + length + 1, '/') - export->path };
}

/* The deepest export of this client's that holds `path`, or NULL. */
static const struct export_folder *export_around(const struct in6_addr *client, struct fs_name path)
{
	const struct export_table *table = exports_current();

	for (size_t i = table->count; i-- > 0;)
		if (is_within(path, path_of(&table->folders[i])) &&
		    export_visible_to(&table->folders[i], client))
			return &table->folders[i];
	return NULL;
}

/* For a path that is not beneath an export of this client's. */
static struct fs_handle handle_of(const struct in6_addr *client, struct fs_name path)
{
	const struct export_folder *export = export_around(client, path);
	struct fs_handle handle = { HANDLE_BYTES, { PSEUDO_HANDLE_FORMAT } };

	store_be64(handle.bytes + 1, hash_of(path));
	return export ? export->root : handle;
}

static const struct export_folder *root_export(const struct in6_addr *client)
{
	const struct export_table *table = exports_current();

	for (size_t i = 0; i < table->count; i++)
		if (table->folders[i].is_v4_root && export_visible_to(&table->folders[i], client))
			return &table->folders[i];
	return NULL;
}

static int resolve(const struct in6_addr *client, const struct fs_handle *folder,
		   struct fs_name *path)
{
	const struct export_table *table = exports_current();
	uint64_t hash = load_be64(folder->bytes + 1);

	*path = (struct fs_name){ "", 0 };
	if (folder->length != HANDLE_BYTES)
		return -EBADF;
	if (hash == hash_of(*path))
		return 0;
	for (size_t i = 0; i < table->count; i++) {
		if (!export_visible_to(&table->folders[i], client))
			continue;
		for (*path = path_of(&table->folders[i]); path->length; *path = parent_of(*path))
			if (hash == hash_of(*path))
				return 0;
	}
	return -ESTALE;
}

/* The name by which `folder` leads toward `export`; empty if it does not. */
static struct fs_name step_toward(const struct in6_addr *client, struct fs_name folder,
				  const struct export_folder *export)
{
	struct fs_name path = path_of(export);

	if (path.length == folder.length || !is_within(path, folder) ||
	    !export_visible_to(export, client))
		return (struct fs_name){ "", 0 };
	return (struct fs_name){ path.bytes + folder.length + 1,
				 one_deeper(export, folder.length).length - folder.length - 1 };
}

/* The first export that `name` in `folder` leads to, or NULL. */
static const struct export_folder *first_behind(const struct in6_addr *client,
						struct fs_name folder, struct fs_name name)
{
	const struct export_table *table = exports_current();

	for (size_t i = 0; i < table->count; i++) {
		struct fs_name step = step_toward(client, folder, &table->folders[i]);

		if (step.length == name.length && !memcmp(step.bytes, name.bytes, name.length))
			return &table->folders[i];
	}
	return NULL;
}

struct fs_handle nfs4_root(const struct in6_addr *client)
{
	const struct export_folder *export = root_export(client);

	return export ? export->root : handle_of(client, (struct fs_name){ "", 0 });
}

int nfs4_pseudo_getattr(const struct in6_addr *client, const struct fs_handle *folder,
			struct fs_attr *attr)
{
	const struct export_table *table = exports_current();
	struct fs_name path;
	int result = resolve(client, folder, &path);

	*attr = (struct fs_attr){
		.mode = S_IFDIR | 0555,
		.links = 2,
		.size = PAGE_BYTES,
		/* Small enough for programs with 32-bit inode numbers. */
		.id.inode = hash_of(path) % INT32_MAX + 1,
		.change = table->generation,
	};
	/* The generation starts anew with the daemon, whose exports may differ by then. */
	for (size_t i = 0; i < table->count; i++)
		if (export_visible_to(&table->folders[i], client))
			attr->change += table->folders[i].id;
	return result;
}

int nfs4_pseudo_lookup(const struct in6_addr *client, const struct fs_handle *folder,
		       struct fs_name name, struct fs_handle *found)
{
	struct fs_name path;
	int result = resolve(client, folder, &path);

	if (result < 0)
		return result;

	const struct export_folder *export = first_behind(client, path, name);

	if (!export)
		return name.length > FS_NAME_MAX ? -ENAMETOOLONG : -ENOENT;
	*found = handle_of(client, one_deeper(export, path.length));
	return 0;
}

int nfs4_pseudo_next(const struct in6_addr *client, const struct fs_handle *folder,
		     uint64_t *cookie, struct fs_name *name)
{
	const struct export_table *table = exports_current();
	struct fs_name path;
	int result = resolve(client, folder, &path);

	if (result < 0)
		return result;
	for (uint64_t i = *cookie ? *cookie - FIRST_COOKIE + 1 : 0; i < table->count; i++) {
		*name = step_toward(client, path, &table->folders[i]);
		if (name->length && first_behind(client, path, *name) == &table->folders[i]) {
			*cookie = FIRST_COOKIE + i;
			return 0;
		}
	}
	return -ENOENT;
}

static const struct export_folder *export_of(const struct fs_handle *file)
{
	const struct export_table *table = exports_current();
	uint64_t id = is_pseudo(file) ? 0 : fs_handle_export(file);

	for (size_t i = 0; i < table->count; i++)
		if (table->folders[i].id == id)
			return &table->folders[i];
	return NULL;
}

int nfs4_pseudo_parent(const struct in6_addr *client, const struct fs_handle *folder,
		       struct fs_handle *parent, struct fs_name *path)
{
	const struct export_folder *export = export_of(folder);
	int result = 0;

	if (export)
		*path = path_of(export);
	else
		result = is_pseudo(folder) ? resolve(client, folder, path) : -ESTALE;
	if (result < 0)
		return result;
	if (!path->length || (export && export->is_v4_root))
		return -ENOENT;
	*path = parent_of(*path);
	export = export_around(client, *path);
	if (export && path_of(export).length < path->length)
		parent->length = 0;
	else
		*parent = handle_of(client, *path);
	return 0;
}

struct fs_name nfs4_file_system_path(const struct in6_addr *client, const struct fs_handle *file)
{
	const struct export_folder *export = export_of(file);
	const struct export_folder *root = root_export(client);
	struct fs_name path = export ? path_of(export) : (struct fs_name){ "", 0 };

	if (root && is_within(path, path_of(root))) {
		path.bytes += path_of(root).length;
		path.length -= path_of(root).length;
	}
	return path;
}
