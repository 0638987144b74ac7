/* The exported folders, and who may use them. */
#pragma once

#include "dataplane/address.h"
#include "nfs-offload/fs/handle.h"

enum client_kind {
	/* In order of precedence, as in exports(5). */
	CLIENT_HOST,
	CLIENT_NETWORK,
	/* The subnets of our own ports: what a bare DIR is exported to. */
	CLIENT_NEIGHBOUR,
	CLIENT_WILDCARD,
	CLIENT_NETGROUP,
	CLIENT_ANY,
};

struct export_options {
	bool read_only;
	bool root_squash;
	bool all_squash;
	/* TCP and UDP calls must come from a port below 1024. */
	bool secure;
	/* File systems mounted beneath the folder are exported with it. */
	bool cross_mounts;
	uint32_t anonymous_uid, anonymous_gid;
};

/* One CLIENT(OPTIONS). */
struct export_rule {
	/* As written, without the options; "*" for anyone and empty for CLIENT_NEIGHBOUR. */
	char *client;
	enum client_kind kind;
	struct export_options options;
	/* Of a host or a network. */
	struct cidr *subnets;
	size_t subnet_count;
};

struct export_folder {
	/* Absolute, with no "." or ".." and no slash at the end, except for "/". */
	char *path;
	/* Never 0. Survives restarts, and is the `fsid` in its files' attributes. */
	uint64_t id;
	struct fs_handle root;
	/* fsid=0: version 4 starts here. At most one export has it. */
	bool is_v4_root;
	/* It lives in memory, so nothing in it survives a reboot. */
	bool is_volatile;
	/* In order of precedence. */
	struct export_rule *rules;
	size_t rule_count;

	/* The rest is private to fs/. */
	char *real_path;
	int fd;
	uint64_t device, root_inode;
	int mount_id;
	/* Looking at a file that is open, or at a cached name, cannot block. */
	bool is_local;
	/* Another export lies beneath it. */
	bool has_nested;
};

struct export_table {
	/* Grows with every reload. */
	uint64_t generation;
	/* Sorted by path. */
	struct export_folder *folders;
	size_t count;

	/* The rest is private to fs/. */
	struct export_folder **by_id;
	_Atomic unsigned int references;
};

/* Where exports come from. */
struct export_sources {
	/* Values of --export. */
	const char *const *lines;
	size_t line_count;
	/* --exports, or NULL. The *.exports files in FILE.d are read after it. */
	const char *file;
};

/* The control core or a poll core. Valid until the end of this turn; never NULL while fs runs. */
const struct export_table *exports_current(void);

/*
 * Whether `ip` may see `folder` in a listing, such as the version 4 pseudo file system. It never
 * asks the DNS, and says yes where it would have to: the operations have the last word.
 */
bool export_visible_to(const struct export_folder *folder, const struct in6_addr *ip);
/* Whether any export in force is visible to `ip`. */
bool exports_may_admit(const struct in6_addr *ip);

/* Control core: the ports' subnets, for bare folders. Call it whenever they change. */
void exports_set_neighbours(const struct cidr *subnets, size_t count);

/*
 * Control core. Reads the sources again on a worker and calls `done` with NULL, or with the reason
 * why nothing changed. A client that is no longer listed loses access at once.
 */
void exports_reload(void (*done)(void *context, const char *error), void *context);
