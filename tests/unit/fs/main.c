/* Runs the named file of tests. It needs root, and TMPDIR picks the file system under test. */
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

#include "dataplane/cores.h"
#include "dataplane/eal.h"
#include "dataplane/log.h"
#include "tests/unit/fs/rig.h"

static const struct {
	const char *name;
	int (*run)(void);
} groups[] = {
	{ "access", test_access },     { "data", test_data },	{ "exports", test_exports },
	{ "failures", test_failures }, { "files", test_files }, { "model", test_model },
	{ "power", test_power },       { "scale", test_scale }, { "state", test_state },
	{ "threads", test_threads },
};

int main(int count, char **arguments)
{
	char *eal[] = { arguments[0], "--no-pci",    "--no-huge",     "-m",
			"128",	      "--no-shconf", "--no-telemetry" };
	int failures = -1;

	/* What the tests mount goes away with them. */
	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)) {
		perror("these tests need root");
		return 1;
	}
	if (eal_start(RTE_DIM(eal), eal) || cores_create(2)) {
		fprintf(stderr, "%s\n", error_text());
		return 1;
	}
	if (count > 2)
		cmocka_set_test_filter(arguments[2]);
	for (size_t i = 0; i < RTE_DIM(groups); i++)
		if (count > 1 && strcmp(arguments[1], groups[i].name) == 0)
			failures = groups[i].run();
	if (failures < 0)
		fprintf(stderr, "usage: %s GROUP [TEST]\n", arguments[0]);
	cores_destroy();
	eal_stop();
	return failures != 0;
}
