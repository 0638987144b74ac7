/* Streams the ports' frames to one `rnic capture`, as pcapng. Control core only. */
#pragma once

#include "mgmt/request.h"

/*
 * capture BYTES FRAMES [PORT]: the first BYTES of each frame, for this many FRAMES (0: until the
 * caller shuts its side down). The stream follows the answer, which is an empty object.
 */
void capture_command(struct request *request);
void capture_stop(void);
