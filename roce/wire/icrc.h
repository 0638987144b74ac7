/* The invariant CRC (IBTA A17.3.3): CRC-32 from the IP header on, with what routers change masked.
 */
#pragma once

#include <endian.h>
#include <string.h>

#include <isa-l/crc.h>

#include "dataplane/base.h"

/* The ICRC of `length` bytes from the IP header on, which reach at least to the end of the BTH. */
uint32_t icrc_start(const uint8_t *ip, size_t length);

/* Goes on over more bytes. From 0, it gives their own CRC. */
static inline uint32_t icrc_extend(uint32_t crc, const uint8_t *bytes, size_t length)
{
	return crc32_gzip_refl(crc, bytes, length);
}

/* Goes on over 4096 bytes whose own CRC is known, without reading them. */
uint32_t icrc_extend_by_page(uint32_t crc, uint32_t page_crc);

static inline void icrc_store(uint8_t *at, uint32_t crc)
{
	crc = htole32(crc);
	memcpy(at, &crc, sizeof(crc));
}
