#include "roce/roce.h"

#include "roce/cm/agent.h"
#include "roce/connection.h"
#include "roce/transport/receive.h"
#include "roce/transport/transport.h"

int roce_start(void)
{
	schedulers_start();
	receive_start(cm_receive);
	return 0;
}

void roce_stop(void)
{
	connections_free_all();
	cm_registry_free_all();
}
