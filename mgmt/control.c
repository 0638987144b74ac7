#include "mgmt/control.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "dataplane/core.h"
#include "dataplane/log.h"
#include "dataplane/timer.h"
#include "mgmt/capture.h"
#include "mgmt/commands.h"
#include "rdma/verbs/socket_path.h"

enum { REQUEST_MAX = 256, CALLERS_MAX = 1024 };

#define CALL_TIME (10 * SECOND)
#define ACCEPT_PAUSE (100 * MILLISECOND)

struct caller {
	struct watch watch;
	struct timer timeout;
	LIST_ENTRY(caller) link;
	char line[REQUEST_MAX];
	size_t received;
	struct request request;
	/* A command has the request. */
	bool waiting;
	char *answer;
	size_t answer_length, sent;
};

static struct sockaddr_un address = { .sun_family = AF_UNIX };
static char lock_path[sizeof(address.sun_path) + sizeof(".lock")];
static int lock = -1;
static struct watch listener = { .fd = -1 };
static struct timer accept_pause;
static LIST_HEAD(, caller) callers;
static unsigned int caller_count;

/* Returns the descriptor, which is still open. */
static int forget(struct caller *caller)
{
	int fd = caller->watch.fd;

	core_unwatch(&caller->watch);
	timer_cancel(&caller->timeout);
	LIST_REMOVE(caller, link);
	caller_count--;
	free(caller->answer);
	free(caller);
	return fd;
}

static void call_timed_out(struct timer *timer)
{
	close(forget(container_of(timer, struct caller, timeout)));
}

static void write_answer(struct watch *watch, uint32_t events __rte_unused)
{
	struct caller *caller = container_of(watch, struct caller, watch);
	ssize_t sent = write(watch->fd, caller->answer + caller->sent,
			     caller->answer_length - caller->sent);

	caller->sent += MAX(sent, 0);
	if (caller->sent == caller->answer_length || (sent < 0 && errno != EAGAIN))
		close(forget(caller));
}

int request_take_connection(struct request *request)
{
	return forget(container_of(request, struct caller, request));
}

void request_answer(struct request *request, json_t *answer)
{
	struct caller *caller = container_of(request, struct caller, request);

	caller->answer = json_dumps(answer, JSON_COMPACT);
	json_decref(answer);
	if (!caller->answer || listener.fd < 0) {
		close(forget(caller));
		return;
	}
	caller->answer_length = strlen(caller->answer) + 1;
	caller->answer[caller->answer_length - 1] = '\n';
	caller->waiting = false;
	caller->watch.ready = write_answer;
	core_watch(&caller->watch, EPOLLOUT);
	timer_arm(&caller->timeout, CALL_TIME, call_timed_out);
}

static bool is_privileged(int fd)
{
	struct ucred peer;

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) == 0 &&
	       (peer.uid == 0 || peer.uid == geteuid());
}

static void run(struct caller *caller)
{
	struct request *request = &caller->request;
	char *rest = NULL;

	caller->line[strcspn(caller->line, "\n")] = '\0';
	for (char *word = strtok_r(caller->line, " \t\r", &rest);
	     word && request->word_count < REQUEST_WORDS_MAX; word = strtok_r(NULL, " \t\r", &rest))
		request->words[request->word_count++] = word;
	request->privileged = is_privileged(caller->watch.fd);
	caller->waiting = true;
	core_unwatch(&caller->watch);
	timer_cancel(&caller->timeout);
	command_run(request);
}

static void read_request(struct watch *watch, uint32_t events __rte_unused)
{
	struct caller *caller = container_of(watch, struct caller, watch);
	ssize_t length = read(watch->fd, caller->line + caller->received,
			      REQUEST_MAX - 1 - caller->received);

	if (length <= 0) {
		if (length == 0 || errno != EAGAIN)
			close(forget(caller));
		return;
	}
	caller->received += length;
	if (memchr(caller->line, '\n', caller->received))
		run(caller);
}

static void resume_accepting(struct timer *timer __rte_unused)
{
	core_watch(&listener, EPOLLIN);
}

static void accept_caller(struct watch *watch, uint32_t events __rte_unused)
{
	struct caller *caller = caller_count < CALLERS_MAX ? calloc(1, sizeof(*caller)) : NULL;
	int fd = caller ? accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;

	if (fd < 0) {
		/* Out of room or descriptors: callers wait in the backlog meanwhile. */
		free(caller);
		core_unwatch(watch);
		timer_arm(&accept_pause, ACCEPT_PAUSE, resume_accepting);
		return;
	}
	caller->watch = (struct watch){ fd, read_request };
	core_watch(&caller->watch, EPOLLIN);
	timer_arm(&caller->timeout, CALL_TIME, call_timed_out);
	LIST_INSERT_HEAD(&callers, caller, link);
	caller_count++;
}

int control_claim(void)
{
	const char *path = verbs_socket_path();
	char folder[sizeof(address.sun_path)];
	struct stat existing;

	if (strlen(path) >= sizeof(address.sun_path))
		return error_set(
			"the control socket's path has over %zu bytes: shorten $RNIC_SOCKET",
			sizeof(address.sun_path) - 1);
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	snprintf(folder, sizeof(folder), "%s", path);
	snprintf(lock_path, sizeof(lock_path), "%s.lock", address.sun_path);
	if (lstat(path, &existing) == 0 && !S_ISSOCK(existing.st_mode))
		return error_set("%s exists and is no socket: set $RNIC_SOCKET to another path",
				 path);
	mkdir(dirname(folder), 0755);

	int fd = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);

	if (fd < 0)
		return error_set("cannot create %s (%m): run as root, or set $RNIC_SOCKET",
				 lock_path);
	if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
		close(fd);
		return error_set(
			"another rnicd has %s: stop it, or give this one its own $RNIC_SOCKET",
			path);
	}
	lock = fd;
	return 0;
}

int control_start(void)
{
	const struct group *group = getgrnam("rnic");

	listener = (struct watch){ socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
				   accept_caller };
	unlink(address.sun_path);
	/* Nobody can connect before `listen`, so the rights are right by then. */
	if (bind(listener.fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    chmod(address.sun_path, 0660) < 0 ||
	    (group && chown(address.sun_path, -1, group->gr_gid) < 0 && errno != EPERM) ||
	    listen(listener.fd, SOMAXCONN) < 0)
		return error_set("cannot listen on %s (%m): set $RNIC_SOCKET to another path",
				 address.sun_path);
	core_watch(&listener, EPOLLIN);
	return 0;
}

void control_stop(void)
{
	for (struct caller *caller = LIST_FIRST(&callers), *next; caller; caller = next) {
		next = LIST_NEXT(caller, link);
		if (!caller->waiting)
			close(forget(caller));
		else if (caller->request.cancel)
			caller->request.cancel(&caller->request);
	}
	capture_stop();
	if (listener.fd >= 0) {
		timer_cancel(&accept_pause);
		core_unwatch(&listener);
		close(listener.fd);
		unlink(address.sun_path);
	}
	listener.fd = -1;
}

void control_release(void)
{
	if (lock < 0)
		return;
	unlink(lock_path);
	close(lock);
}
