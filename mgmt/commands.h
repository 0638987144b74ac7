/* What the daemon answers on its control socket. */
#pragma once

#include "mgmt/request.h"

/* Notes the time that `status` counts from. */
void commands_start(void);
void command_run(struct request *request);
