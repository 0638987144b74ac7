/* The `rnic` command: asks the daemon, and prints the answer for people or as JSON. */
#include <err.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include <jansson.h>

#include "mgmt/run_verbs.h"
#include "roce/verbs/socket_path.h"

enum { EXIT_USAGE = 2, ANSWER_SECONDS = 10 };

static const char usage[] =
	"usage: rnic COMMAND [--json]\n"
	"\n"
	"  status            the daemon and its ports; exits 0 only if it serves\n"
	"  stats             every counter, with each drop under its reason\n"
	"  run PROGRAM...    run a verbs program, such as ib_write_bw, on rnicd's devices\n"
	"\n"
	"The control socket is $RNIC_SOCKET, else /run/rnicd/control.\n";

static json_t *ask(const char *command)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", verbs_socket_path());
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = ANSWER_SECONDS },
		   sizeof(struct timeval));
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		errx(EXIT_FAILURE, "no daemon answers at %s (%s): %s", address.sun_path,
		     strerror(errno),
		     errno == EACCES ? "join the group rnic, or run as root"
				     : "start rnicd, or set $RNIC_SOCKET");

	FILE *stream = dprintf(fd, "%s\n", command) > 0 ? fdopen(fd, "r") : NULL;
	json_t *answer = stream ? json_loadf(stream, 0, NULL) : NULL;

	if (!answer)
		errx(EXIT_FAILURE, "the daemon at %s did not answer: see its log",
		     address.sun_path);
	fclose(stream);
	return answer;
}

static const char *text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static long long number_of(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static void print_status(json_t *status)
{
	json_t *port, *address;
	size_t i, j;

	printf("rnicd %s is serving: pid %lld, up %lld s, poll cores: %lld\n",
	       text_of(status, "version"), number_of(status, "pid"),
	       number_of(status, "uptime_seconds"), number_of(status, "poll_cores"));
	json_array_foreach(json_object_get(status, "ports"), i, port) {
		printf("%s: %s (%s), link %s, %s, MTU %lld, path MTU %lld\n", text_of(port, "name"),
		       text_of(port, "device"), text_of(port, "driver"), text_of(port, "link"),
		       text_of(port, "mac"), number_of(port, "mtu"), number_of(port, "path_mtu"));
		json_array_foreach(json_object_get(port, "addresses"), j, address)
			printf("  %s\n", json_string_value(address));
	}
}

static void print_stats(json_t *stats)
{
	json_t *help = ask("counters"), *value;
	const char *name;
	int width = 0;

	json_object_foreach(stats, name, value)
		width = (int)strlen(name) > width ? (int)strlen(name) : width;
	json_object_foreach(stats, name, value)
		printf("%-*s %14lld  %s\n", width, name, json_integer_value(value),
		       text_of(help, name));
	json_decref(help);
}

static const struct command {
	const char *name;
	void (*print)(json_t *answer);
} commands[] = { { "status", print_status }, { "stats", print_stats }, { 0 } };

static const struct command *command_named(const char *name)
{
	for (const struct command *command = commands; command->name; command++)
		if (strcmp(command->name, name) == 0)
			return command;
	errx(EXIT_USAGE, "unknown command or option '%s': see rnic --help", name);
}

int main(int count, char **arguments)
{
	const struct command *command = NULL;
	bool as_json = false;

	if (count > 1 && strcmp(arguments[1], "run") == 0)
		return run_verbs(arguments + 2);
	for (int i = 1; i < count; i++) {
		if (strcmp(arguments[i], "--help") == 0 || strcmp(arguments[i], "-h") == 0)
			return fputs(usage, stdout) < 0;
		if (strcmp(arguments[i], "--version") == 0)
			return puts("rnic " RNICD_VERSION) < 0;
		if (strcmp(arguments[i], "--json") == 0)
			as_json = true;
		else if (command)
			errx(EXIT_USAGE, "%s takes no '%s': see rnic --help", command->name,
			     arguments[i]);
		else
			command = command_named(arguments[i]);
	}
	if (!command) {
		fputs(usage, stderr);
		return EXIT_USAGE;
	}

	json_t *answer = ask(command->name);

	if (as_json && json_dumpf(answer, stdout, JSON_INDENT(2)) == 0)
		putchar('\n');
	else
		command->print(answer);
	json_decref(answer);
	return EXIT_SUCCESS;
}
