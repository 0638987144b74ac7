/* The two halves of CLIENT(OPTIONS). They return 0, or -1 with an error. */
#pragma once

#include "nfs-offload/fs/export_syntax.h"

enum { NOBODY = 65534 };

#define EXPORT_DEFAULTS                                                                            \
	((struct export_options){ .read_only = true,                                               \
				  .root_squash = true,                                             \
				  .secure = true,                                                  \
				  .anonymous_uid = NOBODY,                                         \
				  .anonymous_gid = NOBODY })

/* Applies a list with commas, which it takes apart. Some options concern the whole `entry`. */
int export_parse_options(char *list, struct export_options *options, struct export_entry *entry);
/* Sets `kind` from `rule->client`, and for an address or a network the one subnet in `subnets`. */
int export_parse_client(struct export_rule *rule);
