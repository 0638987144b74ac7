/* Starts iWARP on every port, over the TCP of its netdev. `wires_stop` ends it. */
#pragma once

#include "rdma/wire.h"

/* Control core, after the ports are open and before the cores run. */
void iwarp_start(void);
