/* Serves /metrics over HTTP, from a thread of its own. */
#pragma once

#include "dataplane/address.h"

/* Returns 0, or -1 with an error. */
int prometheus_start(const struct endpoint *local);
void prometheus_stop(void);
