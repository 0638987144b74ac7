#include "rdma/verbs/service/user.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/log.h"

COUNTER(verbs_limit_refusals, "Requests refused because the user had reached a limit")

static const struct {
	const char *name;
	uint64_t limit;
} resources[RESOURCE_COUNT] = {
	[OBJECT_CM_ID] = { "CM identifiers", LIMIT_OBJECTS },
	[OBJECT_CM_CHANNEL] = { "CM event channels", LIMIT_CHANNELS },
	[OBJECT_QP] = { "queue pairs", LIMIT_QPS },
	[OBJECT_SRQ] = { "shared receive queues", LIMIT_OBJECTS },
	[OBJECT_CQ] = { "completion queues", LIMIT_OBJECTS },
	[OBJECT_AH] = { "address handles", LIMIT_OBJECTS },
	[OBJECT_WINDOW] = { "memory windows", LIMIT_OBJECTS },
	[OBJECT_REGION] = { "memory regions", LIMIT_REGIONS },
	[OBJECT_PD] = { "protection domains", LIMIT_OBJECTS },
	[OBJECT_CHANNEL] = { "contexts and completion channels", LIMIT_CHANNELS },
	[RESOURCE_PROCESSES] = { "processes", LIMIT_PROCESSES },
	[RESOURCE_MULTICAST] = { "multicast attachments", LIMIT_MULTICAST },
	[RESOURCE_CM_EVENTS] = { "unread CM events", LIMIT_OBJECTS },
	[RESOURCE_QUEUE_BYTES] = { "bytes of queues", 4 * GIB },
	[RESOURCE_REGISTERED_BYTES] = { "bytes of registered memory", 0 },
	[RESOURCE_VIEW_UNITS] = { "GiB of address space with registered memory", 4096 },
};

static LIST_HEAD(, user) users;

uint64_t resource_limit(unsigned int resource)
{
	static _Atomic uint64_t machine_bytes;

	if (resource != RESOURCE_REGISTERED_BYTES)
		return resources[resource].limit;
	if (machine_bytes == 0)
		machine_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	return machine_bytes;
}

bool user_charge(struct user *user, unsigned int resource, uint64_t amount)
{
	uint64_t limit = resource_limit(resource);
	uint64_t held = user->held[resource];

	while (range_fits(held, amount, limit))
		if (atomic_compare_exchange_weak(&user->held[resource], &held, held + amount))
			return true;
	count(&verbs_limit_refusals);
	log_event("verbs: user %u may have no more than %" PRIu64 " %s", user->uid, limit,
		  resources[resource].name);
	return false;
}

void user_refund(struct user *user, unsigned int resource, uint64_t amount)
{
	user->held[resource] -= amount;
}

static struct user *find_or_add(uid_t uid)
{
	struct user *user;

	LIST_FOREACH(user, &users, link)
		if (user->uid == uid)
			return user;
	user = calloc(1, sizeof(*user));
	if (!user)
		return NULL;
	user->uid = uid;
	pthread_mutex_init(&user->atomic_lock, NULL);
	LIST_INSERT_HEAD(&users, user, link);
	return user;
}

struct user *user_enter(uid_t uid)
{
	struct user *user = find_or_add(uid);

	return user && user_charge(user, RESOURCE_PROCESSES, 1) ? user : NULL;
}

void user_leave(struct user *user)
{
	if (--user->held[RESOURCE_PROCESSES] > 0)
		return;
	LIST_REMOVE(user, link);
	pthread_mutex_destroy(&user->atomic_lock);
	free(user);
}

struct side_core *user_take_side_core(struct user *user)
{
	struct side_core *best = NULL;

	for (unsigned int i = 0; i < SIDE_CORES_PER_USER; i++) {
		struct side_core *side = &user->side_cores[i];

		if (!side->core)
			side->core = side_core_acquire();
		if (side->core && (!best || side->processes < best->processes))
			best = side;
		if (best && best->processes == 0)
			break;
	}
	if (best)
		best->processes++;
	return best;
}

void user_give_side_core(struct side_core *side)
{
	if (--side->processes > 0)
		return;
	side_core_release(side->core);
	side->core = NULL;
}
