/* The targets for `program_run`. Their seeds use every procedure and operation that is served. */
#include "nfs-offload/common.h"
#include "nfs-offload/v3/protocol.h"
#include "tests/fuzz/fuzz.h"

#define PROGRAM_TARGET(id, program, version, ...)                                                  \
	static void run_##id(const uint8_t *input, size_t length)                                  \
	{                                                                                          \
		program_run(program, version, input, length);                                      \
	}                                                                                          \
	const struct target id##_target = {                                                        \
		.name = #id,                                                                       \
		.start = programs_start,                                                           \
		.run = run_##id,                                                                   \
		.stop = files_stop,                                                                \
		.seeds = (const char *const[]){ __VA_ARGS__, NULL },                               \
	}

/* clang-format off */
PROGRAM_TARGET(nfs3, NFS_PROGRAM, NFS3_VERSION,
	"0 ; 1 $fil ; 4 $dir 63 ; 0x104 $fil 63 ; 18 $top ; 19 $top ; 20 $fil",
	"2 $fil 1 04755 1 7 1 8 1 0 5000 2 1 2 1 0 ; 0x102 $fil 0*6 1 5 5 ; 2 $lnk 1 0600 0*6",
	"3 $top 'file' ; 3 $dir '..' ; 3 $top '../secret' ; 5 $lnk ; 6 $lnk 0 0 99",
	"7 $fil 0 4095 5 0 'hello' ; 6 $fil 0 0 65536 ; 21 $fil 0 0 0 ; 2 $fil 0 0 0 1 0 9 0 0 0",
	"7 $fil 0 1 65536 2 65536 $max ; 7 $fil 1 0 4096 0 4096 $big ; 0x1000006 $fil 0 8191 4097",
	"8 $top 'a' 0 0*6 ; 0x108 $top 'b' 1 1 0600 0*5 ; 8 $dir 'c' 2 1 2 ; 0x208 $dir 'c' 2 1 2",
	"9 $top 'd' 1 0755 0*5 ; 10 $dir 's' 0*6 'target' ; 11 $top 'p' 7 0*6 ; 11 $top 'n' 4 0*6 1 3",
	"15 $fil $dir 'h' ; 14 $top 'file' $dir 'g' ; 12 $dir 'g' ; 12 $dir 'h' ; 13 $top 'dir' ; 1 $fil",
	"8 $dir 'e' 0 1 0644 0*5 ; 7 $got 0 0 4096 1 4096 $big ; 12 $dir 'e' ; 6 $got 0 0 9 ; 21 $got 0 0 0",
	"9 $top 'd' 0*6 ; 9 $got 'e' 0*6 ; 14 $top 'd' $got 'f' ; 3 $got '..' ; 13 $got 'e' ; 17 $got 0*4 99 999",
	"7 $fil 0 7 5 0 'hello' ; 0x2000015 $fil 0 0 0 ; 0x3000006 $fil 0 0 99 ; 0x20c $top 'file'",
	"16 $top 0*4 4096 ; 17 $top 0*4 512 4096 ; 0x111 $dir 0 1 0 0 200 300");

PROGRAM_TARGET(nfsacl, NFSACL_PROGRAM, NFS3_VERSION,
	"0 ; 1 $fil 15 ; 0x101 $dir 5 ; 1 $lnk 10 ; 1 $fil 16",
	"2 $fil 1 5 5 1 0 6 2 1000 4 4 0 4 16 0 6 32 0 0 0 0 ; 1 $fil 3 ; 0x10106 $fil 0 0 9",
	"2 $fil 1 4 4 1 0 6 4 0 4 16 0 4 32 0 0 0 0 ; 0x102 $fil 1 0*4 ; 0x10002 $fil 1 0 0*6",
	"2 $dir 5 3 3 1 0 7 4 0 5 32 0 5 5 5 0x1001 0 7 0x1004 0 5 0x1008 9 7 0x1010 0 5 0x1020 0 0 ; 1 $dir 15 ; 0x10008 $dir 'f' 0 0*6 ; 1 $got 15 ; 2 $dir 4 0*4");

PROGRAM_TARGET(mount, MOUNT_PROGRAM, MOUNT_VERSION,
	"0 ; 1 '/run/data' ; 2 ; 5 ; 3 '/run/data' ; 4",
	"0x401 '/run/data/dir' ; 0x402 ; 0x405 ; 0x404 ; 0x10001 $got ; 1 4096 $big",
	"1 '/run/data/dir/../link' ; 0x101 '//run/./data/dir/' ; 1 '/run/data/..' ; 1 ''",
	"1 '/run/data/file' ; 1 '/run/data/link/x' ; 1 '/run/data/none' ; 1 '/run'");

#define HOLDER " 'host' $fil 'owner' "
/* The answers to a callback's question for our port, and then to the callback. */
#define LOCATED " ; 0xc00 0*4 '198.18.0.100.0.111' ; 0xc00 0*4 "
#define BLOCKED "0x402 'c' 0 1" HOLDER "1 0*4 0 3 ; 0x402 'c' 1 1" HOLDER "2 0*4 0 3 ; 0x404 'c'" HOLDER "1 0*4"
PROGRAM_TARGET(nlm, NLM_PROGRAM, NLM_VERSION,
	"0 ; 2 'c' 0 1" HOLDER "1 0 0 0 100 0 3 ; 1 'c' 1" HOLDER "2 0 5 0 0 ; 4 'c'" HOLDER "1 0 10 0 10",
	"2 'c' 0 0" HOLDER "1 0*4 0 3 ; 2 'c' 1 1" HOLDER "2 0*4 0 3 ; 3 'c' 1 1" HOLDER "2 0*4",
	"2 'c' 0 1" HOLDER "1 0*4 0 3 ; 2 'c' 1 1" HOLDER "2 0*4 0 3 ; 4 'c'" HOLDER "1 0*4 ;"
	" 0x1000002 'c' 0 1" HOLDER "3 0*4 0 5 ; 2 'c' 0 1" HOLDER "3 0*4 1 5",
	BLOCKED LOCATED "'' 0 ; 0x404 'c'" HOLDER "2 0*4",
	BLOCKED LOCATED "'' 1 ; 0x401 'c' 1" HOLDER "3 0*4",
	BLOCKED " ; 0x402 'c' 1 1" HOLDER "2 0*4 0 3" LOCATED "'' 0",
	BLOCKED " ; 0x1000404 'c'" HOLDER "2 0 5 0 5 ; 0x403 'c' 1 1" HOLDER "2 0*4",
	"2 'c' 0 1" HOLDER "1 0*4 0 3 ; 0x2000001 'c' 1" HOLDER "2 0*4 ; 2 'c' 0 1" HOLDER "1 0*4 1 3",
	"0x102 'c' 0 1" HOLDER "1 -1 -1 0 9 0 3 ; 0x102 'c' 0 1" HOLDER "1 0*4 0 3 ; 1 'c' 1 'host' '' '' 1 0*4");

#define LOCKED "0x20402 'c' 0 1" HOLDER "1 0*4 0 3"
PROGRAM_TARGET(nsm, NSM_PROGRAM, NSM_VERSION,
	"0 ; 1 'host' ; 6 'host' 5 ; 2 'host' 'me' 1 1 1 0*4",
	LOCKED " ; 0x406 'host' 3 ; 0x406 'HOST.domain' 5 ; 0x1000000 ; 0x1000000 ; " LOCKED,
	LOCKED " ; 0x2000000" LOCATED "; 0x20402 'c' 0 1" HOLDER "1 0*4 1 3 ; 1 'host'",
	LOCKED " ; 0x2000000 ; 0xc00 0*4 '' ; 0x1000000 ; 0x406 'host' 7");

PROGRAM_TARGET(portmap, PORTMAP_PROGRAM, 2,
	"0 ; 3 100003 3 6 0 ; 4 ; 1 1 1 6 1 ; 5 100003 3 0 0",
	"0x403 100005 1 17 0 ; 0x404 ; 0x405 100003 3 0 0 ; 0x1403 100024 1 '' '' '' ; 0x2007",
	/* A stop that comes before the first turn once ran twice. */
	"0x2000000 ; 0x2000000",
	"0x1003 100005 3 'udp6' '' '' ; 0x2009 100021 4 '' '' '' ; 0x2004 ; 0x1006");

#define CHANNELS " 0 1049620 1049480 7584 32 8 0 0 4096 4096 0 2 16 0 0x40000000"
#define CLIENT_NAMED(name) " 1 '' 2 1 42 0 $new " name " 0 0 0 ; 1 '' 2 1 43 $cid 1 2" CHANNELS " 1 0 ; "
#define CLIENT CLIENT_NAMED("'client'")
/* A COMPOUND of `count` operations, of which the first is SEQUENCE. */
#define OPS(count) " 1 '' 2 " #count " 53 $ses $seq 0 0 1 "
#define SESSION CLIENT OPS(2) "58 0 ;"
#define OPENED SESSION OPS(3) "22 $fil 18 0 3 0 $cid 'opener' 0 4 ;"
#define LOCK(owner) OPS(3) "22 $fil 12 4 0 0 0 0 100 1 0 $opn 0 $cid " owner " ;"
PROGRAM_TARGET(nfs4, NFS_PROGRAM, 4,
	"0 ; 1 'tag' 1 1 42 0 1 'other' 0 1 1 8 1 8 1 'domain' 'name' 0 0 0 ; 1 '' 1 1 57 $cid",
	"1 '' 1 1 42 0 1 'o' 0 2 0 0 1 'hash' 1 'cipher' 1 1 0 ; 1 '' 1 1 42 0 1 'o' 0 0 0 ; 1 '' 1 1 57 $cid",
	CLIENT "1 '' 1 1 41 $ses 3 0 ;" OPS(2) "40 7 1 1 0 'host' 0 0 0 ; 1 '' 1 1 44 $ses",
	CLIENT "1 '' 2 1 43 $cid 1 2" CHANNELS " 1 0 ; 0x101 '' 2 1 42 0 $new 'client' 0 0 0 ;"
		" 1 '' 2 1 42 0 1 'client' 0x40000000 0 0 ; 1 '' 2 1 43 $cid 2 0 0 200 200 120 4 1 0 0 99 99 0 1 1 0"
		" 7 2 6 1 'a' 'b' 1 0 'host' 0 0 1 5 ;" OPS(4) "22 $fil 9 1 -1 54 '' ''",
	SESSION OPS(9) "24 15 'run' 33 'data' 23 15 'run' 15 'data' 16 52 0 ;" OPS(6) "24 15 'run' 10 3 63 16 ;"
		OPS(5) "22 $dir 16 52 1 10",
	SESSION OPS(5) "22 $fil 9 3 -1 0xffbeffff 0x4f800 3 -1 10 37 1 2 4 1 ;" OPS(3) "22 $lnk 27",
	SESSION OPS(3) "22 $top 26 0*4 999 8192 2 0x0018091a 0x0030a23a ;" OPS(3) "24 26 0*4 99 999 1 2 ;"
		OPS(4) "24 15 'run' 26 0*4 99 999 1 0x200812",
	SESSION OPS(3) "22 $fil 34 0*4 2 16 0x410032 48 0 5000 0600 '5' '6' 0 1 0 9 9 ;"
		OPS(3) "22 $top 17 1 2 4 2 ;" OPS(3) "22 $top 9 1 0x1000000",
	SESSION OPS(8) "22 $fil 32 22 $top 11 'h' 6 2 'd' 2 0 2 4 0755 6 5 'to' 's' 0 0 31 ;"
		OPS(7) "22 $top 32 22 $dir 29 'h' 'g' 28 'g' 6 4 1 3 'n' 3 0 0 0x20000 8 0666 022 ;"
		" 1 '' 2 1 53 $ses $old 0 0 1",
	SESSION OPS(3) "22 $top 28 'file' ; 0x3000001 '' 2 3 53 $ses $old 0 0 1 22 $top 28 'file' ;"
		" 1 '' 2 3 53 $ses $seq 0 0 0 22 $dir 10 ; 1 '' 2 3 53 $ses $old 0 0 0 22 $dir 10",
	SESSION OPS(4) "22 $top 18 0 3 1 $cid 'o' 1 0 1 16 8 0 0 0 'file' 4 0 1 0 0 0 ;"
		OPS(4) "22 $top 18 0 2 0 $cid 'o' 1 3 1 2 0 0 0 'new' 10 ;" OPS(3) "22 $got 18 0 1 0 $cid 'o' 0 1 0",
	SESSION OPS(3) "22 $top 18 0 0x401 2 $cid 'o' 0 0 'file' ;" OPS(3) "22 $fil 38 0*4 0 0 0 'x' ;"
		OPS(3) "22 $fil 18 0 2 0 $cid 'p' 0 4 ;" OPS(4) "22 $fil 25 -1*4 0 0 9 25 0*4 0 0 9",
	OPENED OPS(5) "22 $fil 38 $opn 0 4095 0 'hello' 25 $opn 0 0 4097 5 0 0 0 ;"
		OPS(4) "22 $fil 38 0*4 0 1 2 65536 $max 9 1 24 ;" OPS(4) "22 $fil 21 $opn 0 1 0 4 0 1 0 0 0",
	OPENED LOCK("'a'") LOCK("'b'") OPS(3) "22 $fil 13 2 0 0 0 1 $cid 'c' ;"
		OPS(3) "22 $fil 12 1 0 0 50 -1 -1 0 $lck 0 ;" OPS(3) "22 $fil 14 2 0 $lck 0 0 -1 -1 ;"
		" 0x800 0*4 0 '' 2 11 0 ;" OPS(3) "55 2 $opn $lck 45 $lck ; 0x1000001 '' 2 1 53 $ses $seq 0 0 0",
	OPENED LOCK("'a'") " 0x20002 'c' 1 1" HOLDER "1 0*4 0 3 ;" CLIENT_NAMED("'rival'") OPS(2) "58 0 ;"
		OPS(3) "22 $fil 18 0 3 0 $cid 'opener' 0 4 ;" LOCK("'b'") " 0x3000000 ;" OPS(1) "; 0x1000000",
	OPENED LOCK("'a'") " 0x2000000 ;" CLIENT OPS(3) "22 $fil 18 0 3 0 $cid 'opener' 0 1 0 ;"
		OPS(3) "22 $fil 12 2 1 0 0 0 100 1 0 $opn 0 $cid 'a' ;" OPS(2) "58 0",
	OPENED " 0x2000000 ;" CLIENT OPS(3) "22 $fil 25 0*4 0 0 9 ; 0x1000000",
	OPENED OPS(6) "22 $fil 59 $opn 0 0 0 20000 62 $opn 0 100 0 5000 69 $opn 0 0 1 68 $opn 0 0 30000 ;"
		OPS(6) "22 $fil 32 22 $top 18 0 3 0 $cid 'o' 1 0 0 0 0 'c' 60 0*8 0 0 0 5 0 900 1 1 0 ;"
		OPS(6) "22 $fil 32 22 $top 15 'c' 71 0*8 0*6",
	SESSION " 0x4001 '' 2 3 53 $ses $seq 0 0 0 22 $top 28 'file' ;" OPS(3) "22 $top 28 'file' ;"
		" 1 '' 2 3 53 $ses 1 1 1 0 22 $dir 10",
	OPENED " 1 '' 2 4 53 $ses $seq 0 0 0 22 $fil 68 $opn 0 1 30000 25 $opn 0 0 65536",
	SESSION OPS(6) "22 $fil 73 0 'k' 'value' 72 'k' 74 0 0 999 75 'k'");
/* clang-format on */
