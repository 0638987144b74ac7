/*
 * CRC-32 by folding with carry-less multiplication, 64 bytes at a time.
 *
 * The CRC is the message times x^32, modulo the polynomial. So each 8 bytes can be multiplied by a
 * power of x that stands for their distance from a later place, and be added there.
 */
#include "roce/wire/icrc.h"

#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR_CODE __attribute__((target("avx512f,avx512bw,avx512vl,vpclmulqdq,pclmul,bmi2")))
#define VECTOR_INLINE VECTOR_CODE __attribute__((always_inline)) static inline

/* All are bit-reflected: the polynomial without x^32, with it, and x^95 divided by it. */
#define POLYNOMIAL UINT32_C(0xedb88320)
#define WHOLE_POLYNOMIAL 0x1db710641
#define RECIPROCAL 0xb4e5b025f7011641

enum { BLOCK = 64, WORDS = BLOCK / 8, STRIDE = 4 * BLOCK, XOR_OF_THREE = 0x96 };

/* Factors for a block's words: one block ahead, four ahead, and to the end of a last block. */
static _Alignas(BLOCK) uint64_t by_block[WORDS], by_stride[WORDS], to_end[BLOCK][WORDS];

static uint32_t power_of_x(int exponent)
{
	uint32_t value = UINT32_C(1) << 31;

	for (; exponent > 0; exponent--)
		value = value >> 1 ^ (value & 1 ? POLYNOMIAL : 0);
	for (; exponent < 0; exponent++)
		value = value >> 31 ? (value ^ POLYNOMIAL) << 1 | 1 : value << 1;
	return value;
}

/* A product of reflected numbers comes out x^33 too large. */
static void fill_factors(void)
{
	for (int word = 0; word < WORDS; word++) {
		int in_lane = word % 2 ? 0 : 64;

		by_block[word] = power_of_x(8 * BLOCK + in_lane - 33);
		by_stride[word] = power_of_x(8 * STRIDE + in_lane - 33);
		for (int used = 1; used <= BLOCK; used++)
			to_end[used - 1][word] = power_of_x(8 * (used - 8 * (word + 1)) + 64 - 33);
	}
}

VECTOR_INLINE __m512i fold(__m512i sum, const uint64_t *factors, __m512i next)
{
	__m512i by = _mm512_load_si512(factors);

	return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sum, by, 0x00),
					 _mm512_clmulepi64_epi128(sum, by, 0x11), next,
					 XOR_OF_THREE);
}

/* `sum` stands where the last block does, of which the message fills `used` bytes. */
VECTOR_INLINE uint32_t reduce(__m512i sum, size_t used)
{
	const __m128i barrett = _mm_set_epi64x(WHOLE_POLYNOMIAL, (long long)RECIPROCAL);
	__m512i lanes = fold(sum, to_end[used - 1], _mm512_setzero_si512());
	__m256i halves = _mm512_castsi512_si256(lanes) ^ _mm512_extracti64x4_epi64(lanes, 1);
	__m128i total = _mm256_castsi256_si128(halves) ^ _mm256_extracti128_si256(halves, 1);
	__m128i quotient = _mm_clmulepi64_si128(total, barrett, 0x00);

	return ~(uint32_t)_mm_extract_epi32(total ^ _mm_clmulepi64_si128(quotient, barrett, 0x10),
					    2);
}

enum copying { READ_ONLY, COPY, STREAM };

/* Takes a block, or `length` bytes of one and zeros. */
VECTOR_INLINE __m512i take(enum copying copying, uint8_t *to, const uint8_t *from, size_t at,
			   size_t length)
{
	__mmask64 used = _bzhi_u64(UINT64_MAX, length);
	__m512i block = copying == STREAM || length == BLOCK
				? _mm512_loadu_si512(from + at)
				: _mm512_maskz_loadu_epi8(used, from + at);

	if (copying == STREAM)
		_mm512_stream_si512((void *)(to + at), block);
	else if (copying == COPY && length == BLOCK)
		_mm512_storeu_si512(to + at, block);
	else if (copying == COPY)
		_mm512_mask_storeu_epi8(to + at, used, block);
	return block;
}

VECTOR_INLINE uint32_t run(enum copying copying, uint32_t crc, uint8_t *to, const uint8_t *from,
			   size_t length, __m512i mask)
{
	size_t at = MIN(length, BLOCK), used = at;
	__m512i sum = (take(copying, to, from, 0, used) | mask) ^
		      _mm512_zextsi128_si512(_mm_cvtsi32_si128((int)~crc));

	if (length >= 2 * STRIDE) {
		/* Four sums hide the multiplier's latency. */
		__m512i sums[4] = { sum };

		_Pragma("GCC unroll 4") for (size_t i = 1; i < 4; i++) sums[i] =
			take(copying, to, from, i * BLOCK, BLOCK);
		for (at = STRIDE; at + STRIDE <= length; at += STRIDE) {
			_Pragma("GCC unroll 4") for (size_t i = 0; i < 4; i++) sums[i] = fold(
				sums[i], by_stride, take(copying, to, from, at + i * BLOCK, BLOCK));
		}
		sum = fold(fold(fold(sums[0], by_block, sums[1]), by_block, sums[2]), by_block,
			   sums[3]);
	}
	for (; at < length; at += used) {
		used = MIN(length - at, BLOCK);
		sum = fold(sum, by_block, take(copying, to, from, at, used));
	}
	return reduce(sum, used);
}

VECTOR_CODE static uint32_t masked(uint32_t crc, const uint8_t *bytes, size_t length,
				   const uint8_t *mask)
{
	return run(READ_ONLY, crc, NULL, bytes, length, _mm512_loadu_si512(mask));
}

VECTOR_CODE static uint32_t copy(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length)
{
	return length ? run(COPY, crc, to, from, length, _mm512_setzero_si512()) : crc;
}

VECTOR_CODE static uint32_t stream(uint32_t crc, uint8_t *to, const uint8_t *from, size_t length)
{
	return run(STREAM, crc, to, from, length, _mm512_setzero_si512());
}

void icrc_use_avx512(struct icrc_kernels *kernels)
{
	__builtin_cpu_init();
	if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl") ||
	    !__builtin_cpu_supports("vpclmulqdq"))
		return;
	fill_factors();
	*kernels = (struct icrc_kernels){ masked, copy, stream };
}
#else
void icrc_use_avx512(struct icrc_kernels *kernels __rte_unused)
{
}
#endif
