/*
 * fuzz-replay TARGET [FILE]...: runs the files, or else each seed and some changed copies of it.
 * Unlike the search, it needs no special compiler.
 */
#include <stdio.h>

#include "tests/fuzz/fuzz.h"

enum { COPIES = 30 };

static const struct target *target;

/* In memory of its own size, so that the sanitizer sees a read past its end. */
static void run_exactly(const uint8_t *input, size_t length)
{
	uint8_t *copy = memcpy(malloc(length), input, length);

	target->run(copy, length);
	free(copy);
}

static void run_seed(const uint8_t *seed, size_t seed_length)
{
	static uint8_t input[MIB];
	static unsigned int state;

	run_exactly(seed, seed_length);
	for (unsigned int copy = 1; copy < COPIES; copy++) {
		size_t length = seed_length;

		memcpy(input, seed, length);
		for (unsigned int change = 0; change <= copy % 4; change++)
			length = mutate(input, length, sizeof(input), rand_r(&state));
		run_exactly(input, length);
	}
}

static void run_file(const char *path)
{
	static uint8_t input[MIB];
	FILE *file = fopen(path, "re");

	if (!file)
		err(EXIT_FAILURE, "%s", path);
	run_exactly(input, fread(input, 1, sizeof(input), file));
	fclose(file);
}

int main(int count, char **arguments)
{
	if (count < 2)
		errx(EXIT_FAILURE, "usage: %s TARGET [FILE]...", arguments[0]);
	target = target_start(arguments[1], NULL);
	if (count == 2)
		target_list_seeds(target, run_seed);
	for (int i = 2; i < count; i++)
		run_file(arguments[i]);
	target_stop(target);
	return 0;
}
