#include "bench/load/client.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/load/pattern.h"
#include "dataplane/cores.h"
#include "dataplane/log.h"
#include "dataplane/random.h"
#include "nfs-offload/common.h"

#define RETRY_DELAY (100 * MILLISECOND)

/* The same in both versions: version 3's JUKEBOX is version 4's DELAY. */
enum { STATUS_DELAY = 10008, STATUS_GRACE = 10013, STATUS_ERRNO_MAX = 30 };

/* A listing is a little longer than what it may hold. */
enum { LIST_REPLY_BYTES = LIST_BYTES + PAGE_BYTES };

struct rpc_credentials own_credentials;
atomic_bool load_failed, load_interrupted, load_finished;

static const char *const action_names[] = {
	[DO_EXCHANGE_ID] = "EXCHANGE_ID",
	[DO_CREATE_SESSION] = "CREATE_SESSION",
	[DO_FIND_EXPORT] = "looking up the export",
	[DO_CLOSE] = "CLOSE",
	[DO_DESTROY_SESSION] = "DESTROY_SESSION",
	[DO_DESTROY_CLIENT] = "DESTROY_CLIENTID",
	[DO_CREATE] = "creating a file",
	[DO_READ] = "READ",
	[DO_WRITE] = "WRITE",
	[DO_COMMIT] = "COMMIT",
	[DO_REMOVE] = "REMOVE",
	[DO_MKDIR] = "MKDIR",
	[DO_RMDIR] = "RMDIR",
	[DO_LOOKUP] = "LOOKUP",
	[DO_GETATTR] = "GETATTR",
	[DO_LIST] = "READDIRPLUS",
};

static const struct dialect *dialect(void)
{
	return settings.version == 3 ? &nfs3_dialect : &nfs4_dialect;
}

void load_fail(const char *format, ...)
{
	char text[512];
	va_list values;

	if (atomic_exchange(&load_failed, true))
		return;
	va_start(values, format);
	vsnprintf(text, sizeof(text), format, values);
	va_end(values);
	log_event("%s", text);
}

void handle_decode(struct handle *handle, struct xdr_in *in)
{
	handle->length = xdr_up_to(in, HANDLE_MAX);
	xdr_fixed(in, handle->bytes, handle->length);
}

static bool take_data(struct operation *operation, uint32_t start, const uint8_t *bytes,
		      uint32_t length)
{
	if (operation->action != DO_READ || !range_fits(start, length, operation->length))
		return false;
	operation->client->phase->check_data(operation, start, bytes, length);
	operation->checked += length;
	return true;
}

static bool take_placed(struct foreign_memory *data, uint64_t offset, const void *bytes,
			uint32_t length)
{
	struct client *client = container_of(data, struct client, data);
	struct operation *operation = &client->operations[offset / pattern_stripe_size()];

	return operation->awaited &&
	       take_data(operation, offset % pattern_stripe_size(), bytes, length);
}

void read_data_decode(struct operation *operation, struct xdr_in *in)
{
	const struct rpc_request *request = &operation->request;

	operation->count = xdr_up_to(in, request->data.length);
	if (!request->placed) {
		const uint8_t *bytes = xdr_take(in, operation->count);

		if (bytes)
			take_data(operation, 0, bytes, operation->count);
	} else if (xdr_padded(request->placed) != xdr_padded(operation->count)) {
		xdr_fail(in);
	}
	if (operation->checked != operation->count)
		xdr_fail(in);
}

static void send_request(struct operation *operation)
{
	struct client *client = operation->client;

	if (client->connection) {
		operation->checked = 0;
		operation->awaited = true;
		rpc_request_on(client->connection, &operation->request);
		return;
	}
	load_fail("the server closed the connection");
	if (--client->in_flight == 0)
		core_post(control_core(), &client->task, client->phase_done);
}

static void retry(struct timer *timer)
{
	send_request(container_of(timer, struct operation, retry));
}

/* Returns whether the slot has more to do. */
static bool begin(struct operation *operation, bool follows)
{
	struct client *client = operation->client;
	struct rpc_request *request = &operation->request;

	request->payload.length = 0;
	if (load_failed || !client->connection || !client->phase->next(operation, follows))
		return false;
	client->step++;
	client->in_flight++;
	request->procedure = dialect()->procedure(operation->action);
	request->data.length = operation->action == DO_READ ? operation->length : 0;
	request->long_reply.length = operation->action == DO_LIST ? LIST_REPLY_BYTES : 0;
	operation->started = core_now();
	send_request(operation);
	return true;
}

static void report_failure(const struct operation *operation, int error, uint32_t status)
{
	const char *action = action_names[operation->action];

	if (error)
		load_fail("%s at %s failed: %s", action, endpoint_text(&settings.server).text,
			  strerror(-error));
	else if (!status)
		load_fail("the reply to %s is malformed", action);
	else
		load_fail("%s failed with NFS status %u%s%s", action, status,
			  status <= STATUS_ERRNO_MAX ? ": " : "",
			  status <= STATUS_ERRNO_MAX ? strerror((int)status) : "");
}

static void on_reply(struct rpc_request *request, int error, struct xdr_in *results)
{
	struct operation *operation = operation_of(request);
	struct client *client = operation->client;
	uint32_t status = error ? 0 : dialect()->decode(operation, results);

	operation->awaited = false;
	if (unlikely(status == STATUS_DELAY || status == STATUS_GRACE) && !load_failed) {
		timer_arm(&operation->retry, RETRY_DELAY, retry);
		return;
	}
	client->in_flight--;
	if (unlikely(error || status || results->failed)) {
		report_failure(operation, error, status);
	} else {
		if (operation->action != DO_COMMIT) {
			tally_count(&client->tally.operations, 1);
			tally_latency(&client->tally, core_now() - operation->started);
		}
		if (client->phase->check)
			client->phase->check(operation);
	}
	if (!begin(operation, true) && !client->in_flight)
		core_post(control_core(), &client->task, client->phase_done);
}

static void start_phase(struct task *task)
{
	struct client *client = container_of(task, struct client, task);
	uint32_t depth = client->phase->serial ? 1 : client->depth;

	client->step = 0;
	client->next_block = 0;
	client->deadline = core_now() + settings.duration;
	for (uint32_t i = 0; i < depth && begin(&client->operations[i], false); i++)
		continue;
	if (!client->in_flight)
		core_post(control_core(), task, client->phase_done);
}

void client_run(struct client *client, const struct phase *phase, void (*done)(struct task *))
{
	client->phase = phase;
	client->phase_done = done;
	core_post(client->core, &client->task, start_phase);
}

static void on_closed(struct rpc_connection *connection)
{
	struct client *client = connection->binding;

	client->connection = NULL;
	if (!load_finished)
		load_fail("the server closed the connection");
}

static void on_dialled(struct rpc_dial *dial, struct rpc_connection *connection, const char *reason)
{
	struct client *client = container_of(dial, struct client, dial);

	client->connection = connection;
	if (connection) {
		connection->binding = client;
		connection->closed = on_closed;
	} else {
		load_fail("cannot connect to %s: %s", endpoint_text(&settings.server).text, reason);
	}
	core_post(control_core(), &client->task, client->phase_done);
}

void client_connect(struct client *client, void (*done)(struct task *))
{
	client->phase_done = done;
	client->dial = (struct rpc_dial){ .wire = settings.iwarp ? WIRE_IWARP : WIRE_ROCE,
					  .regions = client->regions,
					  .region_count = REGION_COUNT,
					  .done = on_dialled };
	if (rpc_dial(settings.transport, &settings.server, client->core, &client->dial)) {
		load_fail("%s", error_text());
		core_post(control_core(), &client->task, done);
	}
}

static void prepare_operation(struct client *client, unsigned int slot)
{
	client->operations[slot] = (struct operation){
		.client = client,
		.slot = slot,
		.request = {
			.program = NFS_PROGRAM,
			.version = settings.version,
			.credentials = &own_credentials,
			.machine = "rnic-load",
			.payload.region = &client->regions[REGION_PATTERN],
			.data = { &client->regions[REGION_DATA], slot * pattern_stripe_size() },
			.long_reply = { &client->regions[REGION_LISTINGS], slot * LIST_REPLY_BYTES },
			.encode = dialect()->encode,
			.done = on_reply,
		},
	};
}

int client_prepare(struct client *client, unsigned int number)
{
	uint32_t share = settings.connections;
	/* Small files are one block each, and each slot has one at a time. */
	uint64_t block_count = settings.work == WORK_IO ? settings.size / settings.block
							: (uint64_t)settings.depth * share;
	uint32_t listing_bytes = settings.work == WORK_LIST ? LIST_REPLY_BYTES * settings.depth : 0;

	client->number = number;
	client->core = poll_core(number % poll_core_count());
	client->depth = settings.depth;
	client->random = random_u64();
	client->block_count = block_count / share + (number < block_count % share);
	client->first_block = block_count / share * number + MIN(number, block_count % share);
	client->data.write = take_placed;

	client->blocks = calloc(client->block_count + 1, sizeof(*client->blocks));
	client->operations = calloc(settings.depth, sizeof(*client->operations));
	client->listings = malloc(listing_bytes + 1);
	if (!client->blocks || !client->operations || !client->listings)
		return error_set("no memory for connection %u: lower --depth or --connections",
				 number);
	client->regions[REGION_PATTERN] = (struct mr){ .access = IBV_ACCESS_REMOTE_READ,
						       .length = pattern.memory.length,
						       .memory = pattern.memory };
	client->regions[REGION_DATA] =
		(struct mr){ .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
			     .length = (uint64_t)pattern_stripe_size() * settings.depth,
			     .memory = { .kind = BUFFER_FOREIGN, .foreign = &client->data } };
	client->regions[REGION_LISTINGS] =
		(struct mr){ .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
			     .length = listing_bytes,
			     .memory = buffer_of_bytes(client->listings, listing_bytes) };
	for (unsigned int slot = 0; slot < settings.depth; slot++)
		prepare_operation(client, slot);
	return 0;
}

void client_release(struct client *client)
{
	free(client->blocks);
	free(client->operations);
	free(client->listings);
}
