/* The library's bookkeeping of address ranges, and its two ways of reading the kernel's. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "rdma/verbs/library/mappings.h"

enum { ADDRESSES = 2000, RANGES = 300, LENGTH_MAX = 20, STEPS = 20000 };

static struct span random_span(unsigned int *seed)
{
	uintptr_t start = rand_r(seed) % (ADDRESSES - LENGTH_MAX);

	return (struct span){ start, start + 1 + rand_r(seed) % LENGTH_MAX };
}

static void compare(const struct coverage *coverage, const int *depths, struct span asked)
{
	struct span rest = asked, gap;
	uintptr_t at = asked.start;
	bool touched = false;

	while (coverage_next_gap(coverage, &rest, &gap)) {
		for (; at < gap.end; at++) {
			assert_int_equal(depths[at] == 0, at >= gap.start);
			touched |= depths[at] > 0;
		}
	}
	for (; at < asked.end; at++, touched = true)
		assert_true(depths[at] > 0);
	assert_int_equal(coverage_touches(coverage, asked), touched);
}

static void coverage_agrees_with_counting(void **state UNUSED)
{
	static int depths[ADDRESSES];
	static struct span ranges[RANGES];
	struct coverage coverage = { 0 };
	unsigned int seed = 1;

	for (int step = 0; step < STEPS; step++) {
		struct span *range = &ranges[rand_r(&seed) % RANGES];
		bool adding = range->end == 0;

		if (adding) {
			*range = random_span(&seed);
			assert_true(coverage_add(&coverage, *range));
		} else {
			coverage_remove(&coverage, *range);
		}
		for (uintptr_t at = range->start; at < range->end; at++)
			depths[at] += adding ? 1 : -1;
		if (!adding)
			range->end = 0;
		compare(&coverage, depths, random_span(&seed));
		assert_true(coverage.count <= 2 * RANGES);
	}
}

/* Every third page is shared, every third read-only, and the rest are holes. */
static void check_mappings(bool as_text)
{
	enum { GROUPS = 300 };
	size_t page = getpagesize(), bytes = 3 * page * GROUPS;
	int fd = memfd_create("name with spaces", MFD_CLOEXEC);
	uint8_t *base = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct mappings mappings;
	struct mapping mapping;

	for (size_t at = 0; at < bytes; at += 3 * page) {
		assert_ptr_equal(mmap(base + at, page, PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_FIXED, fd, at),
				 base + at);
		munmap(base + at + 2 * page, page);
	}
	assert_true(mappings_open(&mappings,
				  (struct span){ (uintptr_t)base + 1, (uintptr_t)base + bytes }));
	mappings.as_text = as_text;
	for (size_t at = 0; at < bytes; at += 3 * page) {
		assert_true(mappings_next(&mappings, &mapping));
		assert_int_equal(mapping.span.start, base + MAX(at, 1));
		assert_int_equal(mapping.offset, MAX(at, 1));
		assert_true(mapping.shared && mapping.inode != 0);
		assert_int_equal(mapping.protection, PROT_READ | PROT_WRITE);
		assert_non_null(strstr(mapping.name, "name with spaces"));

		assert_true(mappings_next(&mappings, &mapping));
		assert_int_equal(mapping.span.end, base + at + 2 * page);
		assert_true(!mapping.shared && mapping.inode == 0);
		assert_int_equal(mapping.protection, PROT_READ);
		assert_string_equal(mapping.name, "");
	}
	assert_false(mappings_next(&mappings, &mapping));
	mappings_close(&mappings);
	munmap(base, bytes);
	close(fd);
}

static void mappings_are_looked_up(void **state UNUSED)
{
	check_mappings(false);
}

static void mappings_are_read_as_text(void **state UNUSED)
{
	check_mappings(true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(coverage_agrees_with_counting),
		cmocka_unit_test(mappings_are_looked_up),
		cmocka_unit_test(mappings_are_read_as_text),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
