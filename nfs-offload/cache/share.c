#include "nfs-offload/cache/share.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include <rte_jhash.h>

enum { SHARES = 1024, NOBODY = SHARES, SEVERAL };

static struct {
	pthread_mutex_t lock;
	size_t cache_pages;
	/* Pages taken while the cache was short. They are halved for every cacheful. */
	size_t recent[SHARES], total;
	/* Who has waited for the disk in this period, and in the one before. */
	atomic_uint callers, earlier_callers;
} shares = { .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP };

void shares_reset(size_t cache_pages)
{
	shares.cache_pages = cache_pages;
	shares.total = 0;
	shares.callers = shares.earlier_callers = NOBODY;
	memset(shares.recent, 0, sizeof(shares.recent));
}

unsigned int share_of(const struct in6_addr *client)
{
	return rte_jhash_32b(client->s6_addr32, RTE_DIM(client->s6_addr32), 0) % SHARES;
}

bool share_allows(unsigned int share, size_t dirty_pages)
{
	size_t sixteenth = shares.cache_pages / 16;

	pthread_mutex_lock(&shares.lock);
	/* From 3/4 of the cache for the only writer to 15/16 for a newcomer. */
	size_t limit = 15 * sixteenth - 3 * sixteenth * shares.recent[share] / (shares.total + 1);

	pthread_mutex_unlock(&shares.lock);
	return dirty_pages <= limit;
}

void share_charge(unsigned int share, unsigned int pages)
{
	pthread_mutex_lock(&shares.lock);
	shares.recent[share] += pages;
	shares.total += pages;
	if (shares.total >= 2 * shares.cache_pages) {
		shares.total = 0;
		for (unsigned int i = 0; i < SHARES; i++) {
			shares.recent[i] /= 2;
			shares.total += shares.recent[i];
		}
	}
	pthread_mutex_unlock(&shares.lock);
}

/* A note that is lost in a race is made good by the next call. */
void share_note_caller(unsigned int share)
{
	unsigned int callers = shares.callers;

	if (callers != share && callers != SEVERAL)
		shares.callers = callers == NOBODY ? share : SEVERAL;
}

static bool is_rival(unsigned int callers, unsigned int share)
{
	return callers != NOBODY && callers != share;
}

bool share_has_rival(unsigned int share)
{
	return is_rival(shares.callers, share) || is_rival(shares.earlier_callers, share);
}

void shares_age_callers(void)
{
	shares.earlier_callers = atomic_exchange(&shares.callers, NOBODY);
}
