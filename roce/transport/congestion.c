#include "roce/transport/congestion.h"

#include "dataplane/core.h"

/* The paper's parameters, but for larger steps that suit today's links. */
#define NOTICE_INTERVAL (50 * MICROSECOND)
#define PERIOD (55 * MICROSECOND)
#define ALPHA_GAIN (1.0F / 64)
#define BYTES_PER_MEGABIT (1.0F / 8000)
#define ADDITIVE_STEP (400 * BYTES_PER_MEGABIT)
/* Notices, even forged ones, cannot push a QP below this. */
#define RATE_FLOOR (100 * BYTES_PER_MEGABIT)
/* A late turn may catch up by this much. */
#define SLACK (4 * MICROSECOND)

enum { FAST_RECOVERY_PERIODS = 5, LINK_MEGABITS_LEAST = 100000 };

bool congestion_note_mark(struct congestion *congestion)
{
	if (core_now() < congestion->next_notice)
		return false;
	congestion->next_notice = core_now() + NOTICE_INTERVAL;
	return true;
}

/* Each period without a notice closes half the way to the target, which later rises too. */
static void recover(struct congestion *congestion)
{
	for (; congestion_paces(congestion) && core_now() - congestion->period_start >= PERIOD;
	     congestion->period_start += PERIOD) {
		congestion->alpha *= 1 - ALPHA_GAIN;
		if (++congestion->quiet_periods > FAST_RECOVERY_PERIODS)
			congestion->target += ADDITIVE_STEP;
		congestion->rate = (congestion->rate + congestion->target) / 2;
		if (congestion->rate >= congestion->ceiling)
			congestion->rate = 0;
	}
}

void congestion_note_notice(struct congestion *congestion, uint32_t link_megabits)
{
	recover(congestion);
	if (!congestion_paces(congestion)) {
		/* Virtual ports claim 10 Gb/s, whatever they carry. */
		congestion->ceiling =
			(float)MAX(link_megabits, LINK_MEGABITS_LEAST) * BYTES_PER_MEGABIT;
		congestion->rate = congestion->ceiling;
		congestion->alpha = 1;
	}
	congestion->target = congestion->rate;
	congestion->rate = MAX(congestion->rate * (1 - congestion->alpha / 2), RATE_FLOOR);
	congestion->alpha += (1 - congestion->alpha) * ALPHA_GAIN;
	congestion->quiet_periods = 0;
	congestion->period_start = core_now();
}

bool congestion_admits(struct congestion *congestion, uint32_t bytes)
{
	recover(congestion);
	if (!congestion_paces(congestion))
		return true;
	if (core_now() < congestion->next_send)
		return false;
	congestion->next_send = MAX(congestion->next_send, core_now() - SLACK) +
				(uint64_t)((float)bytes / congestion->rate);
	return true;
}
