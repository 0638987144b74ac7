#include "mgmt/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dataplane/log.h"

void request_fail(struct request *request)
{
	request_answer(request, json_pack("{so}", "error", json_of_text(error_text())));
}

json_t *table_create(const char *columns_with_spaces)
{
	json_t *columns = json_array();

	for (const char *name = columns_with_spaces; *name; name += strspn(name, " ")) {
		size_t length = strcspn(name, " ");

		json_array_append_new(columns, json_stringn(name, length));
		name += length;
	}
	return json_pack("{so s[]}", "columns", columns, "rows");
}

void table_add_row(json_t *table, json_t *row)
{
	json_array_append_new(json_object_get(table, "rows"), row);
}

json_t *json_of_text(const char *text)
{
	json_t *string = json_string(text);
	char *spelled = string ? NULL : calloc(strlen(text) + 1, strlen("\\xff")), *to = spelled;

	if (!spelled)
		return string;
	for (const unsigned char *at = (const unsigned char *)text; *at; at++)
		to += snprintf(to, sizeof("\\xff"), *at < 0x80 ? "%c" : "\\x%02x", *at);
	string = json_string(spelled);
	free(spelled);
	return string;
}
