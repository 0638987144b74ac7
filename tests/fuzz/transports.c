/* RPC's own framing: record marks on a stream, and chunk lists over RDMA. */
#include <unistd.h>

#include "nfs-offload/common.h"
#include "tests/fuzz/fuzz.h"
#include "tests/sim/raw_peer.h"

enum { PEER_BYTES = 1200 * KIB };

/* The 40 bytes of a call to NFSv3, or with AUTH_SYS 64. A handle has 44. */
#define CALL(procedure) " $xid 0 2 100003 3 " #procedure " 0*4 "
#define ROOT_CALL(procedure) " $xid 0 2 100003 3 " #procedure " 1 24 0 '' 0 0 1 5 0 0 "

static void new_xid(void)
{
	static uint32_t xid;

	token_set_u32("$xid", ++xid);
}

static void read_replies(int socket)
{
	static uint8_t bytes[256 * KIB];

	server_settle();
	for (ssize_t length; (length = read(socket, bytes, sizeof(bytes))) > 0; server_settle())
		files_check_reply(bytes, length);
}

/* Each record is one write, so a call can arrive in any pieces. An odd one reads no reply. */
static void run_records(const uint8_t *input, size_t length)
{
	struct script script = script_of(input, length);

	files_reset();
	new_xid();

	int socket = server_connect_stream(NFS_TCP_PORT);

	for (struct xdr_in record; script_next(&script, &record);) {
		send(socket, record.next, xdr_left(&record), MSG_NOSIGNAL);
		if (xdr_left(&record) % 2)
			server_settle();
		else
			read_replies(socket);
	}
	if (length % 16 == 1)
		network_run_for(61 * SECOND);
	close(socket);
	server_settle();
}

/* clang-format off */
const struct target records_target = {
	.name = "records", .start = files_start, .run = run_records, .stop = files_stop,
	.seeds = (const char *const[]){
		"0x80000028" CALL(0) "0x80000054" CALL(1) "$fil",
		"12 $xid 0 2 ; 0 0x8000001c 100003 ; 3 0 0*4 ; 0x80000018 1 1 0*4",
		"0x80010080" ROOT_CALL(7) "$fil 0 1 65536 0 ; 65536 $big ; $max",
		"0x80001084" ROOT_CALL(7) "$fil 0 0 4095 0 4095 $big ; 0 0x80000078" ROOT_CALL(6) "$fil 0 0 9999",
		"0x80001080" ROOT_CALL(7) "$dir 0 0 4096 0 4096 $big ; 0x1000 $big 0x80001000 $big",
		"0x80002080" ROOT_CALL(7) "$fil 0 0 8192 2 8192 $big $big",
		"0x80010080" ROOT_CALL(7) "$fil 0 0 65535 0 65535 ; $max 0x80000078" ROOT_CALL(6) "$fil 0 0 65536",
		"0x80002080" ROOT_CALL(7) "$fil 0 0 8192 9 8192 $big ; $big 0x80000028" CALL(0),
		"0x80000028 $xid 0 3 100003 3 0 0*4 0x80000028 $xid 0 2 100003 9 0 0*4 0x80000028" CALL(22),
		"0x80000028 $xid 0 2 100003 3 0 6 0 0 0 0x80000028 $xid 0 2 100003 3 0 0 0 1 0 0x80000004 1",
		"0x80000074" ROOT_CALL(12) "$top 'file' ; 0x80000074" ROOT_CALL(12) "$top 'file' 0x80200000",
		NULL },
};
/* clang-format on */

/* A record is a word and a Send; or, if that word is odd, bytes for that place in "$key". */
static void run_chunks(const uint8_t *input, size_t length)
{
	static uint8_t memory[PEER_BYTES];
	static struct raw_peer peer;
	struct script script = script_of(input, length);

	files_reset();
	new_xid();
	peer.memory = buffer_of_bytes(memory, sizeof(memory));
	memset(memory, 0, 8 * KIB);
	raw_peer_connect(&peer, length % 8 == 1);
	token_set_u32("$key", peer.region.key);
	for (struct xdr_in record; script_next(&script, &record);) {
		uint32_t word = xdr_u32(&record);

		if (word & 1)
			memcpy(memory + (word >> 1) % (4 * KIB), record.next, xdr_left(&record));
		else
			raw_peer_send(&peer, record.next, xdr_left(&record));
		if (!(word & 2))
			network_run_for(200 * MICROSECOND);
	}
	raw_peer_close(&peer);
	files_check_reply(memory, 8 * KIB);
}

#define INLINE " 0 $xid 1 32 0 "
#define LONG " 0 $xid 1 32 1 "

/* clang-format off */
const struct target chunks_target = {
	.name = "chunks", .start = files_start, .run = run_chunks, .stop = files_stop,
	.seeds = (const char *const[]){
		INLINE "0 0 0" CALL(0) "; 0 $xid 2 1 0 0 0 0 ; 0 $xid 1 1 4 2 ;" INLINE "0 0 0 $xid 1 0*4",
		INLINE "0 1 2 $key 4096 0 0 $key 8192 0 4096 0 0" CALL(6) "$fil 0 1 12000",
		INLINE "0 1 1 $key 99 0 0 1 0 0 1 1 $key 99 0 200" CALL(5) "$lnk",
		INLINE "0 0 1 2 $key 100 0 0 $key 20000 0 100" CALL(6) "$fil 0 0 9012",
		INLINE "1 128 $key 4000 0 0 1 128 $key 1001 0 9 0 0 0" ROOT_CALL(7) "$fil 0 7 5001 0 5001",
		"1 name ;" INLINE "1 112 $key 3 0 0 1 144 $key 4 0 0 0 0 0" ROOT_CALL(10) "$top 3 0*6 4",
		"1" ROOT_CALL(7) "$fil 0 0 9 2 9 ;" LONG "1 0 $key 128 0 0 1 128 $key 9 0 0 0 0 0",
		"1" CALL(17) "$top 0*4 4096 8192 ;" LONG "1 0 $key 108 0 0 0 0 1 1 $key 9000 0 4096",
		NULL },
};
/* clang-format on */
