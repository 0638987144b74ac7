#include "mgmt/run_verbs.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "rdma/verbs/socket_path.h"

#define LIBRARY_NAME "librnic-verbs.so"

/* As a shell has them. */
enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* Returns 0 or an errno. */
static int try_daemon(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (strlen(path) >= sizeof(address.sun_path))
		return ENAMETOOLONG;
	memcpy(address.sun_path, path, strlen(path));

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return errno;

	int error = connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? errno : 0;

	close(fd);
	return error;
}

static bool daemon_answers(void)
{
	const char *path = verbs_socket_path();
	int error = try_daemon(path);

	if (error == ENOENT || error == ECONNREFUSED)
		fprintf(stderr,
			"rnic: no daemon is listening on %s; start one with "
			"'rnicd -l 0-1 -a PCI_ADDRESS -- --addr ADDRESS/BITS' (see rnicd --help), "
			"or set RNIC_SOCKET\n",
			path);
	else if (error == EACCES)
		fprintf(stderr, "rnic: you may not use %s; join the group that owns it\n", path);
	else if (error != 0)
		fprintf(stderr, "rnic: cannot reach the daemon on %s: %s\n", path, strerror(error));
	return error == 0;
}

/* Relative to this program, so that a build tree and any prefix work wherever they are moved. */
static bool find_library(char found[PATH_MAX])
{
	static const char *const folders[] = { "../rdma/verbs", "../" VERBS_LIBRARY_FOLDER,
					       VERBS_LIBRARY_FOLDER };
	char home[PATH_MAX], candidate[2 * PATH_MAX];

	if (!realpath("/proc/self/exe", home))
		return false;
	*strrchr(home, '/') = '\0';
	for (size_t i = 0; i < sizeof(folders) / sizeof(*folders); i++) {
		snprintf(candidate, sizeof(candidate), "%s/%s/" LIBRARY_NAME,
			 folders[i][0] == '/' ? "" : home, folders[i]);
		if (realpath(candidate, found))
			return true;
	}
	return false;
}

/* The program may change its folder, or start others that do. */
static void make_socket_path_absolute(void)
{
	char path[PATH_MAX];

	if (verbs_socket_path()[0] != '/' && realpath(verbs_socket_path(), path) &&
	    try_daemon(path) == 0)
		setenv("RNIC_SOCKET", path, true);
}

static bool preload(const char *library)
{
	const char *others = getenv("LD_PRELOAD");
	char *list;

	if (strpbrk(library, " :")) {
		fprintf(stderr,
			"rnic: cannot preload %s; install it in a path without spaces or colons\n",
			library);
		return false;
	}
	/* Last, since a sanitizer's runtime has to be first. */
	if (asprintf(&list, "%s%s%s", others ? others : "", others ? ":" : "", library) < 0)
		return false;
	setenv("LD_PRELOAD", list, true);
	free(list);
	return true;
}

int run_verbs(char **program)
{
	char library[PATH_MAX];

	if (program[0] && strcmp(program[0], "--iwarp") == 0) {
		setenv("RNIC_WIRE", "iwarp", true);
		program++;
	} else {
		unsetenv("RNIC_WIRE");
	}
	if (!program[0]) {
		fprintf(stderr, "rnic: run needs a program, as in 'rnic run ibv_devinfo'\n");
		return EXIT_FAILURE;
	}
	if (!find_library(library)) {
		fprintf(stderr, "rnic: " LIBRARY_NAME " is missing from " VERBS_LIBRARY_FOLDER
				"; build or install rnicd again\n");
		return EXIT_FAILURE;
	}
	if (!daemon_answers() || !preload(library))
		return EXIT_FAILURE;
	make_socket_path_absolute();
	execvp(program[0], program);

	int error = errno;

	fprintf(stderr, "rnic: cannot run %s: %s\n", program[0], strerror(error));
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
