#include "dataplane/marking.h"

#include <rte_ether.h>
#include <rte_ip.h>

#include "dataplane/bytes.h"
#include "dataplane/counter.h"

enum { VLAN_ID_MASK = 0xfff, PRIORITY_SHIFT = 13, IPV6_CLASS_SHIFT = 4 };

COUNTER(port_dropped_other_vlan, "Frames that were not on the port's VLAN")
COUNTER(port_dropped_untaggable, "Frames with no room for a VLAN tag")

unsigned int marking_tag(const struct marking *marking, struct rte_mbuf **frames,
			 unsigned int count)
{
	unsigned int kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		frames[i]->vlan_tci = marking->priority << PRIORITY_SHIFT | marking->vlan;
		if (likely(rte_vlan_insert(&frames[i]) == 0))
			frames[kept++] = frames[i];
		else
			rte_pktmbuf_free(frames[i]);
	}
	counter_add(&port_dropped_untaggable, count - kept);
	return kept;
}

/* Some ports strip tags unasked. An untagged frame counts as VLAN 0 (IEEE 802.1Q, 9.6). */
static unsigned int strip_tag(struct rte_mbuf *frame)
{
	if (!(frame->ol_flags & RTE_MBUF_F_RX_VLAN_STRIPPED) &&
	    (frame->data_len < RTE_ETHER_HDR_LEN + RTE_VLAN_HLEN || rte_vlan_strip(frame) < 0))
		return 0;
	return frame->vlan_tci & VLAN_ID_MASK;
}

unsigned int marking_untag(const struct marking *marking, struct rte_mbuf **frames,
			   unsigned int count)
{
	unsigned int kept = 0;

	for (unsigned int i = 0; i < count; i++) {
		if (likely(strip_tag(frames[i]) == marking->vlan))
			frames[kept++] = frames[i];
		else
			rte_pktmbuf_free(frames[i]);
	}
	counter_add(&port_dropped_other_vlan, count - kept);
	return kept;
}

void marking_set_dscp(const struct marking *marking, struct rte_mbuf *frame)
{
	uint8_t *ip = rte_pktmbuf_mtod_offset(frame, uint8_t *, RTE_ETHER_HDR_LEN);

	if (!marking->dscp || frame->data_len < RTE_ETHER_HDR_LEN + sizeof(struct rte_ipv4_hdr))
		return;

	uint16_t type = load_be16(ip - 2), old = load_be16(ip);

	if (type == ETHERTYPE_IPV6) {
		store_be16(ip, old | marked_class(marking, old >> IPV6_CLASS_SHIFT)
					       << IPV6_CLASS_SHIFT);
	} else if (type == ETHERTYPE_IP) {
		uint8_t *checksum = ip + offsetof(struct rte_ipv4_hdr, hdr_checksum);

		ip[1] = marked_class(marking, ip[1]);

		/* RFC 1624, 3. */
		uint32_t sum = (uint16_t)~load_be16(checksum) + load_be16(ip) - old;

		store_be16(checksum, ~(sum + (sum >> 16)));
	}
}
