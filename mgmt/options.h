/* rnicd's command line: the EAL's arguments, then `--`, then ours. */
#pragma once

#include "dataplane/launch.h"
#include "nfs-offload/service.h"

struct options {
	int eal_count;
	char **eal_arguments;
	struct launch_options dataplane;
	struct nfs_config nfs;
	/* Port 0: no Prometheus endpoint. */
	struct endpoint metrics;
	bool spin;
};

/* Exits after --help and --version. Returns 0, or -1 with an error. */
int options_parse(struct options *options, int count, char **arguments);
void options_free(struct options *options);
