/* Ports as applications see them: devices, GID tables and address vectors. */
#pragma once

#include "rdma/verbs/service/application.h"
#include "rdma/wire.h"

/* The port that the request names, or NULL. Any core. */
static inline struct port *device_requested(const struct application *app)
{
	return app->request.device < port_count() ? port_at(app->request.device) : NULL;
}

static inline enum wire_kind wire_requested(const struct application *app)
{
	return app->request.iwarp ? WIRE_IWARP : WIRE_ROCE;
}

/* Whether that wire runs, and has connections if `reliable` and the other services if not. */
static inline bool wire_can_serve(const struct application *app, bool reliable)
{
	return wire_of(wire_requested(app)) && (reliable || !app->request.iwarp);
}

/* The rest is for the control core. */

void devices_describe(struct verbs_greeting *greeting);
command_step device_query_port;

/* Sets `app->path` from an address vector. Returns 0 or a negative errno. */
int device_find_path(struct application *app, const struct ibv_ah_attr *vector);

/* What has changed since the last call, as a set of enum ibv_event_type. */
uint32_t device_changes(const struct port *port);
