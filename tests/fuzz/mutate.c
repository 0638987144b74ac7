/* Changes that keep words and records whole, which a search that moves bytes seldom does. */
#include "tests/fuzz/fuzz.h"

enum { WORD = XDR_UNIT, RUN_WORDS_MAX = 16, POOL_MAX = 256 * 1024 };

/* All the seeds, each as further records. */
static uint8_t pool[POOL_MAX];
static size_t pool_length;
static unsigned int random_state;

struct span {
	const uint8_t *bytes;
	size_t length;
};

void mutations_add_seed(const uint8_t *seed, size_t length)
{
	REQUIRE(range_fits(pool_length, xdr_padded(length) + WORD, POOL_MAX));
	memcpy(pool + pool_length, seed, length);
	pool_length += xdr_padded(length);
	memcpy(pool + pool_length, SEPARATOR, WORD);
	pool_length += WORD;
}

static size_t below(size_t limit)
{
	return rand_r(&random_state) % limit;
}

static struct span some_words(struct span all, size_t most)
{
	size_t start = below(all.length / WORD) * WORD, length = (1 + below(most)) * WORD;

	return (struct span){ all.bytes + start, MIN(length, all.length - start) };
}

/* With its separator, if it has one. */
static struct span some_record(struct span all)
{
	const uint8_t *end = all.bytes + all.length, *start = some_words(all, 1).bytes;

	while (start > all.bytes && memcmp(start - WORD, SEPARATOR, WORD) != 0)
		start -= WORD;

	const uint8_t *separator = memmem(start, end - start, SEPARATOR, WORD);

	return (struct span){ start, (separator ? separator + WORD : end) - start };
}

static uint32_t some_number(uint32_t old)
{
	static const uint32_t edges[] = { 0,	1,    255,   256,     1024,	 4095,
					  4096, 4097, 65536, 1 << 20, INT32_MAX, UINT32_MAX };
	size_t way = below(4);

	if (way == 0)
		return edges[below(RTE_DIM(edges))];
	if (way == 1)
		return old ^ UINT32_C(1) << below(32);
	return way == 2 ? below(80) : old + below(9) - 4;
}

size_t mutate(uint8_t *input, size_t length, size_t room, unsigned int seed)
{
	const struct span own = { input, length }, seeds = { pool, pool_length };
	struct span old, new = { input, 0 };
	uint8_t number[WORD];

	random_state = seed;
	if (length < WORD)
		return length;
	old = some_words(own, 1);
	switch (below(8)) {
	case 0:
		new = some_words(seeds, 1);
		break;
	case 1:
		old.length = 0;
		new = some_words(seeds, RUN_WORDS_MAX);
		break;
	case 2:
		old = some_words(own, RUN_WORDS_MAX);
		break;
	case 3:
		old = some_record(own);
		break;
	case 4:
	case 5:
		old = (struct span){ some_record(own).bytes, 0 };
		new = some_record(seeds);
		break;
	default:
		store_be32(number, some_number(load_be32(old.bytes)));
		new = (struct span){ number, WORD };
	}
	if (length - old.length + new.length > room)
		return length;

	size_t at = old.bytes - input;

	memmove(input + at + new.length, input + at + old.length, length - at - old.length);
	memmove(input + at, new.bytes, new.length);
	return length - old.length + new.length;
}
