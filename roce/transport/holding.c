#include "roce/transport/holding.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "dataplane/counter.h"

/* For each direction of a QP, and for all QPs together: 32 MiB at most. */
enum { SLOTS = 512, HELD_MAX = 8192 };

COUNTER(roce_packets_held, "Packets kept until the gap before them was filled")

/* A copy, so that a gap that never closes cannot starve a port of frames. */
struct held {
	struct packet packet;
	uint8_t bytes[];
};

static atomic_uint held_in_all;

void holding_keep(struct holding *holding, const struct packet *packet, uint32_t base)
{
	size_t extension_bytes = operations[packet->opcode].extension_bytes;

	if (psn_distance(packet->psn, base) >= SLOTS || held_in_all >= HELD_MAX)
		return;
	if (!holding->slots)
		holding->slots = calloc(SLOTS, sizeof(struct held *));
	if (!holding->slots || holding->slots[packet->psn % SLOTS])
		return;

	struct held *held = malloc(sizeof(*held) + extension_bytes + packet->payload_length);

	if (!held)
		return;
	held->packet = *packet;
	held->packet.ip = held->packet.trailer = NULL;
	held->packet.own_page = NULL;
	held->packet.extensions = memcpy(held->bytes, packet->extensions, extension_bytes);
	held->packet.payload =
		memcpy(held->bytes + extension_bytes, packet->payload, packet->payload_length);
	holding->slots[packet->psn % SLOTS] = held;
	holding->count++;
	held_in_all++;
	count(&roce_packets_held);
}

void holding_drop(struct holding *holding, const struct packet *packet)
{
	struct held **slot = &holding->slots[packet->psn % SLOTS];

	free(*slot);
	*slot = NULL;
	holding->count--;
	held_in_all--;
}

const struct packet *holding_first(struct holding *holding, uint32_t base)
{
	for (uint32_t ahead = 0; holding->count > 0; ahead++) {
		const struct held *held = holding->slots[(base + ahead) % SLOTS];

		if (held && held->packet.psn == psn_add(base, ahead))
			return &held->packet;
		if (held)
			holding_drop(holding, &held->packet);
	}
	return NULL;
}

void holding_clear(struct holding *holding)
{
	for (uint32_t slot = 0; holding->count > 0; slot++)
		if (holding->slots[slot])
			holding_drop(holding, &holding->slots[slot]->packet);
	free(holding->slots);
	holding->slots = NULL;
}
