/* Microbenchmarks of the steps that every packet or call takes. */
#include <stdlib.h>

#include "bench/micro/micro.h"
#include "dataplane/cores.h"
#include "dataplane/eal.h"
#include "dataplane/log.h"
#include "dataplane/random.h"
#include "nfs-offload/rpc/chunks.h"
#include "roce/transport/transport.h"
#include "roce/wire/envelope.h"
#include "roce/wire/icrc.h"

enum {
	/* One burst of received frames, which are in the CPU's cache, as after a port's copy. */
	FRAMES = 32,
	FRAME_BYTES = 4352,
	/* Their payloads go to 256 MiB of pages, which are not. */
	PAGES = 65536,
	REGIONS = 65536,
	HEADER_BYTES = ETHER_HDR_LEN + IPV4_BYTES + UDP_BYTES + sizeof(struct bth),
	PAYLOAD_OFFSET = 128,
	SMALL_PACKET_BYTES = 200,
	CHUNK_HEADER_BYTES = 52,
	CALL_WORDS = 6,
};

static _Alignas(RTE_CACHE_LINE_SIZE) uint8_t frames[FRAMES][FRAME_BYTES];
static struct page *pages[PAGES];

static struct mr_table table;
static const struct pd pd = { &table };
static struct mr regions[REGIONS];
static uint32_t keys[REGIONS];

static uint8_t write_call[256];
static struct xdr_in write_call_cursor;

static uint8_t *payload_of(uint64_t number)
{
	return frames[number % FRAMES] + PAYLOAD_OFFSET;
}

static uint8_t *ip_of(uint64_t number)
{
	return payload_of(number) - HEADER_BYTES + ETHER_HDR_LEN;
}

static void build_frames(void)
{
	static const struct port port;
	struct envelope envelope;
	struct path path = { 0 };

	ip_parse("198.18.0.1", &path.source);
	ip_parse("198.18.0.2", &path.destination);
	envelope_prepare(&envelope, &port, &path, 1);
	for (unsigned int i = 0; i < FRAMES; i++) {
		uint8_t *payload = payload_of(i), *trailer = payload + PAGE_BYTES;
		struct bth bth = { OP_READ_RESPONSE_MIDDLE, .pkey = htobe16(PKEY_DEFAULT) };

		envelope_write(&envelope, payload - HEADER_BYTES, &port.mac,
			       sizeof(bth) + PAGE_BYTES + ICRC_BYTES);
		memcpy(payload - sizeof(bth), &bth, sizeof(bth));
		randombytes_buf(payload, PAGE_BYTES);
		icrc_store(trailer, icrc_start(ip_of(i), trailer - ip_of(i)));
	}
}

static void icrc_small(uint64_t iterations)
{
	for (uint64_t i = 0; i < iterations; i++)
		MICRO_KEEP(icrc_start(ip_of(i), SMALL_PACKET_BYTES));
}

static void icrc_page(uint64_t iterations)
{
	for (uint64_t i = 0; i < iterations; i++)
		MICRO_KEEP(icrc_start(ip_of(i), HEADER_BYTES - ETHER_HDR_LEN + PAGE_BYTES));
}

static void icrc_kept_page(uint64_t iterations)
{
	for (uint64_t i = 0; i < iterations; i++)
		MICRO_KEEP(icrc_extend_by_page(icrc_start(ip_of(i), HEADER_BYTES - ETHER_HDR_LEN),
					       (uint32_t)i));
}

static void place(uint64_t iterations)
{
	struct packet packet;

	for (uint64_t i = 0; i < iterations; i++)
		if (packet_parse(payload_of(i) - HEADER_BYTES,
				 HEADER_BYTES + PAGE_BYTES + ICRC_BYTES, &packet) != PACKET_ROCE ||
		    !packet_verify_into_page(&packet, pages[i % PAGES], 0))
			abort();
}

/* The least that `place` could do. */
static void crc_then_copy(uint64_t iterations)
{
	/* A length that the compiler cannot see gets the C library's copy. */
	volatile size_t length = PAGE_BYTES;

	for (uint64_t i = 0; i < iterations; i++) {
		MICRO_KEEP(crc32_gzip_refl(0, payload_of(i), length));
		memcpy(pages[i % PAGES]->bytes, payload_of(i), length);
	}
}

static int add_regions(void)
{
	for (unsigned int i = 0; i < REGIONS; i++) {
		regions[i] = (struct mr){ .pd = &pd,
					  .access = IBV_ACCESS_REMOTE_READ,
					  .length = PAGE_BYTES,
					  .memory = buffer_of_bytes(payload_of(i), PAGE_BYTES) };
		if (mr_add(&regions[i]))
			return error_set("no memory for the regions");
	}
	for (unsigned int i = 0; i < REGIONS; i++)
		keys[i] = regions[randombytes_uniform(i + 1)].key;
	return 0;
}

static void look_up(uint64_t iterations, uint32_t key_count)
{
	struct buffer memory;

	for (uint64_t i = 0; i < iterations; i++)
		if (!mr_resolve(&pd, 0, keys[i & (key_count - 1)], IBV_ACCESS_REMOTE_READ, 0,
				PAGE_BYTES, &memory))
			abort();
}

static void look_up_among_few(uint64_t iterations)
{
	look_up(iterations, 16);
}

static void look_up_among_all(uint64_t iterations)
{
	look_up(iterations, REGIONS);
}

/* An NFSv3 WRITE as it arrives over RDMA: a Read chunk, the RPC header, and the arguments. */
static void encode_write_call(uint64_t iterations)
{
	struct chunk_header header = { .read_count = 1 };

	chunk_set(&header, &header.reads[0], (struct segment){ .length = PAGE_BYTES });
	for (uint64_t i = 0; i < iterations; i++) {
		uint8_t *body = write_call + CHUNK_HEADER_BYTES;
		struct xdr_out out = xdr_out_of(body, sizeof(write_call) - CHUNK_HEADER_BYTES);

		chunks_encode(&header, body);
		for (unsigned int word = 0; word < CALL_WORDS; word++)
			xdr_put_u32(&out, (uint32_t)i);
		xdr_put_opaque(&out, payload_of(0), 32);
		xdr_put_opaque(&out, payload_of(1), 48);
		xdr_put_u64(&out, i * PAGE_BYTES);
		xdr_put_u32(&out, PAGE_BYTES);
		xdr_put_bool(&out, false);
		write_call_cursor = xdr_in_of(write_call, out.next - write_call);
		MICRO_KEEP(out.failed);
	}
}

static void decode_write_call(uint64_t iterations)
{
	struct chunk_header header;

	for (uint64_t i = 0; i < iterations; i++) {
		struct xdr_in in = write_call_cursor;

		MICRO_KEEP(chunks_decode(&header, &in));
		for (unsigned int word = 0; word < CALL_WORDS; word++)
			MICRO_KEEP(xdr_u32(&in));
		MICRO_KEEP(xdr_opaque(&in, 400).bytes);
		MICRO_KEEP(xdr_opaque(&in, 64).bytes);
		MICRO_KEEP(xdr_u64(&in));
		MICRO_KEEP(xdr_u32(&in));
		if (xdr_bool(&in) || in.failed)
			abort();
	}
}

static void register_all(void)
{
	micro_register("icrc/200", icrc_small, SMALL_PACKET_BYTES);
	micro_register("icrc/4096", icrc_page, PAGE_BYTES);
	micro_register("icrc/4096-kept", icrc_kept_page, PAGE_BYTES);
	micro_register("mr-lookup/16", look_up_among_few, 0);
	micro_register("mr-lookup/65536", look_up_among_all, 0);
	micro_register("place/packet", place, PAGE_BYTES);
	micro_register("place/crc-then-copy", crc_then_copy, PAGE_BYTES);
	micro_register("xdr/encode-write", encode_write_call, 0);
	micro_register("xdr/decode-write", decode_write_call, 0);
}

int main(int count, char **arguments)
{
	char *eal[] = { arguments[0], "--no-pci", "--no-huge", "-m", "320", "--no-shconf" };
	struct slab *slab = NULL;
	int status = EXIT_FAILURE;

	if (eal_start(RTE_DIM(eal), eal) == 0 && cores_create(0) == 0 && add_regions() == 0)
		slab = slab_create((size_t)PAGES * PAGE_BYTES, sizeof(struct page), -1);
	if (slab && slab_take(slab, pages, PAGES)) {
		build_frames();
		encode_write_call(1);
		register_all();
		status = micro_run(count, arguments);
	} else {
		log_event("%s", error_text());
	}
	slab_destroy(slab);
	mr_table_clear(&table);
	cores_destroy();
	eal_stop();
	return status;
}
