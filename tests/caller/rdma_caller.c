/*
 * Makes one NFSv4 call over RDMA, for tests that write their own COMPOUNDs.
 *
 *   rdma-caller ADDRESS/BITS SERVER EAL-ARGUMENTS...
 *
 * Standard input holds two opaques: the arguments, and a payload for a Read chunk. Standard output
 * gets two as well: the results, and what the server placed in the Write chunk.
 */
#include <stdio.h>
#include <stdlib.h>

#include "dataplane/cores.h"
#include "dataplane/launch.h"
#include "dataplane/log.h"
#include "nfs-offload/common.h"
#include "nfs-offload/rpc/client.h"
#include "nfs-offload/rpc/server.h"
#include "nfs-offload/v4/protocol.h"
#include "roce/roce.h"

enum { PAYLOAD, PLACED, REGION_COUNT };

static uint8_t input[RPC_MESSAGE_MAX], placed[RPC_PAYLOAD_MAX], output[RPC_MESSAGE_MAX];
static struct xdr_bytes arguments;
static struct mr regions[REGION_COUNT];
static struct endpoint server = { .port = NFS_RDMA_PORT };
static struct task ending;
static int exit_status = EXIT_FAILURE;

static void stop(struct task *task __rte_unused)
{
	rpc_stop(cores_stop);
}

static void fail(const char *reason)
{
	log_event("%s", reason);
	core_post(control_core(), &ending, stop);
}

static void encode(struct rpc_request *request __rte_unused, struct xdr_out *args)
{
	xdr_put_fixed(args, arguments.bytes, arguments.length);
}

static void answered(struct rpc_request *request, int error, struct xdr_in *results)
{
	struct xdr_out out = xdr_out_of(output, sizeof(output));

	if (error) {
		fail(strerror(-error));
		return;
	}
	xdr_put_opaque(&out, results->next, xdr_left(results));
	xdr_put_opaque(&out, placed, request->placed);
	if (fwrite(output, xdr_position(&out), 1, stdout) == 1)
		exit_status = EXIT_SUCCESS;
	core_post(control_core(), &ending, stop);
}

static void connected(struct rpc_dial *dial __rte_unused, struct rpc_connection *connection,
		      const char *reason)
{
	static const struct rpc_credentials root = { .flavor = RPC_AUTH_SYS };
	static struct rpc_request request;

	request = (struct rpc_request){
		.program = NFS_PROGRAM,
		.version = NFS4_VERSION,
		.procedure = NFS4_PROC_COMPOUND,
		.credentials = &root,
		.timeout = 30 * SECOND,
		.payload = { &regions[PAYLOAD], 0, regions[PAYLOAD].length },
		.data = { &regions[PLACED], 0, sizeof(placed) },
		.encode = encode,
		.done = answered,
	};
	if (connection)
		rpc_request_on(connection, &request);
	else
		fail(reason);
}

static void dial_once_up(struct timer *timer)
{
	static struct rpc_dial dial = { .regions = regions,
					.region_count = REGION_COUNT,
					.done = connected };

	if (!port_at(0)->link_up)
		timer_arm(timer, MILLISECOND, dial_once_up);
	else if (rpc_dial(RPC_RDMA, &server, poll_core(0), &dial) < 0)
		fail(error_text());
}

static bool read_input(void)
{
	struct xdr_in in = xdr_in_of(input, fread(input, 1, sizeof(input), stdin));

	arguments = xdr_opaque(&in, RPC_REQUEST_MAX);

	struct xdr_bytes payload = xdr_opaque(&in, RPC_PAYLOAD_MAX);

	regions[PAYLOAD] = (struct mr){
		.access = IBV_ACCESS_REMOTE_READ,
		.length = payload.length,
		.memory = buffer_of_bytes((uint8_t *)payload.bytes, payload.length),
	};
	regions[PLACED] = (struct mr){
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
		.length = sizeof(placed),
		.memory = buffer_of_bytes(placed, sizeof(placed)),
	};
	return !in.failed;
}

int main(int count, char **words)
{
	static struct launch_options options;
	static struct timer timer;

	if (count < 3 || launch_parse_address(&options, words[1]) < 0 ||
	    !ip_parse(words[2], &server.ip) || !read_input()) {
		log_event("usage: rdma-caller ADDRESS/BITS SERVER EAL-ARGUMENTS... <CALL");
		return EXIT_FAILURE;
	}
	words[2] = words[0];
	if (launch_start(count - 2, words + 2, &options) < 0 || rpc_start() < 0) {
		log_event("%s", error_text());
		return EXIT_FAILURE;
	}
	roce_start();
	timer_arm(&timer, 0, dial_once_up);
	cores_run(false);
	rpc_free();
	wires_stop();
	launch_stop();
	return exit_status;
}
