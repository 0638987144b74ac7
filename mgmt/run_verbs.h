/* `rnic run`. */
#pragma once

/*
 * Replaces this process with `program` (a NULL-terminated argv), with the verbs library preloaded.
 * A leading --iwarp chooses that wire. Returns an exit status, having said why, only if that fails.
 */
int run_verbs(char **program);
