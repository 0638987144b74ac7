/* `rnic run`: starts a program with the verbs library preloaded. */
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "dataplane/base.h"
#include "mgmt/cli/ask.h"
#include "mgmt/cli/command.h"
#include "rdma/verbs/socket_path.h"

#define LIBRARY_NAME "librnic-verbs.so"

/* As a shell has them. */
enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* Relative to this program, so that a build tree and any prefix work wherever they are moved. */
static bool find_library(char found[PATH_MAX])
{
	static const char *const folders[] = { "../rdma/verbs", "../" VERBS_LIBRARY_FOLDER,
					       VERBS_LIBRARY_FOLDER };
	char home[PATH_MAX], candidate[2 * PATH_MAX];

	if (!realpath("/proc/self/exe", home))
		return false;
	*strrchr(home, '/') = '\0';
	for (size_t i = 0; i < RTE_DIM(folders); i++) {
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
	    strlen(path) < sizeof((struct sockaddr_un){ 0 }.sun_path))
		setenv("RNIC_SOCKET", path, true);
}

static void preload(const char *library)
{
	const char *others = getenv("LD_PRELOAD");
	char *list;

	if (strpbrk(library, " :"))
		errx(EXIT_FAILURE,
		     "cannot preload %s: install it in a path without spaces or colons", library);
	/* Last, since a sanitizer's runtime has to be first. */
	if (asprintf(&list, "%s%s%s", others ?: "", others ? ":" : "", library) < 0)
		err(EXIT_FAILURE, "cannot preload %s", library);
	setenv("LD_PRELOAD", list, true);
	free(list);
}

void run_verbs(char **program)
{
	char library[PATH_MAX];

	if (program[0] && strcmp(program[0], "--iwarp") == 0) {
		setenv("RNIC_WIRE", "iwarp", true);
		program++;
	} else {
		unsetenv("RNIC_WIRE");
	}
	if (!program[0])
		errx(EXIT_USAGE, "run needs a program, as in 'rnic run ibv_devinfo'");
	if (!find_library(library))
		errx(EXIT_FAILURE, LIBRARY_NAME " is missing from " VERBS_LIBRARY_FOLDER
						": build or install rnicd again");
	fclose(daemon_require());
	preload(library);
	make_socket_path_absolute();
	execvp(program[0], program);
	err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s", program[0]);
}
