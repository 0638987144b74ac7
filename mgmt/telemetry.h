/* Our figures on DPDK's telemetry socket, as /rnicd/stats and /rnicd/latency. */
#pragma once

void telemetry_start(void);
