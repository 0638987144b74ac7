#include "mgmt/commands.h"

#include <unistd.h>

#include <rte_eal.h>
#include <rte_lcore.h>

#include "dataplane/cores.h"
#include "dataplane/launch.h"
#include "dataplane/link.h"
#include "dataplane/log.h"
#include "mgmt/activity.h"
#include "mgmt/capture.h"
#include "mgmt/figures.h"
#include "mgmt/inventory.h"
#include "mgmt/listeners.h"
#include "nfs-offload/service.h"
#include "rdma/verbs/service.h"

static uint64_t start_time;

void commands_start(void)
{
	start_time = core_now();
}

static json_t *poll_core_nodes(void)
{
	json_t *nodes = json_array();
	unsigned int lcore;

	RTE_LCORE_FOREACH(lcore)
	if (lcore != rte_get_main_lcore() || rte_lcore_count() == 1)
		json_array_append_new(nodes, json_integer(rte_lcore_to_socket_id(lcore)));
	return nodes;
}

static json_t *status(void)
{
	return json_pack("{ss si sI si so sb so so so}", "version", RNICD_VERSION, "pid", getpid(),
			 "uptime_seconds", (json_int_t)((core_now() - start_time) / SECOND),
			 "poll_cores", poll_core_count(), "poll_core_nodes", poll_core_nodes(),
			 "hugepages", rte_eal_has_hugepages(), "ports", list_ports(), "exports",
			 list_exports(), "cache", describe_cache());
}

static void add_total(const struct figure *figure, void *totals)
{
	if (!figure->is_level)
		json_object_set_new(totals, figure->name, json_integer((json_int_t)figure->value));
}

static json_t *stats(void)
{
	json_t *totals = json_object();

	figures_visit(add_total, totals);
	return totals;
}

static void add_counter_row(const struct figure *figure, void *table)
{
	if (!figure->is_level)
		table_add_row(table, json_pack("[sIs]", figure->name, (json_int_t)figure->value,
					       figure->help));
}

static json_t *counters(void)
{
	json_t *table = table_create("counter value meaning");

	figures_visit(add_counter_row, table);
	return table;
}

static void reloaded(void *request, const char *error)
{
	nfs_service_log_reload(NULL, error);
	if (error) {
		error_set("the old exports stay: %s", error);
		request_fail(request);
	} else {
		request_answer(request, list_exports());
	}
}

static void reload(struct request *request)
{
	nfs_service_reload(reloaded, request);
}

static void reset(struct request *request)
{
	struct port *port = port_named(request->word_count > 1 ? request->words[1] : "");

	if (!port || port_reset(port) < 0)
		request_fail(request);
	else
		request_answer(request, json_pack("{ss}", "resetting", port->name));
}

static void verbs(struct request *request)
{
	verbs_service_adopt(request_take_connection(request));
}

enum access { ANYONE, ANYONE_WITHOUT_ARGUMENTS, PRIVILEGED };

static const struct command {
	const char *name;
	/* One of the two. */
	json_t *(*describe)(void);
	void (*run)(struct request *request);
	int arguments_max;
	enum access access;
} commands[] = {
	{ "status", .describe = status },
	{ "ports", .describe = list_ports },
	{ "qps", .describe = list_qps },
	{ "exports", .describe = list_exports },
	{ "stats", .describe = stats },
	{ "counters", .describe = counters },
	{ "latency", .describe = list_latencies },
	{ "clients", .run = clients_command },
	{ "top", .run = top_command, .arguments_max = 1 },
	{ "verbs", .run = verbs },
	{ "listeners", .run = listeners_command, .arguments_max = 5, ANYONE_WITHOUT_ARGUMENTS },
	{ "reload", .run = reload, .access = PRIVILEGED },
	{ "reset", .run = reset, .arguments_max = 1, PRIVILEGED },
	{ "capture", .run = capture_command, .arguments_max = 3, PRIVILEGED },
};

static int check(const struct command *command, const struct request *request)
{
	bool restricted = command->access == PRIVILEGED ||
			  (command->access == ANYONE_WITHOUT_ARGUMENTS && request->word_count > 1);

	if (restricted && !request->privileged)
		return error_set("only root or the daemon's own user may do that");
	if (request->word_count > 1 + command->arguments_max)
		return error_set("%s takes no '%s'", command->name,
				 request->words[1 + command->arguments_max]);
	return 0;
}

void command_run(struct request *request)
{
	const char *name = request->word_count ? request->words[0] : "";

	for (const struct command *command = commands; command < commands + RTE_DIM(commands);
	     command++) {
		if (strcmp(command->name, name) != 0)
			continue;
		if (check(command, request) < 0)
			request_fail(request);
		else if (command->run)
			command->run(request);
		else
			request_answer(request, command->describe());
		return;
	}
	error_set("unknown command '%s'", name);
	request_fail(request);
}
