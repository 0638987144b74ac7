#include "tests/fuzz/fuzz.h"

enum { TOKENS_MAX = 24, SEED_MAX = 16 * 1024 };

static const uint8_t zeros[64 * KIB];
static struct token {
	const char *name;
	size_t length;
	const uint8_t *bytes;
	uint8_t copy[128];
} tokens[TOKENS_MAX] = { { "$big", 4 * KIB, zeros, { 0 } },
			 { "$max", sizeof(zeros), zeros, { 0 } } };

static uint8_t seed_bytes[SEED_MAX];
static size_t seed_length;
void (*seed_taker)(const uint8_t *seed, size_t length);

/* The first free one if there is none of that name. */
static struct token *token_named(const void *name)
{
	struct token *token = tokens;

	while (token->name && memcmp(token->name, name, TOKEN_BYTES) != 0)
		token++;
	return token;
}

void token_set(const char *name, const void *bytes, size_t length)
{
	struct token *token = token_named(name);

	token->name = name;
	token->length = length;
	token->bytes = memcpy(token->copy, bytes, length);
}

void token_set_u32(const char *name, uint32_t value)
{
	token_set(name, &(uint32_t){ htobe32(value) }, sizeof(value));
}

static size_t append(uint8_t *record, size_t used, const uint8_t *bytes, size_t length)
{
	length = MIN(length, RECORD_MAX - used);
	memcpy(record + used, bytes, length);
	return used + length;
}

bool script_next(struct script *script, struct xdr_in *record)
{
	static uint8_t bytes[RECORD_MAX];
	const uint8_t *at = script->next;
	size_t used = 0;

	if (at == script->end || script->records++ == RECORDS_MAX)
		return false;

	const uint8_t *end = memmem(at, script->end - at, SEPARATOR, TOKEN_BYTES) ?: script->end;

	script->next = end == script->end ? end : end + TOKEN_BYTES;
	for (const uint8_t *mark;
	     (mark = memchr(at, '$', end - at)) && end - mark >= TOKEN_BYTES;) {
		const struct token *token = token_named(mark);

		used = append(bytes, used, at, mark - at + !token->name);
		if (token->name)
			used = append(bytes, used, token->bytes, token->length);
		at = mark + (token->name ? TOKEN_BYTES : 1);
	}
	*record = xdr_in_of(bytes, append(bytes, used, at, end - at));
	return true;
}

void seed_put(const void *bytes, size_t length)
{
	REQUIRE(range_fits(seed_length, length, SEED_MAX));
	memcpy(seed_bytes + seed_length, bytes, length);
	seed_length += length;
}

static void put_u32(uint32_t value)
{
	seed_put(&(uint32_t){ htobe32(value) }, sizeof(value));
}

static void put_word(const char *word, size_t length)
{
	char *rest;
	uint32_t value = strtoll(word, &rest, 0);

	if (rest > word) {
		for (long times = *rest == '*' ? strtol(rest + 1, NULL, 0) : 1; times > 0; times--)
			put_u32(value);
	} else if (*word == '\'') {
		put_u32(length - 2);
		seed_put(word + 1, length - 2);
		seed_put(zeros, -(length - 2) % XDR_UNIT);
	} else if (*word == ';') {
		seed_put(SEPARATOR, TOKEN_BYTES);
	} else {
		seed_put(word, length);
	}
}

void seed_spell(const char *words)
{
	for (size_t length; (length = strcspn(words += strspn(words, " "), " ")); words += length)
		put_word(words, length);
}

void seed_finish(void)
{
	seed_taker(seed_bytes, seed_length);
	seed_length = 0;
}
