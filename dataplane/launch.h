/* Brings the whole dataplane up and down, for every program that is built on it. */
#pragma once

#include "dataplane/ethdev.h"

struct launch_address {
	/* A port's number, netdev name or DPDK name; empty for the first port. */
	char port[64];
	struct cidr cidr;
};

struct launch_options {
	/* For every port. */
	struct port_settings ports;
	unsigned int address_count;
	struct launch_address addresses[PORTS_MAX * PORT_ADDRESSES_MAX];
};

/*
 * Parse the values of --addr, --mtu, --vlan, --priority and --dscp. They return 0, or -1 with an
 * error.
 */
int launch_parse_address(struct launch_options *options, const char *text);
int launch_parse_mtu(struct launch_options *options, const char *text);
int launch_parse_vlan(struct launch_options *options, const char *text);
int launch_parse_priority(struct launch_options *options, const char *text);
int launch_parse_dscp(struct launch_options *options, const char *text);

/* The decimal value of `option`, from `least` to `most`. Returns it, or -1 with an error. */
int parse_number(const char *option, const char *text, int least, int most);

/* Parses a size such as 4096, 64k or 2GiB. Returns false if it is none. */
bool parse_size(const char *text, uint64_t *bytes);

/*
 * Starts the EAL with `eal_arguments` (the program's name first), then the cores, workers, ports
 * and netdevs. The caller then acts as the control core, sets up its services and calls
 * `cores_run`. Returns 0, or -1 with an error. Call `launch_stop` either way.
 */
int launch_start(int eal_count, char **eal_arguments, const struct launch_options *options);
/* Frames refer to slab pages until the ports are closed, so call this before destroying a slab. */
void launch_close_ports(void);
void launch_stop(void);

/* Calls `handler` on the control core for SIGINT, SIGTERM and SIGHUP. */
void launch_on_signal(void (*handler)(int signal));
