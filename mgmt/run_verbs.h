/* `rnic run`. */
#pragma once

/*
 * Replaces this process with `program` (a NULL-terminated argv), with the verbs library preloaded.
 * Returns an exit status, having said why, only if that fails.
 */
int run_verbs(char **program);
