#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "nfs-offload/rpc/chunks.h"

static const uint8_t encoded[] = { 0, 0, 0, 7, 1, 2, 3,	  4,   5,   6,	 7,   8, 0, 0,
				   0, 1, 0, 0, 0, 5, 'h', 'e', 'l', 'l', 'o', 0, 0, 0 };

static void encode_sample(struct xdr_out *out)
{
	size_t blank = xdr_put_blank(out);

	xdr_put_u64(out, 0x0102030405060708);
	xdr_put_bool(out, true);
	xdr_put_string(out, "hello");
	xdr_patch_u32(out, blank, 7);
}

static void encoding_pads_with_zeros_and_never_overruns(void **state)
{
	(void)state;
	for (size_t size = 0; size <= sizeof(encoded); size++) {
		uint8_t bytes[sizeof(encoded) + 1];
		struct xdr_out out = xdr_out_of(memset(bytes, 0xff, sizeof(bytes)), size);

		encode_sample(&out);
		assert_int_equal(out.failed, size < sizeof(encoded));
		assert_int_equal(bytes[size], 0xff);
		if (!out.failed)
			assert_memory_equal(bytes, encoded, size);
	}
}

static void decoding_a_cut_message_fails_and_stays_failed(void **state)
{
	(void)state;
	for (size_t length = 0; length <= sizeof(encoded); length++) {
		struct xdr_in in = xdr_in_of(encoded, length);

		assert_int_equal(xdr_u32(&in), length >= 4 ? 7 : 0);
		assert_int_equal(xdr_u64(&in), length >= 12 ? 0x0102030405060708 : 0);
		assert_int_equal(xdr_bool(&in), length >= 16);
		assert_int_equal(xdr_opaque(&in, 5).length, length == sizeof(encoded) ? 5 : 0);
		assert_int_equal(in.failed, length < sizeof(encoded));
	}
}

static void values_beyond_their_limit_fail(void **state)
{
	const uint8_t huge[] = { 0xff, 0xff, 0xff, 0xfd, 0, 0, 0, 0 };
	struct xdr_in as_bool = xdr_in_of(encoded, sizeof(encoded)), as_opaque = as_bool;
	struct xdr_in wrapping = xdr_in_of(huge, sizeof(huge));

	(void)state;
	xdr_bool(&as_bool);
	xdr_opaque(&as_opaque, 6);
	xdr_opaque(&wrapping, UINT32_MAX);
	assert_true(as_bool.failed && as_opaque.failed && wrapping.failed);
}

/* Words are mostly 0 or 1, so that lists go on for a while. */
static void a_chunk_header_that_decodes_encodes_to_the_same_bytes(void **state)
{
	unsigned int seed = 1, decoded = 0;

	(void)state;
	for (unsigned int round = 0; round < 50000; round++) {
		uint32_t words[96] = { 0, htobe32(1) };
		uint8_t again[sizeof(words)], *start;
		struct xdr_in in = xdr_in_of(words, sizeof(words));
		struct chunk_header header;

		for (size_t i = 2; i < RTE_DIM(words); i++)
			words[i] =
				htobe32(rand_r(&seed) % 16 ? rand_r(&seed) % 2 : rand_r(&seed) % 9);
		if (chunks_decode(&header, &in) != CHUNKS_OK || header.type > RDMA_NOMSG)
			continue;
		decoded++;
		start = chunks_encode(&header, again + sizeof(again));
		assert_int_equal(start - again, xdr_left(&in));
		/* Several Read chunks are put in order. */
		if (header.read_count <= 1)
			assert_memory_equal(start, words, sizeof(words) - xdr_left(&in));
	}
	assert_true(decoded > 10000);
}

static void private_data_is_found_at_any_offset(void **state)
{
	const uint8_t data[] = { 9, 9, 9, 0xf6, 0xab, 0x0e, 0x18, 1, 1, 0, 1 };

	(void)state;
	assert_int_equal(rdma_peer_decode(data, sizeof(data)).receive_size, 2048);
	assert_true(rdma_peer_decode(data, sizeof(data)).takes_invalidation);
	assert_int_equal(rdma_peer_decode(data, sizeof(data) - 1).receive_size, 1024);
	assert_false(rdma_peer_decode(data, sizeof(data) - 1).takes_invalidation);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(encoding_pads_with_zeros_and_never_overruns),
		cmocka_unit_test(decoding_a_cut_message_fails_and_stays_failed),
		cmocka_unit_test(values_beyond_their_limit_fail),
		cmocka_unit_test(a_chunk_header_that_decodes_encodes_to_the_same_bytes),
		cmocka_unit_test(private_data_is_found_at_any_offset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
