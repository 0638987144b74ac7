/* One command on the control socket, from its words to its answer. Control core only. */
#pragma once

#include <jansson.h>

#include "dataplane/base.h"

enum { REQUEST_WORDS_MAX = 8 };

struct request {
	/* The first is the command's name. */
	char *words[REQUEST_WORDS_MAX];
	int word_count;
	/* It comes from root or from the daemon's own user. */
	bool privileged;
	/* A command that waits long sets this. It is called at a stop, to hasten the answer. */
	void (*cancel)(struct request *request);
	void *context;
};

/* Each request ends with one of these three. This one takes `answer`; NULL means no memory. */
void request_answer(struct request *request, json_t *answer);
/* Answers {"error": error_text()}. */
void request_fail(struct request *request);
/* Returns the connection, which is the caller's from now on. */
int request_take_connection(struct request *request);

/* {"columns": [...], "rows": [[...], ...]}: far cheaper than an object for each row. */
json_t *table_create(const char *columns_with_spaces);
/* Takes `row`. */
void table_add_row(json_t *table, json_t *row);
/* Any bytes as a string. If they are not UTF-8, those beyond ASCII are spelled \xNN. */
json_t *json_of_text(const char *text);
