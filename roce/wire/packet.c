#include "roce/wire/packet.h"

#include "dataplane/counter.h"
#include "dataplane/split.h"
#include "roce/wire/icrc.h"

enum { IPV4_FRAGMENT_OFFSET = 0x1fff, IPV4_MORE_FRAGMENTS = 0x2000 };

COUNTER(rdma_page_bytes_placed, "Payload bytes copied into slab pages")
COUNTER(roce_page_bytes_flipped, "Payload bytes that became slab pages without a copy")

/* Finds the UDP header and what the IP header says that its datagram's length is. */
static enum packet_verdict find_udp(const uint8_t *frame, size_t length, const uint8_t **udp,
				    size_t *udp_length)
{
	const uint8_t *ip = frame + ETHER_HDR_LEN;
	size_t header;
	bool plain;

	if (length < ETHER_HDR_LEN + IPV4_BYTES + UDP_BYTES)
		return PACKET_NOT_ROCE;
	if (load_be16(ip - 2) == ETHERTYPE_IP && ip[9] == IPPROTO_UDP &&
	    !(load_be16(ip + 6) & IPV4_FRAGMENT_OFFSET)) {
		header = (size_t)4 * (ip[0] & 0x0f);
		plain = ip[0] == 0x45 && !(load_be16(ip + 6) & IPV4_MORE_FRAGMENTS);
		*udp_length = load_be16(ip + 2) - header;
	} else if (load_be16(ip - 2) == ETHERTYPE_IPV6 && ip[6] == IPPROTO_UDP) {
		header = IPV6_BYTES;
		plain = ip[0] >> 4 == 6;
		*udp_length = load_be16(ip + 4);
	} else {
		return PACKET_NOT_ROCE;
	}
	*udp = ip + header;
	if (length < ETHER_HDR_LEN + header + UDP_BYTES || load_be16(*udp + 2) != ROCE_UDP_PORT)
		return PACKET_NOT_ROCE;
	if (!plain || !range_fits(ETHER_HDR_LEN + header, *udp_length, length) ||
	    load_be16(*udp + 4) != *udp_length)
		return PACKET_MALFORMED;
	return PACKET_ROCE;
}

enum packet_verdict packet_parse(const uint8_t *frame, size_t length, struct packet *packet)
{
	const uint8_t *udp;
	size_t udp_length;
	enum packet_verdict verdict = find_udp(frame, length, &udp, &udp_length);

	if (unlikely(verdict != PACKET_ROCE))
		return verdict;
	if (unlikely(udp_length < UDP_BYTES + sizeof(struct bth) + ICRC_BYTES || udp_length % 4))
		return PACKET_MALFORMED;

	const struct bth *bth = (const void *)(udp + UDP_BYTES);
	struct operation operation = operations[bth->opcode];
	uint8_t pad = bth->flags >> BTH_PAD_SHIFT & 3;
	size_t overhead = UDP_BYTES + sizeof(*bth) + operation.extension_bytes + pad + ICRC_BYTES;

	if (unlikely(!operation.traits || (bth->flags & BTH_VERSION_MASK)))
		return PACKET_UNSUPPORTED;
	if (unlikely((be16toh(bth->pkey) | PKEY_FULL_MEMBER) != PKEY_DEFAULT))
		return PACKET_WRONG_PKEY;
	if (unlikely(udp_length < overhead ||
		     udp_length - overhead > (operation.traits & HAS_PAYLOAD ? PAYLOAD_MAX : 0)))
		return PACKET_MALFORMED;
	packet->ip = frame + ETHER_HDR_LEN;
	packet->extensions = (const uint8_t *)(bth + 1);
	packet->payload = packet->extensions + operation.extension_bytes;
	packet->payload_length = udp_length - overhead;
	packet->trailer = udp + udp_length - ICRC_BYTES;
	packet->placed = false;
	packet->own_page = NULL;
	packet->qpn = be32toh(bth->qpn) & QPN_MASK;
	packet->psn = be32toh(bth->psn) & PSN_MASK;
	packet->traits = operation.traits;
	packet->opcode = bth->opcode;
	packet->pad = pad;
	packet->ipv6 = packet->ip[0] >> 4 == 6;
	packet->ack_requested = be32toh(bth->psn) & BTH_ACK_REQUEST;
	packet->solicited = bth->flags & BTH_SOLICITED;
	return PACKET_ROCE;
}

static uint32_t stored_icrc(const struct packet *packet)
{
	uint32_t stored;

	memcpy(&stored, packet->trailer, sizeof(stored));
	return le32toh(stored);
}

static bool verify_with_page_crc(const struct packet *packet, uint32_t crc)
{
	size_t headers =
		packet->extensions + operations[packet->opcode].extension_bytes - packet->ip;

	return icrc_extend_by_page(icrc_start(packet->ip, headers), crc) == stored_icrc(packet);
}

bool packet_verify(const struct packet *packet)
{
	if (unlikely(packet->own_page))
		return verify_with_page_crc(packet, icrc_extend(0, packet->payload, PAGE_BYTES));
	return icrc_start(packet->ip, packet->trailer - packet->ip) == stored_icrc(packet);
}

static bool verify_into_part(const struct packet *packet, uint8_t *to)
{
	uint32_t crc = icrc_start(packet->ip, packet->payload - packet->ip);

	if (unlikely(icrc_kernels.stream(crc, to, packet->payload, packet->payload_length) !=
		     stored_icrc(packet)))
		return false;
	counter_add(&rdma_page_bytes_placed, packet->payload_length);
	return true;
}

static bool verify_into_whole(const struct packet *packet, struct page *page)
{
	struct rte_mbuf *own = packet->own_page;
	uint32_t crc = own ? icrc_extend(0, packet->payload, PAGE_BYTES)
			   : icrc_kernels.stream(0, page->bytes, packet->payload, PAGE_BYTES);

	if (unlikely(!verify_with_page_crc(packet, crc)))
		return false;
	if (own)
		page_trade(page, &own->buf_addr, &own->buf_iova);
	counter_add(own ? &roce_page_bytes_flipped : &rdma_page_bytes_placed, PAGE_BYTES);
	page_keep_crc(page, crc);
	return true;
}

bool packet_verify_into_page(struct packet *packet, struct page *page, uint32_t offset)
{
	packet->placed = packet->payload_length == PAGE_BYTES
				 ? verify_into_whole(packet, page)
				 : verify_into_part(packet, page->bytes + offset);
	return packet->placed;
}

bool packet_parse_split(struct rte_mbuf *frame, struct packet *packet)
{
	const uint8_t *headers = rte_pktmbuf_mtod(frame, uint8_t *);
	struct rte_mbuf *page = frame->next;

	if (frame->nb_segs != SPLIT_PARTS || frame->data_len != SPLIT_HEADER_BYTES ||
	    page->pool != ethdev_of(port_at(frame->port))->pages || page->data_len != PAGE_BYTES ||
	    page->next->data_len != ICRC_BYTES ||
	    packet_parse(headers, frame->pkt_len, packet) != PACKET_ROCE ||
	    packet->payload != headers + SPLIT_HEADER_BYTES ||
	    packet->payload_length != PAGE_BYTES || (packet->traits & ENDS))
		return false;
	packet->own_page = page;
	packet->payload = rte_pktmbuf_mtod(page, uint8_t *);
	packet->trailer = rte_pktmbuf_mtod(page->next, uint8_t *);
	return true;
}
