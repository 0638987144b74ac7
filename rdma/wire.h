/* A wire is a protocol that carries QPs and their connections. This is all that one provides. */
#pragma once

#include "rdma/cm.h"
#include "rdma/qp.h"

/* As the calls of `rdma/cm.h`. */
struct cm_wire {
	/* A zeroed identifier. NULL for a service that the wire lacks, or when memory is out. */
	struct cm_id *(*create)(enum cm_service service);
	void (*destroy)(struct cm_id *id);
	/* Sets `id->local`. */
	int (*bind)(struct cm_id *id, const struct endpoint *local);
	int (*listen)(struct cm_id *id, unsigned int backlog);
	/* Optional: `path` is not opened, and leads from `port`. */
	int (*resolve)(struct cm_id *id, struct port *port, struct path path);
	int (*connect)(struct cm_id *id, const struct cm_offer *offer);
	int (*accept)(struct cm_id *id, const struct cm_offer *offer);
	int (*reject)(struct cm_id *id, const struct cm_offer *offer);
	int (*establish)(struct cm_id *id);
	int (*notify_traffic)(struct cm_id *id);
	int (*disconnect)(struct cm_id *id);
	/* Fills in what was agreed for RTR and RTS. Returns false if the peer is not known yet. */
	bool (*terms)(const struct cm_id *id, struct ibv_qp_attr *attributes);
	/* Frees the identifiers that are left, with no callback. */
	void (*stop)(void);
};

struct wire {
	const char *name;
	const struct qp_wire *qp;
	const struct cm_wire *cm;
};

/* Control core, before the cores run. */
void wire_start(enum wire_kind kind, const struct wire *wire);
/* NULL if it was not started. */
const struct wire *wire_of(enum wire_kind kind);
/* After the cores have stopped. */
void wires_stop(void);
