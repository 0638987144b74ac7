#include "rdma/path.h"

#include <errno.h>

#include "dataplane/route.h"

enum { DEFAULT_HOP_LIMIT = 64 };

bool path_is_valid(const struct path *path)
{
	return !ip_is_any(&path->source) && !ip_is_any(&path->destination) &&
	       ip_is_v4(&path->source) == ip_is_v4(&path->destination);
}

int path_open(struct path *path, struct port *port)
{
	path->route = NULL;
	if (!path_is_valid(path))
		return -EINVAL;
	path->route = route_get(port, &path->destination);
	return path->route ? 0 : -ENOMEM;
}

void path_close(struct path *path)
{
	if (path->route)
		route_put(path->route);
	path->route = NULL;
}

bool path_describe(const struct path *path, const struct port *port, struct ibv_ah_attr *vector)
{
	for (unsigned int i = 0; i < PORT_ADDRESSES_MAX; i++) {
		const struct port_address *address = &port->addresses[i];

		if (!address->used || !ip_equal(&address->cidr.ip, &path->source))
			continue;
		vector->is_global = vector->port_num = 1;
		vector->grh.sgid_index = i;
		vector->grh.flow_label = path->flow_label;
		vector->grh.traffic_class = path->traffic_class;
		vector->grh.hop_limit = path->hop_limit ? path->hop_limit : DEFAULT_HOP_LIMIT;
		memcpy(&vector->grh.dgid, &path->destination, sizeof(vector->grh.dgid));
		return true;
	}
	return false;
}
