#include "tests/unit/nfs/client.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "nfs-offload/cache/cache.h"
#include "nfs-offload/common.h"
#include "nfs-offload/service.h"
#include "nfs-offload/v3/protocol.h"

enum { MESSAGE_MAX = 16 * KIB, CLAIM_PREVIOUS = 1, CLAIM_FH = 4, WRITE_LT = 2 };

#define CURRENT_STATEID 1, 0, 0, 0
#define WHOLE_FILE 0, 0, UINT32_MAX, UINT32_MAX

static int stream = -1;
static struct xdr_out call;
static size_t count_position;
static uint32_t operation_count;

int group_up(void **state __rte_unused)
{
	server_isolate(NULL);
	network_start(2, 1, 4200);
	return 0;
}

int server_up(void **state __rte_unused)
{
	server_start(CACHE_BYTES_MIN, LEASE_SECONDS);
	return close(creat(SERVER_FOLDER "/file", 0644));
}

int server_down(void **state __rte_unused)
{
	server_stop();
	close(stream);
	stream = -1;
	return 0;
}

int server_resume(void)
{
	static const char *const lines[] = { SERVER_FOLDER " *(rw,no_root_squash)" };
	int result = nfs_service_start(&(struct nfs_config){ .export_lines = lines,
							     .export_line_count = 1,
							     .cache_bytes = CACHE_BYTES_MIN,
							     .state_dir = STATE_FOLDER,
							     .lease_seconds = LEASE_SECONDS });

	if (result < 0)
		nfs_service_free();
	return result;
}

size_t count_records(const char *prefix)
{
	char pattern[PATH_MAX];
	glob_t found = { 0 };

	snprintf(pattern, sizeof(pattern), STATE_FOLDER "/%s*", prefix);
	glob(pattern, 0, NULL, &found);

	size_t count = found.gl_pathc;

	globfree(&found);
	return count;
}

struct xdr_out *call_begin(uint32_t program, uint32_t version, uint32_t procedure)
{
	static uint8_t bytes[MESSAGE_MAX];
	static uint32_t xid;

	xid++;
	call = xdr_out_of(bytes, sizeof(bytes));
	/* The record mark, the header, root's credentials and an empty verifier. */
	PUT(&call, 0, xid, 0, 2, program, version, procedure);
	PUT(&call, RPC_AUTH_SYS, 20, 0, 0, 0, 0, 0, RPC_AUTH_NONE, 0);
	return &call;
}

static bool was_sent(void)
{
	return send(stream, call.start, xdr_position(&call), MSG_NOSIGNAL) > 0;
}

void call_send(void)
{
	xdr_patch_u32(&call, 0, UINT32_C(0x80000000) | (xdr_position(&call) - XDR_UNIT));
	if (was_sent())
		return;
	close(stream);
	stream = server_connect_stream(NFS_TCP_PORT);
	assert_true(was_sent());
}

static void receive(uint8_t *bytes, size_t length)
{
	uint64_t deadline = core_now() + 10 * SECOND;
	ssize_t got;

	while ((got = read(stream, bytes, length)) < 0 && core_now() < deadline)
		network_step(100 * MICROSECOND);
	assert_int_equal(got, length);
}

struct xdr_in call_receive(void)
{
	static uint8_t bytes[MESSAGE_MAX];

	receive(bytes, XDR_UNIT);

	uint32_t length = load_be32(bytes) & INT32_MAX;

	assert_in_range(length, RPC_REPLY_HEADER_BYTES, sizeof(bytes));
	receive(bytes, length);
	assert_int_equal(load_be32(bytes + RPC_REPLY_HEADER_BYTES - XDR_UNIT), RPC_SUCCESS);
	return xdr_in_of(bytes + RPC_REPLY_HEADER_BYTES, length - RPC_REPLY_HEADER_BYTES);
}

static void put_handle(const char *name)
{
	struct fs_handle handle = server_handle(name);

	xdr_put_opaque(&call, handle.bytes, handle.length);
}

void nlm_begin(uint32_t procedure, const char *host, bool reclaim)
{
	call_begin(NLM_PROGRAM, NLM_VERSION, procedure);
	xdr_put_string(&call, ""); /* cookie */
	if (procedure == NLM_LOCK)
		xdr_put_bool(&call, false); /* block */
	if (procedure != NLM_UNLOCK)
		xdr_put_bool(&call, true); /* exclusive */
	xdr_put_string(&call, host);
	put_handle("file");
	/* The owner and its process, the range, and for a lock the host's state. */
	PUT(&call, 0, 1, 0, 0, 0, 0, reclaim, 1);
}

enum nlm_status nlm_receive(void)
{
	struct xdr_in results = call_receive();

	xdr_opaque(&results, 0);
	return xdr_u32(&results);
}

enum nlm_status nlm_ask(uint32_t procedure, const char *host, bool reclaim)
{
	nlm_begin(procedure, host, reclaim);
	call_send();
	return nlm_receive();
}

static void begin_bare_compound(void)
{
	PUT(call_begin(NFS_PROGRAM, NFS4_VERSION, NFS4_PROC_COMPOUND), 0, 2);
	count_position = xdr_put_blank(&call);
	operation_count = 0;
}

struct xdr_out *add_operation(enum nfs4_opcode code)
{
	xdr_patch_u32(&call, count_position, ++operation_count);
	xdr_put_u32(&call, code);
	return &call;
}

/* Leaves `results` at those of the first operation. */
static enum nfs4_status run(struct xdr_in *results)
{
	call_send();
	*results = call_receive();

	enum nfs4_status status = (enum nfs4_status)xdr_u32(results);

	xdr_take(results, 4 * XDR_UNIT);
	return status;
}

enum nfs4_status compound_run(void)
{
	return run(&(struct xdr_in){ 0 });
}

uint64_t exchange_id(const char *name)
{
	struct xdr_in results;

	begin_bare_compound();
	xdr_put_u64(add_operation(OP_EXCHANGE_ID), 1);
	xdr_put_string(&call, name);
	PUT(&call, 0, 0, 0);
	assert_int_equal(run(&results), NFS4_OK);
	return xdr_u64(&results);
}

enum nfs4_status create_session(struct client *client)
{
	struct xdr_in results;

	begin_bare_compound();
	xdr_put_u64(add_operation(OP_CREATE_SESSION), client->id);
	/* Its number and flags, the two channels, and no way to call back. */
	PUT(&call, 1, 0);
	PUT(&call, 0, MESSAGE_MAX, MESSAGE_MAX, MESSAGE_MAX, 8, 1, 0);
	PUT(&call, 0, 4096, 4096, 0, 2, 1, 0, 0, 0);

	enum nfs4_status status = run(&results);

	client->session = xdr_sessionid(&results);
	return status;
}

struct client client_returning(const char *name)
{
	struct client client = { .id = exchange_id(name) };

	assert_int_equal(create_session(&client), NFS4_OK);
	return client;
}

static void begin_in_session(struct client *client, bool cache_this)
{
	begin_bare_compound();
	xdr_put_sessionid(add_operation(OP_SEQUENCE), client->session);
	client->sequence++;
	PUT(&call, client->sequence, 0, 0, cache_this);
}

struct client client_new(const char *name)
{
	struct client client = client_returning(name);

	begin_in_session(&client, false);
	PUT(add_operation(OP_RECLAIM_COMPLETE), false);
	assert_int_equal(compound_run(), NFS4_OK);
	return client;
}

void compound_begin(struct client *client, bool cache_this, const char *name)
{
	begin_in_session(client, cache_this);
	add_operation(OP_PUTFH);
	put_handle(name);
}

void add_open_as(uint32_t owner, uint32_t deny, bool reclaim)
{
	/* No sequence number or client id, and no creating. */
	PUT(add_operation(OP_OPEN), 0, SHARE_BOTH, deny, 0, 0, sizeof(owner), owner, false);
	if (reclaim)
		PUT(&call, CLAIM_PREVIOUS, 0);
	else
		PUT(&call, CLAIM_FH);
}

void add_open(bool reclaim)
{
	add_open_as(0, 0, reclaim);
}

void add_lock(bool reclaim)
{
	PUT(add_operation(OP_LOCK), WRITE_LT, reclaim, WHOLE_FILE);
	/* A new owner, with an empty name. */
	PUT(&call, true, 0, CURRENT_STATEID, 0, 0, 0, 0);
}

void add_close(void)
{
	PUT(add_operation(OP_CLOSE), 0, CURRENT_STATEID);
}

enum nfs4_status renew(struct client *client)
{
	begin_in_session(client, false);
	return compound_run();
}

enum nfs4_status open_and_lock(struct client *client, const char *name, bool reclaim)
{
	compound_begin(client, true, name);
	add_open(reclaim);
	add_lock(reclaim);
	return compound_run();
}

enum nfs4_status test_lock(struct client *client)
{
	compound_begin(client, false, "file");
	PUT(add_operation(OP_LOCKT), WRITE_LT, WHOLE_FILE, 0, 0, 0);
	return compound_run();
}

void stay_for(struct client *client, unsigned int seconds)
{
	while (seconds--) {
		network_run_for(SECOND);
		assert_int_equal(renew(client), NFS4_OK);
	}
}
