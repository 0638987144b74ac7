/* This CPU's ICRC kernels against the portable ones, which are ISA-L's. */
#include "roce/wire/icrc.h"
#include "tests/sim/peers.h"

static _Alignas(PAYLOAD_MAX) uint8_t source[2 * PAYLOAD_MAX], target[2 * PAYLOAD_MAX];

static void every_length_gives_the_same_crc_and_copy(void **state __rte_unused)
{
	uint8_t mask[64] = { 0 };

	fill_randomly(source, sizeof(source));
	fill_randomly(mask, 40);
	for (size_t length = 0; length <= PAYLOAD_MAX + 100; length++) {
		const uint8_t *from = source + network_random(64);
		uint8_t *to = target + 1 + network_random(64);
		uint32_t start = network_random(UINT32_MAX), crc = icrc_extend(start, from, length);

		for (int portable = 0; portable < 2; portable++) {
			memset(target, 0, sizeof(target));
			assert_int_equal((portable ? icrc_portable_kernels : icrc_kernels)
						 .copy(start, to, from, length),
					 crc);
			assert_true(memcmp(to, from, length) == 0 && to[-1] == 0 &&
				    to[length] == 0);
		}
		if (length >= 40)
			assert_int_equal(icrc_kernels.masked(start, from, length, mask),
					 icrc_portable_kernels.masked(start, from, length, mask));
	}
}

static void a_page_crc_stands_for_the_page(void **state __rte_unused)
{
	for (int portable = 0; portable < 2; portable++) {
		uint32_t start = network_random(UINT32_MAX);

		fill_randomly(source, sizeof(source));

		uint32_t own = (portable ? icrc_portable_kernels : icrc_kernels)
				       .stream(0, target, source + 3, PAYLOAD_MAX);

		assert_memory_equal(target, source + 3, PAYLOAD_MAX);
		assert_int_equal(icrc_extend_by_page(start, own),
				 icrc_extend(start, target, PAYLOAD_MAX));
	}
}

static void any_number_of_lines_is_streamed(void **state __rte_unused)
{
	fill_randomly(source, sizeof(source));
	for (size_t length = 64; length <= PAYLOAD_MAX; length += 64) {
		uint32_t start = network_random(UINT32_MAX);

		memset(target, 0, sizeof(target));
		assert_int_equal(icrc_kernels.stream(start, target, source + 5, length),
				 icrc_extend(start, source + 5, length));
		assert_true(memcmp(target, source + 5, length) == 0 && target[length] == 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_length_gives_the_same_crc_and_copy),
		cmocka_unit_test(a_page_crc_stands_for_the_page),
		cmocka_unit_test(any_number_of_lines_is_streamed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
