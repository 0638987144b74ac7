#include "nfs-offload/v4/recovery.h"

#include <sodium.h>

#include "dataplane/log.h"
#include "dataplane/worker.h"
#include "nfs-offload/fs/state.h"
#include "nfs-offload/lock/lock.h"
#include "nfs-offload/lock/tree.h"

/* A record is a file with this prefix and the name in hex. It holds nothing but its version. */
#define FILE_PREFIX "nfs4-client-"
enum { RECORD_VERSION = 1 };

struct record {
	struct record_name name;
	/* What the folder should hold, and what it holds or is being changed to. */
	bool wanted, stored;
	bool writing;
	/* The worker's answer. */
	bool written;
	/* The last attempt failed, so the folder may or may not hold it. */
	bool failing;
	bool may_reclaim;
	/* The grace period lasts until this one has settled. */
	bool revoked;
	struct job job;
	SLIST_HEAD(, record_waiter) waiters;
};

static struct {
	void *records;
	unsigned int writing, failing;
	bool in_grace;
	/* The records that have `may_reclaim` or `revoked`. */
	unsigned int awaited;
	unsigned int seconds_left, extension_left;
	bool reclaimed_lately;
} recovery;

struct record_name nfs4_record_name(const uint8_t *owner, uint32_t length)
{
	struct record_name name;

	crypto_generichash(name.digest, sizeof(name.digest), owner, length, NULL, 0);
	return name;
}

int compare_record_names(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct record_name));
}

static struct record *find(const struct record_name *name)
{
	return tree_find(&recovery.records, compare_record_names, name);
}

static struct record *find_or_create(const struct record_name *name)
{
	return tree_find_or_add(&recovery.records, compare_record_names, name, sizeof(*name),
				sizeof(struct record));
}

static void stop_awaiting_one(void)
{
	if (--recovery.awaited)
		return;
	recovery.in_grace = false;
	lock_grace_end();
	log_event("NFSv4: the grace period is over");
}

static void write_record(struct job *job)
{
	struct record *record = container_of(job, struct record, job);
	char file[sizeof(FILE_PREFIX) + 2 * sizeof(record->name)] = FILE_PREFIX;
	size_t prefix = strlen(FILE_PREFIX);

	sodium_bin2hex(file + prefix, sizeof(file) - prefix, record->name.digest,
		       sizeof(record->name));
	record->written = (record->stored ? state_write(file, RECORD_VERSION, "", 0)
					  : state_remove(file)) == 0;
	if (!record->written && !record->failing)
		log_event("NFSv4: %s; until that works, %s", error_text(),
			  record->stored ? "that client gets no locks"
					 : "nobody gets the locks that its client could reclaim");
}

static void record_written(struct job *job);

/* One write at a time for each record, so that they land in order. */
static void synchronize(struct record *record)
{
	if (record->writing || (record->wanted == record->stored && !record->failing))
		return;
	record->stored = record->wanted;
	record->writing = true;
	recovery.writing++;
	job_submit(&record->job, write_record, record_written);
}

static void settle(struct record *record)
{
	while (!SLIST_EMPTY(&record->waiters)) {
		struct record_waiter *waiter = SLIST_FIRST(&record->waiters);

		SLIST_REMOVE_HEAD(&record->waiters, link);
		core_post(waiter->core, &waiter->task, waiter->settled);
	}
	if (record->failing)
		return;
	if (record->revoked)
		stop_awaiting_one();
	record->revoked = false;
	if (!record->stored)
		tree_free(&recovery.records, compare_record_names, record);
}

static void record_written(struct job *job)
{
	struct record *record = container_of(job, struct record, job);

	locks_enter();
	record->writing = false;
	recovery.writing--;
	recovery.failing += !record->written - record->failing;
	record->failing = !record->written;
	if (record->wanted == record->stored)
		settle(record);
	else
		synchronize(record);
	locks_leave();
}

static void unwant(struct record *record)
{
	record->wanted = false;
	synchronize(record);
}

bool nfs4_record_add(const struct record_name *name)
{
	struct record *record = find_or_create(name);

	if (record) {
		record->wanted = true;
		synchronize(record);
	}
	return record != NULL;
}

void nfs4_record_remove(const struct record_name *name)
{
	struct record *record = find(name);

	if (record)
		unwant(record);
}

enum record_progress nfs4_record_progress(const struct record_name *name)
{
	const struct record *record = find(name);

	if (record && record->failing)
		return RECORD_FAILING;
	return record && record->writing ? RECORD_CHANGING : RECORD_SETTLED;
}

void nfs4_record_await(const struct record_name *name, struct record_waiter *waiter,
		       void (*settled)(struct task *))
{
	struct record *record = find(name);

	waiter->core = core_self();
	waiter->settled = settled;
	SLIST_INSERT_HEAD(&record->waiters, waiter, link);
}

bool nfs4_may_reclaim(const struct record_name *name)
{
	const struct record *record = find(name);
	bool allowed = record && record->may_reclaim;

	recovery.reclaimed_lately |= allowed;
	return allowed;
}

void nfs4_reclaim_complete(const struct record_name *name, bool has_state)
{
	struct record *record = find(name);

	if (!record || !record->may_reclaim)
		return;
	record->may_reclaim = false;
	if (!has_state)
		unwant(record);
	stop_awaiting_one();
}

static int load(const char *file, void *context __rte_unused)
{
	const char *hex = file + strlen(FILE_PREFIX);
	struct record_name name;
	void *contents = NULL;
	size_t length;

	if (sodium_hex2bin(name.digest, sizeof(name), hex, strlen(hex), NULL, &length, NULL) < 0 ||
	    length != sizeof(name))
		return 0;
	if (state_read(file, RECORD_VERSION, &contents, &length) < 0)
		return -1;
	free(contents);

	struct record *record = find_or_create(&name);

	if (!record)
		return error_set("out of memory for the NFSv4 client records");
	recovery.awaited += !record->may_reclaim;
	record->wanted = record->stored = record->may_reclaim = true;
	return 0;
}

int nfs4_recovery_start(unsigned int grace_seconds)
{
	if (state_list(FILE_PREFIX, load, NULL) < 0)
		return -1;
	if (!recovery.awaited)
		return 0;
	recovery.in_grace = true;
	recovery.seconds_left = recovery.extension_left = grace_seconds;
	lock_grace_begin();
	log_event("NFSv4: waiting up to %u s for %u clients to reclaim their files and locks",
		  grace_seconds, recovery.awaited);
	return 0;
}

static void revoke_if_unclaimed(const void *node, VISIT visit, int depth __rte_unused)
{
	struct record *record = *(struct record *const *)node;

	if ((visit != postorder && visit != leaf) || !record->may_reclaim)
		return;
	record->may_reclaim = false;
	record->revoked = true;
	unwant(record);
}

static void retry(const void *node, VISIT visit, int depth __rte_unused)
{
	if (visit == postorder || visit == leaf)
		synchronize(*(struct record *const *)node);
}

void nfs4_recovery_tick(void)
{
	if (recovery.failing)
		twalk(recovery.records, retry);
	if (!recovery.in_grace)
		return;
	if (recovery.seconds_left > 1)
		recovery.seconds_left--;
	else if (recovery.reclaimed_lately && recovery.extension_left)
		recovery.extension_left--;
	else
		twalk(recovery.records, revoke_if_unclaimed);
	recovery.reclaimed_lately = false;
}

bool nfs4_recovery_is_writing(void)
{
	return recovery.writing;
}

void nfs4_recovery_free(void)
{
	if (recovery.in_grace)
		lock_grace_end();
	tdestroy(recovery.records, free);
	memset(&recovery, 0, sizeof(recovery));
}
