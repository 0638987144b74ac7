/* Steps that operations of several families share. */
#pragma once

#include "nfs-offload/v4/compound.h"
#include "nfs-offload/v4/pseudo.h"
#include "nfs-offload/v4/state.h"

/* Refuses the names that version 4 has no use for. */
enum nfs4_status nfs4_check_name(struct fs_name name);
/* Looks in the current folder, which may be a pseudo one. Sets `fs.handle` and `fs.attr`. */
int nfs4_lookup(struct compound *c, struct fs_name name);
/* Sets `fs.attr` for any handle, and `volume` unless that is NULL. */
int nfs4_getattr(struct compound *c, const struct fs_handle *file, struct fs_volume *volume);

/* Replaces the special stateid that means the current one. */
struct stateid nfs4_resolve(const struct cursor *file, struct stateid stateid);
/* Finds what `stateid` stands for on `file`. */
enum nfs4_status nfs4_find_state(struct compound *c, const struct cursor *file,
				 struct stateid stateid, struct nfs4_state **state);
/* Checks that `stateid` permits SHARE_READ or SHARE_WRITE on `file`. Takes no lock, as a rule. */
enum nfs4_status nfs4_check_io(struct compound *c, const struct cursor *file,
			       struct stateid stateid, unsigned int access, step_fn *step);
/* Under the mutex: whether the client may now reclaim, or else take new locks. */
enum nfs4_status nfs4_check_grace(struct compound *c, bool reclaim);
/*
 * Under the mutex: whether a new lock or share reservation of the client would survive a restart.
 */
enum nfs4_status nfs4_check_record(struct compound *c);
/* Under the mutex: encodes the state's next stateid, which becomes the current one. */
void nfs4_put_next_stateid(struct compound *c, struct nfs4_state *state);

static inline unsigned int rights_for(unsigned int access)
{
	return (access & SHARE_READ ? FS_MAY_READ : 0) | (access & SHARE_WRITE ? FS_MAY_WRITE : 0);
}
