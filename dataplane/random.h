/* Unpredictable identifiers, from libsodium. Tests seed it through its own hook. */
#pragma once

#include <stdint.h>

#include <sodium/randombytes.h>

static inline uint32_t random_u32(void)
{
	return randombytes_random();
}

static inline uint64_t random_u64(void)
{
	uint64_t value;

	randombytes_buf(&value, sizeof(value));
	return value;
}
