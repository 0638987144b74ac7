#include <search.h>
#include <stdlib.h>

#include "dataplane/log.h"
#include "nfs-offload/fs/export_syntax.h"

/* A node of a tsearch tree. It holds an index, because the arrays move as they grow. */
struct key {
	const char *name;
	size_t index;
};

static int compare_paths(const void *a, const void *b)
{
	return strcmp(((const struct key *)a)->name, ((const struct key *)b)->name);
}

static int compare_clients(const void *a, const void *b)
{
	return strcasecmp(((const struct key *)a)->name, ((const struct key *)b)->name);
}

static bool add_key(void **tree, struct key new, int (*compare)(const void *, const void *))
{
	struct key *key = malloc(sizeof(*key));

	if (key)
		*key = new;
	if (key && tsearch(key, tree, compare))
		return true;
	free(key);
	return false;
}

static int out_of_memory(void)
{
	return error_set("no memory for the exports");
}

/* Makes room for one more of `count` elements, doubling so that long lists stay linear. */
static void *grown(void *array, size_t count, size_t size)
{
	return count & (count - 1) ? array : reallocarray(array, count ? 2 * count : 1, size);
}

struct export_entry *export_entry_find(const struct export_entries *entries, const char *path)
{
	struct key **key = tfind(&(struct key){ .name = path }, &entries->by_path, compare_paths);

	return key ? &entries->at[(*key)->index] : NULL;
}

struct export_entry *export_entry_add(struct export_entries *entries, const char *path,
				      const char *origin)
{
	struct export_entry entry = { .path = strdup(path), .origin = strdup(origin) };
	struct export_entry *all = grown(entries->at, entries->count, sizeof(entry));

	entries->at = all ?: entries->at;
	if (all && entry.path && entry.origin &&
	    add_key(&entries->by_path, (struct key){ entry.path, entries->count }, compare_paths)) {
		all[entries->count] = entry;
		return &all[entries->count++];
	}
	free(entry.path);
	free(entry.origin);
	out_of_memory();
	return NULL;
}

const struct export_rule *export_entry_find_rule(const struct export_entry *entry,
						 const char *client)
{
	struct key **key =
		tfind(&(struct key){ .name = client }, &entry->by_client, compare_clients);

	return key ? &entry->rules[(*key)->index] : NULL;
}

int export_entry_add_rule(struct export_entry *entry, const struct export_rule *rule)
{
	struct export_rule *rules = grown(entry->rules, entry->rule_count, sizeof(*rule));

	if (!rules)
		return out_of_memory();
	entry->rules = rules;

	struct export_rule *copy = &rules[entry->rule_count++];

	*copy = *rule;
	copy->client = strdup(rule->client);
	copy->subnets = calloc(rule->subnet_count + 1, sizeof(*rule->subnets));
	if (!copy->client || !copy->subnets ||
	    !add_key(&entry->by_client, (struct key){ copy->client, copy - rules },
		     compare_clients))
		return out_of_memory();
	for (size_t i = 0; i < rule->subnet_count; i++)
		copy->subnets[i] = rule->subnets[i];
	return 0;
}

void export_rules_free(struct export_rule *rules, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		free(rules[i].client);
		free(rules[i].subnets);
	}
	free(rules);
}

void export_entries_free(struct export_entries *entries)
{
	for (size_t i = 0; i < entries->count; i++) {
		struct export_entry *entry = &entries->at[i];

		export_rules_free(entry->rules, entry->rule_count);
		tdestroy(entry->by_client, free);
		free(entry->path);
		free(entry->origin);
		free(entry->fsid);
		free(entry->mount_point);
	}
	tdestroy(entries->by_path, free);
	free(entries->at);
	*entries = (struct export_entries){ 0 };
}

bool path_tidy(char *path)
{
	size_t path_length = strlen(path);
	char *end = path;

	if (strstr(path, "/../") ||
	    (path_length >= 3 && strcmp(&path[path_length - 3], "/..") == 0))
		return false;
	for (const char *at = path; *(at += strspn(at, "/"));) {
		size_t length = strcspn(at, "/");

		if (length > 1 || *at != '.') {
			memmove(end + 1, at, length);
			*end = '/';
			end += length + 1;
		}
		at += length;
	}
	end[end == path] = '\0';
	return true;
}

const char *path_beneath(const char *path, const char *top)
{
	size_t length = top[1] ? strlen(top) : 0;

	if (strncmp(path, top, length) != 0 || (path[length] && path[length] != '/'))
		return NULL;
	return &path[length + (path[length] == '/')];
}
