#include "mgmt/activity.h"

#include <stdlib.h>

#include "dataplane/counter.h"
#include "dataplane/launch.h"
#include "dataplane/log.h"
#include "dataplane/timer.h"
#include "mgmt/census.h"
#include "mgmt/figures.h"

enum { TOP_MILLISECONDS_MAX = 5000, TOP_CLIENTS = 10, TOP_OPERATIONS = 2 * METER_OPERATIONS_MAX };

#define LATENCY_COLUMNS "p50_ns p90_ns p99_ns max_ns"

static const struct {
	const char *column, *counter;
} rates[] = {
	{ "calls_per_second", "rpc_calls" },
	{ "read_bytes_per_second", "rpc_read_bytes" },
	{ "write_bytes_per_second", "rpc_write_bytes" },
	{ "frames_in_per_second", "port_frames_received" },
	{ "frames_out_per_second", "port_frames_sent" },
	{ "resent_per_second", "roce_packets_resent" },
};

struct listing {
	struct census census;
	struct request *request;
};

struct top {
	struct request *request;
	struct timer timer;
	uint64_t began, period;
	struct census before, after;
	uint64_t totals[RTE_DIM(rates)];
	json_t *operation_table;
	size_t operation_count;
	struct operation_figures operations[TOP_OPERATIONS];
};

static json_t *describe_operation(const struct operation_figures *operation, json_int_t amount)
{
	static const unsigned int per_mille[] = { 500, 900, 990, 1000 };
	json_t *row = json_pack("[ssI]", operation->protocol, operation->name, amount);

	for (size_t i = 0; i < RTE_DIM(per_mille); i++) {
		uint64_t time = operation_percentile(operation, per_mille[i]);

		json_array_append_new(row, time ? json_integer((json_int_t)time) : json_null());
	}
	return row;
}

static void add_latency(const struct operation_figures *operation, void *table)
{
	table_add_row(table, describe_operation(operation, (json_int_t)operation->count));
}

json_t *list_latencies(void)
{
	json_t *table = table_create("protocol operation calls " LATENCY_COLUMNS);

	operations_visit(add_latency, table);
	return table;
}

static json_t *describe_client(const struct census_entry *client)
{
	return json_pack("[sii III oii]", ip_text(&client->address).text, client->rdma_connections,
			 client->tcp_connections, (json_int_t)client->calls,
			 (json_int_t)client->bytes_received, (json_int_t)client->bytes_sent,
			 client->nfs4_clients ? json_sprintf("4.%u", client->minor_version)
					      : json_null(),
			 client->opens, client->locks);
}

static void answer_clients(struct census *census)
{
	struct listing *listing = container_of(census, struct listing, census);
	json_t *table = table_create("address rdma tcp calls in_bytes out_bytes nfs4 opens locks");

	census_merge(census);
	for (size_t i = 0; i < census->count; i++)
		table_add_row(table, describe_client(&census->entries[i]));
	request_answer(listing->request, table);
	census_free(census);
	free(listing);
}

void clients_command(struct request *request)
{
	struct listing *listing = calloc(1, sizeof(*listing));

	if (!listing) {
		request_answer(request, NULL);
		return;
	}
	listing->request = request;
	census_take(&listing->census, answer_clients);
}

static json_int_t per_second(const struct top *top, uint64_t amount)
{
	return (json_int_t)((double)amount * SECOND / (double)(core_now() - top->began + 1) + 0.5);
}

static void remember_operation(const struct operation_figures *operation, void *context)
{
	struct top *top = context;

	if (top->operation_count < TOP_OPERATIONS)
		top->operations[top->operation_count++] = *operation;
}

static void add_operation_rate(const struct operation_figures *operation, void *context)
{
	struct top *top = context;
	struct operation_figures change = *operation;

	for (const struct operation_figures *then = top->operations;
	     then < top->operations + top->operation_count; then++) {
		if (then->protocol != change.protocol || then->name != change.name)
			continue;
		change.count -= then->count;
		for (unsigned int bucket = 0; bucket < METER_BUCKETS; bucket++)
			change.buckets[bucket] -= then->buckets[bucket];
	}
	if (change.count > 0)
		table_add_row(top->operation_table,
			      describe_operation(&change, per_second(top, change.count)));
}

static int busiest_first(const void *left, const void *right)
{
	const struct census_entry *a = left, *b = right;
	uint64_t of_a = a->bytes_received + a->bytes_sent, of_b = b->bytes_received + b->bytes_sent;

	return (of_a < of_b) - (of_a > of_b);
}

static json_t *busiest_clients(struct top *top)
{
	json_t *table =
		table_create("client calls_per_second in_bytes_per_second out_bytes_per_second");
	struct census *census = &top->after;

	census_subtract(census, &top->before);
	census_merge(census);
	if (census->count > 0)
		qsort(census->entries, census->count, sizeof(*census->entries), busiest_first);
	for (size_t i = 0; i < MIN(census->count, TOP_CLIENTS) && census->entries[i].calls; i++) {
		const struct census_entry *client = &census->entries[i];

		table_add_row(table, json_pack("[sIII]", ip_text(&client->address).text,
					       per_second(top, client->calls),
					       per_second(top, client->bytes_received),
					       per_second(top, client->bytes_sent)));
	}
	return table;
}

static void answer_top(struct census *after)
{
	struct top *top = container_of(after, struct top, after);
	json_t *answer = json_object();

	for (size_t i = 0; i < RTE_DIM(rates); i++)
		json_object_set_new(
			answer, rates[i].column,
			json_integer(per_second(top, counter_total_of(rates[i].counter) -
							     top->totals[i])));
	top->operation_table = table_create("protocol operation calls_per_second " LATENCY_COLUMNS);
	operations_visit(add_operation_rate, top);
	json_object_set_new(answer, "operations", top->operation_table);
	json_object_set_new(answer, "clients", busiest_clients(top));
	request_answer(top->request, answer);
	census_free(&top->before);
	census_free(&top->after);
	free(top);
}

static void end_period(struct timer *timer)
{
	struct top *top = container_of(timer, struct top, timer);

	top->request->cancel = NULL;
	census_take(&top->after, answer_top);
}

static void cancel_top(struct request *request)
{
	struct top *top = request->context;

	top->period = 0;
	if (timer_armed(&top->timer)) {
		timer_cancel(&top->timer);
		end_period(&top->timer);
	}
}

static void begin_period(struct census *before)
{
	struct top *top = container_of(before, struct top, before);

	top->began = core_now();
	for (size_t i = 0; i < RTE_DIM(rates); i++)
		top->totals[i] = counter_total_of(rates[i].counter);
	operations_visit(remember_operation, top);
	timer_arm(&top->timer, top->period, end_period);
}

void top_command(struct request *request)
{
	int milliseconds = request->word_count < 2 ? 1000
						   : parse_number("the period", request->words[1],
								  1, TOP_MILLISECONDS_MAX);

	if (milliseconds < 0) {
		request_fail(request);
		return;
	}

	struct top *top = calloc(1, sizeof(*top));

	if (!top) {
		request_answer(request, NULL);
		return;
	}
	top->request = request;
	top->period = milliseconds * MILLISECOND;
	request->context = top;
	request->cancel = cancel_top;
	census_take(&top->before, begin_period);
}
