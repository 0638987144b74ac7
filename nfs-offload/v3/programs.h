/* The RPC programs that make up a version 3 mount. */
#pragma once

#include "nfs-offload/rpc/rpc.h"

extern const struct rpc_program nfs3_program, nfsacl_program, mount_program;

/* Control core: the subnets that `showmount -e` names for a folder with no client list. */
void mount_set_neighbours(const struct cidr *subnets, size_t count);
/* After the cores have stopped. */
void mount_free(void);
