#include "rdma/path.h"

#include <errno.h>

#include "dataplane/route.h"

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
