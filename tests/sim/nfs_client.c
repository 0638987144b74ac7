#include "tests/sim/nfs_client.h"

#include "nfs-offload/common.h"
#include "nfs-offload/rpc/link.h"
#include "nfs-offload/v4/protocol.h"

static void on_reply(struct rpc_request *request, int error, struct xdr_in *results);

/* A retry keeps its XID. */
static void transmit(struct nfs_slot *slot)
{
	static const struct rpc_credentials root = { .flavor = RPC_AUTH_SYS };
	struct nfs_client *client = slot->client;
	const struct order *order = &slot->order;
	struct rpc_window window = { &client->region, slot->data - client->region.memory.bytes,
				     order->is_inline ? 0 : order->length };

	slot->awaits_connection = !client->connection;
	if (slot->awaits_connection)
		return;
	slot->request = (struct rpc_request){ .program = NFS_PROGRAM,
					      .version = client->version,
					      .procedure = nfs_procedure_for(slot),
					      .credentials = &root,
					      .timeout = CLIENT_PATIENCE,
					      .encode = nfs_encode,
					      .done = on_reply };
	if (order->action == DO_WRITE)
		slot->request.payload = window;
	if (order->action == DO_READ)
		slot->request.data = window;
	link_of(client->connection)->next_xid = slot->xid;
	rpc_request_on(client->connection, &slot->request);
}

void nfs_slot_start(struct nfs_slot *slot)
{
	struct core *acting = core_self();

	slot->busy = true;
	slot->xid = ++slot->client->last_xid;
	network_enter(slot->client->core);
	transmit(slot);
	network_enter(acting);
}

static void end_pause(struct timer *timer)
{
	transmit(container_of(timer, struct nfs_slot, pause));
}

static void on_reply(struct rpc_request *request, int error, struct xdr_in *results)
{
	struct nfs_slot *slot = container_of(request, struct nfs_slot, request);
	struct nfs_client *client = slot->client;
	uint32_t status = error ? 0 : nfs_decode(slot, results);
	bool changes_names = slot->order.action >= DO_CREATE;

	if (error == -ETIMEDOUT && client->timed_out)
		client->timed_out(request->connection);
	if (error == -ETIMEDOUT)
		rpc_connection_drop(request->connection);
	REQUIRE(error == -ENOTCONN || error == -ETIMEDOUT || error == -ENOMEM ||
		(!error && !results->failed));
	/* Version 3's JUKEBOX has the number of DELAY. Here NOSPC only ever means memory. */
	if (status == NFS4ERR_DELAY || status == NFS4ERR_NOSPC ||
	    (status == NFS4ERR_RETRY_UNCACHED_REP && !changes_names)) {
		slot->xid = ++client->last_xid;
	} else if (!error && slot->order.action < DO_EXCHANGE_ID) {
		slot->busy = false;
		client->done(slot, status);
		return;
	} else if (!error) {
		if (status)
			errx(EXIT_FAILURE, "setting up a session gave status %u", status);
		slot->busy = false;
		client->ready = slot->order.action++ == DO_RECLAIM_COMPLETE;
		if (!client->ready)
			nfs_slot_start(slot);
		return;
	}
	timer_arm(&slot->pause, MILLISECOND, end_pause);
}

static void on_closed(struct rpc_connection *connection)
{
	((struct nfs_client *)connection->binding)->connection = NULL;
}

static void on_dialled(struct rpc_dial *dial, struct rpc_connection *connection,
		       const char *reason __rte_unused)
{
	struct nfs_client *client = container_of(dial, struct nfs_client, dial);

	client->dialling = false;
	client->connection = connection;
	if (!connection)
		return;
	connection->binding = client;
	connection->closed = on_closed;
	for (struct nfs_slot *slot = client->slots; slot < client->slots + CLIENT_SLOTS; slot++)
		if (slot->awaits_connection)
			transmit(slot);
}

void nfs_client_tend(struct nfs_client *client)
{
	if (client->connection || client->dialling)
		return;

	const struct endpoint server = { network_address(0, client->ipv6), NFS_RDMA_PORT };

	network_set_calling_port(client->port);
	client->dial = (struct rpc_dial){ .regions = &client->region,
					  .region_count = 1,
					  .done = on_dialled };
	client->dialling = rpc_dial(RPC_RDMA, &server, client->core, &client->dial) == 0;
}

void nfs_client_open(struct nfs_client *client)
{
	uint32_t bytes = CLIENT_SLOTS * client->data_bytes;

	client->region = (struct mr){
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.length = bytes,
		.memory = buffer_of_bytes(malloc(bytes), bytes),
	};
	for (size_t i = 0; i < CLIENT_SLOTS; i++)
		client->slots[i] = (struct nfs_slot){
			.client = client,
			.data = client->region.memory.bytes + i * client->data_bytes,
		};
	client->top = server_handle("");
	client->last_xid = network_random(INT32_MAX);
	client->ready = client->version != NFS4_VERSION;
	if (client->ready)
		return;
	client->id = network_random(UINT32_MAX);
	client->slots->order.action = DO_EXCHANGE_ID;
	nfs_slot_start(client->slots);
}

void nfs_client_close(struct nfs_client *client)
{
	REQUIRE(network_run_until(!client->dialling, 60 * SECOND));
	if (client->connection)
		rpc_connection_drop(client->connection);
	REQUIRE(network_run_until(!client->connection, SECOND));
	free(client->region.memory.bytes);
}
