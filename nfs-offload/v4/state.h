/*
 * What a stateid stands for: an open with its share reservation, or one lock owner's locks on a
 * file (RFC 5661, 8.2 and 9). Everything needs the lock table's mutex unless it says otherwise.
 */
#pragma once

#include "nfs-offload/v4/client.h"

enum { NFS4_STATES_MAX = 1 << 21, NFS4_STATES_PER_CLIENT = 1 << 18 };

struct state_key {
	struct nfs4_client *client;
	bool is_lock;
	const struct fs_handle *file;
	struct xdr_bytes owner;
};

/* The first member of both kinds. */
struct nfs4_state {
	struct registered entry;
	/* Itself, or the open through which its first lock was asked for. */
	struct nfs4_open *open;
	/* 0 until the client has been told of it. */
	atomic_uint seqid;
	struct state_key key;
};

struct nfs4_open {
	struct nfs4_state state;
	/* SHARE_ bits. */
	_Atomic uint8_t access, deny;
	/*
	 * A uid, shifted up by 8, and the SHARE_ bits that the file's permissions then allowed it.
	 */
	_Atomic uint64_t granted;
	struct fs_handle file;
	struct shared_file *shared;
	struct fs_hold *hold;
	LIST_HEAD(, nfs4_lock) locks;
	LIST_ENTRY(nfs4_open) link;
	uint8_t owner[];
};

struct nfs4_lock {
	struct nfs4_state state;
	struct lock_owner locks;
	struct lock_waiter waiter;
	/* It has also taken locks through an open other than `state.open`. */
	bool spans_opens;
	LIST_ENTRY(nfs4_lock) link;
	uint8_t owner[];
};

static inline struct nfs4_lock *nfs4_lock_of(struct nfs4_state *state)
{
	return container_of(state, struct nfs4_lock, state);
}

void nfs4_states_start(void);
bool nfs4_state_fits(const struct nfs4_client *client);
struct nfs4_state *nfs4_state_by_key(const struct state_key *key);
/*
 * Checks a stateid against its client, and against `file` unless that is NULL. Without the mutex,
 * the state is readable until the end of this turn.
 */
enum nfs4_status nfs4_state_by_id(struct stateid stateid, const struct nfs4_client *client,
				  const struct fs_handle *file, struct nfs4_state **state);
/* Notes a change, and returns the stateid that the client gets for it. */
struct stateid nfs4_state_advance(struct nfs4_state *state);

/* With no access yet. Takes over `hold`, except when it returns NULL at a limit. */
struct nfs4_open *nfs4_open_create(const struct state_key *key, struct fs_id id,
				   struct fs_hold *hold);
void nfs4_open_set_modes(struct nfs4_open *open, unsigned int access, unsigned int deny);
/* Whether destroying it could free locks that were taken through another open. */
bool nfs4_open_carries_other_locks(const struct nfs4_open *open);
/* With the locks that were taken through it. */
void nfs4_open_destroy(struct nfs4_open *open);

/* Whether these modes clash with an open of the file other than `own`, which may be NULL. */
bool nfs4_share_conflicts(struct fs_id id, const struct nfs4_open *own, unsigned int access,
			  unsigned int deny);
/* Whether any open denies anything, which is rare. Needs no mutex. */
bool nfs4_any_share_denies(void);

/* NULL at a limit. */
struct nfs4_lock *nfs4_lock_create(const struct state_key *key, struct nfs4_open *open);
void nfs4_lock_destroy(struct nfs4_lock *lock);
