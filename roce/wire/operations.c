#include "roce/wire/headers.h"

enum {
	RETH = sizeof(struct reth),
	DETH = sizeof(struct deth),
	AETH = 4,
	IMMEDIATE = 4,
	ONLY = STARTS | ENDS,
	SEND = IS_SEND | HAS_PAYLOAD,
	WRITE = IS_WRITE | HAS_PAYLOAD,
	READ_RESPONSE = IS_RESPONSE | IS_READ | HAS_PAYLOAD,
};

/* clang-format off */
#define SENDS_AND_WRITES(service) \
	[(service) + OP_SEND_FIRST]           = { SEND | STARTS, 0 }, \
	[(service) + OP_SEND_MIDDLE]          = { SEND, 0 }, \
	[(service) + OP_SEND_LAST]            = { SEND | ENDS, 0 }, \
	[(service) + OP_SEND_LAST_IMMEDIATE]  = { SEND | ENDS | HAS_IMMEDIATE, IMMEDIATE }, \
	[(service) + OP_SEND_ONLY]            = { SEND | ONLY, 0 }, \
	[(service) + OP_SEND_ONLY_IMMEDIATE]  = { SEND | ONLY | HAS_IMMEDIATE, IMMEDIATE }, \
	[(service) + OP_WRITE_FIRST]          = { WRITE | STARTS, RETH }, \
	[(service) + OP_WRITE_MIDDLE]         = { WRITE, 0 }, \
	[(service) + OP_WRITE_LAST]           = { WRITE | ENDS, 0 }, \
	[(service) + OP_WRITE_LAST_IMMEDIATE] = { WRITE | ENDS | HAS_IMMEDIATE, IMMEDIATE }, \
	[(service) + OP_WRITE_ONLY]           = { WRITE | ONLY, RETH }, \
	[(service) + OP_WRITE_ONLY_IMMEDIATE] = { WRITE | ONLY | HAS_IMMEDIATE, RETH + IMMEDIATE }

const struct operation operations[UINT8_MAX + 1] = {
	SENDS_AND_WRITES(SERVICE_RC),
	[OP_SEND_LAST_INVALIDATE] = { SEND | ENDS | HAS_INVALIDATE, IMMEDIATE },
	[OP_SEND_ONLY_INVALIDATE] = { SEND | ONLY | HAS_INVALIDATE, IMMEDIATE },
	[OP_READ_REQUEST]         = { IS_READ | ONLY, RETH },
	[OP_COMPARE_SWAP]         = { IS_ATOMIC | ONLY, sizeof(struct atomic_eth) },
	[OP_FETCH_ADD]            = { IS_ATOMIC | ONLY, sizeof(struct atomic_eth) },
	[OP_READ_RESPONSE_FIRST]  = { READ_RESPONSE | STARTS | HAS_AETH, AETH },
	[OP_READ_RESPONSE_MIDDLE] = { READ_RESPONSE, 0 },
	[OP_READ_RESPONSE_LAST]   = { READ_RESPONSE | ENDS | HAS_AETH, AETH },
	[OP_READ_RESPONSE_ONLY]   = { READ_RESPONSE | ONLY | HAS_AETH, AETH },
	[OP_ACKNOWLEDGE]          = { IS_RESPONSE | ONLY | HAS_AETH, AETH },
	[OP_ATOMIC_ACKNOWLEDGE]   = { IS_RESPONSE | IS_ATOMIC | ONLY | HAS_AETH, AETH + 8 },

	[OP_CONGESTION_NOTICE]    = { IS_NOTICE, 16 },

	SENDS_AND_WRITES(SERVICE_UC),

	[SERVICE_UD + OP_SEND_ONLY]           = { SEND | ONLY, DETH },
	[SERVICE_UD + OP_SEND_ONLY_IMMEDIATE] = { SEND | ONLY | HAS_IMMEDIATE, DETH + IMMEDIATE },
};
/* clang-format on */
