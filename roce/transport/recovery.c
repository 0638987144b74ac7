/*
 * Go-back-N on ordinary, lossy Ethernet.
 *
 * The QP's own timeout and retry count only say when to give up. Sending again starts much sooner,
 * from the measured round trip (RFC 6298), and a window that halves on loss (RFC 5681) keeps
 * senders from flooding a shared queue.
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
	uint8_t code = self->attributes.timeout;

	return code ? UINT64_C(4096) << MAX(code, PATIENCE_CODE_MIN) : 0;
}

static uint64_t longest_timeout(const struct transport *self)
{
	return patience(self) ? MIN(patience(self), TIMEOUT_MAX) : TIMEOUT_MAX;
}

static void go_back(struct transport *self)
{
	self->requester.next = self->requester.unacknowledged;
	self->requester.current = self->requester.oldest;
	self->recovery.timed_since = 0;
	schedule(self);
}

static void shrink_window(struct transport *self)
{
	struct recovery *recovery = &self->recovery;
	uint32_t in_flight = psn_distance(self->requester.highest, self->requester.unacknowledged);

	recovery->window = recovery->threshold =
		MAX(MIN(recovery->window, 2 * in_flight) / 2, WINDOW_MIN);
	recovery->growth = 0;
	recovery->lossy = true;
}

static void give_up(struct transport *self, enum ibv_wc_status status)
{
	count(&roce_retries_exceeded);
	log_event("QP %#x gives up on %s, which %s", self->qp.qpn,
		  ip_text(&self->path.destination).text,
		  status == IBV_WC_RETRY_EXC_ERR ? "does not answer" : "has no receive posted");
	requester_complete(self, status);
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
		return;
	}
	if (recovery->waited >= SUSPECT_ROUTE_TIME)
		route_refresh(self->path.route);
	/* A peer that was only late soon has the window back. */
	recovery->threshold = MAX(recovery->threshold, recovery->window);
	recovery->window = WINDOW_MIN;
	recovery->timeout = MIN(2 * recovery->timeout, longest_timeout(self));
	recovery->recovering = false;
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
	if (packet->ack_requested && !recovery->timed_since) {
		recovery->timed_psn = packet->psn;
		recovery->timed_since = core_now();
	}
}

static void measure_round_trip(struct transport *self)
{
	struct recovery *recovery = &self->recovery;
	uint64_t sample = core_now() - recovery->timed_since;
	uint64_t mean = recovery->round_trip ? recovery->round_trip : sample;
	uint64_t error = MAX(mean, sample) - MIN(mean, sample);
	uint64_t least = recovery->window < WINDOW_MAX && recovery->lossy ? TIMEOUT_MIN_WHEN_LOSSY
									  : TIMEOUT_MIN;

	recovery->round_trip = (7 * mean + sample) / 8;
	recovery->round_trip_variation = (3 * recovery->round_trip_variation + error) / 4;
	recovery->timeout = 2 * recovery->round_trip + 4 * recovery->round_trip_variation;
	recovery->timeout = MIN(MAX(recovery->timeout, least), longest_timeout(self));
	recovery->timed_since = 0;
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
		measure_round_trip(self);
	grow_window(recovery, acknowledged);
	recovery->waited = 0;
	recovery->rnr_retries = 0;
	recovery->recovering = false;
	/* The RNR NAK was an old one, and a later try has been taken. */
	if (unlikely(recovery->paused)) {
		recovery->paused = false;
		go_back(self);
	}
	if (awaits_response(self))
		wait_for(recovery, recovery->timeout);
}

void recovery_note_gap(struct transport *self, uint32_t psn)
{
	struct recovery *recovery = &self->recovery;
	/* Rising PSNs are the tail of what we already went back for; a fall is a new attempt. */
	bool known = recovery->recovering && psn_distance(psn, recovery->last_stray_psn) > 0;

	recovery->last_stray_psn = psn;
	if (known || recovery->paused)
		return;
	recovery->recovering = true;
	shrink_window(self);
	go_back(self);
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
