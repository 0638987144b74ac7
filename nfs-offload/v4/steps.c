#include "nfs-offload/v4/steps.h"

enum nfs4_status nfs4_check_name(struct fs_name name)
{
	if (!name.length)
		return NFS4ERR_INVAL;
	return name.length <= 2 && !memcmp(name.bytes, "..", name.length) ? NFS4ERR_BADNAME
									  : NFS4_OK;
}

int nfs4_getattr(struct compound *c, const struct fs_handle *file, struct fs_volume *volume)
{
	if (!is_pseudo(file))
		return volume ? fs_statfs(&c->fs, file, volume) : fs_getattr(&c->fs, file);
	if (volume)
		*volume = (struct fs_volume){ .name_max = FS_NAME_MAX, .link_max = 1 };
	return nfs4_pseudo_getattr(&c->fs.client, file, &c->fs.attr);
}

int nfs4_lookup(struct compound *c, struct fs_name name)
{
	if (!is_pseudo(&c->current.handle))
		return fs_lookup(&c->fs, &c->current.handle, name);

	int result = nfs4_pseudo_lookup(&c->fs.client, &c->current.handle, name, &c->fs.handle);

	return result < 0 ? result : nfs4_getattr(c, &c->fs.handle, NULL);
}

/* The special stateids of RFC 5661, 8.2.3. */

static bool is_anonymous(struct stateid stateid)
{
	return !stateid.boot && !stateid.id && !stateid.seqid;
}

static bool is_current(struct stateid stateid)
{
	return !stateid.boot && !stateid.id && stateid.seqid == 1;
}

static bool is_bypass(struct stateid stateid)
{
	return stateid.boot == UINT32_MAX && stateid.id == UINT64_MAX &&
	       stateid.seqid == UINT32_MAX;
}

struct stateid nfs4_resolve(const struct cursor *file, struct stateid stateid)
{
	return unlikely(is_current(stateid)) && file->has_stateid ? file->stateid : stateid;
}

enum nfs4_status nfs4_find_state(struct compound *c, const struct cursor *file,
				 struct stateid stateid, struct nfs4_state **state)
{
	return nfs4_state_by_id(nfs4_resolve(file, stateid), client_of(c), &file->handle, state);
}

static enum nfs4_status check_shares(struct compound *c)
{
	locks_enter();

	bool denied = nfs4_share_conflicts(c->fs.attr.id, NULL, c->io_access, 0);

	locks_leave();
	return denied ? NFS4ERR_LOCKED : c->caller_step(c);
}

static enum nfs4_status check_anonymous_io(struct compound *c, const struct cursor *file,
					   unsigned int access, step_fn *step)
{
	/* A reservation that forbids it may not have been reclaimed yet. */
	if (lock_grace_active())
		return NFS4ERR_GRACE;
	if (!nfs4_any_share_denies())
		return step(c);
	c->io_access = access;
	c->caller_step = step;
	return nfs4_after(c, fs_check(&c->fs, &file->handle), check_shares);
}

enum nfs4_status nfs4_check_io(struct compound *c, const struct cursor *file,
			       struct stateid stateid, unsigned int access, step_fn *step)
{
	if (is_bypass(stateid) && access == SHARE_READ)
		return step(c);
	if (is_anonymous(stateid) || is_bypass(stateid))
		return check_anonymous_io(c, file, access, step);

	struct nfs4_state *state;
	enum nfs4_status status = nfs4_find_state(c, file, stateid, &state);

	if (unlikely(status))
		return status;

	const struct nfs4_open *open = state->open;
	uint64_t granted = atomic_load_explicit(&open->granted, memory_order_relaxed);

	if (unlikely(!(atomic_load_explicit(&open->access, memory_order_relaxed) & access))) {
		if (access == SHARE_WRITE)
			return NFS4ERR_OPENMODE;
		/*
		 * A writer may read, to fill a page, as far as permissions and other opens allow.
		 */
		return open->deny & SHARE_READ ? step(c)
					       : check_anonymous_io(c, file, access, step);
	}
	if (granted >> 8 == c->fs.user.uid)
		c->fs.granted |= rights_for(granted & access);
	return step(c);
}

enum nfs4_status nfs4_check_grace(struct compound *c, bool reclaim)
{
	const struct nfs4_client *client = client_of(c);

	if (client->ended)
		return NFS4ERR_BADSESSION;
	if (!reclaim)
		return client->reclaim_complete && !lock_grace_active() ? NFS4_OK : NFS4ERR_GRACE;
	return !client->reclaim_complete && nfs4_may_reclaim(&client->record) ? NFS4_OK
									      : NFS4ERR_NO_GRACE;
}

enum nfs4_status nfs4_check_record(struct compound *c)
{
	enum record_progress progress = nfs4_record_progress(&client_of(c)->record);

	if (progress == RECORD_FAILING)
		return NFS4ERR_SERVERFAULT;
	return progress == RECORD_CHANGING ? NFS4ERR_DELAY : NFS4_OK;
}

void nfs4_put_next_stateid(struct compound *c, struct nfs4_state *state)
{
	c->current.stateid = nfs4_state_advance(state);
	c->current.has_stateid = true;
	xdr_put_stateid(results_of(c), c->current.stateid);
}
