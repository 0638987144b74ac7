#include "dataplane/route.h"

#include <pthread.h>
#include <stdlib.h>

#include <rte_jhash.h>

#include "dataplane/cores.h"
#include "dataplane/ethdev.h"

enum { BUCKETS = 4096, RESOLVES_PER_TASK = 16 };

#define REFRESH_INTERVAL (200 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(bucket, route) buckets[BUCKETS];
/* Routes that wait for the router. Each holds a reference. */
static STAILQ_HEAD(, route) queue = STAILQ_HEAD_INITIALIZER(queue);
static struct task resolver;
static bool resolver_posted;
static const struct router *the_router;

void routes_set_router(const struct router *router)
{
	the_router = router;
}

struct port *port_toward(const struct in6_addr *destination, struct in6_addr *source)
{
	return the_router->port_toward(destination, source);
}

static struct route *dequeue(void)
{
	pthread_mutex_lock(&lock);

	struct route *route = STAILQ_FIRST(&queue);

	if (route) {
		STAILQ_REMOVE_HEAD(&queue, queue_link);
		route->queued = false;
	}
	resolver_posted = route != NULL;
	pthread_mutex_unlock(&lock);
	return route;
}

static void resolve_queued(struct task *task)
{
	for (unsigned int i = 0; i < RESOLVES_PER_TASK; i++) {
		struct route *route = dequeue();

		if (!route)
			return;
		the_router->resolve(route);
		route_put(route);
	}
	core_post(control_core(), task, resolve_queued);
}

/* With the lock held. */
static void enqueue(struct route *route)
{
	if (route->queued || ip_is_multicast(&route->destination))
		return;
	route->queued = true;
	route->references++;
	STAILQ_INSERT_TAIL(&queue, route, queue_link);
	if (!resolver_posted)
		core_post(control_core(), &resolver, resolve_queued);
	resolver_posted = true;
}

static struct route *add_route(struct bucket *bucket, struct port *port,
			       const struct in6_addr *destination)
{
	struct route *route = malloc(sizeof(*route));

	if (!route)
		return NULL;
	*route = (struct route){ .port = port, .destination = *destination, .created = core_now() };
	if (ip_is_multicast(destination))
		route->hop =
			(struct hop){ multicast_mac(destination), HOP_MULTICAST, port->number };
	LIST_INSERT_HEAD(bucket, route, bucket_link);
	enqueue(route);
	return route;
}

struct route *route_get(struct port *port, const struct in6_addr *destination)
{
	struct bucket *bucket = &buckets[rte_jhash_32b(destination->s6_addr32, 4, 0) % BUCKETS];
	struct route *route;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(route, bucket, bucket_link)
		if (route->port == port && ip_equal(&route->destination, destination))
			break;
	if (!route)
		route = add_route(bucket, port, destination);
	if (route)
		route->references++;
	pthread_mutex_unlock(&lock);
	return route;
}

void route_put(struct route *route)
{
	pthread_mutex_lock(&lock);
	if (--route->references == 0) {
		LIST_REMOVE(route, bucket_link);
		free(route);
	}
	pthread_mutex_unlock(&lock);
}

void route_refresh(struct route *route)
{
	if (core_now() < __atomic_load_n(&route->next_refresh, __ATOMIC_RELAXED))
		return;
	__atomic_store_n(&route->next_refresh, core_now() + REFRESH_INTERVAL, __ATOMIC_RELAXED);
	pthread_mutex_lock(&lock);
	enqueue(route);
	pthread_mutex_unlock(&lock);
}

void routes_resolve_all(void)
{
	struct route *route;

	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < BUCKETS; i++)
		LIST_FOREACH(route, &buckets[i], bucket_link)
			enqueue(route);
	pthread_mutex_unlock(&lock);
}

void routes_set_neighbour(const struct port *port, const struct in6_addr *neighbour,
			  const struct ether_addr *mac)
{
	struct route *route;

	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < BUCKETS; i++)
		LIST_FOREACH(route, &buckets[i], bucket_link)
			if (route->port == port && ip_equal(&route->neighbour, neighbour))
				route->hop = (struct hop){ .mac = *mac, .kind = HOP_WIRE };
	pthread_mutex_unlock(&lock);
}

void routes_stop(void)
{
	for (struct route *route; (route = dequeue());)
		route_put(route);
}
