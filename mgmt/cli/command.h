/* The commands of `rnic` that are more than one question and its answer. */
#pragma once

#include <stdbool.h>

struct invocation {
	/* The command, then its arguments without the options. */
	char **words;
	int word_count;
	bool json;
	/* 0 and NULL if not given. */
	int count, length, interval_ms;
	const char *port;
};

/* Each returns the exit status. */
int run_top(const struct invocation *call);
int run_capture(const struct invocation *call);
int run_doctor(const struct invocation *call);

/*
 * Replaces this process with `program`, a NULL-terminated argv. A leading --iwarp chooses that
 * wire.
 */
_Noreturn void run_verbs(char **program);
