/* An application's connection, from its greeting to the release of all that it held. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dataplane/cores.h"
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "rdma/verbs/message.h"
#include "rdma/verbs/service.h"
#include "rdma/verbs/service/device.h"
#include "rdma/verbs/service/queue_pair.h"
#include "rdma/verbs/service/view.h"
#include "rdma/verbs/shared_file.h"

COUNTER(verbs_processes_opened, "Processes that have connected")
COUNTER(verbs_processes_closed, "Processes that have gone, with all that they held freed")
COUNTER(verbs_processes_moved, "Processes moved to a side core for memory that can block")

static LIST_HEAD(, application) applications;
static void (*on_stopped)(void);
static bool stopping;

static void port_changed(struct port_observer *observer, struct port *port);
static struct port_observer port_observer = { .changed = port_changed };

static void carry_on(struct application *app);

static struct application *of_errand(struct task *task)
{
	return container_of(task, struct application, errand);
}

static void close_if_open(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static void send_errand(struct application *app, void (*run)(struct task *))
{
	app->away = true;
	core_post(app->owner, &app->errand, run);
}

static void come_home(struct task *task)
{
	of_errand(task)->away = false;
	carry_on(of_errand(task));
}

/* The end. */

static void release_resources(struct application *app)
{
	views_unmap_unused(app);
	if (app->arena)
		munmap(app->arena, ARENA_BYTES);
	close_if_open(&app->mirror_fd);
	close_if_open(&app->memory_fd);
	close_if_open(&app->wake_up.fd);
	close_if_open(&app->socket.fd);
	for (unsigned int kind = 0; kind < OBJECT_KINDS; kind++)
		free(app->objects[kind].slots);
	mr_table_clear(&app->keys);
	pool_trim(&app->short_requests);
	pool_trim(&app->long_requests);
}

/* On a worker, because we may be the last holder of gigabytes. */
static void release_work(struct job *job)
{
	release_resources(container_of(job, struct application, cleanup));
}

static void release_done(struct job *job)
{
	struct application *app = container_of(job, struct application, cleanup);

	LIST_REMOVE(app, link);
	user_leave(app->user);
	free(app);
	count(&verbs_processes_closed);
	if (!LIST_EMPTY(&applications))
		return;
	port_unobserve(&port_observer);
	if (stopping)
		on_stopped();
}

static void emptied(struct task *task)
{
	struct application *app = of_errand(task);

	if (app->side_core)
		user_give_side_core(app->side_core);
	job_submit(&app->cleanup, release_work, release_done);
}

static void empty_on_owner(struct task *task)
{
	struct application *app = of_errand(task);

	objects_destroy(app, OBJECT_QP, OBJECT_CHANNEL);
	doorbells_detach(app);
	close_if_open(&app->request_fd);
	core_post(control_core(), task, emptied);
}

static void begin_closing(struct application *app)
{
	core_unwatch(&app->socket);
	shutdown(app->socket.fd, SHUT_RDWR);
	objects_destroy(app, OBJECT_CM_ID, OBJECT_CM_CHANNEL);
	send_errand(app, empty_on_owner);
}

/* Requests. */

/* There is always room for the one reply that a well-behaved client waits for. */
static void answer(struct task *task)
{
	struct application *app = of_errand(task);

	if (message_send(app->socket.fd, &app->reply, sizeof(app->reply), &app->reply_fd,
			 app->reply_fd >= 0, MSG_DONTWAIT) != sizeof(app->reply))
		app->closing = true;
	close_if_open(&app->reply_fd);
	come_home(task);
}

static void execute_on_owner(struct task *task)
{
	struct application *app = of_errand(task);

	doorbells_catch_up(app);
	app->reply.status = command_find(app->request.command)->on_owner(app);
	close_if_open(&app->request_fd);
	core_post(control_core(), task, answer);
}

static void detach_qp(struct object *object)
{
	qp_detach(((struct app_qp *)object)->qp, object->app->side_core->core);
}

static void attach_qp(struct object *object)
{
	qp_attach(((struct app_qp *)object)->qp);
}

static void arrive_aside(struct task *task)
{
	struct application *app = of_errand(task);

	app->owner = core_self();
	app->reply.status = doorbells_attach(app);
	objects_visit(app, OBJECT_CHANNEL, channel_attach);
	objects_visit(app, OBJECT_QP, attach_qp);
	count(&verbs_processes_moved);
	core_post(control_core(), task, answer);
}

static void leave_poll_core(struct task *task)
{
	struct application *app = of_errand(task);

	objects_visit(app, OBJECT_QP, detach_qp);
	objects_visit(app, OBJECT_CHANNEL, channel_detach);
	doorbells_detach(app);
	core_post(app->side_core->core, task, arrive_aside);
}

static void execute(struct application *app)
{
	const struct command *command = command_find(app->request.command);

	memset(&app->reply, 0, sizeof(app->reply));
	if (app->request.command == COMMAND_STEP_ASIDE && !app->side_core) {
		app->side_core = user_take_side_core(app->user);
		if (app->side_core) {
			send_errand(app, leave_poll_core);
			return;
		}
		log_event("verbs: no side core is left for process %d", app->pid);
		app->reply.status = -ENOMEM;
	} else if (!command) {
		app->reply.status = -EOPNOTSUPP;
	} else if (command->on_control_core) {
		app->reply.status = command->on_control_core(app);
	}
	if (command && command->on_owner && app->reply.status == 0)
		send_errand(app, execute_on_owner);
	else
		answer(&app->errand);
}

static void read_request(struct watch *watch, uint32_t events __rte_unused)
{
	struct application *app = container_of(watch, struct application, socket);

	if (app->away)
		return;

	/* Even closing a stranger's descriptor can block, so only a side core ever handles one. */
	bool takes_fd = app->side_core && app->memory_fd < 0 && app->request_fd < 0;
	ssize_t received = message_receive(watch->fd, (char *)&app->request + app->request_bytes,
					   sizeof(app->request) - app->request_bytes,
					   &app->request_fd, takes_fd, MSG_DONTWAIT);

	if (received > 0)
		app->request_bytes += received;
	else if (received == 0 || errno != EAGAIN)
		app->closing = true;
	if (app->request_bytes < sizeof(app->request)) {
		carry_on(app);
		return;
	}
	app->request_bytes = 0;
	execute(app);
}

/* Between requests. */

static void report_ports(struct task *task)
{
	objects_visit(of_errand(task), OBJECT_CHANNEL, channel_report_port);
	core_post(control_core(), task, come_home);
}

static void tidy_work(struct job *job)
{
	views_unmap_unused(container_of(job, struct application, cleanup));
}

static void tidy_done(struct job *job)
{
	come_home(&container_of(job, struct application, cleanup)->errand);
}

/* Decides what comes next, whenever the application is not away on an errand. */
static void carry_on(struct application *app)
{
	static const uint32_t no_events[PORTS_MAX];

	if (app->away)
		return;
	if (app->closing) {
		begin_closing(app);
	} else if (memcmp(app->port_events_due, no_events, sizeof(no_events)) != 0) {
		memcpy(app->port_events, app->port_events_due, sizeof(no_events));
		memset(app->port_events_due, 0, sizeof(no_events));
		send_errand(app, report_ports);
	} else if (views_are_cluttered(app)) {
		app->away = true;
		job_submit(&app->cleanup, tidy_work, tidy_done);
	} else if (core_watch(&app->socket, EPOLLIN | EPOLLONESHOT) < 0) {
		log_event("verbs: cannot wait for requests of process %d", app->pid);
		begin_closing(app);
	}
}

static void port_changed(struct port_observer *observer __rte_unused, struct port *port)
{
	uint32_t events = device_changes(port);
	struct application *app;

	LIST_FOREACH(app, &applications, link) {
		app->port_events_due[port->number] |= events;
		carry_on(app);
	}
}

/* The beginning. */

/* Sealed, so that the application cannot turn our accesses into SIGBUS. */
static int create_shared_file(const char *name, uint64_t bytes)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && (ftruncate(fd, (off_t)bytes) < 0 ||
			fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0))
		close_if_open(&fd);
	return fd;
}

static bool greet(int socket, int status, const int *fds)
{
	struct verbs_greeting greeting;

	memset(&greeting, 0, sizeof(greeting));
	greeting.version = VERBS_PROTOCOL_VERSION;
	greeting.status = status;
	greeting.registered_bytes_max = resource_limit(RESOURCE_REGISTERED_BYTES);
	devices_describe(&greeting);
	return message_send(socket, &greeting, sizeof(greeting), fds,
			    fds ? GREETING_DESCRIPTORS : 0, MSG_DONTWAIT) == sizeof(greeting);
}

static bool share_memory(struct application *app)
{
	int arena_fd = create_shared_file("rnic-queues", ARENA_BYTES);

	app->arena = shared_file_map(arena_fd, 0, ARENA_BYTES);
	app->doorbells = (struct doorbells *)app->arena;
	app->mirror_fd = create_shared_file("rnic-memory", MIRROR_BYTES);
	app->wake_up.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	const int fds[GREETING_DESCRIPTORS] = {
		[GREETING_ARENA] = arena_fd,
		[GREETING_MIRROR] = app->mirror_fd,
		[GREETING_WAKE_UP] = app->wake_up.fd,
	};
	bool shared = app->arena && app->mirror_fd >= 0 && app->wake_up.fd >= 0;

	if (!shared)
		log_event("verbs: cannot share memory with process %d: %m", app->pid);
	shared = greet(app->socket.fd, shared ? 0 : -ENOMEM, shared ? fds : NULL) && shared;
	close_if_open(&arena_fd);
	return shared;
}

static void arrive(struct task *task)
{
	if (doorbells_attach(of_errand(task)) < 0)
		shutdown(of_errand(task)->socket.fd, SHUT_RDWR);
	core_post(control_core(), task, come_home);
}

static void admit(struct application *app)
{
	if (LIST_EMPTY(&applications)) {
		for (unsigned int i = 0; i < port_count(); i++)
			device_changes(port_at(i));
		port_observe(&port_observer);
	}
	LIST_INSERT_HEAD(&applications, app, link);
	count(&verbs_processes_opened);
	app->memory_fd = app->request_fd = app->reply_fd = -1;
	app->owner = poll_core_next();
	work_init(app);
	if (share_memory(app)) {
		send_errand(app, arrive);
	} else {
		app->away = true;
		emptied(&app->errand);
	}
}

void verbs_service_adopt(int fd)
{
	struct application *app = calloc(1, sizeof(*app));
	struct ucred peer;
	socklen_t length = sizeof(peer);

	if (app && !stopping && getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0)
		app->user = user_enter(peer.uid);
	if (!app || !app->user) {
		greet(fd, stopping ? -ESHUTDOWN : -EUSERS, NULL);
		close(fd);
		free(app);
		return;
	}
	app->pid = peer.pid;
	app->socket = (struct watch){ .fd = fd, .ready = read_request };
	admit(app);
}

void verbs_service_stop(void (*stopped)(void))
{
	struct application *app;

	stopping = true;
	on_stopped = stopped;
	if (LIST_EMPTY(&applications)) {
		stopped();
		return;
	}
	LIST_FOREACH(app, &applications, link) {
		app->closing = true;
		carry_on(app);
	}
}
