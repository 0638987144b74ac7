/* What the NFS clients are doing. Control core only. */
#pragma once

#include "mgmt/request.h"

json_t *list_latencies(void);
void clients_command(struct request *request);
/* top [MILLISECONDS]: watches for that long, and answers with the rates. */
void top_command(struct request *request);
