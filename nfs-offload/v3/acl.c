/* NFSACL version 3: POSIX ACLs as Solaris and Linux exchange them. It has no RFC. */
#include <linux/posix_acl.h>
#include <stdlib.h>

#include "nfs-offload/v3/call.h"
#include "nfs-offload/v3/programs.h"

enum { NFSACL_GETACL = 1, NFSACL_SETACL, NFSACL_PROCEDURE_COUNT };

/* Which parts a call concerns. A count may be asked for without its entries. */
enum {
	ACCESS_ENTRIES = 1,
	ACCESS_COUNT = 2,
	DEFAULT_ENTRIES = 4,
	DEFAULT_COUNT = 8,
	ALL_PARTS = 15
};
/* Marks the tags of a default ACL. */
enum { TAG_DEFAULT = 0x1000 };
enum { ALL_RIGHTS = ACL_READ | ACL_WRITE | ACL_EXECUTE };

static bool allocate_acls(struct nfs3_call *call)
{
	call->acl.both = calloc(2, sizeof(struct fs_acl));
	return call->acl.both;
}

/* The access ACL (0) or the default one (1), or NULL if the call does not concern it. */
static struct fs_acl *chosen(const struct nfs3_call *call, unsigned int which, uint32_t parts)
{
	return call->acl.mask & parts ? &call->acl.both[which] : NULL;
}

static int start_getacl(struct nfs3_call *call, struct xdr_in *args)
{
	call->acl.mask = xdr_u32(args);
	if (args->failed)
		return NFS3_GARBAGE;
	if (!allocate_acls(call))
		return nfs3_refuse(call, -ENOMEM);
	if (call->acl.mask & ~ALL_PARTS)
		return nfs3_refuse(call, -EINVAL);
	return fs_getacl(&call->fs, &call->file, chosen(call, 0, ACCESS_ENTRIES | ACCESS_COUNT),
			 chosen(call, 1, DEFAULT_ENTRIES | DEFAULT_COUNT));
}

static struct fs_acl_entry *find_entry(struct fs_acl *acl, uint16_t tag)
{
	for (uint32_t i = 0; i < acl->count; i++)
		if (acl->entries[i].tag == tag)
			return &acl->entries[i];
	return NULL;
}

/* On the wire even a minimal ACL has a mask, equal to the group's rights. */
static void add_implied_mask(struct fs_acl *acl)
{
	const struct fs_acl_entry *group = find_entry(acl, ACL_GROUP_OBJ);

	if (acl->count == 3 && group) {
		acl->entries[3] = acl->entries[2];
		acl->entries[2] = (struct fs_acl_entry){ .tag = ACL_MASK, .rights = group->rights };
		acl->count++;
	}
}

static void remove_implied_mask(struct fs_acl *acl)
{
	const struct fs_acl_entry *group = find_entry(acl, ACL_GROUP_OBJ);
	struct fs_acl_entry *mask = find_entry(acl, ACL_MASK);

	if (acl->count == 4 && group && mask && mask->rights == group->rights)
		*mask = acl->entries[--acl->count];
}

static uint32_t id_of(const struct fs_acl_entry *entry, const struct fs_attr *attr)
{
	switch (entry->tag) {
	case ACL_USER_OBJ:
		return attr->uid;
	case ACL_GROUP_OBJ:
		return attr->gid;
	case ACL_USER:
	case ACL_GROUP:
		return entry->id;
	default:
		return 0;
	}
}

static void put_acl(struct xdr_out *out, struct fs_acl *acl, const struct fs_attr *attr,
		    bool with_entries, uint32_t tag_flag)
{
	uint32_t listed;

	add_implied_mask(acl);
	listed = with_entries ? acl->count : 0;
	xdr_put_u32(out, acl->count);
	xdr_put_u32(out, listed);
	for (uint32_t i = 0; i < listed; i++) {
		xdr_put_u32(out, acl->entries[i].tag | tag_flag);
		xdr_put_u32(out, id_of(&acl->entries[i], attr));
		xdr_put_u32(out, acl->entries[i].rights);
	}
}

static void put_getacl(struct nfs3_call *call, struct xdr_out *results, bool ok)
{
	const struct fs_attr *attr = &call->fs.attr;
	uint32_t mask = call->acl.mask;

	nfs3_put_attr_if_known(results, attr);
	if (ok) {
		xdr_put_u32(results, mask);
		put_acl(results, &call->acl.both[0], attr, mask & ACCESS_ENTRIES, 0);
		put_acl(results, &call->acl.both[1], attr, mask & DEFAULT_ENTRIES, TAG_DEFAULT);
	}
	free(call->acl.both);
}

static void decode_acl(struct xdr_in *in, struct fs_acl *acl)
{
	/* The count, which the array repeats. */
	xdr_u32(in);
	acl->count = xdr_up_to(in, FS_ACL_MAX);
	for (uint32_t i = 0; i < acl->count; i++) {
		acl->entries[i].tag = xdr_up_to(in, UINT16_MAX) & ~TAG_DEFAULT;
		acl->entries[i].id = xdr_u32(in);
		acl->entries[i].rights = xdr_u32(in) & ALL_RIGHTS;
	}
	remove_implied_mask(acl);
}

static int start_setacl(struct nfs3_call *call, struct xdr_in *args)
{
	if (!allocate_acls(call))
		return nfs3_refuse(call, -ENOMEM);
	call->acl.mask = xdr_up_to(args, ALL_PARTS);
	decode_acl(args, &call->acl.both[0]);
	decode_acl(args, &call->acl.both[1]);
	if (args->failed) {
		free(call->acl.both);
		return NFS3_GARBAGE;
	}
	return fs_setacl(&call->fs, &call->file, chosen(call, 0, ACCESS_ENTRIES),
			 chosen(call, 1, DEFAULT_ENTRIES));
}

static void put_setacl(struct nfs3_call *call, struct xdr_out *results, bool ok __rte_unused)
{
	nfs3_put_attr_if_known(results, &call->fs.attr);
	free(call->acl.both);
}

static const struct nfs3_procedure getacl = { start_getacl, put_getacl };
static const struct nfs3_procedure setacl = { start_setacl, put_setacl };
static const struct nfs3_procedure *procedures[NFSACL_PROCEDURE_COUNT] = {
	[NFSACL_GETACL] = &getacl,
	[NFSACL_SETACL] = &setacl,
};

const struct rpc_program nfsacl_program = {
	.number = NFSACL_PROGRAM,
	.version = NFS3_VERSION,
	.procedure_count = NFSACL_PROCEDURE_COUNT,
	.serve = nfs3_serve,
	.context = procedures,
};
