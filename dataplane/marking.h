/* A port's VLAN, priority and DSCP. The layers above and the netdev see untagged frames only. */
#pragma once

#include <rte_mbuf.h>

#include "dataplane/port.h"

/* These two drop what they must, close the gaps, and return how many frames are left. */
unsigned int marking_tag(const struct marking *marking, struct rte_mbuf **frames,
			 unsigned int count);
unsigned int marking_untag(const struct marking *marking, struct rte_mbuf **frames,
			   unsigned int count);

/* Gives an untagged IP frame the port's DSCP, unless it has one of its own. */
void marking_set_dscp(const struct marking *marking, struct rte_mbuf *frame);
