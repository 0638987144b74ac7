#include "iwarp/iwarp.h"

#include "iwarp/cm/dialog.h"
#include "iwarp/stream/stream.h"

void iwarp_start(void)
{
	static const struct wire wire = { "iwarp", &iwarp_qps, &iwarp_cm };

	wire_start(WIRE_IWARP, &wire);
}
