#include "rdma/wire.h"

#include "rdma/connection.h"

static const struct wire *wires[WIRE_KINDS];

void wire_start(enum wire_kind kind, const struct wire *wire)
{
	wires[kind] = wire;
}

const struct wire *wire_of(enum wire_kind kind)
{
	return kind < WIRE_KINDS ? wires[kind] : NULL;
}

void wires_stop(void)
{
	connections_free_all();
	for (unsigned int i = 0; i < WIRE_KINDS; i++) {
		if (wires[i])
			wires[i]->cm->stop();
		wires[i] = NULL;
	}
}
