#include "nfs-offload/fs/export_syntax.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "dataplane/log.h"
#include "nfs-offload/fs/export_option.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

/* Every call from a new client is matched against each of them. */
enum { RULES_MAX = 16384 };

struct reader {
	const char *next, *end;
	const char *file;
	unsigned int line;
	char word[PATH_MAX];
};

/* The length of the line break at `at`: LF, CRLF or CR. */
static size_t line_break(const struct reader *reader, const char *at)
{
	if (at == reader->end || (*at != '\r' && *at != '\n'))
		return 0;
	return at[0] == '\r' && at + 1 < reader->end && at[1] == '\n' ? 2 : 1;
}

static bool at_line_end(const struct reader *reader)
{
	return reader->next == reader->end || line_break(reader, reader->next);
}

static bool is_blank(char character)
{
	return character == ' ' || character == '\t';
}

/* Skips a backslash that ends a line, even with blanks after it. */
static bool skip_continuation(struct reader *reader)
{
	const char *at = reader->next;

	if (*at++ != '\\')
		return false;
	while (at < reader->end && is_blank(*at))
		at++;
	if (at < reader->end && !line_break(reader, at))
		return false;
	reader->next = at + line_break(reader, at);
	reader->line++;
	return true;
}

static void skip_blanks_and_comment(struct reader *reader)
{
	while (!at_line_end(reader)) {
		if (is_blank(*reader->next))
			reader->next++;
		else if (!skip_continuation(reader))
			break;
	}
	if (!at_line_end(reader) && *reader->next == '#')
		while (!at_line_end(reader))
			reader->next++;
}

/* Takes one character, or three octal digits after a backslash. */
static char take_character(struct reader *reader)
{
	const char *at = reader->next++;

	if (reader->end - at < 4 || at[0] != '\\' || at[1] < '0' || at[1] > '3' || at[2] < '0' ||
	    at[2] > '7' || at[3] < '0' || at[3] > '7')
		return *at;
	reader->next += 3;
	return (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
}

static bool looks_at(const struct reader *reader, const char *text)
{
	return (size_t)(reader->end - reader->next) >= strlen(text) &&
	       memcmp(reader->next, text, strlen(text)) == 0;
}

/* Habits of web pages and shells, whose other errors would not show the cause. */
static int refuse_false_blank(const struct reader *reader)
{
	if (looks_at(reader, NO_BREAK_SPACE))
		return error_set("there is a no-break space here; type a plain one");
	if (looks_at(reader, "\\ "))
		return error_set("a backslash does not escape a space; use double quotes or \\040");
	return 0;
}

/* Reads the line's next word. Returns 1, 0 at the end of the line, or -1 with an error. */
static int read_word(struct reader *reader, bool is_path)
{
	bool quoted = false, in_options = false;
	size_t length = 0;

	skip_blanks_and_comment(reader);
	if (at_line_end(reader))
		return 0;
	while (!at_line_end(reader) && (quoted || in_options || !is_blank(*reader->next))) {
		if (skip_continuation(reader)) {
			if (quoted || in_options)
				continue;
			break;
		}
		if (*reader->next == '"') {
			quoted = !quoted;
			reader->next++;
			continue;
		}
		if (!quoted && refuse_false_blank(reader))
			return -1;
		if (!is_path && looks_at(reader, "#") && length > 0 &&
		    reader->word[length - 1] == ')')
			break;

		char character = take_character(reader);

		if (character == '\0')
			return error_set("there is a NUL here; save the file as UTF-8");
		if (length == sizeof(reader->word) - 1)
			return error_set("a word is longer than %zu bytes", length);
		if (!is_path && (character == '(' || character == ')'))
			in_options = character == '(';
		reader->word[length++] = character;
	}
	reader->word[length] = '\0';
	if (quoted || in_options)
		return error_set("a %s is not closed", quoted ? "quote" : "parenthesis");
	return 1;
}

static bool same_options(const struct export_options *a, const struct export_options *b)
{
	return a->read_only == b->read_only && a->root_squash == b->root_squash &&
	       a->all_squash == b->all_squash && a->secure == b->secure &&
	       a->cross_mounts == b->cross_mounts && a->anonymous_uid == b->anonymous_uid &&
	       a->anonymous_gid == b->anonymous_gid;
}

static int add_rule(struct export_entry *entry, const struct export_rule *rule)
{
	const struct export_rule *earlier = export_entry_find_rule(entry, rule->client);

	if (earlier && same_options(&earlier->options, &rule->options))
		return 0;
	if (earlier)
		return error_set("%s is exported to '%s' twice, with different options",
				 entry->path, rule->client);
	if (entry->rule_count == RULES_MAX)
		return error_set("%s has more than %d clients; list networks instead", entry->path,
				 RULES_MAX);
	return export_entry_add_rule(entry, rule);
}

static int parse_rule(char *word, struct export_options defaults, struct export_entry *entry)
{
	char anyone[] = "*";
	char *list = strchr(word, '(');
	struct cidr subnet;
	struct export_rule rule = { .client = word, .options = defaults, .subnets = &subnet };

	if (list) {
		char *close = strchrnul(list, ')');

		if (!*close || close[1])
			return error_set(
				"'%s' goes on after its options; put spaces between clients", word);
		*list = *close = '\0';
		rule.client = list == word ? anyone : word;
	}
	if (export_parse_client(&rule) ||
	    (list && export_parse_options(list + 1, &rule.options, entry)))
		return -1;
	return add_rule(entry, &rule);
}

static void warn_of_no_client(const struct reader *reader, const struct export_entry *entry)
{
	log_event("%s:%u: every host may use %s, since no client is named",
		  reader->file ?: "--export", reader->line, entry->path);
}

static int add_implied_rule(const struct reader *reader, struct export_entry *entry,
			    struct export_options options)
{
	char anyone[] = "*", nobody[] = "";

	if (reader->file)
		warn_of_no_client(reader, entry);
	return add_rule(entry,
			&(struct export_rule){ .client = reader->file ? anyone : nobody,
					       .kind = reader->file ? CLIENT_ANY : CLIENT_NEIGHBOUR,
					       .options = options });
}

static int parse_rules(struct reader *reader, struct export_entry *entry)
{
	struct export_options defaults = EXPORT_DEFAULTS, implied = EXPORT_DEFAULTS;
	unsigned int first_line = reader->line;
	/* Whether the last client had no options. */
	bool bare = false, has_client = false;
	int status;

	implied.read_only = reader->file;
	while ((status = read_word(reader, false)) > 0) {
		char copy[sizeof(reader->word)];

		if (reader->word[0] == '(' && bare)
			return error_set("the space before '%s' would give those options to every "
					 "host; remove it, or write *%s",
					 reader->word, reader->word);
		if (reader->word[0] == '(')
			warn_of_no_client(reader, entry);
		if (reader->word[0] != '-') {
			has_client = true;
			bare = !strchr(reader->word, '(');
			status = parse_rule(reader->word, defaults, entry);
		} else {
			memcpy(copy, reader->word, sizeof(copy));
			status = export_parse_options(reader->word + 1, &defaults, entry)
					 ?: export_parse_options(copy + 1, &implied, entry);
		}
		if (status)
			return -1;
	}
	if (status || has_client)
		return status;
	/* Such as when its last client was commented out. */
	if (reader->file && reader->line != first_line)
		return error_set("%s goes on to no client, which would open it to every host; name "
				 "one, or comment the folder out too",
				 entry->path);
	return add_implied_rule(reader, entry, implied);
}

static struct export_entry *entry_for_path(struct reader *reader, struct export_entries *entries)
{
	char resolved[PATH_MAX], origin[PATH_MAX + sizeof(":4294967295")] = "--export";
	const char *path = reader->word;

	if (path[0] != '/' && (reader->file || !*path)) {
		error_set(
			"'%s' is not an absolute path; a line begins with a folder, and ends with "
			"a backslash to go on",
			path);
		return NULL;
	}
	if (path[0] != '/' || !path_tidy(reader->word))
		path = realpath(path, resolved);
	if (!path) {
		error_set("cannot export %s: %m", reader->word);
		return NULL;
	}
	if (reader->file)
		snprintf(origin, sizeof(origin), "%s:%u", reader->file, reader->line);
	return export_entry_find(entries, path) ?: export_entry_add(entries, path, origin);
}

static int parse_line(struct reader *reader, struct export_entries *entries)
{
	int status = read_word(reader, true);

	if (status <= 0)
		return status;
	struct export_entry *entry = entry_for_path(reader, entries);

	return entry ? parse_rules(reader, entry) : -1;
}

int exports_parse(struct export_entries *entries, const char *text, size_t length, const char *file)
{
	struct reader reader = { .next = text, .end = text + length, .file = file, .line = 1 };

	if (looks_at(&reader, BYTE_ORDER_MARK))
		reader.next += strlen(BYTE_ORDER_MARK);
	for (; reader.next < reader.end; reader.line++) {
		if (parse_line(&reader, entries) == 0)
			reader.next += line_break(&reader, reader.next);
		else if (file)
			return error_set("%s:%u: %s", file, reader.line, error_text());
		else
			return error_set("--export: %s", error_text());
	}
	return 0;
}
