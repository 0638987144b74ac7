/*
 * Frames in and out. Each core has a lane to every port, which gathers what the core sends during a
 * turn and passes it on as one burst. Frames for another core's QP are handed over through a ring.
 */
#pragma once

#include "dataplane/core.h"
#include "dataplane/ethdev.h"

enum {
	BURST = 32,
	/* Past a burst there is room for acknowledgements and the like, which cannot wait. */
	LANE_SLOTS = 4 * BURST,
};

struct frame_queue {
	unsigned int count;
	struct rte_mbuf *frames[LANE_SLOTS];
};

struct lane {
	struct frame_queue outgoing, looped;
	uint32_t looped_bytes;
	struct ethdev *device;
	uint16_t queue;
	/* How many of the outgoing frames have been tagged and captured. */
	uint16_t finished;
	/* When the port last took a frame or had none to take. */
	uint64_t last_progress;
};

/* Takes the frames. `frame->port` is the number of the port that each came from. */
typedef void frame_receiver(struct rte_mbuf **frames, unsigned int count);

/* Gives the control core and the poll cores their lanes. Returns 0, or -1 with an error. */
int lanes_start(void);
/* Until this is called, received frames are dropped. */
void lanes_set_receiver(frame_receiver *receiver);

enum frame_direction { FRAME_RECEIVED, FRAME_SENT, FRAME_LOOPED };

/* Sees frames as they are on the wire, on whichever core has them. */
typedef void frame_observer(const struct port *port, enum frame_direction direction,
			    struct rte_mbuf *const *frames, unsigned int count);

/* NULL for none. A core may still be inside the old one for the rest of its turn. */
void lanes_set_observer(frame_observer *observer);
/* Gives a side core its lanes, unless it has them. Control core. Returns false if memory is out. */
bool lanes_add_core(struct core *core);
/* After the cores have stopped. */
void lanes_stop(void);

/* The calling core's. */
struct lane *lane_to(const struct port *port);

/* Whether a sender that can wait should go on. Room comes back on later turns. */
static inline bool lane_has_room(const struct frame_queue *queue)
{
	return queue->count < BURST;
}

/* These take the frame, and drop it if there is no room at all. */
void lane_send(struct lane *lane, struct rte_mbuf *frame);
void lane_loop_back(struct lane *lane, struct rte_mbuf *frame);
/* From the receiver only. */
void lane_hand_over(struct core *core, struct rte_mbuf *frame);

/* An empty frame with room for `bytes`, which must fit the MTU. NULL when the pool is empty. */
static inline struct rte_mbuf *frame_alloc(const struct ethdev *device, unsigned int bytes)
{
	return rte_pktmbuf_alloc(bytes <= SMALL_FRAME_BYTES ? device->small_frames
							    : device->frames);
}
