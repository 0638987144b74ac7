/* Google Benchmark for C. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `run` does the work `iterations` times. `bytes` is what one iteration handles, or 0. */
void micro_register(const char *name, void (*run)(uint64_t iterations), uint64_t bytes);
/* Takes Google Benchmark's options, and returns an exit status. */
int micro_run(int count, char **arguments);

#ifdef __cplusplus
}
#endif

/* Makes the compiler produce `value`, and assume that all memory is read and changed here. */
#define MICRO_KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")
