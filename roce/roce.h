/* Starts RoCEv2 on every port. */
#pragma once

/* Control core, after the ports are open and before the cores run. Returns 0, or -1 with an error.
 */
int roce_start(void);
/* After the cores have stopped. */
void roce_stop(void);
