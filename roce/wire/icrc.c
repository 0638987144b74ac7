#include "roce/wire/icrc.h"

#include <string.h>

#include "roce/wire/headers.h"

/* The CRC of the eight 0xff bytes that stand for InfiniBand's link header. */
#define CRC_OF_LINK_HEADER UINT32_C(0x2144df1c)

enum { MASK_BYTES = 64 };

/* Set to ones: traffic class, flow label, hop limit, checksums, and the BTH's congestion byte. */
static const uint8_t variant_bits[2][MASK_BYTES] = {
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
	const uint8_t *mask = variant_bits[ip[0] >> 4 == 6];
	size_t head = MIN(length, MASK_BYTES);
	uint8_t masked[MASK_BYTES];

	for (size_t i = 0; i < head; i++)
		masked[i] = ip[i] | mask[i];
	return icrc_extend(icrc_extend(CRC_OF_LINK_HEADER, masked, head), ip + head, length - head);
}
