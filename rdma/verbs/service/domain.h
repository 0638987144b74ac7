/* An application's protection domains, and the regions, windows and address handles in them. */
#pragma once

#include "rdma/verbs/service/application.h"

struct app_pd {
	struct object object;
	struct pd pd;
};

struct app_ah {
	struct object object;
	struct app_pd *pd;
	const struct port *port;
	/* Its handle counts as one; each send in flight is another. */
	uint32_t references;
	struct path path;
};

command_step domain_create;

command_step region_find_view, region_register;
command_step memory_accept_descriptor, memory_leave_mirror;
command_step window_create;
/* Whether windows are bound to it. */
bool region_is_busy(const struct object *object);
/* Also for windows. */
void region_destroy(struct object *object);

command_step ah_find_path, ah_create;
/* Sends in flight keep it alive, and keep it counted against the user's limit. */
void ah_destroy(struct object *object);
void ah_release(struct app_ah *ah);
