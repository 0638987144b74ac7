/* What the daemon answers on its control socket. */
#pragma once

#include <jansson.h>

/* Notes the time and the configuration that `status` reports. */
void commands_start(void);
/* A new reference. An unknown command gives an object with the key "error". */
json_t *command_run(const char *name);
