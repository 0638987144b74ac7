#include "iwarp/cm/dialog.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "dataplane/log.h"

enum {
	/* Connections that no user knows of yet. The oldest gives way to a new one. */
	STRANGERS_MAX = 1024,
	/* In seconds: a silent peer is probed, and given up. */
	PROBE_AFTER = 60,
	PROBE_INTERVAL = 10,
	GIVE_UP_AFTER = 120,
};

#define CLOSING_TIME (10 * SECOND)
#define BACKLOG_RETRY_TIME MILLISECOND

COUNTER(iwarp_refused_overload,
	"Connections dropped at a limit on sockets or unfinished handshakes")

static LIST_HEAD(, dialog) dialogs;
static TAILQ_HEAD(, dialog) strangers = TAILQ_HEAD_INITIALIZER(strangers);
static unsigned int stranger_count, socket_count;

struct cm_id *dialog_create(enum cm_service service)
{
	static uint32_t last_number;
	struct dialog *dialog = service == CM_CONNECTED ? calloc(1, sizeof(*dialog)) : NULL;

	if (!dialog)
		return NULL;
	last_number = last_number % (QPN_MULTICAST - QPN_MANAGEMENT - 1) + 1;
	dialog->line = (struct line){ .socket = -1, .number = QPN_MANAGEMENT + last_number };
	LIST_INSERT_HEAD(&dialogs, dialog, link);
	return &dialog->id;
}

static bool is_stranger(enum dialog_state state)
{
	return state == DIALOG_AWAITING_REQUEST || state == DIALOG_QUEUED;
}

void dialog_enter(struct dialog *dialog, enum dialog_state state)
{
	timer_cancel(&dialog->timer);
	if (dialog->watch.ready)
		core_unwatch(&dialog->watch);
	dialog->watch.ready = NULL;
	if (is_stranger(dialog->state))
		TAILQ_REMOVE(&strangers, dialog, stranger_link);
	if (is_stranger(state))
		TAILQ_INSERT_TAIL(&strangers, dialog, stranger_link);
	stranger_count += is_stranger(state) - is_stranger(dialog->state);
	if (dialog->listener)
		dialog->listener->waiting += (state == DIALOG_REQUEST_RECEIVED) -
					     (dialog->state == DIALOG_REQUEST_RECEIVED);
	if (!is_stranger(state) && state != DIALOG_REQUEST_RECEIVED)
		dialog->listener = NULL;
	dialog->state = state;
}

/* A quarter of the descriptors: the rest are for files and for RPC over TCP. */
static bool has_room(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) == 0 && socket_count < limit.rlim_cur / 4;
}

static void set_option(int socket, int level, int name, int value)
{
	setsockopt(socket, level, name, &value, sizeof(value));
}

int dialog_take_socket(struct dialog *dialog, int socket)
{
	if (stranger_count >= STRANGERS_MAX || (stranger_count > 0 && !has_room())) {
		count(&iwarp_refused_overload);
		dialog_free(TAILQ_FIRST(&strangers));
	}
	if (!has_room()) {
		count(&iwarp_refused_overload);
		log_event("refused an iWARP connection: %u are open; raise the limit on open files",
			  socket_count);
		close(socket);
		return -EMFILE;
	}
	set_option(socket, IPPROTO_TCP, TCP_NODELAY, true);
	set_option(socket, SOL_SOCKET, SO_KEEPALIVE, true);
	set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_AFTER);
	set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, PROBE_INTERVAL);
	set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, GIVE_UP_AFTER * (SECOND / MILLISECOND));
	dialog->line.socket = dialog->watch.fd = socket;
	socket_count++;
	return 0;
}

void dialog_drop_socket(struct dialog *dialog)
{
	if (dialog->line.socket >= 0) {
		close(dialog->line.socket);
		socket_count--;
	}
	dialog->line.socket = -1;
}

void dialog_report(struct dialog *dialog, const struct cm_event *event)
{
	if (!dialog->orphan)
		dialog->id.handler(&dialog->id, event);
}

static void finish_closing(struct dialog *dialog)
{
	dialog_enter(dialog, DIALOG_CLOSED);
	dialog_drop_socket(dialog);
	if (dialog->orphan)
		dialog_free(dialog);
}

static void closing_ready(struct watch *watch, uint32_t events)
{
	struct dialog *dialog = container_of(watch, struct dialog, watch);
	const struct iovec *unsent = &dialog->line.unsent;
	ssize_t result;

	if (events & EPOLLOUT) {
		result =
			dialog->unsent_done == unsent->iov_len
				? 0
				: send(watch->fd, (uint8_t *)unsent->iov_base + dialog->unsent_done,
				       unsent->iov_len - dialog->unsent_done, MSG_NOSIGNAL);
		dialog->unsent_done += MAX(result, 0);
		if (dialog->unsent_done == unsent->iov_len) {
			shutdown(watch->fd, SHUT_WR);
			core_watch(watch, EPOLLIN);
		}
	} else {
		/* Discards without a copy. */
		result = recv(watch->fd, NULL, INT_MAX, MSG_TRUNC);
		if (result == 0 && dialog->unsent_done < unsent->iov_len)
			core_watch(watch, EPOLLOUT);
		else if (result == 0)
			events |= EPOLLERR;
	}
	if ((events & EPOLLERR) || (result < 0 && errno != EAGAIN))
		finish_closing(dialog);
}

static void closing_over(struct timer *timer)
{
	finish_closing(container_of(timer, struct dialog, timer));
}

void dialog_close(struct dialog *dialog)
{
	dialog_enter(dialog, DIALOG_CLOSING);
	dialog->watch.ready = closing_ready;
	core_watch(&dialog->watch, EPOLLIN | EPOLLOUT);
	timer_arm(&dialog->timer, CLOSING_TIME, closing_over);
}

static void line_returned(struct task *task)
{
	struct dialog *dialog = container_of(task, struct dialog, line.task);

	dialog_close(dialog);
	dialog_report(dialog, &(struct cm_event){ .type = CM_DISCONNECTED });
}

/* The passive side is established at once: its QP holds its sends back until the peer is ready. */
static void hand_over(struct task *task)
{
	struct dialog *dialog = container_of(task, struct dialog, line.task);

	line_lend(&dialog->line);
	if (dialog->line.passive)
		dialog_report(dialog, &(struct cm_event){ .type = CM_ESTABLISHED });
}

void dialog_lend(struct dialog *dialog, uint32_t qpn)
{
	struct line *line = &dialog->line;

	dialog_enter(dialog, DIALOG_LENT);
	line->peer = dialog->id.remote;
	line->port = dialog->id.port;
	line->qpn = qpn;
	line->returned = line_returned;
	core_post(core_self(), &line->task, hand_over);
}

static void cut_off(struct timer *timer)
{
	shutdown(container_of(timer, struct dialog, timer)->line.socket, SHUT_RDWR);
}

/* What the QP has reported as sent must get into the socket first. */
static void stop_sending(struct timer *timer)
{
	struct dialog *dialog = container_of(timer, struct dialog, timer);

	if (dialog->line.backed_up && core_now() < dialog->give_up_at) {
		timer_arm(timer, BACKLOG_RETRY_TIME, stop_sending);
		return;
	}
	shutdown(dialog->line.socket, SHUT_WR);
	timer_arm(timer, CLOSING_TIME, cut_off);
}

void dialog_hang_up(struct dialog *dialog)
{
	if (timer_armed(&dialog->timer))
		return;
	dialog->give_up_at = core_now() + CLOSING_TIME;
	stop_sending(&dialog->timer);
}

void dialog_free(struct dialog *dialog)
{
	if (dialog->state == DIALOG_LISTENING)
		listener_close(&dialog->sockets);
	dialog_enter(dialog, DIALOG_CLOSED);
	dialog_drop_socket(dialog);
	LIST_REMOVE(dialog, link);
	free(dialog->line.unsent.iov_base);
	free(dialog);
}

void dialogs_forget_listener(const struct dialog *listener)
{
	for (struct dialog *dialog = LIST_FIRST(&dialogs), *next; dialog; dialog = next) {
		next = LIST_NEXT(dialog, link);
		if (dialog->listener == listener && is_stranger(dialog->state))
			dialog_free(dialog);
		else if (dialog->listener == listener)
			dialog->listener = NULL;
	}
}

void dialogs_free_all(void)
{
	struct dialog *dialog;

	LIST_FOREACH(dialog, &dialogs, link)
		dialog->listener = NULL;
	while (!LIST_EMPTY(&dialogs))
		dialog_free(LIST_FIRST(&dialogs));
}
