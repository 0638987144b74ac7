#pragma once

#include <stdbool.h>

/* Whether no read-ahead is under way. */
bool read_ahead_is_idle(void);
