#include "mgmt/prometheus.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <microhttpd.h>

#include "dataplane/log.h"
#include "mgmt/figures.h"

enum {
	CONNECTIONS_MAX = 64,
	IDLE_SECONDS = 20,
	/* A meter's buckets that end at 1 us, and then at every fourfold up to 17 s. */
	FIRST_BUCKET = 35,
	LAST_BUCKET = 131,
	BUCKET_STRIDE = 8,
};

#define CALLS "rnicd_nfs_operations_total"
#define TIMES "rnicd_nfs_operation_duration_seconds"

static struct MHD_Daemon *server;

static void print_family(FILE *page, const char *name, const char *type, const char *help)
{
	fprintf(page, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void print_figure(const struct figure *figure, void *page)
{
	char name[128];

	snprintf(name, sizeof(name), "rnicd_%s%s", figure->name, figure->is_level ? "" : "_total");
	print_family(page, name, figure->is_level ? "gauge" : "counter", figure->help);
	fprintf(page, "%s %" PRIu64 "\n", name, figure->value);
}

static void print_name(FILE *page, const char *name, const struct operation_figures *operation)
{
	fprintf(page, "%s{protocol=\"%s\",operation=\"%s\"", name, operation->protocol,
		operation->name);
}

static void print_calls(const struct operation_figures *operation, void *page)
{
	print_name(page, CALLS, operation);
	fprintf(page, "} %" PRIu64 "\n", operation->count);
}

static void print_times(const struct operation_figures *operation, void *page)
{
	uint64_t so_far = 0;

	for (unsigned int bucket = 0; bucket < METER_BUCKETS; bucket++) {
		so_far += operation->buckets[bucket];
		if (bucket < FIRST_BUCKET || bucket > LAST_BUCKET ||
		    (bucket - FIRST_BUCKET) % BUCKET_STRIDE)
			continue;
		print_name(page, TIMES "_bucket", operation);
		fprintf(page, ",le=\"%.4g\"} %" PRIu64 "\n",
			(double)meter_bucket_end(bucket) / SECOND, so_far);
	}
	print_name(page, TIMES "_bucket", operation);
	fprintf(page, ",le=\"+Inf\"} %" PRIu64 "\n", so_far);
	print_name(page, TIMES "_sum", operation);
	fprintf(page, "} %.9f\n", (double)operation->nanoseconds / SECOND);
	print_name(page, TIMES "_count", operation);
	fprintf(page, "} %" PRIu64 "\n", so_far);
}

static void print_metrics(FILE *page)
{
	print_family(page, "rnicd_build_info", "gauge", "The version of rnicd");
	fputs("rnicd_build_info{version=\"" RNICD_VERSION "\"} 1\n", page);
	figures_visit(print_figure, page);
	print_family(page, CALLS, "counter", "NFS calls, by their main operation");
	operations_visit(print_calls, page);
	print_family(page, TIMES, "histogram", "From a call's arrival to its reply, by sampling");
	operations_visit(print_times, page);
}

static unsigned int print_page(FILE *page, const char *method, const char *path)
{
	if (strcmp(path, "/metrics") == 0 && (strcmp(method, MHD_HTTP_METHOD_GET) == 0 ||
					      strcmp(method, MHD_HTTP_METHOD_HEAD) == 0)) {
		print_metrics(page);
		return MHD_HTTP_OK;
	}
	fputs("There is only GET /metrics.\n", page);
	return MHD_HTTP_NOT_FOUND;
}

/* NOLINTBEGIN(readability-non-const-parameter,readability-function-size): the library's type. */
static enum MHD_Result answer(void *unused __rte_unused, struct MHD_Connection *connection,
			      const char *path, const char *method,
			      const char *version __rte_unused, const char *body __rte_unused,
			      size_t *body_length __rte_unused, void **state __rte_unused)
/* NOLINTEND(readability-non-const-parameter,readability-function-size) */
{
	char *text;
	size_t length;
	FILE *page = open_memstream(&text, &length);

	if (!page)
		return MHD_NO;

	unsigned int status = print_page(page, method, path);
	struct MHD_Response *response =
		fclose(page) == 0
			? MHD_create_response_from_buffer(length, text, MHD_RESPMEM_MUST_COPY)
			: NULL;

	free(text);
	if (!response)
		return MHD_NO;
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4");

	enum MHD_Result result = MHD_queue_response(connection, status, response);

	MHD_destroy_response(response);
	return result;
}

int prometheus_start(const struct endpoint *local)
{
	struct sockaddr_storage address;

	endpoint_to_sockaddr(local, &address);
	server = MHD_start_daemon(MHD_USE_EPOLL_INTERNAL_THREAD |
					  (ip_is_v4(&local->ip) ? 0 : MHD_USE_DUAL_STACK),
				  local->port, NULL, NULL, answer, NULL, MHD_OPTION_SOCK_ADDR,
				  &address, MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
				  MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
	if (!server)
		return error_set("cannot serve metrics on %s (%m): change --metrics",
				 endpoint_text(local).text);
	return 0;
}

void prometheus_stop(void)
{
	if (server)
		MHD_stop_daemon(server);
	server = NULL;
}
