#include "mgmt/cli/show.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "dataplane/log.h"

enum { COLUMNS_MAX = 24, CELL_BYTES = 2 * PATH_MAX, GAP = 2 };

enum unit { PLAIN, NANOSECONDS, BYTES };

struct column {
	char title[64];
	enum unit unit;
	bool numeric;
	/* 0 while it has no value. */
	int width;
};

static struct amount scaled(json_int_t value, double step, const char *const *units)
{
	double shown = (double)value;
	const char *const *unit = units;
	struct amount out;

	for (; shown >= 1000 && unit[1]; unit++)
		shown /= step;
	snprintf(out.text, sizeof(out.text), "%.*f %s", unit != units && shown < 100, shown, *unit);
	return out;
}

struct amount bytes_text(json_int_t bytes)
{
	return scaled(bytes, KIB, (const char *[]){ "B", "KiB", "MiB", "GiB", "TiB", "PiB", NULL });
}

static struct amount time_text(json_int_t nanoseconds)
{
	return scaled(nanoseconds, 1000, (const char *[]){ "ns", "us", "ms", "s", NULL });
}

const char *text_of(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

json_int_t number_of(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

json_t *rows_of(const json_t *table)
{
	return json_object_get(table, "rows");
}

json_t *row_as_object(const json_t *table, size_t row)
{
	json_t *object = json_object(), *name;
	size_t i;

	json_array_foreach(json_object_get(table, "columns"), i, name)
		json_object_set_nocheck(object, json_string_value(name),
					json_array_get(json_array_get(rows_of(table), row), i));
	return object;
}

static bool cut_out(char *text, const char *part, const char *replacement)
{
	char *at = strstr(text, part);

	if (at)
		memmove(mempcpy(at, replacement, strlen(replacement)), at + strlen(part),
			strlen(at + strlen(part)) + 1);
	return at != NULL;
}

static struct column column_named(const char *name)
{
	struct column column = { 0 };

	snprintf(column.title, sizeof(column.title), "%s", name);
	if (cut_out(column.title, "_ns", ""))
		column.unit = NANOSECONDS;
	else if (cut_out(column.title, "_bytes", ""))
		column.unit = BYTES;
	for (char *at = column.title; *at; at++)
		*at = (char)toupper(*at);
	cut_out(column.title, "_PER_SECOND", "/s");
	return column;
}

static void join(char *cell, const json_t *texts)
{
	json_t *text;
	size_t i, used = 0;

	cell[0] = '\0';
	json_array_foreach(texts, i, text)
		if (used < CELL_BYTES)
			used += snprintf(cell + used, CELL_BYTES - used, "%s%s", i ? "," : "",
					 json_string_value(text));
}

/* Empty for no value. */
static void format_cell(char *cell, const json_t *value, enum unit unit)
{
	json_int_t number = json_integer_value(value);

	if (json_is_string(value))
		text_escape(cell, CELL_BYTES, json_string_value(value));
	else if (!json_is_integer(value))
		join(cell, value);
	else if (unit == PLAIN)
		snprintf(cell, CELL_BYTES, "%" JSON_INTEGER_FORMAT, number);
	else
		snprintf(cell, CELL_BYTES, "%s",
			 (unit == BYTES ? bytes_text : time_text)(number).text);
}

/* In characters of UTF-8. */
static int width_of(const char *text)
{
	int width = 0;

	for (; *text; text++)
		width += (*text & 0xc0) != 0x80;
	return width;
}

static void measure(struct column *column, const json_t *rows, size_t number)
{
	char cell[CELL_BYTES];
	json_t *row;
	size_t i;

	json_array_foreach(rows, i, row) {
		format_cell(cell, json_array_get(row, number), column->unit);
		column->width = MAX(column->width, width_of(cell));
		column->numeric |= json_is_integer(json_array_get(row, number));
	}
	if (column->width > 0 || json_array_size(rows) == 0)
		column->width = MAX(column->width, width_of(column->title));
}

/* With no `row`, the titles. */
static void show_row(const struct column *columns, size_t count, const json_t *row)
{
	char cell[CELL_BYTES];
	int owed = 0;

	for (size_t i = 0; i < count; i++) {
		if (columns[i].width == 0)
			continue;
		format_cell(cell, json_array_get(row, i), columns[i].unit);

		const char *text = !row ? columns[i].title : cell[0] ? cell : "-";
		int spare = columns[i].width - width_of(text);

		printf("%*s%s", owed + (columns[i].numeric ? spare : 0), "", text);
		owed = GAP + (columns[i].numeric ? 0 : spare);
	}
	putchar('\n');
}

void show_table_columns(json_t *table, const char *wanted)
{
	json_t *names = json_object_get(table, "columns"), *row;
	size_t count = MIN(json_array_size(names), COLUMNS_MAX), i;
	struct column columns[COLUMNS_MAX];

	for (i = 0; i < count; i++) {
		const char *name = json_string_value(json_array_get(names, i));
		char word[sizeof(columns->title)];

		snprintf(word, sizeof(word), " %s ", name);
		columns[i] = column_named(name);
		if (!wanted || strstr(wanted, word))
			measure(&columns[i], rows_of(table), i);
	}
	show_row(columns, count, NULL);
	json_array_foreach(rows_of(table), i, row)
		show_row(columns, count, row);
}

void show_table(json_t *table)
{
	show_table_columns(table, NULL);
}

static void dump_rows(const json_t *table, const char *line_start, const char *last_line_start)
{
	size_t count = json_array_size(rows_of(table));

	putchar('[');
	for (size_t i = 0; i < count; i++) {
		json_t *object = row_as_object(table, i);

		printf("%s%s", i ? "," : "", line_start);
		json_dumpf(object, stdout, 0);
		json_decref(object);
	}
	printf("%s]", count ? last_line_start : "");
}

static void dump_members(json_t *answer, bool one_line)
{
	const char *key, *before = "{";
	json_t *value;

	json_object_foreach(answer, key, value) {
		printf("%s%s\"%s\": ", before, one_line ? "" : "\n  ", key);
		if (rows_of(value))
			dump_rows(value, one_line ? "" : "\n    ", one_line ? "" : "\n  ");
		else
			json_dumpf(value, stdout, JSON_ENCODE_ANY);
		before = ",";
	}
	fputs(one_line ? "}" : "\n}", stdout);
}

void show_json(json_t *answer, bool one_line)
{
	if (rows_of(answer))
		dump_rows(answer, one_line ? "" : "\n  ", one_line ? "" : "\n");
	else
		dump_members(answer, one_line);
	putchar('\n');
}
