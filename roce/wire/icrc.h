/* The invariant CRC (IBTA A17.3.3): CRC-32 from the IP header on, less what routers change. */
#pragma once

#include <endian.h>
#include <string.h>

#include <isa-l/crc.h>

#include "dataplane/base.h"

/* What ISA-L lacks: masking on the fly, and copying in the same pass. */
struct icrc_kernels {
	/* Each goes on from `crc`. `mask` has 64 bytes, which are ORed into the first ones. */
	uint32_t (*masked)(uint32_t crc, const uint8_t *bytes, size_t length, const uint8_t *mask);
	uint32_t (*copy)(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length);
	/* The same to whole cache lines, one at least, that are not in the CPU's cache. */
	uint32_t (*stream)(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length);
};

/* The best that this CPU runs, and the ones that any does. */
extern struct icrc_kernels icrc_kernels;
extern const struct icrc_kernels icrc_portable_kernels;

/* The ICRC of `length` bytes from the IP header on, which reach at least to the end of the BTH. */
uint32_t icrc_start(const uint8_t *ip, size_t length);

/* Goes on over more bytes. From 0, it gives their own CRC. */
static inline uint32_t icrc_extend(uint32_t crc, const uint8_t *bytes, size_t length)
{
	return crc32_gzip_refl(crc, bytes, length);
}

/* Goes on over 4096 bytes whose own CRC is known, without reading them. */
uint32_t icrc_extend_by_page(uint32_t crc, uint32_t page_crc);

/* Other cores may see the bytes of `stream` only after this. */
static inline void icrc_finish_streams(void)
{
#ifdef __x86_64__
	__builtin_ia32_sfence();
#endif
}

static inline void icrc_store(uint8_t *at, uint32_t crc)
{
	crc = htole32(crc);
	memcpy(at, &crc, sizeof(crc));
}

/* Replaces `kernels` if this CPU has AVX-512 with carry-less multiplication. */
void icrc_use_avx512(struct icrc_kernels *kernels);
