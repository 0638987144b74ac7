/* One line per event on standard error, and the reason why a call failed. */
#pragma once

#include "dataplane/base.h"

struct log_site {
	uint64_t second;
	unsigned int lines;
};

/* Any thread. Control characters are escaped, and each call site is rate limited. */
#define log_event(...)                                                                             \
	do {                                                                                       \
		static struct log_site site;                                                       \
		log_line(&site, __VA_ARGS__);                                                      \
	} while (0)

__attribute__((format(printf, 2, 3))) void log_line(struct log_site *site, const char *format, ...);

/*
 * Records, for this thread, a sentence with the cause of a failure and its remedy. `%m` works, and
 * `error_text()` may be an argument. Returns -1. "Returns -1 with an error" means this.
 */
__attribute__((format(printf, 1, 2))) int error_set(const char *format, ...);
const char *error_text(void);

/* Copies `text` with its control characters spelled out, cut to fit `size` (8 or more). */
void text_escape(char *to, size_t size, const char *text);
