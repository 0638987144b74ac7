/*
 * The COMPOUND engine (RFC 5661, 16.2), as its operations see it.
 *
 * An operation is a row of rules, a decoder and a chain of steps. The engine decodes, applies the
 * rules and runs the first step. A step encodes its results and returns a status, or hands on to
 * the next step through `nfs4_after`, which is a plain call whenever the file operation hit the
 * cache. So a cached READ or WRITE runs to completion on the core that received it.
 */
#pragma once

#include "dataplane/meter.h"
#include "dataplane/timer.h"
#include "nfs-offload/v4/arguments.h"
#include "nfs-offload/v4/session.h"

typedef enum nfs4_status step_fn(struct compound *c);

enum operation_trait {
	NEEDS_FILE = 1 << 0,
	NEEDS_SAVED_FILE = 1 << 1,
	/* It may come without SEQUENCE, as the only operation. */
	STANDS_ALONE = 1 << 2,
	/* It verifies the current handle itself, so a PUTFH just before it need not. */
	CHECKS_HANDLE = 1 << 3,
	/* Afterwards `fs.attr` is the current file's, which spares a GETATTR the asking. */
	LEAVES_ATTR = 1 << 4,
	KEEPS_ATTR = 1 << 5,
	/* Its decoder stops just before the file data. */
	HAS_PAYLOAD = 1 << 6,
	/* It is one step, which runs under the mutex of the lock table. */
	RUNS_LOCKED = 1 << 7,
	/* It only sets the scene for the operation that the COMPOUND is counted under. */
	PREAMBLE = 1 << 8,
};

struct operation {
	enum nfs4_opcode code;
	uint16_t traits;
	/*
	 * Set if it changes anything: the most that its results take. It then runs only if they
	 * will fit and the rest of the COMPOUND is well formed, and the reply is kept for a retry.
	 */
	uint16_t change_reply_bytes;
	/* The answer when a handle that it needs is in the pseudo file system. 0: it copes. */
	enum nfs4_status on_pseudo;
	/* Free of side effects, and NULL if there are no arguments. */
	void (*decode)(struct xdr_in *in, union arguments *args);
	step_fn *run;
};

/* One family per file. Each list ends with a row of zeros. */
extern const struct operation nfs4_client_operations[], nfs4_sequence_operations[],
	nfs4_handle_operations[], nfs4_attribute_operations[], nfs4_folder_operations[],
	nfs4_listing_operations[], nfs4_open_operations[], nfs4_lock_operations[],
	nfs4_data_operations[], nfs4_xattr_operations[];

/* Sizes of results, for `change_reply_bytes`. */
enum {
	NO_RESULTS = 1,
	STATEID_BYTES = 16,
	CHANGE_INFO_BYTES = 20,
	BITMAP_BYTES = 16,
	/* The longest answer of an operation that fails for lack of room: SETATTR's. */
	REFUSAL_BYTES = 12,
};

/* The current or the saved file. A handle of length 0 is none. */
struct cursor {
	bool has_stateid;
	struct stateid stateid;
	struct fs_handle handle;
};

/* A SEQUENCE whose slot is still held, usually by the request that it repeats. */
struct slot_wait {
	struct task task;
	struct timer timer;
};

struct opening {
	struct fs_new what;
	/* A file that exists is emptied, once the share reservation is certain. */
	bool truncates;
	attribute_set applied;
	struct fs_change folder;
	struct fs_id id;
	bool created;
	/* The SHARE_ bits that the file's permissions allow. */
	uint8_t granted;
	struct record_waiter record;
	struct timer pause;
	unsigned int pauses;
};

struct listing {
	struct fs_listing fs;
	struct fs_volume volume;
	/* A stretch of the results, which a worker may fill. */
	struct xdr_out entries;
	size_t position;
	/* The session or the transport allows less than the client asked for. */
	bool cut_short;
	enum nfs4_status failure;
	/* In the pseudo file system: the entry that is being looked up. */
	char name[FS_NAME_MAX];
	uint32_t name_length;
};

enum payload_phase { PAYLOAD_NONE, PAYLOAD_ASKED, PAYLOAD_AWAITED, PAYLOAD_ARRIVED, PAYLOAD_LOST };

/* Lives in its call's scratch space. */
struct compound {
	/* These start as zeros. They are few enough for plain stores to clear. */
	const struct operation *main_operation;
	struct slot *slot;
	struct nfs4_session *session;
	/* The running operation's, which the engine frees when it ends. */
	struct fs_hold *hold;
	char *buffer;
	uint32_t begun;
	uint32_t slot_waits;
	enum payload_phase payload;
	bool cache_this;
	bool retry_uncached;
	/* The slot has room for the reply so far, and will keep it. */
	bool keeps_reply;
	bool rest_is_well_formed;
	bool attr_is_current;

	uint32_t minor_version;
	/* It does not count the running operation. */
	uint32_t remaining;
	uint32_t count_position, status_position;
	uint32_t reply_limit;
	const struct operation *operation;
	struct meter_stamp stamp;
	/* SEQUENCE's number, and what follows it, to tell a retry from another request. */
	uint32_t sequence;
	struct xdr_in request;

	/* Where a suspended operation goes on, and the file operation's result. */
	step_fn *next_step;
	bool next_step_takes_errors;
	int error;
	/* For a helper that has steps of its own: where its caller goes on. */
	step_fn *caller_step;
	unsigned int io_access;
	struct buffer payload_buffer;

	struct cursor current, saved;
	union arguments args;
	struct fs_call fs;
	union {
		struct page *pages[FS_IO_PAGES_MAX];
		struct slot_wait slot_wait;
		struct opening opening;
		struct listing listing;
		struct fs_volume volume;
		struct fs_new what;
		struct fs_set set;
	};
};

static inline struct rpc_call *call_of(struct compound *c)
{
	return rpc_call_of_scratch(c);
}

static inline struct xdr_out *results_of(struct compound *c)
{
	return &call_of(c)->results;
}

static inline struct nfs4_client *client_of(const struct compound *c)
{
	return c->session->client;
}

static inline void set_current(struct compound *c, const struct fs_handle *handle)
{
	c->current.handle = *handle;
	c->current.has_stateid = false;
}

enum nfs4_status nfs4_status_of(int error);

/* Goes on with `step` when a file operation has succeeded; its failure is the operation's. */
static inline enum nfs4_status nfs4_after(struct compound *c, int result, step_fn *step)
{
	if (likely(result == 0))
		return step(c);
	if (result != FS_PENDING)
		return nfs4_status_of(result);
	c->next_step = step;
	c->next_step_takes_errors = false;
	return NFS4_SUSPENDED;
}

/* Goes on with `step` whatever the outcome, which it finds in `error`. */
static inline enum nfs4_status nfs4_after_any(struct compound *c, int result, step_fn *step)
{
	c->error = result;
	if (result != FS_PENDING)
		return step(c);
	c->next_step = step;
	c->next_step_takes_errors = true;
	return NFS4_SUSPENDED;
}

/* The last step of an operation that has no results. */
enum nfs4_status nfs4_done(struct compound *c);
/* Runs `step`, which must not suspend, under the lock table's mutex. */
enum nfs4_status nfs4_locked(struct compound *c, step_fn *step);
/* For an operation that suspended by itself: goes on with what its next step returned. */
void nfs4_resume(struct compound *c, enum nfs4_status status);

/* The row of the operation that comes next, or NULL. */
const struct operation *nfs4_next_operation(struct compound *c);
/* Whether the operations that remain can all be decoded. */
bool nfs4_rest_is_well_formed(struct compound *c);
/* How many more bytes of results the session allows, short of what the next refusal takes. */
int64_t nfs4_session_room(struct compound *c);
/* The same, within what the transport can carry. */
uint32_t nfs4_reply_room(struct compound *c);
enum nfs4_status nfs4_reply_too_big(const struct compound *c);

/* For `nfs4_program`. */
void nfs4_compound_start(void);
void nfs4_compound_serve(struct rpc_call *call);
bool nfs4_find_payload(uint32_t procedure, struct xdr_in *args);
/* Moves past PUTFH and the start of a WRITE, up to its data; false if `in` holds anything else. */
bool nfs4_skip_to_payload(struct xdr_in *in);

void nfs4_meter_finish(const struct compound *c);
/*
 * For a COMPOUND that holds a slot: has its reply kept for a retry, and makes room there for `more`
 * bytes of results. False when memory is out. Unless the client asked for it, a reply is not kept
 * at the cache's limits.
 */
bool nfs4_keep_reply(struct compound *c, uint32_t more);
/* Just before the reply: notes the request in its slot, and releases that. */
void nfs4_sequence_finish(struct compound *c);
