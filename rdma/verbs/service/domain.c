#include "rdma/verbs/service/domain.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "rdma/verbs/service/device.h"
#include "rdma/verbs/service/view.h"

COUNTER(verbs_regions_adopted, "Registrations whose memory the daemon maps")
COUNTER(verbs_regions_foreign, "Registrations whose memory takes a system call to reach")

enum {
	NEEDS_LOCAL_WRITE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	REGION_ACCESS = IBV_ACCESS_LOCAL_WRITE | NEEDS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
			IBV_ACCESS_MW_BIND,
};

/* A region or a window. */
struct app_mr {
	struct object object;
	struct mr mr;
	struct app_pd *pd;
	/* For a region in the mirror. */
	struct view *view;
	uint64_t address;
	uint64_t charged_bytes;
};

int domain_create(struct application *app)
{
	struct app_pd *pd = object_create(app, OBJECT_PD, sizeof(*pd));

	if (!pd)
		return -ENOMEM;
	pd->pd.table = &app->keys;
	app->reply.handle = pd->object.handle;
	return 0;
}

static bool read_foreign(struct foreign_memory *memory, uint64_t address, void *to, uint32_t length)
{
	const struct application *app = container_of(memory, struct application, foreign);

	return pread(app->memory_fd, to, length, (off_t)address) == length;
}

static bool write_foreign(struct foreign_memory *memory, uint64_t address, const void *from,
			  uint32_t length)
{
	const struct application *app = container_of(memory, struct application, foreign);

	return pwrite(app->memory_fd, from, length, (off_t)address) == length;
}

/*
 * The daemon will write to it with its own privileges, so it must be a process's memory and
 * nothing else. Of the files in /proc that can be written, only those take a negative offset.
 */
static bool is_process_memory(int fd)
{
	struct statfs system;

	return fstatfs(fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC &&
	       (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR &&
	       lseek(fd, INT64_MIN, SEEK_SET) == INT64_MIN;
}

int memory_accept_descriptor(struct application *app)
{
	if (app->request_fd < 0 || !is_process_memory(app->request_fd))
		return -EBADF;
	app->memory_fd = app->request_fd;
	app->request_fd = -1;
	app->foreign = (struct foreign_memory){
		.read = read_foreign,
		.write = write_foreign,
		.atomic_lock = &app->user->atomic_lock,
	};
	return 0;
}

static struct buffer foreign_buffer(struct application *app, uint64_t address)
{
	count(&verbs_regions_foreign);
	return (struct buffer){ .kind = BUFFER_FOREIGN,
				.offset = address,
				.foreign = &app->foreign };
}

static void leave_view(struct app_mr *region)
{
	if (region->view)
		region->view->regions--;
	region->view = NULL;
}

static void make_foreign(struct object *object)
{
	struct app_mr *region = (struct app_mr *)object;

	if (region->view)
		region->mr.memory = foreign_buffer(object->app, region->address);
	leave_view(region);
}

int memory_leave_mirror(struct application *app)
{
	if (app->memory_fd < 0)
		return -EBADF;
	objects_visit(app, OBJECT_REGION, make_foreign);
	return 0;
}

int region_find_view(struct application *app)
{
	const struct region_request *request = &app->request.region;

	app->view = NULL;
	if ((request->access & ~REGION_ACCESS) ||
	    ((request->access & NEEDS_LOCAL_WRITE) &&
	     !(request->access & IBV_ACCESS_LOCAL_WRITE)) ||
	    !range_fits(request->iova, request->length, UINT64_MAX))
		return -EINVAL;
	switch (request->source) {
	case SOURCE_ARENA:
		return range_fits(request->address, request->length, ARENA_BYTES) ? 0 : -EINVAL;
	case SOURCE_FOREIGN:
		return app->memory_fd >= 0 &&
				       range_fits(request->address, request->length, INT64_MAX)
			       ? 0
			       : -EINVAL;
	case SOURCE_MIRROR:
		if (!range_fits(request->address, request->length, MIRROR_BYTES))
			return -EINVAL;
		app->view = view_covering(app, request->address, request->length);
		return app->view ? 0 : -ENOMEM;
	default:
		return -EINVAL;
	}
}

static struct buffer requested_memory(struct application *app)
{
	const struct region_request *request = &app->request.region;

	if (request->source == SOURCE_FOREIGN)
		return foreign_buffer(app, request->address);
	if (!app->view)
		return buffer_of_bytes(app->arena + request->address, 0);
	count(&verbs_regions_adopted);
	return buffer_of_bytes(app->view->bytes + (request->address - app->view->start), 0);
}

static void join_domain(struct app_mr *mr, struct app_pd *pd)
{
	if (mr->pd)
		mr->pd->object.users--;
	mr->pd = pd;
	mr->mr.pd = &pd->pd;
	pd->object.users++;
}

static struct app_mr *create_keyed(struct application *app, struct app_pd *pd, enum mr_kind kind)
{
	struct app_mr *mr =
		object_create(app, kind == MR_REGION ? OBJECT_REGION : OBJECT_WINDOW, sizeof(*mr));

	if (!mr)
		return NULL;
	mr->mr = (struct mr){ .pd = &pd->pd, .kind = kind };
	if (mr_add(&mr->mr) < 0) {
		object_free(&mr->object);
		return NULL;
	}
	join_domain(mr, pd);
	return mr;
}

int region_register(struct application *app)
{
	const struct region_request *request = &app->request.region;
	struct app_pd *pd = object_find(app, OBJECT_PD, request->pd);
	struct app_mr *region = object_requested(app, OBJECT_REGION);

	if (!pd || (app->request.handle && !region))
		return -EINVAL;
	if (region && region_is_busy(&region->object))
		return -EBUSY;

	uint64_t kept = region ? MIN(region->charged_bytes, request->length) : 0;

	if (!user_charge(app->user, RESOURCE_REGISTERED_BYTES, request->length - kept))
		return -ENOMEM;
	if (!region)
		region = create_keyed(app, pd, MR_REGION);
	if (!region) {
		user_refund(app->user, RESOURCE_REGISTERED_BYTES, request->length);
		return -ENOMEM;
	}
	user_refund(app->user, RESOURCE_REGISTERED_BYTES, region->charged_bytes - kept);
	region->charged_bytes = request->length;
	join_domain(region, pd);
	leave_view(region);
	region->view = app->view;
	if (region->view)
		region->view->regions++;
	region->address = request->address;
	region->mr.access = request->access;
	region->mr.start = request->iova;
	region->mr.length = request->length;
	region->mr.memory = requested_memory(app);
	app->reply.handle = region->object.handle;
	app->reply.value = region->mr.key;
	return 0;
}

int window_create(struct application *app)
{
	struct app_pd *pd = object_requested(app, OBJECT_PD);
	uint32_t type = app->request.value;

	if (!pd || (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2))
		return -EINVAL;

	const struct app_mr *window =
		create_keyed(app, pd, type == IBV_MW_TYPE_1 ? MR_WINDOW_1 : MR_WINDOW_2);

	if (!window)
		return -ENOMEM;
	app->reply.handle = window->object.handle;
	app->reply.value = window->mr.key;
	return 0;
}

bool region_is_busy(const struct object *object)
{
	return ((const struct app_mr *)object)->mr.window_count > 0;
}

void region_destroy(struct object *object)
{
	struct app_mr *mr = (struct app_mr *)object;

	mr_remove(&mr->mr);
	leave_view(mr);
	user_refund(object->app->user, RESOURCE_REGISTERED_BYTES, mr->charged_bytes);
	mr->pd->object.users--;
	object_free(object);
}

int ah_find_path(struct application *app)
{
	return device_find_path(app, &app->request.ah);
}

int ah_create(struct application *app)
{
	struct app_pd *pd = object_requested(app, OBJECT_PD);

	if (!pd)
		return -EINVAL;

	struct app_ah *ah = object_create(app, OBJECT_AH, sizeof(*ah));

	if (!ah)
		return -ENOMEM;
	ah->path = app->path;

	int status = path_open(&ah->path, device_requested(app));

	if (status < 0) {
		object_free(&ah->object);
		return status;
	}
	ah->port = device_requested(app);
	ah->references = 1;
	ah->pd = pd;
	pd->object.users++;
	app->reply.handle = ah->object.handle;
	return 0;
}

void ah_release(struct app_ah *ah)
{
	if (--ah->references > 0)
		return;
	path_close(&ah->path);
	object_free(&ah->object);
}

void ah_destroy(struct object *object)
{
	struct app_ah *ah = (struct app_ah *)object;

	if (!ah->pd)
		return;
	ah->pd->object.users--;
	ah->pd = NULL;
	ah_release(ah);
}
