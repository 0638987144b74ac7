/* fuzz-search TARGET FOLDER [LIBFUZZER OPTION]...: FOLDER gets the seeds, and libFuzzer's files. */
#include <stdio.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);

static const struct target *target;
static const char *folder;

static void write_seed(const uint8_t *seed, size_t length)
{
	static unsigned int number;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/seed-%u", folder, number++);

	FILE *file = fopen(path, "we");

	if (!file || fwrite(seed, 1, length, file) != length || fclose(file))
		err(EXIT_FAILURE, "cannot write %s", path);
}

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
	char **words = *arguments;

	if (*count < 3)
		errx(EXIT_FAILURE, "usage: %s TARGET FOLDER [LIBFUZZER OPTION]...", words[0]);
	folder = words[2];
	target = target_start(words[1], folder);
	target_list_seeds(target, write_seed);
	words[1] = words[0];
	--*count;
	++*arguments;
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length)
{
	target->run(input, length);
	return 0;
}
