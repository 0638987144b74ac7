#include "nfs-offload/v3/call.h"

#include <rte_bitops.h>

#include "dataplane/counter.h"
#include "nfs-offload/v3/programs.h"

COUNTER(nfs3_calls, "NFS version 3 and NFSACL calls")
COUNTER(nfs3_errors, "NFS version 3 and NFSACL calls that were answered with an error")

static const char *const names[NFS3_PROCEDURE_COUNT] = {
	"null",	   "getattr",	  "setattr", "lookup", "access",   "readlink", "read",	 "write",
	"create",  "mkdir",	  "symlink", "mknod",  "remove",   "rmdir",    "rename", "link",
	"readdir", "readdirplus", "fsstat",  "fsinfo", "pathconf", "commit",
};
METER(meter, "nfs3", names)

static void reply(struct rpc_call *rpc)
{
	if (likely(rpc->program == &nfs3_program))
		meter_finish(&meter, rpc->procedure, ((struct nfs3_call *)rpc->scratch)->stamp);
	rpc_reply(rpc);
}

static bool needs_regular_file(uint32_t procedure)
{
	return procedure == NFS3_SETATTR || procedure == NFS3_READ || procedure == NFS3_WRITE ||
	       procedure == NFS3_COMMIT;
}

void nfs3_finish(struct fs_call *fs, int result)
{
	struct nfs3_call *call = nfs3_call_of(fs);
	struct rpc_call *rpc = rpc_call_of_scratch(call);

	if (result == FS_PENDING)
		return;
	if (unlikely(result))
		count(&nfs3_errors);
	if (unlikely(result == NFS3_GARBAGE)) {
		rpc_refuse(rpc, RPC_GARBAGE_ARGS);
		return;
	}
	if (unlikely(result == -ELOOP) && needs_regular_file(rpc->procedure))
		result = -EINVAL;
	xdr_put_u32(&rpc->results, nfs3_status_of(result));
	call->procedure->put(call, &rpc->results, result == 0);
	reply(rpc);
}

int nfs3_refuse(struct nfs3_call *call, int result)
{
	call->fs.attr.mode = 0;
	call->fs.before.known = false;
	call->fs.dir = (struct fs_change){ 0 };
	return result;
}

void nfs3_serve(struct rpc_call *rpc)
{
	const struct nfs3_procedure *const *procedures = rpc->program->context;
	struct nfs3_call *call = (struct nfs3_call *)rpc->scratch;

	count(&nfs3_calls);
	call->stamp = meter_start();
	if (unlikely(rpc->procedure == NFS3_NULL)) {
		reply(rpc);
		return;
	}
	call->procedure = procedures[rpc->procedure];
	call->fs.done = nfs3_finish;
	nfs_identify(&call->fs, rpc);
	nfs3_handle(&rpc->args, &call->file);
	nfs3_finish(&call->fs, call->procedure->start(call, &rpc->args));
}

static const struct nfs3_procedure *procedures[NFS3_PROCEDURE_COUNT] = {
	[NFS3_GETATTR] = &nfs3_getattr,
	[NFS3_SETATTR] = &nfs3_setattr,
	[NFS3_LOOKUP] = &nfs3_lookup,
	[NFS3_ACCESS] = &nfs3_access,
	[NFS3_READLINK] = &nfs3_readlink,
	[NFS3_READ] = &nfs3_read,
	[NFS3_WRITE] = &nfs3_write,
	[NFS3_CREATE] = &nfs3_create,
	[NFS3_MKDIR] = &nfs3_mkdir,
	[NFS3_SYMLINK] = &nfs3_symlink,
	[NFS3_MKNOD] = &nfs3_mknod,
	[NFS3_REMOVE] = &nfs3_remove,
	[NFS3_RMDIR] = &nfs3_rmdir,
	[NFS3_RENAME] = &nfs3_rename,
	[NFS3_LINK] = &nfs3_link,
	[NFS3_READDIR] = &nfs3_readdir,
	[NFS3_READDIRPLUS] = &nfs3_readdirplus,
	[NFS3_FSSTAT] = &nfs3_fsstat,
	[NFS3_FSINFO] = &nfs3_fsinfo,
	[NFS3_PATHCONF] = &nfs3_pathconf,
	[NFS3_COMMIT] = &nfs3_commit,
};

const struct rpc_program nfs3_program = {
	.number = NFS_PROGRAM,
	.version = NFS3_VERSION,
	.procedure_count = NFS3_PROCEDURE_COUNT,
	/* A repeated WRITE stores the same bytes again, so it stays clear of the cache's lock. */
	.cached_procedures = RTE_BIT64(NFS3_SETATTR) | RTE_BIT64(NFS3_CREATE) |
			     RTE_BIT64(NFS3_MKDIR) | RTE_BIT64(NFS3_SYMLINK) |
			     RTE_BIT64(NFS3_MKNOD) | RTE_BIT64(NFS3_REMOVE) |
			     RTE_BIT64(NFS3_RMDIR) | RTE_BIT64(NFS3_RENAME) | RTE_BIT64(NFS3_LINK),
	.serve = nfs3_serve,
	.find_payload = nfs3_find_payload,
	.context = procedures,
};
