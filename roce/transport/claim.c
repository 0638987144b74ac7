#include "roce/transport/claim.h"

#include <rte_jhash.h>

enum { CLAIM_BUCKETS = 8192 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(claims, transport) claims[CLAIM_BUCKETS];

static bool is_rival(const struct transport *other, const struct transport *self,
		     const struct path *path, uint32_t peer_qpn)
{
	return other->peer_qpn == peer_qpn && other->qp.pd->table != self->qp.pd->table &&
	       ip_equal(&other->path.destination, &path->destination) &&
	       ip_equal(&other->path.source, &path->source);
}

bool claim_peer(struct transport *self, const struct path *path, uint32_t peer_qpn)
{
	struct claims *bucket =
		&claims[rte_jhash_32b(path->destination.s6_addr32, 4, peer_qpn) % CLAIM_BUCKETS];
	struct transport *other;
	bool allowed = true;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(other, bucket, claim_link) {
		if (!is_rival(other, self, path, peer_qpn))
			continue;
		if (!self->qp.pd->table->trusted)
			allowed = false;
		else if (!other->qp.pd->table->trusted)
			other->displaced = true;
	}
	if (allowed) {
		if (self->claimed)
			LIST_REMOVE(self, claim_link);
		self->path = *path;
		self->peer_qpn = peer_qpn;
		self->claimed = true;
		LIST_INSERT_HEAD(bucket, self, claim_link);
	}
	pthread_mutex_unlock(&lock);
	return allowed;
}

void claim_release(struct transport *self)
{
	if (!self->claimed)
		return;
	pthread_mutex_lock(&lock);
	LIST_REMOVE(self, claim_link);
	self->claimed = false;
	pthread_mutex_unlock(&lock);
}
