/* The calls of `rdma/cm.h`. Ports are TCP's, shared with the rest of the host. */
#include <errno.h>

#include "iwarp/cm/dialog.h"
#include "iwarp/stream/stream.h"

static int reject(struct cm_id *id, const struct cm_offer *offer)
{
	struct dialog *dialog = dialog_of(id);

	if (offer->private_length > CM_PRIVATE_DATA_MAX)
		return -EINVAL;
	if (dialog->state == DIALOG_REQUEST_RECEIVED)
		opening_answer(dialog, offer, true);
	else if (dialog->state == DIALOG_REPLY_RECEIVED)
		dialog_close(dialog);
	else
		return -EINVAL;
	return 0;
}

static int disconnect(struct cm_id *id)
{
	struct dialog *dialog = dialog_of(id);

	if (dialog->state == DIALOG_LENT)
		dialog_hang_up(dialog);
	return dialog->state >= DIALOG_LENT ? 0 : -EINVAL;
}

static void destroy(struct cm_id *id)
{
	struct dialog *dialog = dialog_of(id);

	dialog->orphan = true;
	if (dialog->state == DIALOG_LISTENING)
		dialogs_forget_listener(dialog);
	reject(id, &(struct cm_offer){ 0 });
	disconnect(id);
	if (dialog->state != DIALOG_LENT && dialog->state != DIALOG_CLOSING)
		dialog_free(dialog);
}

static int bind_to(struct cm_id *id, const struct endpoint *local)
{
	/* A wildcard stands for the ports' addresses only, which `cm_listen` binds one by one. */
	if (local->port && ip_is_any(&local->ip)) {
		id->local = *local;
		return 0;
	}
	return opening_bind(dialog_of(id), local);
}

static int start_listening(struct cm_id *id, unsigned int backlog)
{
	struct dialog *dialog = dialog_of(id);

	dialog->backlog = backlog;
	if (dialog->state == DIALOG_LISTENING)
		return 0;
	dialog_drop_socket(dialog);
	dialog->sockets = (struct listener){ .local = id->local,
					     .ipv6_only = id->ipv6_only,
					     .accepted = opening_accept };

	int result = listener_open(&dialog->sockets);

	if (result == 0)
		dialog_enter(dialog, DIALOG_LISTENING);
	return result;
}

static int send_request(struct cm_id *id, const struct cm_offer *offer)
{
	struct dialog *dialog = dialog_of(id);

	if (dialog->state != DIALOG_IDLE || offer->private_length > CM_PRIVATE_DATA_MAX)
		return -EINVAL;
	dialog->offer = *offer;
	dialog->revision = 2;
	return opening_dial(dialog);
}

static int send_reply(struct cm_id *id, const struct cm_offer *offer)
{
	if (dialog_of(id)->state != DIALOG_REQUEST_RECEIVED ||
	    offer->private_length > CM_PRIVATE_DATA_MAX)
		return -EINVAL;
	opening_answer(dialog_of(id), offer, false);
	return 0;
}

static int establish(struct cm_id *id)
{
	struct dialog *dialog = dialog_of(id);

	if (dialog->state != DIALOG_REPLY_RECEIVED)
		return -EINVAL;
	dialog_lend(dialog, dialog->offer.qpn);
	return 0;
}

static int notify_traffic(struct cm_id *id)
{
	return dialog_of(id)->state == DIALOG_LENT ? -EISCONN : -EINVAL;
}

static bool terms(const struct cm_id *id, struct ibv_qp_attr *attributes)
{
	const struct dialog *dialog = dialog_of(id);

	if (!dialog->peer.revision)
		return false;

	struct cm_offer peer = opening_peer_offer(dialog);

	attributes->path_mtu = port_path_mtu(id->port);
	attributes->dest_qp_num = dialog->line.number;
	attributes->rq_psn = line_seal(dialog->line.number);
	attributes->max_rd_atomic = peer.initiator_depth;
	attributes->max_dest_rd_atomic = peer.responder_resources;
	return true;
}

static void stop(void)
{
	dialogs_free_all();
	batches_free_spares();
	intakes_free();
}

const struct cm_wire iwarp_cm = {
	.create = dialog_create,
	.destroy = destroy,
	.bind = bind_to,
	.listen = start_listening,
	.connect = send_request,
	.accept = send_reply,
	.reject = reject,
	.establish = establish,
	.notify_traffic = notify_traffic,
	.disconnect = disconnect,
	.terms = terms,
	.stop = stop,
};
