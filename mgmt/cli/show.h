/* The daemon's answers, for people and for scripts. A table is {"columns": [], "rows": [[]]}. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

/* Returned by value, so that `bytes_text(n).text` can be an argument of printf. */
struct amount {
	char text[32];
};

struct amount bytes_text(json_int_t bytes);

/* "" and 0 for what is missing. */
const char *text_of(const json_t *object, const char *key);
json_int_t number_of(const json_t *object, const char *key);

json_t *rows_of(const json_t *table);
/* A new object, with the columns' names as its keys. */
json_t *row_as_object(const json_t *table, size_t row);

/* Aligned. Columns named *_ns and *_bytes get units, and those with no value are left out. */
void show_table(json_t *table);
/* Only the columns in `wanted`, which has a space before and after each name. */
void show_table_columns(json_t *table, const char *wanted);
/* A table becomes an array of objects. Unless `one_line`, each of those has a line. */
void show_json(json_t *answer, bool one_line);
