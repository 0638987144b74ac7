/*
 * What stands behind a `cm_id`, and how the files of this folder call each other.
 *
 *   calls.c   what users ask for              opening.c   TCP's handshake and MPA's
 *   dialog.c  states, lending and closing
 */
#pragma once

#include "dataplane/listener.h"
#include "dataplane/timer.h"
#include "iwarp/stream/line.h"
#include "rdma/wire.h"

enum dialog_state {
	DIALOG_IDLE,
	DIALOG_LISTENING,
	DIALOG_CONNECTING,
	DIALOG_AWAITING_REPLY,
	DIALOG_REPLY_RECEIVED,
	DIALOG_AWAITING_REQUEST,
	/* Its request waits for room in the listener's backlog. */
	DIALOG_QUEUED,
	DIALOG_REQUEST_RECEIVED,
	/* The line is with the QP, or on its way there or back. */
	DIALOG_LENT,
	/* Sends what is left, and reads until the peer closes: else a reset could destroy it. */
	DIALOG_CLOSING,
	DIALOG_CLOSED,
};

struct dialog {
	struct cm_id id;
	enum dialog_state state;
	/* It has no user: not yet, or no more. */
	bool orphan;
	struct line line;
	struct watch watch;
	struct timer timer;
	uint64_t give_up_at;
	size_t unsent_done;

	/* An active side's request. */
	struct cm_offer offer;
	uint8_t revision;
	/* The peer's greeting, which points into `frame`. */
	struct greeting peer;
	size_t frame_length;
	uint8_t frame[GREETING_MAX];

	/* A listener's sockets, limit and load, and a request's listener. */
	struct listener sockets;
	unsigned int backlog, waiting;
	struct dialog *listener;

	LIST_ENTRY(dialog) link;
	TAILQ_ENTRY(dialog) stranger_link;
};

static inline struct dialog *dialog_of(const struct cm_id *id)
{
	return container_of(id, struct dialog, id);
}

/* calls.c */
extern const struct cm_wire iwarp_cm;

/* dialog.c */
struct cm_id *dialog_create(enum cm_service service);
/* Ends its waiting for the socket and the timer. */
void dialog_enter(struct dialog *dialog, enum dialog_state state);
/* Takes a socket over and tunes it. Returns 0, or closes it and returns -EMFILE. */
int dialog_take_socket(struct dialog *dialog, int socket);
void dialog_drop_socket(struct dialog *dialog);
/* Calls the handler, after which the dialog may be gone. */
void dialog_report(struct dialog *dialog, const struct cm_event *event);
void dialog_lend(struct dialog *dialog, uint32_t qpn);
/* While the line is lent: the QP returns it once the peer has closed too. */
void dialog_hang_up(struct dialog *dialog);
void dialog_close(struct dialog *dialog);
void dialog_free(struct dialog *dialog);
/* Ends the handshakes that are under way for a listener that goes. */
void dialogs_forget_listener(const struct dialog *listener);
void dialogs_free_all(void);

/* opening.c */
/* Gives the dialog a socket that is bound to `local`. Returns 0 or a negative errno. */
int opening_bind(struct dialog *dialog, const struct endpoint *local);
int opening_dial(struct dialog *dialog);
void opening_accept(struct listener *sockets, int socket);
/* Accepts with `offer`, or rejects. */
void opening_answer(struct dialog *dialog, const struct cm_offer *offer, bool rejects);
/* The peer's terms from our point of view. */
struct cm_offer opening_peer_offer(const struct dialog *dialog);
