/* Version 3's way in: the portmapper (RFC 1833), then MOUNT (RFC 1813, appendix I), over TCP. */
#include "bench/load/client.h"

enum { PORTMAP_PORT = 111, PORTMAP_PROGRAM = 100000, PORTMAP_VERSION = 2, PORTMAP_GETPORT = 3 };
enum { MOUNT_PROGRAM = 100005, MOUNT_VERSION = 3, MOUNT_MNT = 1 };

static struct rpc_request call;
static struct handle *export;
static void (*on_done)(void);

static void send_to(uint16_t port)
{
	call.credentials = &own_credentials;
	call.timeout = settings.patience;
	rpc_request_to(RPC_TCP, NULL, &(struct endpoint){ settings.server.ip, port }, &call);
}

static void encode_path(struct rpc_request *request, struct xdr_out *args)
{
	(void)request;
	xdr_put_string(args, settings.path);
}

static void on_mounted(struct rpc_request *request, int error, struct xdr_in *results)
{
	/* MOUNT's statuses are errno values. */
	int cause = error ? -error : (int)xdr_u32(results);

	(void)request;
	if (!cause)
		handle_decode(export, results);
	if (cause || results->failed)
		load_fail("cannot mount %s from %s: %s", settings.path,
			  ip_text(&settings.server.ip).text,
			  cause ? strerror(cause) : "the reply is malformed");
	on_done();
}

static void mount_at(uint16_t port)
{
	call = (struct rpc_request){ MOUNT_PROGRAM, MOUNT_VERSION, MOUNT_MNT, .encode = encode_path,
				     .done = on_mounted };
	send_to(port);
}

static void encode_mapping(struct rpc_request *request, struct xdr_out *args)
{
	(void)request;
	xdr_put_u32(args, MOUNT_PROGRAM);
	xdr_put_u32(args, MOUNT_VERSION);
	xdr_put_u32(args, IPPROTO_TCP);
	xdr_put_u32(args, 0);
}

static void on_port(struct rpc_request *request, int error, struct xdr_in *results)
{
	uint16_t port = error ? 0 : (uint16_t)xdr_up_to(results, UINT16_MAX);

	(void)request;
	if (port) {
		mount_at(port);
		return;
	}
	load_fail("the portmapper of %s gave no port for MOUNT: %s",
		  ip_text(&settings.server.ip).text,
		  error ? strerror(-error) : "it is not registered; try --mount-port");
	on_done();
}

void mount_export(struct handle *handle, void (*done)(void))
{
	export = handle;
	on_done = done;
	if (settings.mount_port) {
		mount_at(settings.mount_port);
		return;
	}
	call = (struct rpc_request){ PORTMAP_PROGRAM, PORTMAP_VERSION, PORTMAP_GETPORT,
				     .encode = encode_mapping, .done = on_port };
	send_to(PORTMAP_PORT);
}
