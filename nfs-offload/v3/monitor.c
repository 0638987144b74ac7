#include "nfs-offload/v3/monitor.h"

#include <stdlib.h>
#include <strings.h>

#include <sodium/crypto_generichash.h>
#include <sodium/utils.h>

#include "dataplane/cores.h"
#include "dataplane/log.h"
#include "nfs-offload/fs/state.h"
#include "nfs-offload/lock/tree.h"
#include "nfs-offload/v3/protocol.h"

enum { SM_NULL, SM_STAT, SM_NOTIFY = 6, SM_NAME_MAX = 1024, STAT_SUCCESS = 0 };
enum { HOSTS_MAX = 65536, NOTICES_AT_ONCE = 128 };
#define NOTICE_RETRY SECOND

/* In the state folder: our count of restarts, and a `host_key` for each host. */
#define STATE_FILE "nsm-state"
#define RECORD_PREFIX "nsm-host-"
enum { FORMAT_VERSION = 1, DIGEST_BYTES = crypto_generichash_BYTES_MIN };

static struct {
	void *tree;
	LIST_HEAD(, host) hosts;
	size_t host_count;
	/* To all hosts together. */
	size_t references;
	/* Odd, as the protocol has it for a machine that is up. */
	uint32_t state;
	bool in_grace;
	uint64_t grace_time;
	struct timer sweep, retry;
	STAILQ_HEAD(, host) untold;
	unsigned int notices_out;
	void (*drop)(struct host *host);
	void (*stopped)(void);
} monitor;

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct host_key));
}

static void sweep(struct timer *timer);

static struct host *host_add(const struct host_key *key)
{
	struct host *host = NULL;

	if (monitor.host_count < HOSTS_MAX)
		host = tree_find_or_add(&monitor.tree, compare_keys, key, sizeof(*key),
					sizeof(*host));
	if (!host)
		return NULL;
	STAILQ_INIT(&host->waiters);
	LIST_INSERT_HEAD(&monitor.hosts, host, link);
	if (monitor.host_count++ == 0)
		timer_arm(&monitor.sweep, monitor.grace_time, sweep);
	return host;
}

static void host_free(struct host *host)
{
	LIST_REMOVE(host, link);
	monitor.host_count--;
	tree_free(&monitor.tree, compare_keys, host);
}

void host_get(struct host *host)
{
	host->references++;
	monitor.references++;
}

void host_put(struct host *host)
{
	host->references--;
	if (--monitor.references == 0 && monitor.stopped)
		monitor.stopped();
}

struct host *host_find(const struct host_key *key, bool add)
{
	struct host *host = tree_find(&monitor.tree, compare_keys, key);

	if (!host && add)
		host = host_add(key);
	if (host) {
		host_get(host);
		host->recently_used = true;
	}
	return host;
}

static void host_restarted(struct host *host, uint32_t state)
{
	host->state = state;
	if (LIST_EMPTY(&host->owners))
		return;
	log_event("%s at %s has restarted: releasing its version 3 locks", host->key.name,
		  ip_text(&host->key.peer).text);
	monitor.drop(host);
}

void host_saw_state(struct host *host, uint32_t state)
{
	if (!host->state)
		host->state = state;
	else if (state > host->state)
		host_restarted(host, state);
}

/* Records. */

struct record_file {
	char name[sizeof(RECORD_PREFIX) + 2 * DIGEST_BYTES];
};

static struct record_file file_of(const struct host_key *key)
{
	struct record_file file = { RECORD_PREFIX };
	uint8_t digest[DIGEST_BYTES];

	crypto_generichash(digest, sizeof(digest), (const void *)key, sizeof(*key), NULL, 0);
	sodium_bin2hex(file.name + strlen(RECORD_PREFIX), 2 * DIGEST_BYTES + 1, digest,
		       sizeof(digest));
	return file;
}

/* Blocks. */
static bool change_record(const struct host *host, bool remove)
{
	struct record_file file = file_of(&host->key);

	if (remove ? state_remove(file.name) == 0
		   : state_write(file.name, FORMAT_VERSION, &host->key, sizeof(host->key)) == 0)
		return true;
	log_event("%s", error_text());
	return false;
}

static void store(struct job *job)
{
	struct host *host = container_of(job, struct host, job);

	host->stored = change_record(host, host->removing);
}

static void end_revocation(struct host *host)
{
	if (host->revoked)
		lock_grace_end();
	host->revoked = false;
}

static void start_storing(struct host *host, bool remove);

static void stored(struct job *job)
{
	struct host *host = container_of(job, struct host, job);
	struct record_waiter *waiter;

	host->storing = false;
	host->in_doubt = !host->stored;
	if (host->stored)
		host->recorded = !host->removing;
	if (!host->recorded)
		end_revocation(host);
	if (host->removing && !STAILQ_EMPTY(&host->waiters))
		start_storing(host, false);
	while (!host->storing && (waiter = STAILQ_FIRST(&host->waiters))) {
		STAILQ_REMOVE_HEAD(&host->waiters, link);
		waiter->done(waiter, host->stored);
	}
	host_put(host);
}

static void start_storing(struct host *host, bool remove)
{
	host->removing = remove;
	host->storing = true;
	host_get(host);
	job_submit(&host->job, store, stored);
}

void host_record(struct host *host, struct record_waiter *waiter)
{
	if (host->recorded && !host->storing && !host->in_doubt) {
		waiter->done(waiter, true);
		return;
	}
	STAILQ_INSERT_TAIL(&host->waiters, waiter, link);
	if (!host->storing)
		start_storing(host, false);
}

static void end_grace(void)
{
	if (monitor.in_grace)
		lock_grace_end();
	monitor.in_grace = false;
	timer_cancel(&monitor.retry);
	STAILQ_INIT(&monitor.untold);
}

/* Ends the grace period, and forgets hosts that have no locks, lest a restart wait for them. */
static void sweep(struct timer *timer)
{
	struct host *next;

	for (struct host *host = LIST_FIRST(&monitor.hosts); host; host = next) {
		bool idle = LIST_EMPTY(&host->owners) && !host->storing && !host->recently_used;

		next = LIST_NEXT(host, link);
		/* Or it could reclaim, after another restart, what others have held since. */
		if (host->may_reclaim && LIST_EMPTY(&host->owners)) {
			host->revoked = true;
			lock_grace_begin();
		}
		host->may_reclaim = host->recently_used = false;
		if ((idle && host->recorded) || (host->revoked && !host->storing))
			start_storing(host, true);
		else if (idle && !host->references)
			host_free(host);
	}
	end_grace();
	if (monitor.host_count)
		timer_arm(timer, monitor.grace_time, sweep);
}

/* Telling hosts that we have restarted. */

static void send_notices(struct timer *timer);

static void encode_notice(struct callback *notice, struct xdr_out *args)
{
	/* A client knows us by the address that it mounted, or by a name for that. */
	xdr_put_string(args, ip_text(&notice->local).text);
	xdr_put_u32(args, monitor.state);
}

static void notice_done(struct callback *notice, struct xdr_in *results)
{
	struct host *host = container_of(notice, struct host, notice);

	monitor.notices_out--;
	if (results) {
		send_notices(&monitor.retry);
	} else if (monitor.in_grace) {
		STAILQ_INSERT_TAIL(&monitor.untold, host, notice_link);
		if (!timer_armed(&monitor.retry))
			timer_arm(&monitor.retry, NOTICE_RETRY, send_notices);
	}
	host_put(host);
}

static void send_notices(struct timer *timer __rte_unused)
{
	struct host *host;

	while (monitor.notices_out < NOTICES_AT_ONCE && (host = STAILQ_FIRST(&monitor.untold))) {
		STAILQ_REMOVE_HEAD(&monitor.untold, notice_link);
		monitor.notices_out++;
		host_get(host);
		host->notice = (struct callback){
			.local = host->key.local,
			.peer = host->key.peer,
			.program = NSM_PROGRAM,
			.version = NSM_VERSION,
			.procedure = SM_NOTIFY,
			.encode = encode_notice,
			.done = notice_done,
		};
		callback_send(&host->notice);
	}
}

/* The program, which hears that hosts have restarted. */

struct notify_call {
	struct task task;
	struct xdr_bytes name;
	uint32_t state;
};

/* A host may give its name with the domain in one place and without in another. */
static bool same_machine(const char *known, struct xdr_bytes given)
{
	const uint8_t *dot = memchr(given.bytes, '.', given.length);
	size_t length = dot ? (size_t)(dot - given.bytes) : given.length;

	return strcspn(known, ".") == length &&
	       strncasecmp(known, (const char *)given.bytes, length) == 0;
}

static void reply(struct task *task)
{
	rpc_reply(rpc_call_of_scratch(task));
}

static void notified(struct task *task)
{
	const struct notify_call *call = container_of(task, struct notify_call, task);
	const struct rpc_connection *connection = rpc_call_of_scratch(task)->connection;
	struct host *host;

	LIST_FOREACH(host, &monitor.hosts, link)
		if (ip_equal(&host->key.peer, &connection->peer.ip) &&
		    same_machine(host->key.name, call->name) && host->state != call->state)
			host_restarted(host, call->state);
	core_post(connection->core, task, reply);
}

static void serve(struct rpc_call *rpc)
{
	struct notify_call *call = (struct notify_call *)rpc->scratch;

	switch (rpc->procedure) {
	case SM_NULL:
		rpc_reply(rpc);
		break;
	case SM_STAT:
		xdr_put_u32(&rpc->results, STAT_SUCCESS);
		xdr_put_u32(&rpc->results, monitor.state);
		rpc_reply(rpc);
		break;
	case SM_NOTIFY:
		call->name = xdr_opaque(&rpc->args, SM_NAME_MAX);
		call->state = xdr_u32(&rpc->args);
		if (rpc->args.failed)
			rpc_refuse(rpc, RPC_GARBAGE_ARGS);
		else
			core_post(control_core(), &call->task, notified);
		break;
	default:
		/* The others are for a lock manager in another process. */
		rpc_refuse(rpc, RPC_PROC_UNAVAIL);
	}
}

const struct rpc_program nsm_program = {
	.number = NSM_PROGRAM,
	.version = NSM_VERSION,
	.procedure_count = SM_NOTIFY + 1,
	.over_udp = true,
	.serve = serve,
};

/* Starting and stopping. */

/* Leaves `to` alone if there is no such file. Returns 0, or -1 with an error. */
static int read_exactly(const char *name, void *to, size_t size)
{
	void *bytes;
	size_t length;
	int version = state_read(name, FORMAT_VERSION, &bytes, &length);

	if (version <= 0)
		return version;
	memcpy(to, bytes, MIN(length, size));
	free(bytes);
	return length == size ? 0 : error_set("%s in the state folder is damaged: remove it", name);
}

static int load_record(const char *name, void *context __rte_unused)
{
	struct host_key key = { 0 };
	struct host *host;

	if (read_exactly(name, &key, sizeof(key)) < 0)
		return -1;
	/* A copy under another name, such as a backup, is no record. */
	if (strcmp(name, file_of(&key).name) != 0)
		return 0;
	host = host_add(&key);
	if (!host)
		return error_set("no memory for the clients that held version 3 locks");
	host->recorded = host->may_reclaim = true;
	STAILQ_INSERT_TAIL(&monitor.untold, host, notice_link);
	return 0;
}

/* The time counts from the first turn: filling a large cache may have taken minutes. */
static void begin_waiting(struct timer *timer)
{
	timer_arm(&monitor.sweep, monitor.grace_time, sweep);
	send_notices(timer);
}

int monitor_start(uint64_t grace_time, void (*drop)(struct host *host))
{
	uint32_t state = htobe32(1);

	monitor = (typeof(monitor)){ .grace_time = grace_time, .drop = drop };
	STAILQ_INIT(&monitor.untold);
	if (read_exactly(STATE_FILE, &state, sizeof(state)) < 0 ||
	    state_list(RECORD_PREFIX, load_record, NULL) < 0)
		return -1;
	monitor.state = be32toh(state);
	if (!monitor.host_count)
		return 0;

	monitor.state += 2;
	state = htobe32(monitor.state);
	if (state_write(STATE_FILE, FORMAT_VERSION, &state, sizeof(state)) < 0)
		return -1;
	log_event("waiting %.0f s for %zu client(s) to reclaim version 3 locks",
		  (double)grace_time / SECOND, monitor.host_count);
	monitor.in_grace = true;
	lock_grace_begin();
	timer_arm(&monitor.retry, 0, begin_waiting);
	return 0;
}

void monitor_stop(void (*stopped)(void))
{
	struct host *host;

	end_grace();
	timer_cancel(&monitor.sweep);
	LIST_FOREACH(host, &monitor.hosts, link) {
		host->may_reclaim |= !LIST_EMPTY(&host->owners);
		monitor.drop(host);
	}
	monitor.stopped = stopped;
	if (!monitor.references)
		stopped();
}

void monitor_free(void)
{
	struct host *host;

	end_grace();
	timer_cancel(&monitor.sweep);
	while ((host = LIST_FIRST(&monitor.hosts))) {
		if (host->recorded && !host->may_reclaim)
			change_record(host, true);
		end_revocation(host);
		host_free(host);
	}
}
