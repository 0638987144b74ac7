#include "bench/micro/micro.h"

#include <benchmark/benchmark.h>

void micro_register(const char *name, void (*run)(uint64_t iterations), uint64_t bytes)
{
	benchmark::RegisterBenchmark(name, [=](benchmark::State &state) {
		while (state.KeepRunningBatch(state.max_iterations))
			run(state.max_iterations);
		if (bytes)
			state.SetBytesProcessed(state.iterations() * bytes);
	});
}

int micro_run(int count, char **arguments)
{
	benchmark::Initialize(&count, arguments);
	if (benchmark::ReportUnrecognizedArguments(count, arguments))
		return 2;
	benchmark::RunSpecifiedBenchmarks();
	benchmark::Shutdown();
	return 0;
}
