/*
 * DCQCN (Zhu et al., SIGCOMM 2015), RoCEv2's congestion control. A switch marks packets with ECN,
 * their receiver answers with a congestion notice, and the sender paces itself.
 */
#pragma once

#include "dataplane/base.h"

/* All zeros sends at full speed. Rates are in bytes per nanosecond. */
struct congestion {
	float rate, target, ceiling;
	/* How congested the path has lately been, from 0 to 1. */
	float alpha;
	uint32_t quiet_periods;
	uint64_t period_start, next_send;
	/* As a receiver. */
	uint64_t next_notice;
};

/* Whether this marked packet should be answered with a notice. */
bool congestion_note_mark(struct congestion *congestion);
void congestion_note_notice(struct congestion *congestion, uint32_t link_megabits);

static inline bool congestion_paces(const struct congestion *congestion)
{
	return congestion->rate > 0;
}

/* While it paces: whether `bytes` may leave now, which then count as sent. */
bool congestion_admits(struct congestion *congestion, uint32_t bytes);
