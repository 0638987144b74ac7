/* Packets that came after a gap, kept so that only the gap has to be sent again. */
#pragma once

#include "roce/wire/packet.h"

/* All zeros holds nothing. */
struct holding {
	uint32_t count;
	struct held **slots;
};

/* Copies a verified packet that is ahead of `base`, unless it is too far or too many are held. */
void holding_keep(struct holding *holding, const struct packet *packet, uint32_t base);
/* The first that is not behind `base`, or NULL. */
const struct packet *holding_first(struct holding *holding, uint32_t base);
void holding_drop(struct holding *holding, const struct packet *packet);
void holding_clear(struct holding *holding);
