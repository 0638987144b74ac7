#include "rdma/cm.h"

#include <errno.h>

#include "rdma/wire.h"

/* 0.54 s, as Linux has it. */
enum { ACK_TIMEOUT_DEFAULT = 17, BACKLOG_MAX = 1024 };

static const struct cm_wire *wire(const struct cm_id *id)
{
	return wire_of(id->wire)->cm;
}

struct cm_id *cm_create(enum wire_kind kind, enum cm_service service,
			void (*handler)(struct cm_id *, const struct cm_event *), void *context)
{
	struct cm_id *id = wire_of(kind) ? wire_of(kind)->cm->create(service) : NULL;

	if (id)
		*id = (struct cm_id){ .handler = handler,
				      .context = context,
				      .ack_timeout = ACK_TIMEOUT_DEFAULT,
				      .wire = kind,
				      .service = service };
	return id;
}

void cm_destroy(struct cm_id *id)
{
	wire(id)->destroy(id);
}

static bool is_loopback(const struct in6_addr *ip)
{
	return ip_is_v4(ip) ? ip_bytes(ip)[0] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(ip);
}

int cm_bind(struct cm_id *id, const struct endpoint *wanted)
{
	struct endpoint local = *wanted;

	/* As in Linux, a loopback address is bound like a wildcard. */
	if (is_loopback(&local.ip))
		memset(&local.ip.s6_addr[IPV4_MAPPED_BYTES], 0, sizeof(struct in_addr));

	struct port *port = port_with_address(&local.ip);
	int result;

	if (id->local.port)
		return -EINVAL;
	if (!port && !ip_is_any(&local.ip))
		return -EADDRNOTAVAIL;
	result = wire(id)->bind(id, &local);
	id->port = result == 0 ? port : NULL;
	return result;
}

static int bind_if_needed(struct cm_id *id, const struct in6_addr *ip)
{
	return id->local.port ? 0 : cm_bind(id, &(struct endpoint){ .ip = *ip });
}

static bool has_peer(const struct cm_id *id)
{
	return !ip_is_any(&id->remote.ip);
}

int cm_listen(struct cm_id *id, unsigned int backlog)
{
	struct in6_addr any = ip_from_v4(&(struct in_addr){ INADDR_ANY });
	int result = has_peer(id) ? -EINVAL : bind_if_needed(id, &any);

	if (result == 0)
		result = wire(id)->listen(id, backlog ? MIN(backlog, BACKLOG_MAX) : BACKLOG_MAX);
	id->listening |= result == 0;
	return result;
}

/* As in Linux, "this host" is the first address of the first device. */
static struct in6_addr without_loopback(const struct in6_addr *ip)
{
	const struct port_address *addresses = port_at(0)->addresses;

	for (unsigned int i = 0; (is_loopback(ip) || ip_is_any(ip)) && i < PORT_ADDRESSES_MAX; i++)
		if (addresses[i].used && ip_is_v4(&addresses[i].cidr.ip) == ip_is_v4(ip))
			return addresses[i].cidr.ip;
	return *ip;
}

int cm_resolve(struct cm_id *id, const struct endpoint *remote)
{
	struct path path = { .source = id->local.ip, .destination = without_loopback(&remote->ip) };
	struct port *port = id->port ? id->port : port_toward(&path.destination, &path.source);

	if (id->listening || has_peer(id))
		return -EINVAL;
	if (!port)
		return -ENETUNREACH;

	int result = path_is_valid(&path) ? bind_if_needed(id, &path.source) : -EINVAL;

	if (result == 0 && wire(id)->resolve)
		result = wire(id)->resolve(id, port, path);
	if (result < 0)
		return result;
	id->port = port;
	id->local.ip = path.source;
	id->remote = (struct endpoint){ path.destination, remote->port };
	return 0;
}

int cm_connect(struct cm_id *id, const struct cm_offer *offer)
{
	return has_peer(id) ? wire(id)->connect(id, offer) : -EINVAL;
}

int cm_accept(struct cm_id *id, const struct cm_offer *offer)
{
	return wire(id)->accept(id, offer);
}

int cm_reject(struct cm_id *id, const struct cm_offer *offer)
{
	return wire(id)->reject(id, offer);
}

int cm_establish(struct cm_id *id)
{
	return wire(id)->establish(id);
}

int cm_notify_traffic(struct cm_id *id)
{
	return wire(id)->notify_traffic(id);
}

int cm_disconnect(struct cm_id *id)
{
	return wire(id)->disconnect(id);
}

static int datagram_mask(struct ibv_qp_attr *attributes)
{
	attributes->qkey = CM_DATAGRAM_QKEY;
	if (attributes->qp_state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
	return attributes->qp_state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0;
}

static int connected_mask(const struct cm_id *id, struct ibv_qp_attr *attributes)
{
	if (attributes->qp_state == IBV_QPS_INIT) {
		attributes->qp_access_flags =
			IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	}
	if (attributes->qp_state == IBV_QPS_RTS) {
		attributes->timeout = id->ack_timeout;
		return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		       IBV_QP_MAX_QP_RD_ATOMIC;
	}
	return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

int cm_qp_attributes(const struct cm_id *id, struct ibv_qp_attr *attributes, int *mask,
		     struct path *path)
{
	enum ibv_qp_state state = attributes->qp_state;

	*attributes = (struct ibv_qp_attr){ .qp_state = state, .port_num = 1 };
	if (state < IBV_QPS_INIT || state > IBV_QPS_RTS ||
	    (state != IBV_QPS_INIT && id->service == CM_CONNECTED &&
	     !wire(id)->terms(id, attributes)))
		return -EINVAL;
	*path = (struct path){ .source = id->local.ip,
			       .destination = id->remote.ip,
			       .flow_label = attributes->ah_attr.grh.flow_label,
			       .traffic_class = id->traffic_class };
	*mask = IBV_QP_STATE | (id->service == CM_DATAGRAM ? datagram_mask(attributes)
							   : connected_mask(id, attributes));
	if ((*mask & IBV_QP_AV) && !path_describe(path, id->port, &attributes->ah_attr))
		return -EADDRNOTAVAIL;
	return 0;
}
