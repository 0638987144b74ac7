#include "bench/load/settings.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "dataplane/log.h"
#include "nfs-offload/common.h"

static const char usage[] =
	"usage: rnic-load EAL-ARGUMENTS -- --addr CIDR [OPTION]... SERVER:PATH\n"
	"       rnic-load --tcp [OPTION]... SERVER:PATH\n"
	"\n"
	"Loads an NFS server and checks every byte that it returns. It fills a file, runs the\n"
	"load, reads the file back and removes it. SERVER is an address; put IPv6 in brackets.\n"
	"\n"
	"  --addr CIDR, --mtu BYTES  its own port's address and MTU, as for rnicd\n"
	"  --export LINE, --cache SIZE, --state-dir DIR\n"
	"                            also serve, as rnicd would, to load the engine without a "
	"link\n"
	"  --tcp                     use TCP instead of RoCE\n"
	"  --iwarp                   use iWARP instead of RoCE\n"
	"  --vers 3|4.1              the NFS version (3)\n"
	"  --port N                  the NFS port (20049, or 2049 with --tcp)\n"
	"  --mount-port N            MOUNT's TCP port (ask the portmapper)\n"
	"\n"
	"  --block SIZE              bytes in each READ or WRITE, up to 1M (1M)\n"
	"  --size SIZE               the file's size (256M)\n"
	"  --depth N                 calls in flight on each connection, up to 128 (8)\n"
	"  --connections N           each works on its own part of the file (1)\n"
	"  --read PERCENT            the share of reads; the rest are writes (100)\n"
	"  --random                  pick blocks at random instead of in order\n"
	"  --stable                  write with FILE_SYNC instead of ending with COMMIT\n"
	"  --seconds S               how long a round lasts; with 0, only fill and read back (3)\n"
	"  --rounds N                how many rounds to run (1)\n"
	"  --step                    start each round at a line of input, and end when that does\n"
	"  --work io|stat|list|create|files\n"
	"                            instead of I/O, on version 3: LOOKUP and GETATTR; "
	"READDIRPLUS;\n"
	"                            CREATE and REMOVE; or those around a WRITE and a READ (io)\n"
	"  --files N                 files in the folder that stat and list use (1000)\n"
	"  --name NAME               of the file or folder, which is overwritten (rnic-load.PID)\n"
	"  --keep                    leave it on the server\n"
	"\n"
	"  --json                    print one JSON object for each phase\n"
	"  --progress                report every second (the default on a terminal)\n"
	"  --server-pid PID          also report the CPU time of this local process\n"
	"  --timeout S               give up after this long without a reply (60)\n";

/* Every option is long; the letters only tell them apart. */
static const struct option options[] = {
	{ "addr", required_argument, NULL, 'a' },
	{ "mtu", required_argument, NULL, 'm' },
	{ "export", required_argument, NULL, 'e' },
	{ "cache", required_argument, NULL, 'C' },
	{ "state-dir", required_argument, NULL, 'D' },
	{ "tcp", no_argument, NULL, 't' },
	{ "iwarp", no_argument, NULL, 'I' },
	{ "vers", required_argument, NULL, 'v' },
	{ "port", required_argument, NULL, 'p' },
	{ "mount-port", required_argument, NULL, 'M' },
	{ "block", required_argument, NULL, 'b' },
	{ "size", required_argument, NULL, 's' },
	{ "depth", required_argument, NULL, 'd' },
	{ "connections", required_argument, NULL, 'c' },
	{ "read", required_argument, NULL, 'r' },
	{ "random", no_argument, NULL, 'R' },
	{ "stable", no_argument, NULL, 'F' },
	{ "seconds", required_argument, NULL, 'S' },
	{ "rounds", required_argument, NULL, 'n' },
	{ "step", no_argument, NULL, 'E' },
	{ "work", required_argument, NULL, 'w' },
	{ "files", required_argument, NULL, 'f' },
	{ "name", required_argument, NULL, 'N' },
	{ "keep", no_argument, NULL, 'k' },
	{ "json", no_argument, NULL, 'j' },
	{ "progress", no_argument, NULL, 'P' },
	{ "server-pid", required_argument, NULL, 'i' },
	{ "timeout", required_argument, NULL, 'T' },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

struct settings settings = {
	.transport = RPC_RDMA,
	.version = 3,
	.block = MIB,
	.depth = 8,
	.connections = 1,
	.read_percent = 100,
	.rounds = 1,
	.files = 1000,
	.size = 256 * MIB,
	.duration = 3 * SECOND,
	.patience = 60 * SECOND,
};

/* The value of the option being parsed. After a bad one, `failed` stays set. */
struct value {
	const char *option, *text;
	bool failed;
};

static uint64_t number(struct value *value, uint64_t lowest, uint64_t highest)
{
	uint64_t parsed = 0;

	if (!parse_size(value->text, &parsed) || parsed < lowest || parsed > highest)
		value->failed = error_set("--%s takes a number from %ju to %ju, not \"%s\"",
					  value->option, lowest, highest, value->text);
	return parsed;
}

static uint64_t seconds(struct value *value)
{
	char *end;
	double parsed = strtod(value->text, &end);

	if (end != value->text && !*end && parsed >= 0 && parsed <= UINT32_MAX)
		return (uint64_t)(parsed * SECOND);
	value->failed = error_set("--%s takes seconds, not \"%s\"", value->option, value->text);
	return 0;
}

static unsigned int choice(struct value *value, const char *const *names, const char *summary)
{
	for (unsigned int i = 0; names[i]; i++)
		if (strcasecmp(names[i], value->text) == 0)
			return i;
	value->failed = error_set("--%s takes %s, not \"%s\"", value->option, summary, value->text);
	return 0;
}

static void apply_workload(int letter, struct value *value)
{
	static const char *const works[] = { "io", "stat", "list", "create", "files", NULL };

	switch (letter) {
	case 'b':
		settings.block = number(value, 1, RPC_PAYLOAD_MAX);
		break;
	case 's':
		settings.size = number(value, 1, INT64_MAX);
		break;
	case 'd':
		settings.depth = number(value, 1, RPC_CREDITS);
		break;
	case 'c':
		settings.connections = number(value, 1, 4096);
		break;
	case 'r':
		settings.read_percent = number(value, 0, 100);
		break;
	case 'R':
		settings.random = true;
		break;
	case 'F':
		settings.stable = true;
		break;
	case 'S':
		settings.duration = seconds(value);
		break;
	case 'n':
		settings.rounds = number(value, 1, UINT32_MAX);
		break;
	case 'E':
		settings.step = true;
		break;
	case 'w':
		settings.work = choice(value, works, "io, stat, list, create or files");
		/* As Linux writes a file that it sends in one call. */
		settings.stable |= settings.work == WORK_FILES;
		break;
	case 'f':
		settings.files = number(value, 1, INT32_MAX);
		break;
	case 'N':
		settings.name = value->text;
		break;
	default:
		settings.keep = true;
	}
}

static void apply(int letter, struct value *value)
{
	static const char *const versions[] = { "3", "4.1", NULL };
	static const char *export_line;

	switch (letter) {
	case 'a':
		value->failed = launch_parse_address(&settings.launch, value->text);
		break;
	case 'm':
		value->failed = launch_parse_mtu(&settings.launch, value->text);
		break;
	case 'e':
		export_line = value->text;
		settings.service.export_lines = &export_line;
		settings.service.export_line_count = 1;
		break;
	case 'C':
		settings.service.cache_bytes = number(value, 1, INT64_MAX);
		break;
	case 'D':
		settings.service.state_dir = value->text;
		break;
	case 'I':
		settings.iwarp = true;
		break;
	case 't':
		settings.transport = RPC_TCP;
		break;
	case 'v':
		settings.version = 3 + choice(value, versions, "3 or 4.1");
		break;
	case 'p':
		settings.server.port = number(value, 1, UINT16_MAX);
		break;
	case 'M':
		settings.mount_port = number(value, 1, UINT16_MAX);
		break;
	case 'j':
		settings.json = true;
		break;
	case 'P':
		settings.progress = true;
		break;
	case 'i':
		settings.server_pid = (pid_t)number(value, 1, INT32_MAX);
		break;
	case 'T':
		settings.patience = seconds(value);
		break;
	case 'h':
		fputs(usage, stdout);
		exit(EXIT_SUCCESS);
	default:
		apply_workload(letter, value);
	}
}

static int parse_target(const char *text)
{
	const char *path = strstr(text, ":/");
	char address[INET6_ADDRSTRLEN];
	int bracketed = path && text[0] == '[' && path[-1] == ']';

	if (!path)
		return error_set("\"%s\" is not SERVER:/PATH", text);
	snprintf(address, sizeof(address), "%.*s", (int)(path - text) - 2 * bracketed,
		 text + bracketed);
	if (!ip_parse(address, &settings.server.ip))
		return error_set("\"%s\" is not an IP address", address);
	settings.path = path + 1;
	return 0;
}

static int complete(void)
{
	static char name[sizeof("rnic-load.2147483647")];

	if (!settings.eal_count &&
	    (settings.transport == RPC_RDMA || settings.launch.address_count ||
	     settings.service.export_line_count))
		return error_set(
			"a port of its own needs EAL arguments and then \"--\"; see --help");
	if (settings.iwarp && settings.transport != RPC_RDMA)
		return error_set("give --iwarp or --tcp, not both");
	if (settings.work != WORK_IO && settings.version != 3)
		return error_set("this --work needs --vers 3");
	if (settings.work == WORK_IO && settings.size / settings.block < settings.connections)
		return error_set("--size must hold a --block for each connection");
	if (!settings.server.port)
		settings.server.port =
			settings.transport == RPC_RDMA ? NFS_RDMA_PORT : NFS_TCP_PORT;
	snprintf(name, sizeof(name), "rnic-load.%d", getpid());
	if (!settings.name)
		settings.name = name;
	settings.progress |= !settings.json && isatty(STDERR_FILENO);
	return 0;
}

int settings_parse(int count, char **arguments)
{
	struct value value = { 0 };
	int letter, index = 0;

	settings.eal_arguments = arguments;
	for (int i = 1; i < count && !settings.eal_count; i++)
		if (strcmp(arguments[i], "--") == 0)
			settings.eal_count = i;
	count -= settings.eal_count;
	arguments += settings.eal_count;

	opterr = 0;
	while (!value.failed &&
	       (letter = getopt_long(count, arguments, "", options, &index)) != -1) {
		if (letter == '?')
			return error_set("an option is unknown or lacks its value near \"%s\"; EAL "
					 "arguments end with \"--\"; see --help",
					 arguments[optind - 1]);
		value = (struct value){ .option = options[index].name, .text = optarg };
		apply(letter, &value);
	}
	if (value.failed)
		return -1;
	if (optind != count - 1)
		return error_set("give one SERVER:/PATH; see --help");
	return parse_target(arguments[optind]) ? -1 : complete();
}
