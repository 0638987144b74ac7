/* Where the library and `rnic run` find the daemon. */
#pragma once

#include <stdlib.h>

static inline const char *verbs_socket_path(void)
{
	const char *path = secure_getenv("RNIC_SOCKET");

	return path && *path ? path : "/run/rnicd/control";
}
