#include "roce/wire/icrc.h"

#include <string.h>

#include "roce/wire/headers.h"

/* The CRC of the eight 0xff bytes that stand for InfiniBand's link header. */
#define CRC_OF_LINK_HEADER UINT32_C(0x2144df1c)

enum { MASK_BYTES = 64 };

/* Set to ones: traffic class, flow label, hop limit, checksums, and the BTH's congestion byte. */
static const _Alignas(MASK_BYTES) uint8_t variant_bits[2][MASK_BYTES] = {
	{ [1] = 0xff, [8] = 0xff, [10] = 0xff, 0xff, [26] = 0xff, 0xff, [32] = 0xff },
	{ 0x0f, 0xff, 0xff, 0xff, [7] = 0xff, [46] = 0xff, 0xff, [52] = 0xff },
};

/* What each byte of a CRC becomes after a page of zeros. CRC-32 is linear, so they add up. */
static uint32_t after_page[4][256];

__attribute__((constructor)) static void fill_after_page(void)
{
	static const uint8_t zeros[PAYLOAD_MAX];
	uint32_t constant = icrc_extend(0, zeros, sizeof(zeros));

	for (uint32_t byte = 0; byte < 4; byte++)
		for (uint32_t value = 0; value < 256; value++)
			after_page[byte][value] =
				icrc_extend(value << 8 * byte, zeros, sizeof(zeros)) ^ constant;
}

uint32_t icrc_extend_by_page(uint32_t crc, uint32_t page_crc)
{
	return after_page[0][crc & 0xff] ^ after_page[1][crc >> 8 & 0xff] ^
	       after_page[2][crc >> 16 & 0xff] ^ after_page[3][crc >> 24] ^ page_crc;
}

uint32_t icrc_start(const uint8_t *ip, size_t length)
{
	return icrc_kernels.masked(CRC_OF_LINK_HEADER, ip, length, variant_bits[ip[0] >> 4 == 6]);
}

static uint32_t masked(uint32_t crc, const uint8_t *bytes, size_t length, const uint8_t *mask)
{
	size_t head = MIN(length, MASK_BYTES);
	uint8_t first[MASK_BYTES] = { 0 };

	memcpy(first, bytes, head);
	for (size_t i = 0; i < MASK_BYTES; i++)
		first[i] |= mask[i];
	crc = icrc_extend(crc, first, head);
	return length > head ? icrc_extend(crc, bytes + head, length - head) : crc;
}

/* The CRC is of the copy, since the original may be changing. */
static uint32_t copy(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length)
{
	return icrc_extend(crc, memcpy(to, from, length), length);
}

const struct icrc_kernels icrc_portable_kernels = { masked, copy, copy };
struct icrc_kernels icrc_kernels;

__attribute__((constructor)) static void choose_kernels(void)
{
	icrc_kernels = icrc_portable_kernels;
	icrc_use_avx512(&icrc_kernels);
}
