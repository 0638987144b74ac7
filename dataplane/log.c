#include "dataplane/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "dataplane/counter.h"

enum { TEXT_MAX = 1024, LINES_PER_SECOND = 10 };

COUNTER(log_lines_dropped, "Log lines left out by the rate limit")

static __thread char last_error[TEXT_MAX];

static bool within_rate(struct log_site *site)
{
	uint64_t second = time(NULL);

	if (__atomic_exchange_n(&site->second, second, __ATOMIC_RELAXED) != second)
		__atomic_store_n(&site->lines, 0, __ATOMIC_RELAXED);
	return __atomic_fetch_add(&site->lines, 1, __ATOMIC_RELAXED) < LINES_PER_SECOND;
}

/* ASCII's control characters, and the first byte of one of UTF-8's. */
static bool is_control(const unsigned char *at)
{
	return *at < ' ' || *at == 0x7f || (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0);
}

void text_escape(char *to, size_t size, const char *text)
{
	const char *end = to + size - sizeof("\\xff");

	for (const unsigned char *at = (const unsigned char *)text; *at && to < end; at++) {
		if (is_control(at))
			to += snprintf(to, sizeof("\\xff"), "\\x%02x", *at == 0xc2 ? *++at : *at);
		else
			*to++ = (char)*at;
	}
	*to = '\0';
}

void log_line(struct log_site *site, const char *format, ...)
{
	char text[TEXT_MAX], escaped[2 * TEXT_MAX];
	va_list arguments;

	if (!within_rate(site)) {
		count(&log_lines_dropped);
		return;
	}
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	text_escape(escaped, sizeof(escaped), text);
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, escaped);
}

int error_set(const char *format, ...)
{
	char text[TEXT_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	memcpy(last_error, text, sizeof(text));
	return -1;
}

const char *error_text(void)
{
	return last_error;
}
