#include "mgmt/cli/ask.h"

#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "dataplane/log.h"
#include "rdma/verbs/socket_path.h"

/* A reload may wait for the DNS. */
enum { ANSWER_SECONDS = 60 };

FILE *daemon_connect(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (!memccpy(address.sun_path, verbs_socket_path(), '\0', sizeof(address.sun_path))) {
		errno = ENAMETOOLONG;
		return NULL;
	}

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = ANSWER_SECONDS },
		   sizeof(struct timeval));
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return fdopen(fd, "r");
	close(fd);
	return NULL;
}

FILE *daemon_require(void)
{
	FILE *daemon = daemon_connect();

	if (!daemon)
		errx(EXIT_FAILURE, "no daemon answers at %s (%s): %s", verbs_socket_path(),
		     strerror(errno),
		     errno == EACCES ? "join the group that owns it, or run as root"
				     : "start one with 'rnicd -l 0-1 -a PCI-ADDRESS -- --addr "
				       "ADDRESS/BITS', or set $RNIC_SOCKET");
	return daemon;
}

json_t *daemon_exchange(FILE *daemon, const char *command)
{
	char *line = NULL, refusal[2 * KIB];
	size_t size;
	bool replied =
		dprintf(fileno(daemon), "%s\n", command) > 0 && getline(&line, &size, daemon) > 0;
	json_t *answer = replied ? json_loads(line, 0, NULL) : NULL;

	free(line);
	if (!answer)
		errx(EXIT_FAILURE, "the daemon at %s did not answer: see its log",
		     verbs_socket_path());
	if (!json_is_string(json_object_get(answer, "error")))
		return answer;
	text_escape(refusal, sizeof(refusal), json_string_value(json_object_get(answer, "error")));
	json_decref(answer);
	errx(EXIT_FAILURE, "%s", refusal);
}

json_t *ask(const char *command)
{
	FILE *daemon = daemon_require();
	json_t *answer = daemon_exchange(daemon, command);

	fclose(daemon);
	return answer;
}
