/* One end of an RDMA connection, which sends any bytes and only counts what it receives. */
#pragma once

#include "rdma/connection.h"

enum { RAW_PEER_SENDS = 256, RAW_PEER_MESSAGE_MAX = 4200 };

/* Starts as zeros, apart from `memory`. */
struct raw_peer {
	/* What `region` offers to the other end, from address 0. */
	struct buffer memory;
	/* Takes no message. */
	bool deaf;

	struct connection *connection;
	bool ended;
	struct mr region;
	uint64_t posted, sent, received;
	struct raw_message {
		struct wr wr;
		uint8_t bytes[RAW_PEER_MESSAGE_MAX];
	} inbox, sends[RAW_PEER_SENDS];
};

/* Connects to the NFS server, from poll core 0. */
void raw_peer_connect(struct raw_peer *peer, bool takes_invalidation);
/* Does nothing without a connection, or room. */
void raw_peer_send(struct raw_peer *peer, const void *bytes, size_t length);
void raw_peer_close(struct raw_peer *peer);
