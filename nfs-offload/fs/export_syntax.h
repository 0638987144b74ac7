/* Reads exports(5). It looks at neither the folders nor the DNS. */
#pragma once

#include "nfs-offload/fs/export.h"

/* All that was said about one folder. */
struct export_entry {
	char *path;
	/* "FILE:LINE" or "--export", where it was first named. */
	char *origin;
	/* In the order written. A host that is named has no subnets yet. */
	struct export_rule *rules;
	size_t rule_count;
	/* A tsearch tree of their indices. */
	void *by_client;
	bool is_v4_root;
	/* Any other fsid=, or NULL. */
	char *fsid;
	/* Exported only while this is a mount point; empty for the folder itself. Or NULL. */
	char *mount_point;
};

/* Starts as zeros. */
struct export_entries {
	struct export_entry *at;
	size_t count;
	/* A tsearch tree of indices by path. */
	void *by_path;
};

/*
 * Adds what `text` says. `file` names it in messages, and is NULL for a value of --export, where
 * a folder may be relative and a bare one is for the ports' subnets. Returns 0, or -1 with an
 * error.
 */
int exports_parse(struct export_entries *entries, const char *text, size_t length,
		  const char *file);
void export_entries_free(struct export_entries *entries);

/* The entry for a tidy `path`, or NULL. */
struct export_entry *export_entry_find(const struct export_entries *entries, const char *path);
/* Adds an entry without rules, which may move the others. NULL with an error. */
struct export_entry *export_entry_add(struct export_entries *entries, const char *path,
				      const char *origin);
/* The rule for `client`, in any case of letters, or NULL. */
const struct export_rule *export_entry_find_rule(const struct export_entry *entry,
						 const char *client);
/* Adds a copy of a rule for a new client. Returns 0, or -1 with an error. */
int export_entry_add_rule(struct export_entry *entry, const struct export_rule *rule);
void export_rules_free(struct export_rule *rules, size_t count);

/* Takes repeated slashes, "." and a final slash out of an absolute path. False if it has "..". */
bool path_tidy(char *path);
/* What follows `top` and a slash in `path`: "" if they are equal, and NULL if it is not beneath. */
const char *path_beneath(const char *path, const char *top);
