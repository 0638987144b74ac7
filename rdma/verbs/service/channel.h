/* A descriptor on which an application waits for notices: completions, CM or other events. */
#pragma once

#include "rdma/verbs/service/application.h"

struct channel {
	struct object object;
	/* Watched only while there is a backlog. */
	struct watch socket;
	/* The port whose events it gets, if it is a context's channel. */
	const struct port *port;
	/* Notices that the socket had no room for: those from `first` to `end`. */
	struct verbs_notice *backlog;
	uint32_t first, end, capacity;
};

command_step channel_create, channel_create_for_cm;
void channel_destroy(struct object *object);

/* Never blocks. */
void channel_notify(struct channel *channel, uint32_t handle, uint32_t event);
/* Sends the errand's port events that concern it. */
void channel_report_port(struct object *object);

/* Before and after a move to another core. */
void channel_detach(struct object *object);
void channel_attach(struct object *object);
