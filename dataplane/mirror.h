/* Follows the kernel's addresses, routes and neighbours on the ports' netdevs. Control core. */
#pragma once

/* Returns 0, or -1 with an error. */
int mirror_start(void);
void mirror_stop(void);
