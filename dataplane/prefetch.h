/*
 * Fetches payloads from memory behind other work. The bytes need not last: a prefetch cannot fault.
 *
 * A CPU drops prefetches beyond the two dozen or so that it can have in flight, and a page is 64
 * lines. So ranges wait in a queue, and the steps of the data path each start a few of their lines.
 */
#pragma once

#include "dataplane/base.h"

enum { PREFETCH_RANGES = 128, PREFETCH_STEP_LINES = 16 };

void prefetch_now(const void *bytes, size_t length);
/* A full queue forgets its oldest range. A page needs four steps to follow, or the queue lags. */
void prefetch_soon(const void *bytes, size_t length);
/* Best called about every 50 ns. Returns whether anything was waiting. */
bool prefetch_step(void);

/*
 * Finding a page in the page tables holds the CPU up, above all in a virtual machine. Several at
 * once take no longer than one, so this waits until it has been given a few.
 */
void prefetch_mapping(const void *byte);
