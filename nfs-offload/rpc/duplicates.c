/*
 * The duplicate request cache. It knows a call by its client's address and not by its connection,
 * and holds only results, so a retry may come over any transport and with any chunks.
 *
 * It is split into rings that forget their oldest reply first. The client's address picks a ring,
 * so a busy client displaces few others, and calls with a payload have rings of their own, so a
 * stream of WRITEs never displaces a RENAME. A stranger's calls never get here. A restart empties
 * it.
 */
#include <stdlib.h>

#include <isa-l/crc.h>
#include <rte_hash_crc.h>
#include <rte_spinlock.h>

#include "dataplane/log.h"
#include "nfs-offload/rpc/call.h"

enum {
	CLIENT_GROUPS = 32,
	RING_REPLIES = 2048,
	RING_BUCKETS = 2 * RING_REPLIES,
	/* How much of the arguments the checksum covers. */
	CHECKSUM_BYTES = 1024,
};

struct key {
	_Alignas(uint64_t) struct in6_addr client;
	uint32_t xid, program, version, procedure, uid, checksum;
};

struct cached_reply {
	struct key key;
	struct ring *ring;
	uint8_t saved[RPC_SAVED_OVERHEAD + RPC_CACHED_RESULTS_MAX];
};

enum slot_state { SLOT_FREE, SLOT_RUNNING, SLOT_ANSWERED };

/* Apart from its reply, so that lookups and evictions stay in a few cache lines. */
struct slot {
	uint32_t hash;
	/* Slot numbers in links count from 1. */
	uint16_t next;
	uint8_t state;
};

struct ring {
	rte_spinlock_t lock;
	unsigned int oldest;
	uint16_t buckets[RING_BUCKETS];
	struct slot slots[RING_REPLIES];
	struct cached_reply replies[RING_REPLIES];
};

static struct ring *rings;

int duplicates_create(void)
{
	/* Its memory is only touched as clients use it. */
	rings = calloc((size_t)2 * CLIENT_GROUPS, sizeof(*rings));
	return rings ? 0 : error_set("no memory for the duplicate request cache: %m");
}

void duplicates_destroy(void)
{
	free(rings);
	rings = NULL;
}

/*
 * The checksum stops at a payload, which a retry may carry in another way. Returns whether it did.
 */
static bool make_key(const struct call *call, struct key *key)
{
	const struct rpc_call *rpc = &call->rpc;
	const struct rpc_program *program = rpc->program;
	struct xdr_in rest = rpc->args;
	size_t length = xdr_left(&rest);
	bool has_payload = call->payload_waits;

	if (!has_payload && program->find_payload && program->find_payload(rpc->procedure, &rest) &&
	    !rest.failed) {
		has_payload = true;
		length -= xdr_left(&rest);
	}
	*key = (struct key){
		.client = call->link->rpc.peer.ip,
		.xid = rpc->xid,
		.program = program->number,
		.version = program->version,
		.procedure = rpc->procedure,
		.uid = rpc->credentials.uid,
		.checksum = crc32_iscsi((uint8_t *)rpc->args.next, (int)MIN(length, CHECKSUM_BYTES),
					(uint32_t)length),
	};
	return has_payload;
}

static struct cached_reply *find(struct ring *ring, const struct key *key, uint32_t hash)
{
	for (unsigned int at = ring->buckets[hash % RING_BUCKETS]; at;
	     at = ring->slots[at - 1].next)
		if (ring->slots[at - 1].hash == hash &&
		    memcmp(&ring->replies[at - 1].key, key, sizeof(*key)) == 0)
			return &ring->replies[at - 1];
	return NULL;
}

static void forget(struct ring *ring, unsigned int number)
{
	struct slot *slot = &ring->slots[number];
	uint16_t *link = &ring->buckets[slot->hash % RING_BUCKETS];

	while (*link != number + 1)
		link = &ring->slots[*link - 1].next;
	*link = slot->next;
	slot->state = SLOT_FREE;
}

/* NULL if every slot belongs to a running call. */
static struct cached_reply *add(struct ring *ring, const struct key *key, uint32_t hash)
{
	uint16_t *bucket = &ring->buckets[hash % RING_BUCKETS];

	for (unsigned int tried = 0; tried < RING_REPLIES; tried++) {
		unsigned int number = ring->oldest++ % RING_REPLIES;
		struct cached_reply *reply = &ring->replies[number];

		if (ring->slots[number].state == SLOT_RUNNING)
			continue;
		if (ring->slots[number].state == SLOT_ANSWERED)
			forget(ring, number);
		ring->slots[number] = (struct slot){ hash, *bucket, SLOT_RUNNING };
		*bucket = (uint16_t)(number + 1);
		reply->key = *key;
		reply->ring = ring;
		return reply;
	}
	return NULL;
}

enum duplicate duplicates_check(struct call *call)
{
	struct key key;
	bool has_payload = make_key(call, &key);
	uint32_t client = rte_hash_crc(&key.client, sizeof(key.client), 0);
	uint32_t hash = rte_hash_crc_4byte(key.xid, client ^ key.checksum);
	struct ring *ring = &rings[client % CLIENT_GROUPS * 2 + has_payload];
	enum duplicate outcome = DUPLICATE_IN_PROGRESS;
	const struct cached_reply *earlier;

	rte_spinlock_lock(&ring->lock);
	earlier = find(ring, &key, hash);
	if (likely(!earlier)) {
		call->cached = add(ring, &key, hash);
		if (call->cached)
			outcome = DUPLICATE_NONE;
	} else if (ring->slots[earlier - ring->replies].state == SLOT_ANSWERED) {
		rpc_restore(&call->rpc, earlier->saved);
		outcome = DUPLICATE_ANSWERED;
	}
	rte_spinlock_unlock(&ring->lock);
	return outcome;
}

void duplicates_finish(struct call *call, bool keep)
{
	struct cached_reply *reply = call->cached;
	struct ring *ring = reply->ring;
	unsigned int number = (unsigned int)(reply - ring->replies);

	/* Nobody else looks at the results of a running call. */
	keep = keep && rpc_save(&call->rpc, reply->saved, sizeof(reply->saved));
	rte_spinlock_lock(&ring->lock);
	if (keep)
		ring->slots[number].state = SLOT_ANSWERED;
	else
		forget(ring, number);
	rte_spinlock_unlock(&ring->lock);
	call->cached = NULL;
}
