#include "mgmt/telemetry.h"

#include <stdio.h>
#include <string.h>

#include <rte_telemetry.h>
#include <rte_version.h>

#include "mgmt/figures.h"

#if RTE_VERSION < RTE_VERSION_NUM(23, 3, 0, 0)
#define rte_tel_data_add_dict_uint rte_tel_data_add_dict_u64
#endif

struct query {
	const char *prefix;
	struct rte_tel_data *answer;
};

static bool is_wanted(const struct query *query, const char *name)
{
	return !query->prefix || strncmp(name, query->prefix, strlen(query->prefix)) == 0;
}

static void add_figure(const struct figure *figure, void *context)
{
	const struct query *query = context;

	if (is_wanted(query, figure->name))
		rte_tel_data_add_dict_uint(query->answer, figure->name, figure->value);
}

static int answer_stats(const char *command __rte_unused, const char *prefix,
			struct rte_tel_data *answer)
{
	rte_tel_data_start_dict(answer);
	figures_visit(add_figure, &(struct query){ prefix, answer });
	return 0;
}

static void add_operation(const struct operation_figures *operation, void *context)
{
	const struct query *query = context;
	char name[RTE_TEL_MAX_STRING_LEN];

	snprintf(name, sizeof(name), "%s_%s", operation->protocol, operation->name);

	struct rte_tel_data *entry = is_wanted(query, name) ? rte_tel_data_alloc() : NULL;

	if (!entry)
		return;
	rte_tel_data_start_dict(entry);
	rte_tel_data_add_dict_uint(entry, "calls", operation->count);
	rte_tel_data_add_dict_uint(entry, "p50_ns", operation_percentile(operation, 500));
	rte_tel_data_add_dict_uint(entry, "p99_ns", operation_percentile(operation, 990));
	if (rte_tel_data_add_dict_container(query->answer, name, entry, false) < 0)
		rte_tel_data_free(entry);
}

static int answer_latency(const char *command __rte_unused, const char *prefix,
			  struct rte_tel_data *answer)
{
	rte_tel_data_start_dict(answer);
	operations_visit(add_operation, &(struct query){ prefix, answer });
	return 0;
}

void telemetry_start(void)
{
	rte_telemetry_register_cmd("/rnicd/stats", answer_stats,
				   "Returns rnicd's counters. Parameters: optional name prefix");
	rte_telemetry_register_cmd("/rnicd/latency", answer_latency,
				   "Returns NFS latencies. Parameters: optional name prefix");
}
