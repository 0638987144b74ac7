#include "roce/roce.h"

#include "roce/cm/agent.h"
#include "roce/transport/receive.h"
#include "roce/transport/transport.h"

void roce_start(void)
{
	static const struct wire wire = { "roce", &roce_qps, &roce_cm };

	schedulers_start();
	receive_start(cm_receive);
	wire_start(WIRE_ROCE, &wire);
}
