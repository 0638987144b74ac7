/* Memory regions, memory windows and device memory. */
#include <stdlib.h>

#include "rdma/verbs/library/domain.h"
#include "rdma/verbs/library/memory.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* A block of the arena, which the daemon always has mapped. */
struct device_memory {
	struct ibv_dm ibv;
	struct object object;
	uint8_t *bytes;
	size_t length;
	atomic_uint regions;
};

struct region {
	struct ibv_mr ibv;
	struct object object;
	/* As the daemon has it. */
	struct region_request settings;
	struct claim claim;
	struct device_memory *device_memory;
};

struct window {
	struct ibv_mw ibv;
	struct object object;
};

enum {
	/* Hints, and requests that a device may ignore. */
	IGNORED_ACCESS = IBV_ACCESS_OPTIONAL_RANGE | IBV_ACCESS_HUGETLB | IBV_ACCESS_ZERO_BASED,
	/* Programs expect the word size of hardware's device memory. */
	DEVICE_MEMORY_UNIT = 4,
	LINE_BITS = 6,
};

static int destroy_region(struct object *object)
{
	struct region *region = container_of(object, struct region, object);
	int status = context_destroy(region->ibv.context, object);

	if (status < 0)
		return as_errno(status);
	memory_release(&region->claim);
	if (region->device_memory)
		region->device_memory->regions--;
	free(region);
	return 0;
}

/* Registers a new region or changes an old one. A failure changes nothing. */
static int apply(struct region *region, struct ibv_pd *pd, struct region_request settings)
{
	struct session *session = pd_object(pd)->session;
	struct verbs_request request = { .command = COMMAND_REGISTER,
					 .handle = region->object.handle,
					 .region = settings };
	struct verbs_reply reply;
	struct claim claim = { 0 };
	int status;

	if (settings.access & IBV_ACCESS_ON_DEMAND)
		return -EOPNOTSUPP;
	request.region.pd = pd_object(pd)->handle;
	request.region.access &= ~IGNORED_ACCESS;
	if (settings.access & IBV_ACCESS_ZERO_BASED)
		request.region.iova = 0;
	if (region->device_memory || settings.length == 0) {
		request.region.source = SOURCE_ARENA;
		request.region.address = region->device_memory ? settings.address : 0;
		status = session_call(session, &request, &reply);
	} else {
		status = memory_register(session, &request, &reply, &claim);
	}
	if (status < 0)
		return status;
	memory_release(&region->claim);
	region->claim = claim;
	region->settings = settings;
	region->object.session = session;
	region->object.handle = reply.handle;
	region->ibv = (struct ibv_mr){
		.context = pd->context,
		.pd = pd,
		.addr = region->device_memory ? NULL : (void *)settings.address,
		.length = settings.length,
		.handle = reply.handle,
		.lkey = reply.value,
		.rkey = reply.value,
	};
	return 0;
}

static struct ibv_mr *create_region(struct ibv_pd *pd, struct device_memory *device_memory,
				    struct region_request settings)
{
	struct region *region = calloc(1, sizeof(*region));

	if (!region)
		return NULL;
	region->object = (struct object){ .kind = OBJECT_REGION, .destroy = destroy_region };
	region->device_memory = device_memory;

	int status = apply(region, pd, settings);

	if (status < 0) {
		free(region);
		return fail_null(status);
	}
	if (device_memory)
		device_memory->regions++;
	object_add(&region->object, &context_of(pd->context)->objects[OBJECT_REGION]);
	return &region->ibv;
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length,
				       uint64_t iova, unsigned int access)
{
	return create_region(pd, NULL,
			     (struct region_request){ .address = (uintptr_t)address,
						      .length = length,
						      .iova = iova,
						      .access = access });
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length,
				      uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address,
			size_t length, int access)
{
	struct region *region = container_of(mr, struct region, ibv);
	struct region_request settings = region->settings;
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;

	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = mr->pd;
	if ((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) || (moves && (!address || !length)) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)) || region->device_memory || !pd ||
	    pd->context != mr->context) {
		errno = EINVAL;
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (moves) {
		settings.address = settings.iova = (uintptr_t)address;
		settings.length = length;
	}
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		settings.access = access;
	/* Of the errors that rdma-core defines, this is the one that leaves the region usable. */
	return as_errno(apply(region, pd, settings)) ? IBV_REREG_MR_ERR_INPUT : 0;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return destroy_region(&container_of(mr, struct region, ibv)->object);
}

static int destroy_window(struct object *object)
{
	struct window *window = container_of(object, struct window, object);
	int status = context_destroy(window->ibv.context, object);

	if (status == 0)
		free(window);
	return as_errno(status);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct verbs_request request = { .command = COMMAND_CREATE_WINDOW, .value = type };
	struct verbs_reply reply;
	struct window *window = malloc(sizeof(*window));

	if (!window)
		return NULL;
	window->object = (struct object){ .kind = OBJECT_WINDOW, .destroy = destroy_window };

	int status = pd_create(pd, &window->object, &request, &reply);

	if (status < 0) {
		free(window);
		return fail_null(status);
	}
	window->ibv = (struct ibv_mw){ pd->context, pd, reply.value, reply.handle, type };
	return &window->ibv;
}

static int dealloc_mw(struct ibv_mw *window)
{
	return destroy_window(&container_of(window, struct window, ibv)->object);
}

static struct device_memory *device_memory_of(struct ibv_dm *dm)
{
	return container_of(dm, struct device_memory, ibv);
}

static bool is_inside(const struct device_memory *memory, uint64_t offset, size_t length)
{
	return offset <= memory->length && length <= memory->length - offset;
}

static bool can_copy(struct ibv_dm *dm, uint64_t offset, size_t length)
{
	return is_inside(device_memory_of(dm), offset, length) &&
	       (offset | length) % DEVICE_MEMORY_UNIT == 0;
}

static int copy_to_device(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	if (!can_copy(dm, offset, length))
		return as_errno(-EINVAL);
	memcpy(device_memory_of(dm)->bytes + offset, from, length);
	return 0;
}

static int copy_from_device(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	if (!can_copy(dm, offset, length))
		return as_errno(-EINVAL);
	memcpy(to, device_memory_of(dm)->bytes + offset, length);
	return 0;
}

static int destroy_device_memory(struct object *object)
{
	struct device_memory *memory = container_of(object, struct device_memory, object);

	if (memory->regions > 0)
		return as_errno(-EBUSY);
	object_remove(object);
	arena_give(object->session, memory->bytes, memory->length);
	free(memory);
	return 0;
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attributes)
{
	struct session *session = context_session(context_of(context));

	if (attributes->comp_mask || attributes->length == 0 ||
	    attributes->length > DEVICE_MEMORY_MAX || attributes->log_align_req > LINE_BITS)
		return fail_null(-EINVAL);

	struct device_memory *memory = malloc(sizeof(*memory));
	uint8_t *bytes = memory ? arena_take(session, attributes->length) : NULL;

	if (!bytes) {
		free(memory);
		return fail_null(-ENOMEM);
	}
	/* Like a domain, it can go once the regions have. */
	*memory = (struct device_memory){
		.ibv = { context, copy_to_device, copy_from_device, 0, 0 },
		.object = { .session = session,
			    .kind = OBJECT_PD,
			    .destroy = destroy_device_memory },
		.bytes = bytes,
		.length = attributes->length,
	};
	object_add(&memory->object, &context_of(context)->objects[OBJECT_PD]);
	return &memory->ibv;
}

static int free_dm(struct ibv_dm *dm)
{
	return destroy_device_memory(&device_memory_of(dm)->object);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned int access)
{
	struct device_memory *memory = device_memory_of(dm);

	if (!is_inside(memory, offset, length) || !(access & IBV_ACCESS_ZERO_BASED))
		return fail_null(-EINVAL);
	return create_region(
		pd, memory,
		(struct region_request){
			.address = arena_offset(memory->object.session, memory->bytes) + offset,
			.length = length,
			.access = access });
}

void region_install(struct verbs_context *verbs)
{
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}
