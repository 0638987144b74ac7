#include "bench/load/tally.h"

#include <stdio.h>

#include <jansson.h>

#include "bench/load/settings.h"

void tally_add(struct tally *sum, const struct tally *part)
{
	sum->operations += part->operations;
	sum->bytes += part->bytes;
	for (unsigned int i = 0; i < LATENCY_BUCKETS; i++)
		sum->latencies[i] += part->latencies[i];
}

/* The middle of a bucket. */
static double microseconds_of(unsigned int bucket)
{
	unsigned int shift = MAX(bucket >> LATENCY_STEP_BITS, 1) - 1;

	return (bucket - (shift << LATENCY_STEP_BITS) + 0.5) * (double)(UINT64_C(1) << shift) /
	       MICROSECOND;
}

static double percentile(const struct tally *tally, double percent)
{
	uint64_t total = 0, seen = 0;
	unsigned int bucket = 0;

	for (unsigned int i = 0; i < LATENCY_BUCKETS; i++)
		total += tally->latencies[i];
	while ((double)(seen += tally->latencies[bucket]) < (double)total * percent / 100)
		bucket++;
	return microseconds_of(bucket);
}

void tally_report(const struct tally *tally, const char *phase, uint64_t elapsed,
		  uint64_t server_cpu)
{
	double seconds = (double)MAX(elapsed, 1) / SECOND,
	       cpu_seconds = (double)server_cpu / SECOND;
	double rate = (double)tally->operations / seconds;
	double gigabits = (double)tally->bytes * 8 / seconds / 1e9;

	if (settings.json) {
		json_t *line = json_pack(
			"{s:s, s:f, s:I, s:I, s:f, s:f, s:{s:f, s:f, s:f, s:f}, s:o*}", "phase",
			phase, "seconds", seconds, "operations", (json_int_t)tally->operations,
			"bytes", (json_int_t)tally->bytes, "operations_per_second", rate,
			"gigabits_per_second", gigabits, "latency_us", "p50", percentile(tally, 50),
			"p99", percentile(tally, 99), "p99.9", percentile(tally, 99.9), "max",
			percentile(tally, 100), "server_cpu_seconds",
			settings.server_pid ? json_real(cpu_seconds) : NULL);

		json_dumpf(line, stdout, JSON_REAL_PRECISION(6));
		json_decref(line);
	} else {
		printf("%-6s %6.2f s %7.2f Gb/s %9.0f ops/s   latency in us: p50 %.1f, p99 %.1f, "
		       "p99.9 %.1f, max %.1f",
		       phase, seconds, gigabits, rate, percentile(tally, 50), percentile(tally, 99),
		       percentile(tally, 99.9), percentile(tally, 100));
		if (settings.server_pid)
			printf("   server CPU %.2f s", cpu_seconds);
	}
	putchar('\n');
	fflush(stdout);
}
