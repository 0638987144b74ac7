/* Talking to the daemon. A failure ends the program with a message. */
#pragma once

#include <stdio.h>

#include <jansson.h>

enum { EXIT_USAGE = 2 };

/* NULL, with errno, if no daemon listens. */
FILE *daemon_connect(void);
/* The same, but never NULL. */
FILE *daemon_require(void);
/* Sends one command and reads its answer. */
json_t *daemon_exchange(FILE *daemon, const char *command);
/* Both, on a connection of its own. */
json_t *ask(const char *command);
