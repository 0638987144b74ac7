#include "mgmt/figures.h"

#include <rte_ethdev.h>

#include "dataplane/counter.h"
#include "dataplane/ethdev.h"
#include "nfs-offload/cache/cache.h"
#include "nfs-offload/service.h"

typedef void figure_visitor(const struct figure *figure, void *context);

/* Keeps other threads' readings and the stop apart. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool stopped;

static void visit_ports(figure_visitor *visit, void *context)
{
	/* The last readings stand in during a reset. */
	static struct rte_eth_stats readings[PORTS_MAX];
	struct figure figures[] = {
		{ "port_device_dropped_ring_full", .help = "Frames that a device had no room for" },
		{ "port_device_dropped_no_buffer",
		  .help = "Times that a driver had no free buffer" },
		{ "port_device_receive_errors", .help = "Frames that a device received damaged" },
		{ "port_device_send_errors", .help = "Frames that a device failed to send" },
		{ "port_links_down", .help = "Ports without a link", .is_level = true },
	};

	for (unsigned int i = 0; i < port_count(); i++) {
		struct rte_eth_stats now;

		if (port_read_statistics(port_at(i), &now))
			readings[i] = now;
		figures[0].value += readings[i].imissed;
		figures[1].value += readings[i].rx_nombuf;
		figures[2].value += readings[i].ierrors;
		figures[3].value += readings[i].oerrors;
		figures[4].value += !port_at(i)->link_up;
	}
	for (size_t i = 0; i < RTE_DIM(figures); i++)
		visit(&figures[i], context);
}

static void visit_cache(figure_visitor *visit, void *context)
{
	struct cache_usage usage = cache_usage();
	const struct figure figures[] = {
		{ "nfs_cache_size_bytes", "The size of the cache", usage.pages * PAGE_BYTES, true },
		{ "nfs_cache_free_bytes", "Cache that holds nothing", usage.free_pages * PAGE_BYTES,
		  true },
		{ "nfs_cache_dirty_bytes", "Cache that is not on disk yet",
		  usage.dirty_pages * PAGE_BYTES, true },
	};

	for (size_t i = 0; i < RTE_DIM(figures); i++)
		visit(&figures[i], context);
}

void figures_visit(figure_visitor *visit, void *context)
{
	for (const struct counter *counter = counters_first(); counter; counter = counter->next)
		visit(&(struct figure){ counter->name, counter->help, counter_total(counter),
					false },
		      context);
	pthread_mutex_lock(&lock);
	if (!stopped)
		visit_ports(visit, context);
	if (!stopped && nfs_service_is_serving())
		visit_cache(visit, context);
	pthread_mutex_unlock(&lock);
}

void figures_stop(void)
{
	pthread_mutex_lock(&lock);
	stopped = true;
	pthread_mutex_unlock(&lock);
}

void operations_visit(void (*visit)(const struct operation_figures *operation, void *context),
		      void *context)
{
	for (const struct meter *meter = meters_first(); meter; meter = meter->next) {
		for (unsigned int i = 0; i < meter->operation_count; i++) {
			struct operation_figures operation = {
				.protocol = meter->name,
				.name = meter->operations[i],
				.count = meter_total(meter, i),
				.nanoseconds = meter->times[i].nanoseconds,
			};

			if (!operation.name || operation.count == 0)
				continue;
			for (unsigned int bucket = 0; bucket < METER_BUCKETS; bucket++)
				operation.buckets[bucket] = meter->times[i].buckets[bucket];
			visit(&operation, context);
		}
	}
}

uint64_t operation_percentile(const struct operation_figures *operation, unsigned int per_mille)
{
	uint64_t total = 0, seen = 0;

	for (unsigned int bucket = 0; bucket < METER_BUCKETS; bucket++)
		total += operation->buckets[bucket];
	for (unsigned int bucket = 0; total > 0 && bucket < METER_BUCKETS; bucket++) {
		seen += operation->buckets[bucket];
		if (1000 * seen >= per_mille * total)
			return meter_bucket_end(bucket);
	}
	return 0;
}
