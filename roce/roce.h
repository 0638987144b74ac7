/* Starts RoCEv2 on every port. `wires_stop` ends it. */
#pragma once

#include "rdma/wire.h"

/* Control core, after the ports are open and before the cores run. */
void roce_start(void);
