/*
 * fuzz-replay TARGET [FILE]...: runs the files, or else each seed and some changed copies of it.
 * Unlike the search, it needs no special compiler.
 */
#include <stdio.h>

#include "tests/fuzz/fuzz.h"

enum { COPIES = 30 };

static const struct target *target;

/* In memory of its own size, so that the sanitizer sees a read past its end. */
static void run_changed(const uint8_t *input, size_t length, unsigned int changes)
{
	static unsigned int state;
	uint8_t *copy = malloc(length);

	memcpy(copy, input, length);
	while (changes--)
		copy[rand_r(&state) % length] ^=
			rand_r(&state) % 2 ? 1 << rand_r(&state) % 8 : 0xff;
	target->run(copy, length);
	free(copy);
}

static void run_seed(const uint8_t *seed, size_t length)
{
	for (unsigned int copy = 0; copy < COPIES; copy++)
		run_changed(seed, length, copy ? 1 + copy % 4 : 0);
}

static void run_file(const char *path)
{
	static uint8_t input[MIB];
	FILE *file = fopen(path, "re");

	if (!file)
		err(EXIT_FAILURE, "%s", path);
	run_changed(input, fread(input, 1, sizeof(input), file), 0);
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
