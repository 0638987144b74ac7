/* Which functions carry out each command, and on which core. */
#include "rdma/verbs/service/device.h"
#include "rdma/verbs/service/identifier.h"
#include "rdma/verbs/service/queue_pair.h"

static void (*const destructors[OBJECT_KINDS])(struct object *) = {
	[OBJECT_CM_ID] = identifier_destroy,
	[OBJECT_CM_CHANNEL] = channel_destroy,
	[OBJECT_QP] = queue_pair_destroy,
	[OBJECT_SRQ] = srq_destroy,
	[OBJECT_CQ] = cq_destroy,
	[OBJECT_AH] = ah_destroy,
	[OBJECT_WINDOW] = region_destroy,
	[OBJECT_REGION] = region_destroy,
	[OBJECT_PD] = object_free,
	[OBJECT_CHANNEL] = channel_destroy,
};

void objects_destroy(struct application *app, enum object_kind first, enum object_kind last)
{
	for (enum object_kind kind = first; kind <= last; kind++)
		objects_visit(app, kind, destructors[kind]);
}

static int destroy_among(struct application *app, enum object_kind first, enum object_kind last)
{
	uint32_t kind = app->request.value;
	struct object *object = kind >= first && kind <= last ? object_requested(app, kind) : NULL;

	if (!object)
		return -EINVAL;
	if (object->users > 0 || (kind == OBJECT_REGION && region_is_busy(object)))
		return -EBUSY;
	destructors[kind](object);
	return 0;
}

static int destroy_on_control_core(struct application *app)
{
	return destroy_among(app, OBJECT_CM_ID, OBJECT_CM_CHANNEL);
}

static int destroy_on_owner(struct application *app)
{
	return destroy_among(app, OBJECT_QP, OBJECT_CHANNEL);
}

static const struct command commands[] = {
	[COMMAND_QUERY_PORT] = { device_query_port, NULL },
	[COMMAND_DESTROY] = { NULL, destroy_on_owner },
	[COMMAND_CREATE_CHANNEL] = { NULL, channel_create },
	[COMMAND_CREATE_CM_CHANNEL] = { channel_create_for_cm, NULL },
	[COMMAND_CREATE_PD] = { NULL, domain_create },
	[COMMAND_REGISTER] = { region_find_view, region_register },
	[COMMAND_GIVE_MEMORY] = { NULL, memory_accept_descriptor },
	[COMMAND_LEAVE_MIRROR] = { NULL, memory_leave_mirror },
	[COMMAND_CREATE_WINDOW] = { NULL, window_create },
	[COMMAND_CREATE_AH] = { ah_find_path, ah_create },
	[COMMAND_CREATE_CQ] = { NULL, cq_create },
	[COMMAND_RESIZE_CQ] = { NULL, cq_resize },
	[COMMAND_CREATE_SRQ] = { NULL, srq_create },
	[COMMAND_ARM_SRQ] = { NULL, srq_arm },
	[COMMAND_QUERY_SRQ] = { NULL, srq_query },
	[COMMAND_CREATE_QP] = { NULL, queue_pair_create },
	[COMMAND_MODIFY_QP] = { queue_pair_check_change, queue_pair_modify },
	[COMMAND_QUERY_QP] = { NULL, queue_pair_query },
	[COMMAND_ATTACH_MULTICAST] = { NULL, queue_pair_join },
	[COMMAND_DETACH_MULTICAST] = { NULL, queue_pair_leave },
	[COMMAND_CM_CREATE] = { identifier_create, NULL },
	[COMMAND_CM_DESTROY] = { destroy_on_control_core, NULL },
};

const struct command *command_find(uint32_t number)
{
	static const struct command on_identifier = { identifier_command, NULL };

	if (number < RTE_DIM(commands))
		return &commands[number];
	return number < COMMAND_COUNT ? &on_identifier : NULL;
}
