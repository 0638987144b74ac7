/* The way in for every received frame. */
#pragma once

#include "dataplane/lane.h"
#include "roce/wire/packet.h"

/* Gets each verified datagram for QP 1, on the control core. */
typedef void management_receiver(struct port *port, const struct packet *packet);

void receive_start(management_receiver *receiver);
