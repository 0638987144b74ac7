/* Watches the ports' links, and resets a port when its driver asks for that. Control core. */
#pragma once

#include "dataplane/port.h"

void links_watch(void);

/*
 * Starts a reset on a worker; frames are lost meanwhile. A failed one is tried again. Returns 0, or
 * -1 with an error.
 */
int port_reset(struct port *port);
