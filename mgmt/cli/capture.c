#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dataplane/base.h"
#include "mgmt/cli/ask.h"
#include "mgmt/cli/command.h"
#include "mgmt/cli/show.h"

static int connection;

/* The daemon then sends what it still has, so the file ends with a whole frame. */
static void finish(int signal __rte_unused)
{
	shutdown(connection, SHUT_WR);
}

/* Frames hold the clients' files, so the capture is for its owner alone. */
static int open_output(const char *path)
{
	int fd = strcmp(path, "-") == 0
			 ? STDOUT_FILENO
			 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd < 0)
		err(EXIT_FAILURE, "cannot create %s", path);
	return fd;
}

static void copy_stream(FILE *daemon, const char *path)
{
	static char bytes[MIB];
	int output = open_output(path);
	ssize_t length;

	setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 0 },
		   sizeof(struct timeval));
	while ((length = read(fileno(daemon), bytes, sizeof(bytes))) > 0)
		for (ssize_t done = 0, part; done < length; done += part)
			if ((part = write(output, bytes + done, length - done)) < 0)
				err(EXIT_FAILURE, "cannot write %s", path);
	if (length < 0 || close(output) < 0)
		err(EXIT_FAILURE, "the capture in %s is not complete", path);
}

static void report(const json_t *before, const json_t *after)
{
	fprintf(stderr, "%lld frames captured, %lld left out\n",
		number_of(after, "capture_frames") - number_of(before, "capture_frames"),
		number_of(after, "capture_dropped") - number_of(before, "capture_dropped"));
}

int run_capture(const struct invocation *call)
{
	const char *path = call->word_count > 1 ? call->words[1] : "-";
	struct sigaction on_signal = { .sa_handler = finish,
				       .sa_flags = SA_RESTART | SA_RESETHAND };
	char command[128];

	if (strcmp(path, "-") == 0 && isatty(STDOUT_FILENO))
		errx(EXIT_USAGE, "capture needs a file, or a pipe such as | tshark -r -");
	snprintf(command, sizeof(command), "capture %d %d %.64s", call->length ?: UINT16_MAX,
		 call->count, call->port ?: "");

	json_t *before = ask("stats");
	FILE *daemon = daemon_require();

	/* The stream must not take what follows the answer. */
	setbuf(daemon, NULL);
	json_decref(daemon_exchange(daemon, command));
	connection = fileno(daemon);
	sigaction(SIGINT, &on_signal, NULL);
	sigaction(SIGTERM, &on_signal, NULL);
	fputs("capturing; Ctrl-C ends it\n", stderr);
	copy_stream(daemon, path);
	fclose(daemon);

	json_t *after = ask("stats");

	report(before, after);
	json_decref(before);
	json_decref(after);
	return EXIT_SUCCESS;
}
