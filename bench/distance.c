/* Prints how many nanoseconds a cache line takes from one CPU to another and back. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "dataplane/core.h"

enum { BATCHES = 8, TRIPS = 500 };

/* Odd while it is the partner's turn. */
static _Alignas(RTE_CACHE_LINE_SIZE) atomic_uint ball;

static void move_to(const char *cpu)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(strtoul(cpu, NULL, 10), &only);
	if (sched_setaffinity(0, sizeof(only), &only)) {
		perror(cpu);
		exit(EXIT_FAILURE);
	}
}

static void *return_each_ball(void *cpu)
{
	move_to(cpu);
	for (unsigned int turn = 1; turn < 2 * BATCHES * TRIPS; turn += 2) {
		while (ball != turn)
			continue;
		ball++;
	}
	return NULL;
}

static uint64_t time_batch(void)
{
	uint64_t start = clock_now();

	for (unsigned int trip = 0; trip < TRIPS; trip++) {
		ball++;
		while (ball % 2)
			continue;
	}
	return (clock_now() - start) / TRIPS;
}

int main(int count, char **arguments)
{
	uint64_t best = UINT64_MAX;
	pthread_t partner;

	if (count != 3 || pthread_create(&partner, NULL, return_each_ball, arguments[2])) {
		fputs("usage: rnic-distance CPU OTHER-CPU\n", stderr);
		return EXIT_FAILURE;
	}
	move_to(arguments[1]);
	for (unsigned int batch = 0; batch < BATCHES; batch++)
		best = RTE_MIN(best, time_batch());
	pthread_join(partner, NULL);
	printf("%ju\n", best);
	return EXIT_SUCCESS;
}
