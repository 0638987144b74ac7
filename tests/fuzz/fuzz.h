/*
 * Most inputs are records with "$end" between them. In a record, a token such as "$fil" stands for
 * something that no search could guess: a signed handle, a session or a key.
 */
#pragma once

#include "tests/sim/server.h"

struct target {
	const char *name;
	/* Optional. The network is up. */
	void (*start)(void);
	void (*run)(const uint8_t *input, size_t length);
	void (*stop)(void);
	/* For `seed_spell`, ending with NULL; or else a function that calls `seed_put`. */
	const char *const *seeds;
	void (*make_seeds)(void);
};

extern const struct target frames_target, cm_target, chunks_target, records_target, nfs3_target,
	nfs4_target, nfsacl_target, mount_target, nlm_target, nsm_target, portmap_target,
	exports_target, control_target, rings_target, iwarp_target;

/* targets.c */

/* Isolates the process and starts the target. Exits if there is none of that name. */
const struct target *target_start(const char *name, const char *writable);
void target_stop(const struct target *target);
/* Calls `take` with each seed and each past finding. */
void target_list_seeds(const struct target *target, void (*take)(const uint8_t *, size_t));

/* script.c */

#define SEPARATOR "$end"

enum { TOKEN_BYTES = 4, RECORDS_MAX = 32, RECORD_MAX = 160 * 1024 };

struct script {
	const uint8_t *next, *end;
	unsigned int records;
};

static inline struct script script_of(const uint8_t *input, size_t length)
{
	return (struct script){ input, input + length, 0 };
}

/* The next record with its tokens replaced, valid until the next call. False at the end. */
bool script_next(struct script *script, struct xdr_in *record);
/* Copies the bytes. "$big" (4 KiB) and "$max" (64 KiB) are always there. */
void token_set(const char *name, const void *bytes, size_t length);
void token_set_u32(const char *name, uint32_t value);

void seed_put(const void *bytes, size_t length);
/*
 * Adds words with spaces between them: a number is four bytes in network order, N*M is M such
 * numbers, 'text' is an XDR string, ";" ends a record, and anything else stands for itself.
 */
void seed_spell(const char *words);
void seed_finish(void);
/* Where `seed_finish` delivers. */
extern void (*seed_taker)(const uint8_t *seed, size_t length);

/* mutate.c */

void mutations_add_seed(const uint8_t *seed, size_t length);
/* Makes one change, the same for the same `seed`. Returns the new length, at most `room`. */
size_t mutate(uint8_t *input, size_t length, size_t room, unsigned int seed);

/* files.c: what the targets with an NFS server share. */

void files_start(void);
void files_stop(void);
/* Makes the export's contents anew, and tokens for their handles: $top, $fil, $dir and $lnk. */
void files_reset(void);
/* Restarts the server on the same state folder and files. */
void files_restart(void);
/*
 * Requires that these bytes from the server hold nothing from outside the export. A handle among
 * them becomes $got.
 */
void files_check_reply(const void *bytes, size_t length);

/* programs.c */
void programs_start(void);
void program_run(uint32_t program, uint32_t version, const uint8_t *input, size_t length);

/* wire.c: for targets that make up frames from port 1 to port 0. */

/* Wraps what runs from the BTH to the padding. */
void wire_wrap(struct network_frame *frame, bool ipv6, const uint8_t *packet, size_t length);
void wire_seal(struct network_frame *frame);
