#include "mgmt/options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "dataplane/log.h"

enum { LEASE_SECONDS_MAX = 3600 };

static const char usage[] =
	"usage: rnicd [EAL ARGUMENTS] -- [OPTIONS]\n"
	"\n"
	"Turns DPDK ports into RoCEv2 NICs, with an NFS server inside.\n"
	"\n"
	"  --addr [PORT=]CIDR   an IPv4 or IPv6 address, on the first port unless PORT names\n"
	"                       another (1, rnic1, 0000:3b:02.1); may repeat\n"
	"  --mtu BYTES          the link MTU; default 1500, or that of af_packet's interface\n"
	"  --vlan ID            tag every frame with this VLAN, and take no others\n"
	"  --priority 0-7       the 802.1p priority in that tag\n"
	"  --dscp 0-63          the DSCP of packets that have none of their own\n"
	"  --export 'DIR [CLIENT(OPTIONS)...]'\n"
	"                       one line of exports(5); may repeat. A bare DIR is read-write\n"
	"                       for the ports' own subnets, with root squashed\n"
	"  --exports FILE       an exports(5) file, read again on SIGHUP\n"
	"  --cache SIZE         memory for file data, such as 512M or 4G; default: what fits\n"
	"  --state-dir DIR      what must outlive a restart; default /var/lib/rnicd\n"
	"  --lease SECONDS      the NFSv4 lease and grace time; default 90\n"
	"  --metrics IP:PORT    serve Prometheus there, such as 127.0.0.1:9587 or [::]:9587\n"
	"  --spin               keep poll cores spinning when idle, for the lowest latency\n"
	"  --split-headers      receive WRITE payloads as whole pages, on ports that can\n"
	"  --help, --version\n"
	"\n"
	"The usual EAL arguments:\n"
	"  -l LIST              CPUs: the first controls and the others poll; one does both\n"
	"  -a PCI-ADDRESS       a NIC or VF to use      --vdev DEVICE      a virtual port\n"
	"  --no-huge -m MIB     run without hugepages   --log-level=info   show DPDK's own log\n"
	"\n"
	"Example:\n"
	"  rnicd -l 0-4 -a 0000:3b:02.0 -- --addr 10.1.0.5/24 --export /srv/data\n"
	"  mount -o rdma 10.1.0.5:/srv/data /mnt        # on a client\n"
	"\n"
	"The control socket is $RNIC_SOCKET, else /run/rnicd/control; see 'rnic --help'.\n";

static const struct option known[] = {
	{ "addr", required_argument, NULL, 'a' },      { "mtu", required_argument, NULL, 'm' },
	{ "vlan", required_argument, NULL, 'v' },      { "priority", required_argument, NULL, 'r' },
	{ "dscp", required_argument, NULL, 'd' },      { "export", required_argument, NULL, 'e' },
	{ "exports", required_argument, NULL, 'f' },   { "cache", required_argument, NULL, 'c' },
	{ "state-dir", required_argument, NULL, 's' }, { "lease", required_argument, NULL, 'l' },
	{ "metrics", required_argument, NULL, 'M' },   { "spin", no_argument, NULL, 'p' },
	{ "split-headers", no_argument, NULL, 'H' },   { 0 },
};

static void answer_questions(int count, char **arguments)
{
	for (int i = 1; i < count; i++) {
		if (strcmp(arguments[i], "--help") == 0 || strcmp(arguments[i], "-h") == 0)
			fputs(usage, stdout);
		else if (strcmp(arguments[i], "--version") == 0)
			puts("rnicd " RNICD_VERSION);
		else
			continue;
		exit(EXIT_SUCCESS);
	}
}

static bool is_ours(const char *argument)
{
	size_t length = strcspn(argument, "=");

	for (const struct option *option = known; option->name; option++)
		if (strncmp(argument, "--", 2) == 0 && length == 2 + strlen(option->name) &&
		    strncmp(argument + 2, option->name, length - 2) == 0)
			return true;
	return false;
}

static int parse_cache(struct nfs_config *nfs, const char *text)
{
	if (!parse_size(text, &nfs->cache_bytes) || nfs->cache_bytes < MIB)
		return error_set(
			"--cache '%s' is not a size of 1M or more: write it like 512M or 4G", text);
	return 0;
}

static int parse_lease(struct nfs_config *nfs, const char *text)
{
	int seconds = parse_number("--lease", text, 1, LEASE_SECONDS_MAX);

	nfs->lease_seconds = seconds;
	return MIN(seconds, 0);
}

static int parse_metrics(struct endpoint *endpoint, const char *text)
{
	const char *colon = strrchr(text, ':');
	bool bracketed = colon && text[0] == '[' && colon[-1] == ']';
	char ip[sizeof(struct ip_text)] = "";
	int port = colon ? parse_number("its port", colon + 1, 1, UINT16_MAX) : -1;

	if (colon)
		snprintf(ip, sizeof(ip), "%.*s", (int)(colon - text) - 2 * bracketed,
			 text + bracketed);
	if (port < 0 || !ip_parse(ip, &endpoint->ip) || bracketed == ip_is_v4(&endpoint->ip))
		return error_set("--metrics '%s' is not an address and a port: write it like "
				 "127.0.0.1:9587 or [::]:9587",
				 text);
	endpoint->port = port;
	return 0;
}

static int parse_option(struct options *options, int option, const char **lines, const char *typed)
{
	switch (option) {
	case 'a':
		return launch_parse_address(&options->dataplane, optarg);
	case 'm':
		return launch_parse_mtu(&options->dataplane, optarg);
	case 'v':
		return launch_parse_vlan(&options->dataplane, optarg);
	case 'r':
		return launch_parse_priority(&options->dataplane, optarg);
	case 'd':
		return launch_parse_dscp(&options->dataplane, optarg);
	case 'e':
		lines[options->nfs.export_line_count++] = optarg;
		return 0;
	case 'f':
		if (options->nfs.exports_file)
			return error_set("--exports is given twice: name one file");
		options->nfs.exports_file = optarg;
		return 0;
	case 'c':
		return parse_cache(&options->nfs, optarg);
	case 's':
		options->nfs.state_dir = optarg;
		return 0;
	case 'l':
		return parse_lease(&options->nfs, optarg);
	case 'M':
		return parse_metrics(&options->metrics, optarg);
	case 'H':
		options->dataplane.ports.split_headers = true;
		return 0;
	case 'p':
		options->spin = true;
		return 0;
	case ':':
		return error_set("%s needs a value: see rnicd --help", typed);
	case 1:
		return error_set("'%s' belongs to no option: put an export and its clients in one "
				 "pair of quotes",
				 typed);
	default:
		return error_set(
			"unknown option '%s': see rnicd --help (EAL arguments come before '--')",
			typed);
	}
}

int options_parse(struct options *options, int count, char **arguments)
{
	const char **lines = calloc(count, sizeof(char *));
	int split = 1;

	options->nfs.export_lines = lines;
	if (!lines)
		return error_set("out of memory");
	answer_questions(count, arguments);
	if (count == 1)
		return error_set("name a port and an address: see rnicd --help");
	for (; split < count && strcmp(arguments[split], "--") != 0; split++)
		if (is_ours(arguments[split]))
			return error_set(
				"%s is not an EAL argument: put '--' before rnicd's own options",
				arguments[split]);
	options->eal_count = split;
	options->eal_arguments = arguments;
	for (optind = 0; split < count;) {
		const char *typed = arguments[split + MAX(optind, 1)];
		int option = getopt_long(count - split, arguments + split, "-:", known, NULL);

		if (option == -1)
			break;
		if (parse_option(options, option, lines, typed) < 0)
			return -1;
	}
	if (split + optind < count)
		return error_set("'%s' follows a second '--': one is enough",
				 arguments[split + optind]);
	optind = 0;
	return 0;
}

void options_free(struct options *options)
{
	free((void *)options->nfs.export_lines);
}
