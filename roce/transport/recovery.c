/*
 * Loss recovery on ordinary Ethernet, within standard RoCEv2.
 *
 * A gap is first repaired by itself, which is enough for a peer that keeps what came after it. If
 * the next packet turns out to be missing too, all from there on is sent again (go-back-N).
 *
 * The QP's own timeout and retry count only say when to give up. Sending again starts much sooner,
 * from the measured round trip (RFC 6298). A window that shrinks on loss (RFC 5681) keeps senders
 * from flooding a shared queue: a little for one lost packet, by half for a run of them.
 */
#include "dataplane/counter.h"
#include "dataplane/log.h"
#include "roce/transport/transport.h"

enum { WINDOW_MIN = 2, WINDOW_START = 32, WINDOW_MAX = 256, RETRY_FOREVER = 7 };

/* Until a QP has met loss, silence more likely means a peer that is off its CPU. */
#define TIMEOUT_MIN (2 * MILLISECOND)
#define TIMEOUT_MIN_WHEN_LOSSY (50 * MICROSECOND)
#define TIMEOUT_MAX SECOND
/* After this much silence the next hop may have changed. */
#define SUSPECT_ROUTE_TIME (64 * MILLISECOND)
/* 67 ms. A software peer can be off its CPU for most of that. */
#define PATIENCE_CODE_MIN 14

COUNTER(roce_timeouts, "Times that an acknowledgement was overdue")
COUNTER(roce_retries_exceeded, "QPs that failed because the peer stayed silent or not ready")

/* IBTA table 45, in units of 10 us. */
static const uint32_t rnr_delays[32] = { 65536, 1,    2,    3,	   4,	  6,	 8,	12,
					 16,	24,   32,   48,	   64,	  96,	 128,	192,
					 256,	384,  512,  768,   1024,  1536,	 2048,	3072,
					 4096,	6144, 8192, 12288, 16384, 24576, 32768, 49152 };

static bool awaits_response(const struct transport *self)
{
	return self->requester.unacknowledged != self->requester.highest;
}

/* The wait that the QP's attributes ask for; 0 stands for no limit (IBTA 9.7.6.1.3). */
static uint64_t patience(const struct transport *self)
{
	uint8_t code = self->timeout_code;

	return code ? UINT64_C(4096) << MAX(code, PATIENCE_CODE_MIN) : 0;
}

static uint64_t longest_timeout(const struct transport *self)
{
	return patience(self) ? MIN(patience(self), TIMEOUT_MAX) : TIMEOUT_MAX;
}

static void start_timing(struct recovery *recovery, uint32_t psn)
{
	recovery->timed_psn = psn;
	recovery->timed_since = core_now();
}

static void note_resent(struct transport *self, uint32_t end)
{
	struct recovery *recovery = &self->recovery;

	if (!recovery->recovering)
		recovery->recovery_end = self->requester.highest;
	recovery->recovering = true;
	recovery->resent_end = end;
	recovery->resent_at = core_now();
	schedule(self);
}

static void go_back(struct transport *self)
{
	self->requester.next = self->requester.unacknowledged;
	self->requester.current = self->requester.oldest;
	self->requester.repairs = 0;
	self->recovery.recovering = false;
	note_resent(self, self->requester.highest);
}

static void shrink_window(struct recovery *recovery, uint32_t divisor)
{
	recovery->window = MAX(recovery->window - howmany(recovery->window, divisor), WINDOW_MIN);
	recovery->threshold = recovery->window;
	recovery->growth = 0;
	recovery->lossy = true;
}

static void give_up(struct transport *self, enum ibv_wc_status status)
{
	count(&roce_retries_exceeded);
	log_event("QP %#x gives up on %s, which %s", self->qp.qpn,
		  ip_text(&self->path.destination).text,
		  status == IBV_WC_RETRY_EXC_ERR ? "does not answer" : "has no receive posted");
	requester_finish(self, status);
}

static void timer_fired(struct timer *timer);

/* Progress only moves the deadline. The timer catches up when it fires. */
static void wait_for(struct recovery *recovery, uint64_t delay)
{
	recovery->deadline = core_now() + delay;
	if (!timer_armed(&recovery->timer) || recovery->deadline < recovery->timer.deadline)
		timer_arm(&recovery->timer, delay, timer_fired);
}

static void time_out(struct transport *self)
{
	struct recovery *recovery = &self->recovery;
	uint64_t limit = patience(self);

	count(&roce_timeouts);
	recovery->waited += recovery->timeout;
	if (limit && recovery->waited >= limit * (self->attributes.retry_cnt + 1)) {
		give_up(self, IBV_WC_RETRY_EXC_ERR);
		requester_hand_back(self);
		return;
	}
	if (recovery->waited >= SUSPECT_ROUTE_TIME)
		route_refresh(self->path.route);
	if (!recovery->round_trip)
		start_timing(recovery, self->requester.unacknowledged);
	/* A peer that was only late soon has the window back. */
	recovery->threshold = MAX(recovery->threshold, recovery->window);
	recovery->window = WINDOW_MIN;
	recovery->timeout = MIN(2 * recovery->timeout, longest_timeout(self));
	go_back(self);
	wait_for(recovery, recovery->timeout);
}

static void timer_fired(struct timer *timer)
{
	struct transport *self = container_of(timer, struct transport, recovery.timer);
	struct recovery *recovery = &self->recovery;

	if (self->qp.state == IBV_QPS_ERR || (!awaits_response(self) && !recovery->paused))
		return;
	if (recovery->deadline > core_now()) {
		wait_for(recovery, recovery->deadline - core_now());
	} else if (recovery->paused) {
		recovery->paused = false;
		go_back(self);
		wait_for(recovery, recovery->timeout);
	} else {
		time_out(self);
	}
}

void recovery_start(struct transport *self)
{
	self->recovery = (struct recovery){ .window = WINDOW_START,
					    .threshold = WINDOW_MAX,
					    .timeout = TIMEOUT_MIN };
}

void recovery_resume(struct transport *self)
{
	if (awaits_response(self))
		wait_for(&self->recovery, self->recovery.timeout);
}

void recovery_note_sent(struct transport *self, const struct outgoing *packet)
{
	struct recovery *recovery = &self->recovery;

	if (unlikely(packet->repeated))
		return;
	if (packet->psn == self->requester.unacknowledged)
		wait_for(recovery, recovery->timeout);
	if (packet->ack_requested && !recovery->timed_since)
		start_timing(recovery, packet->psn);
}

/*
 * A packet that timed out gives too long a sample. Leaving those out, as TCP does, would starve
 * a QP that starts on a full queue, so each sample's weight is bounded instead.
 */
static void measure_round_trip(struct recovery *recovery)
{
	uint64_t sample = core_now() - recovery->timed_since;
	uint64_t mean = recovery->round_trip ? MIN(recovery->round_trip, 4 * sample) : sample;

	sample = MIN(sample, 4 * mean);
	recovery->round_trip = (7 * mean + sample) / 8 + 1;
	recovery->round_trip_variation =
		(3 * recovery->round_trip_variation + MAX(mean, sample) - MIN(mean, sample)) / 4;
	recovery->timed_since = 0;
}

static uint64_t usual_timeout(const struct transport *self)
{
	const struct recovery *recovery = &self->recovery;
	bool lossy = recovery->lossy && recovery->window < WINDOW_MAX;
	uint64_t timeout = 2 * recovery->round_trip + 4 * recovery->round_trip_variation;

	return MIN(MAX(timeout, lossy ? TIMEOUT_MIN_WHEN_LOSSY : TIMEOUT_MIN),
		   longest_timeout(self));
}

static void grow_window(struct recovery *recovery, uint32_t acknowledged)
{
	if (recovery->window < recovery->threshold) {
		recovery->window = MIN(recovery->window + acknowledged, recovery->threshold);
		return;
	}
	recovery->growth += acknowledged;
	if (recovery->growth >= recovery->window) {
		recovery->growth = 0;
		recovery->window = MIN(recovery->window + 1, WINDOW_MAX);
	}
}

void recovery_note_progress(struct transport *self, uint32_t acknowledged)
{
	struct recovery *recovery = &self->recovery;

	if (recovery->timed_since &&
	    psn_distance(self->requester.unacknowledged, recovery->timed_psn) > 0)
		measure_round_trip(recovery);
	recovery->timeout = usual_timeout(self);
	grow_window(recovery, acknowledged);
	recovery->waited = 0;
	recovery->rnr_retries = 0;
	if (unlikely(recovery->recovering) &&
	    psn_distance(self->requester.unacknowledged, recovery->resent_end) >= 0)
		recovery->recovering =
			psn_distance(self->requester.unacknowledged, recovery->recovery_end) < 0;
	/* The RNR NAK was an old one, and a later try has been taken. */
	if (unlikely(recovery->paused)) {
		recovery->paused = false;
		go_back(self);
	}
	/* Left to fire, it would fetch the QP from memory again for nothing. */
	if (awaits_response(self))
		wait_for(recovery, recovery->timeout);
	else
		timer_cancel(&recovery->timer);
}

void recovery_note_gap(struct transport *self, uint32_t count)
{
	struct recovery *recovery = &self->recovery;
	uint32_t first = self->requester.unacknowledged;
	int32_t past_resent = recovery->recovering ? psn_distance(first, recovery->resent_end) : 1;

	/* What we sent again may still be on its way. */
	if (recovery->paused ||
	    (past_resent < 0 && core_now() - recovery->resent_at < recovery->timeout / 2))
		return;
	start_timing(recovery, first);
	if (past_resent == 0) {
		shrink_window(recovery, 2);
		go_back(self);
		return;
	}
	if (!recovery->recovering)
		shrink_window(recovery, 8);
	self->requester.repairs = count;
	note_resent(self, past_resent < 0 ? recovery->resent_end : psn_add(first, count));
}

void recovery_note_no_gap(struct transport *self)
{
	/* It has the repair and nothing after it, so it keeps nothing after a gap. */
	if (self->requester.unacknowledged == self->recovery.resent_end)
		recovery_note_gap(self, 1);
}

void recovery_note_not_ready(struct transport *self, uint8_t delay_code)
{
	struct recovery *recovery = &self->recovery;
	uint8_t allowed = self->attributes.rnr_retry;

	if (recovery->paused)
		return;
	if (allowed != RETRY_FOREVER && recovery->rnr_retries++ >= allowed) {
		give_up(self, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	recovery->paused = true;
	recovery->waited = 0;
	wait_for(recovery, rnr_delays[delay_code] * (10 * MICROSECOND));
}
