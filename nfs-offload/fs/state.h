/*
 * The state folder: small files that must outlive a restart. Each carries a format version and a
 * checksum, and is replaced atomically. These calls block: make them at start or on a worker.
 * Names are plain file names of the caller's own making that do not begin with a dot.
 */
#pragma once

#include "dataplane/base.h"

enum { STATE_FILE_MAX = 64 << 20 };

/*
 * Reads a file into memory that the caller frees. Returns its version, from 1 to `newest_version`;
 * 0 if there is no such file; or -1 with an error if it is damaged, newer or unreadable, which must
 * stop the daemon from starting.
 */
int state_read(const char *name, unsigned int newest_version, void **bytes, size_t *length);

/*
 * Durable on return. Calls for different names may run side by side. They return 0, or -1 with an
 * error. Removing a file that does not exist succeeds.
 */
int state_write(const char *name, unsigned int version, const void *bytes, size_t length);
int state_remove(const char *name);

/*
 * Calls `visit` for each file whose name begins with `prefix`; it may remove that file. Returns 0,
 * or -1 with an error if the folder is unreadable or `visit` returned -1.
 */
int state_list(const char *prefix, int (*visit)(const char *name, void *context), void *context);

/* Random, and the same for the life of the state folder: what version 4 calls the server owner. */
uint64_t state_server_id(void);

/* For `fs_start`: creates and locks the folder. Returns 0, or -1 with an error. */
int state_open(const char *path);
void state_close(void);
