/*
 * A client is one connection with its operations in flight. It lives on a poll core, and works
 * through the phases that the control core hands it. A phase chooses operations and checks their
 * outcome, and a dialect turns them into one NFS version's calls.
 */
#pragma once

#include "bench/load/settings.h"
#include "bench/load/tally.h"
#include "nfs-offload/rpc/client.h"

enum { HANDLE_MAX = 128, LIST_BYTES = 64 * 1024 };

enum action {
	/* Version 4 only. */
	DO_EXCHANGE_ID,
	DO_CREATE_SESSION,
	DO_FIND_EXPORT,
	DO_CLOSE,
	DO_DESTROY_SESSION,
	DO_DESTROY_CLIENT,
	/* Both versions. */
	DO_CREATE,
	DO_READ,
	DO_WRITE,
	DO_COMMIT,
	DO_REMOVE,
	/* Version 3 only. */
	DO_MKDIR,
	DO_RMDIR,
	DO_LOOKUP,
	DO_GETATTR,
	DO_LIST,
};

struct handle {
	uint32_t length;
	uint8_t bytes[HANDLE_MAX];
};

struct operation {
	struct rpc_request request;
	struct client *client;
	unsigned int slot;
	/* The slot's, in version 4. */
	uint32_t sequence;
	uint64_t started;
	/* Its call is with the server. */
	bool awaited;

	enum action action;
	/* The file, or the folder that has `name`. */
	const struct handle *target;
	const char *name;
	/* A position in the file, or in a listing. */
	uint64_t offset;
	/* The first among the client's blocks, and the bytes to move from there on. */
	uint64_t block;
	uint32_t length;

	/* Outcomes: bytes moved or entries listed, and how many of a READ's bytes were checked. */
	uint32_t count, checked;
	uint64_t verifier;
	bool at_end;
	struct handle found;

	uint64_t entries_seen;
	char own_name[32];
	struct timer retry;
};

struct phase {
	/* NULL if it is not reported. */
	const char *name;
	/* Runs one operation at a time. */
	bool serial;
	/* Lasts --seconds, and is repeated for --rounds. */
	bool timed;
	/*
	 * Sets up `operation` and returns true, or lets its slot rest. With `follows`, it is as the
	 * slot's last operation of this phase left it.
	 */
	bool (*next)(struct operation *operation, bool follows);
	/* Optional. Looks at an operation that succeeded. */
	void (*check)(struct operation *operation);
	/* For a phase that reads. Sees the bytes as they arrive, `start` bytes into the READ. */
	void (*check_data)(const struct operation *operation, uint32_t start, const uint8_t *bytes,
			   uint32_t length);
};

enum region { REGION_PATTERN, REGION_DATA, REGION_LISTINGS, REGION_COUNT };

struct client {
	unsigned int number;
	struct core *core;
	struct rpc_connection *connection;
	struct operation *operations;
	/* --depth, or as much of it as the server allows. */
	uint32_t depth;

	const struct phase *phase;
	/* How many operations the phase has begun. */
	uint64_t step;
	uint64_t deadline;
	uint32_t in_flight;
	void (*phase_done)(struct task *task);

	/* The export, and the file or folder that we made in it. */
	struct handle export, object;
	uint64_t first_block, block_count, next_block;
	/* For each of its blocks: the version, and whether an operation has it. */
	uint8_t *blocks;
	/* The files that it made in the folder. */
	uint64_t file_count;
	uint64_t random;
	bool uncommitted, has_verifier;
	uint64_t verifier;

	/* Version 4. */
	uint64_t client_id;
	uint32_t session_sequence;
	uint8_t session_id[16], stateid[16];

	/* Write chunks lead here, a stripe for each slot. What arrives is checked and not kept. */
	struct foreign_memory data;
	/* For long replies, shared out among the slots. */
	uint8_t *listings;
	struct mr regions[REGION_COUNT];
	struct rpc_dial dial;
	struct task task;
	struct tally tally;
};

struct dialect {
	/* Returns the procedure that carries the operation. */
	uint32_t (*procedure)(enum action action);
	void (*encode)(struct rpc_request *request, struct xdr_out *args);
	/* Returns the NFS status. Malformed results fail the cursor. */
	uint32_t (*decode)(struct operation *operation, struct xdr_in *results);
};

extern const struct dialect nfs3_dialect, nfs4_dialect;
extern struct rpc_credentials own_credentials;

/* Set once anything has failed, at an interruption, and before the connections are closed. */
extern atomic_bool load_failed, load_interrupted, load_finished;

/* Any core. Only the first failure is printed. */
__attribute__((format(printf, 1, 2))) void load_fail(const char *format, ...);

/* Control core. Each posts `done` there, in `client->task`, whatever the outcome. */
void client_connect(struct client *client, void (*done)(struct task *));
void client_run(struct client *client, const struct phase *phase, void (*done)(struct task *));

/* Returns 0, or -1 with an error. Call `client_release` either way. */
int client_prepare(struct client *client, unsigned int number);
void client_release(struct client *client);

/* For dialects. */
void handle_decode(struct handle *handle, struct xdr_in *in);
/* Decodes READ's opaque, whose bytes may have come through the Write chunk. */
void read_data_decode(struct operation *operation, struct xdr_in *in);

static inline struct operation *operation_of(struct rpc_request *request)
{
	return container_of(request, struct operation, request);
}

/* phases.c: the phases for the chosen work, ending with NULL. */
const struct phase *const *phases_for_settings(void);

/* mount.c: asks MOUNT for the export's handle, then calls `done`. Control core. */
void mount_export(struct handle *handle, void (*done)(void));
