/* The `rnic` command: asks the daemon, and prints the answer for people or as JSON. */
#include <err.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "dataplane/base.h"
#include "mgmt/cli/ask.h"
#include "mgmt/cli/command.h"
#include "mgmt/cli/show.h"

enum { LINE_BYTES = 200, WORDS_MAX = 6 };

static const char usage[] =
	"usage: rnic COMMAND [--json]\n"
	"\n"
	"  status             the daemon, its ports, exports and cache; exits 0 only if it serves\n"
	"  ports, qps         the ports; the queue pairs\n"
	"  clients, exports   who is connected over NFS; who may use which folder\n"
	"  stats              every counter, with each drop under its reason, and the latencies\n"
	"  latency            only the latency percentiles of each NFS operation\n"
	"  top [--interval SECONDS] [--count N]\n"
	"                     live throughput, operations, latency and the busiest clients\n"
	"  listeners [add|remove TRANSPORT [ADDRESS] PORT]\n"
	"                     where NFS listens; TRANSPORT is rdma, tcp or udp\n"
	"  reload             read the exports again; a bad file changes nothing\n"
	"  reset [PORT]       reset a NIC or VF; connections go on\n"
	"  capture [--port PORT] [--count N] [--length BYTES] [FILE]\n"
	"                     write frames as pcapng, for Wireshark\n"
	"  doctor [PCI-ADDRESS]...\n"
	"                     check the machine and its NICs, and print the fix for each fault\n"
	"  run [--iwarp] PROGRAM...\n"
	"                     run a verbs program, such as ib_write_bw, on rnicd's devices\n"
	"\n"
	"The control socket is $RNIC_SOCKET, else /run/rnicd/control.\n";

static void show_status(json_t *status)
{
	json_t *cache = json_object_get(status, "cache"),
	       *exports = json_object_get(status, "exports");
	json_int_t seconds = number_of(status, "uptime_seconds");

	printf("rnicd %s is serving: pid %lld, up %lld:%02lld:%02lld, poll cores: %lld\n\n",
	       text_of(status, "version"), number_of(status, "pid"), seconds / 3600,
	       seconds / 60 % 60, seconds % 60, number_of(status, "poll_cores"));
	show_table_columns(json_object_get(status, "ports"),
			   " name device link mtu path_mtu vlan addresses ");
	if (!json_is_object(cache)) {
		puts("\nNo NFS service: there is no --export or --exports.");
		return;
	}
	putchar('\n');
	if (json_array_size(rows_of(exports)) > 0)
		show_table(exports);
	else
		puts("Nothing is exported.");
	printf("\nCache: %s, of which %s free and %s not on disk yet\n",
	       bytes_text(number_of(cache, "bytes")).text,
	       bytes_text(number_of(cache, "free_bytes")).text,
	       bytes_text(number_of(cache, "dirty_bytes")).text);
}

static void show_stats(json_t *counters)
{
	json_t *latencies = ask("latency");

	show_table(counters);
	if (json_array_size(rows_of(latencies)) > 0) {
		putchar('\n');
		show_table(latencies);
	}
	json_decref(latencies);
}

/* As in nfsd's portlist. */
static void show_listeners(json_t *table)
{
	for (size_t i = 0; i < json_array_size(rows_of(table)); i++) {
		json_t *on = row_as_object(table, i);

		printf("%s %s %s %lld\n", text_of(on, "family"), text_of(on, "transport"),
		       text_of(on, "address"), number_of(on, "port"));
		json_decref(on);
	}
}

static void show_reset(json_t *answer)
{
	printf("resetting %s\n", text_of(answer, "resetting"));
}

static const struct command {
	const char *name;
	/* One of the two. */
	void (*show)(json_t *answer);
	int (*run)(const struct invocation *call);
	/* The letters of the options that it takes. */
	const char *options;
	int arguments_max;
} commands[] = {
	{ "status", show_status, .options = "j" },
	{ "ports", show_table, .options = "j" },
	{ "qps", show_table, .options = "j" },
	{ "clients", show_table, .options = "j" },
	{ "exports", show_table, .options = "j" },
	{ "stats", show_stats, .options = "j" },
	{ "latency", show_table, .options = "j" },
	{ "listeners", show_listeners, .options = "j", WORDS_MAX - 1 },
	{ "reload", show_table, .options = "j" },
	{ "reset", show_reset, .options = "j", 1 },
	{ "top", .run = run_top, "jci", 0 },
	{ "capture", .run = run_capture, "clp", 1 },
	{ "doctor", .run = run_doctor, "j", INT_MAX },
};

static const struct option options[] = {
	{ "json", no_argument, NULL, 'j' },	    { "count", required_argument, NULL, 'c' },
	{ "length", required_argument, NULL, 'l' }, { "interval", required_argument, NULL, 'i' },
	{ "port", required_argument, NULL, 'p' },   { "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },	    { 0 },
};

static double option_value(const char *name, double least, double most)
{
	char *end;
	double value = strtod(optarg, &end);

	if (*end || !(value >= least && value <= most) || (least >= 1 && value != (int)value))
		errx(EXIT_USAGE, "%s '%s' is not a number from %g to %.0f", name, optarg, least,
		     most);
	return value;
}

static void take_option(struct invocation *call, int option, const char *typed)
{
	switch (option) {
	case 'j':
		call->json = true;
		break;
	case 'c':
		call->count = (int)option_value("--count", 1, INT_MAX);
		break;
	case 'l':
		call->length = (int)option_value("--length", 14, UINT16_MAX);
		break;
	case 'i':
		call->interval_ms = (int)(1000 * option_value("--interval", 0.01, 5));
		break;
	case 'p':
		call->port = optarg;
		break;
	case 'h':
		exit(fputs(usage, stdout) < 0);
	case 'V':
		exit(puts("rnic " RNICD_VERSION) < 0);
	case ':':
		errx(EXIT_USAGE, "%s needs a value: see rnic --help", typed);
	default:
		errx(EXIT_USAGE, "unknown option '%s': see rnic --help", typed);
	}
}

static const struct command *command_named(const char *name)
{
	for (size_t i = 0; i < RTE_DIM(commands); i++)
		if (strcmp(commands[i].name, name) == 0)
			return &commands[i];
	errx(EXIT_USAGE, "unknown command '%s': see rnic --help", name);
}

static const struct command *parse(struct invocation *call, int count, char **arguments)
{
	bool given[UCHAR_MAX] = { false };

	for (int option; (option = getopt_long(count, arguments, ":c:h", options, NULL)) >= 0;) {
		take_option(call, option, arguments[optind - 1]);
		given[option] = true;
	}
	call->words = arguments + optind;
	call->word_count = count - optind;
	if (call->word_count == 0) {
		fputs(usage, stderr);
		exit(EXIT_USAGE);
	}

	const struct command *command = command_named(call->words[0]);

	for (const struct option *option = options; option->name; option++)
		if (given[option->val] && !strchr(command->options, option->val))
			errx(EXIT_USAGE, "%s takes no --%s: see rnic --help", command->name,
			     option->name);
	if (call->word_count - 1 > command->arguments_max)
		errx(EXIT_USAGE, "%s takes no '%s': see rnic --help", command->name,
		     call->words[1 + command->arguments_max]);
	return command;
}

static int ask_and_show(const struct command *command, const struct invocation *call)
{
	char line[LINE_BYTES] = "";
	size_t used = 0;

	for (int i = 0; i < call->word_count && used < sizeof(line); i++)
		used += snprintf(line + used, sizeof(line) - used, "%s ", call->words[i]);
	if (used >= sizeof(line) || strchr(line, '\n'))
		errx(EXIT_USAGE, "these are not arguments of %s: see rnic --help", command->name);

	/* Scripts get the bare numbers, and people their meanings too. */
	json_t *answer = ask(command->show == show_stats && !call->json ? "counters" : line);

	if (call->json)
		show_json(answer, false);
	else
		command->show(answer);
	json_decref(answer);
	return EXIT_SUCCESS;
}

int main(int count, char **arguments)
{
	struct invocation call = { 0 };

	if (count > 1 && strcmp(arguments[1], "run") == 0)
		run_verbs(arguments + 2);

	const struct command *command = parse(&call, count, arguments);
	int status = command->run ? command->run(&call) : ask_and_show(command, &call);

	if (fflush(stdout) != 0)
		err(EXIT_FAILURE, "cannot write");
	return status;
}
