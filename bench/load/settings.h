/* What the command line asks for. */
#pragma once

#include <sys/types.h>

#include "dataplane/launch.h"
#include "nfs-offload/rpc/rpc.h"
#include "nfs-offload/service.h"

enum work { WORK_IO, WORK_STAT, WORK_LIST, WORK_CREATE, WORK_FILES };

struct settings {
	/* With none, only the kernel's network is used. */
	int eal_count;
	char **eal_arguments;
	struct launch_options launch;
	/* With an export line, this process is a server too. */
	struct nfs_config service;

	enum rpc_transport transport;
	struct endpoint server;
	/* 0: ask the portmapper. */
	uint16_t mount_port;
	const char *path, *name;
	unsigned int version;

	enum work work;
	uint32_t block, depth, connections, read_percent, rounds, files;
	uint64_t size, duration, patience;
	bool iwarp, random, stable, keep, json, progress, step;
	/* 0: none. */
	pid_t server_pid;
};

extern struct settings settings;

/* Returns 0, or -1 with an error. Exits after --help. */
int settings_parse(int count, char **arguments);
