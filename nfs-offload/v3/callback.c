#include "nfs-offload/v3/callback.h"

#include <errno.h>

#include "nfs-offload/v3/portmap.h"
#include "nfs-offload/v3/protocol.h"

#define CALLBACK_TIMEOUT (3 * SECOND)

static const struct rpc_credentials root = { .flavor = RPC_AUTH_SYS };

static void locate(struct callback *callback, enum rpc_transport transport);

static struct callback *callback_of(struct rpc_request *request)
{
	return container_of(request, struct callback, request);
}

static void send_request(struct callback *callback, uint16_t port, struct rpc_request request)
{
	callback->request = request;
	callback->request.credentials = &root;
	callback->request.timeout = CALLBACK_TIMEOUT;
	rpc_request_to(callback->transport, &callback->local,
		       &(struct endpoint){ callback->peer, port }, &callback->request);
}

static void answered(struct rpc_request *request, int error, struct xdr_in *results)
{
	struct callback *callback = callback_of(request);

	if (error && callback->transport == RPC_UDP)
		locate(callback, RPC_TCP);
	else
		callback->done(callback, results);
}

static void encode_call(struct rpc_request *request, struct xdr_out *args)
{
	callback_of(request)->encode(callback_of(request), args);
}

/* A universal address ends with the port's two bytes, in decimal. 0 if there are none. */
static uint16_t port_of(struct xdr_bytes address)
{
	unsigned int high = 0, low = 0;

	for (uint32_t i = 0; i < address.length; i++) {
		if (address.bytes[i] == '.') {
			high = low;
			low = 0;
		} else {
			low = low * 10 + address.bytes[i] - '0';
		}
	}
	return high <= UINT8_MAX && low <= UINT8_MAX ? high << 8 | low : 0;
}

static void located(struct rpc_request *request, int error, struct xdr_in *results)
{
	struct callback *callback = callback_of(request);
	uint16_t port = error ? 0 : port_of(xdr_opaque(results, PORTMAP_TEXT_MAX));

	if (!port) {
		answered(request, -ENOTCONN, NULL);
		return;
	}
	send_request(callback, port,
		     (struct rpc_request){ .program = callback->program,
					   .version = callback->version,
					   .procedure = callback->procedure,
					   .encode = encode_call,
					   .done = answered });
}

static void encode_question(struct rpc_request *request, struct xdr_out *args)
{
	const struct callback *callback = callback_of(request);

	xdr_put_u32(args, callback->program);
	xdr_put_u32(args, callback->version);
	xdr_put_string(args, portmap_netid(callback->transport, !ip_is_v4(&callback->peer)));
	xdr_put_string(args, ""); /* address */
	xdr_put_string(args, ""); /* owner */
}

static void locate(struct callback *callback, enum rpc_transport transport)
{
	callback->transport = transport;
	send_request(callback, PORTMAP_PORT,
		     (struct rpc_request){ .program = PORTMAP_PROGRAM,
					   .version = RPCBIND_VERSION,
					   .procedure = PORTMAP_GET,
					   .encode = encode_question,
					   .done = located });
}

void callback_send(struct callback *callback)
{
	locate(callback, RPC_UDP);
}
