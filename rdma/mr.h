/*
 * Protection domains, memory regions and memory windows.
 *
 * A table, its domains, its regions and their QPs all belong to one core, so a lookup takes no lock
 * and a removal takes effect at once.
 */
#pragma once

#include "rdma/buffer.h"

struct qp;

/* The keys of one user of the device. All zeros is an empty table. */
struct mr_table {
	struct mr **slots;
	uint32_t slot_mask;
	uint32_t count;
	/*
	 * Set for the daemon's own services. An application's QP cannot share a peer with theirs.
	 */
	bool trusted;
};

struct pd {
	struct mr_table *table;
};

enum mr_kind { MR_REGION, MR_WINDOW_1, MR_WINDOW_2 };

/* The owner fills in the fields down to `memory` and keeps the struct alive while it is added. */
struct mr {
	const struct pd *pd;
	enum mr_kind kind;
	/* IBV_ACCESS_* bits. */
	unsigned int access;
	/* The address by which the first byte is known. */
	uint64_t start;
	uint64_t length;
	/* Bytes, pages or foreign memory; its own `length` is not used. Windows leave it empty. */
	struct buffer memory;
	/* Whether a Send with Invalidate may invalidate this region. */
	bool invalidatable;

	/* The local and remote key: 24 random bits, then a tag of 8. */
	uint32_t key;
	bool valid;
	/* A bound window's region, and the QP of a type 2 window. */
	struct mr *region;
	uint32_t bound_qpn;
	/* The windows bound to this region. It must not be removed while there are any. */
	uint32_t window_count;
};

/* Gives `mr` a key. A region is then valid, a window unbound. Returns 0 or -ENOMEM. */
int mr_add(struct mr *mr);
void mr_remove(struct mr *mr);
/* Makes an added region valid under a new tag, as a fast registration does. */
void mr_renew(struct mr *mr);
/* Frees an emptied table's slots. */
void mr_table_clear(struct mr_table *table);

struct mr_bind {
	/* The window's key under any tag, and the tag that it gets. */
	uint32_t window_key, new_key;
	uint32_t region_key;
	unsigned int access;
	uint64_t start, length;
	enum mr_kind kind;
};

/* The rest is for wires. */

/*
 * Checks key, domain, rights and range in constant time; NULL if any is wrong. `access` is 0 for a
 * local read. Windows serve remote access only, and type 2 only through `qpn`.
 */
const struct mr *mr_check(const struct pd *pd, uint32_t qpn, uint32_t key, unsigned int access,
			  uint64_t address, uint32_t length);

/* The same, and gives the memory. */
static inline bool mr_resolve(const struct pd *pd, uint32_t qpn, uint32_t key, unsigned int access,
			      uint64_t address, uint32_t length, struct buffer *memory)
{
	const struct mr *mr = mr_check(pd, qpn, key, access, address, length);

	if (likely(mr))
		*memory = buffer_slice(mr->memory, address - mr->start, length);
	return mr != NULL;
}

/* What `key` names for this QP, with no check of rights or range; or NULL. */
const struct mr *mr_find_valid(const struct pd *pd, uint32_t qpn, uint32_t key);
bool mr_bind_window(const struct pd *pd, uint32_t qpn, const struct mr_bind *bind);
bool mr_invalidate(const struct pd *pd, uint32_t qpn, uint32_t key);
