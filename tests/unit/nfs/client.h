/* Calls made by hand to the simulated server, for tests that must control time or memory. */
#pragma once

#include "nfs-offload/v3/nlm.h"
#include "nfs-offload/v4/protocol.h"
#include "tests/sim/nfs_client.h"
#include "tests/sim/peers.h"

#define STATE_FOLDER SERVER_TOP "/state"

enum { LEASE_SECONDS = 90 };

/* For cmocka: the network for a group, and for each test a new server that exports "file". */
int group_up(void **state);
int server_up(void **state);
int server_down(void **state);
#define SERVER_TEST(name) cmocka_unit_test_setup_teardown(name, server_up, server_down)

/* After `server_stop`. Returns 0, or -1 with an error. */
int server_resume(void);
/* How many files of the state folder begin with `prefix`. */
size_t count_records(const char *prefix);

/* Begins a call, whose arguments go to what this returns. */
struct xdr_out *call_begin(uint32_t program, uint32_t version, uint32_t procedure);
/* Sends the call that was begun last. It may be sent again. */
void call_send(void);
/* The next reply's results, valid until the one after it. */
struct xdr_in call_receive(void);

/* Begins a call for all of "file". */
void nlm_begin(uint32_t procedure, const char *host, bool reclaim);
enum nlm_status nlm_receive(void);
enum nlm_status nlm_ask(uint32_t procedure, const char *host, bool reclaim);

struct client {
	uint64_t id;
	struct sessionid session;
	uint32_t sequence;
};

/* Makes a client id that is not confirmed. */
uint64_t exchange_id(const char *name);
enum nfs4_status create_session(struct client *client);
/* It has a session, and may reclaim. */
struct client client_returning(const char *name);
/* It has said that it has nothing to reclaim. */
struct client client_new(const char *name);

/* Begins a COMPOUND with SEQUENCE and PUTFH of `name`, which is empty for the export. */
void compound_begin(struct client *client, bool cache_this, const char *name);
/* Adds an operation, whose arguments go to what this returns. */
struct xdr_out *add_operation(enum nfs4_opcode code);
/* These open the current file. The last two use the current stateid. */
void add_open(bool reclaim);
void add_open_as(uint32_t owner, uint32_t deny, bool reclaim);
void add_lock(bool reclaim);
void add_close(void);
enum nfs4_status compound_run(void);

/* Whole COMPOUNDs. */
enum nfs4_status renew(struct client *client);
enum nfs4_status open_and_lock(struct client *client, const char *name, bool reclaim);
enum nfs4_status test_lock(struct client *client);
/* Lets time pass, while `client` renews its lease. */
void stay_for(struct client *client, unsigned int seconds);
