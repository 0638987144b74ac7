/* What the daemon has, as tables. Control core only. */
#pragma once

#include <jansson.h>

json_t *list_ports(void);
json_t *list_qps(void);
/* One row for each client of each folder. */
json_t *list_exports(void);
/* An object, or null without an NFS service. */
json_t *describe_cache(void);
