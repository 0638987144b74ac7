/*
 * fuzz-search TARGET CPU_SECONDS FOLDER [LIBFUZZER OPTION]...: FOLDER gets the seeds, and
 * libFuzzer's files.
 */
#include <signal.h>
#include <stdio.h>
#include <time.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length);
size_t LLVMFuzzerCustomMutator(uint8_t *input, size_t length, size_t room, unsigned int seed);
size_t LLVMFuzzerMutate(uint8_t *input, size_t length, size_t room);

static const struct target *target;
static const char *folder;
static clock_t end;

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

	if (*count < 4)
		errx(EXIT_FAILURE, "usage: %s TARGET CPU_SECONDS FOLDER [LIBFUZZER OPTION]...",
		     words[0]);
	folder = words[3];
	target = target_start(words[1], folder);
	target_list_seeds(target, write_seed);
	end = clock() + strtol(words[2], NULL, 10) * CLOCKS_PER_SEC;
	words[2] = words[0];
	*count -= 2;
	*arguments += 2;
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t length)
{
	target->run(input, length);
	/* libFuzzer's own limit counts the time of day. This signal makes it stop cleanly. */
	if (clock() > end)
		raise(SIGUSR1);
	return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *input, size_t length, size_t room, unsigned int seed)
{
	return seed % 2 ? mutate(input, length, room, seed) : LLVMFuzzerMutate(input, length, room);
}
