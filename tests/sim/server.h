/* The whole NFS server, on port 0 of the simulated network. Clients use the other ports. */
#pragma once

#include <err.h>
#include <stdlib.h>

#include "nfs-offload/fs/handle.h"
#include "nfs-offload/rpc/rpc.h"
#include "tests/sim/network.h"

#define SERVER_TOP "/run"
#define SERVER_FOLDER SERVER_TOP "/data"

enum { SERVER_LEASE_SECONDS = 3 };

/* For code that also runs outside cmocka. An abort makes libFuzzer keep the input. */
#define REQUIRE(condition)                                                                         \
	((condition) ? (void)0                                                                     \
		     : (warnx("%s:%d: not true: %s", __FILE__, __LINE__, #condition), abort()))

/*
 * Before `network_start`; it needs root. Leaves the process no network, and nothing to write to but
 * a tmpfs at SERVER_TOP and the folder `writable`, which may be NULL.
 */
void server_isolate(const char *writable);

/* Exports an empty SERVER_FOLDER to everyone, from a new state folder. */
void server_start(uint64_t cache_bytes, unsigned int lease_seconds);
/* Also requires that every call, page, frame and descriptor has come back. */
void server_stop(void);
/* Keeps the files and the state folder. */
void server_restart(void);

void server_empty_folder(void);
/* `name` is in SERVER_FOLDER, or empty for the folder itself. */
struct fs_handle server_handle(const char *name);

/* A stream socket that the server takes for a TCP connection from port 1 to `port`. */
int server_connect_stream(uint16_t port);
/* Steps long enough for every core to have looked at its descriptors. */
void server_settle(void);
