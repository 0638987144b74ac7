#include "roce/wire/packet.h"

#include "dataplane/ethdev.h"
#include "roce/wire/icrc.h"

enum { IPV4_FRAGMENT_OFFSET = 0x1fff, IPV4_MORE_FRAGMENTS = 0x2000 };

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

bool packet_verify(struct packet *packet)
{
	const uint8_t *trailer = packet->payload + packet->payload_length + packet->pad;
	uint32_t crc, stored;

	if (packet->payload_length == PAYLOAD_MAX) {
		packet->payload_crc = icrc_extend(0, packet->payload, PAYLOAD_MAX);
		crc = icrc_extend_by_page(icrc_start(packet->ip, packet->payload - packet->ip),
					  packet->payload_crc);
	} else {
		crc = icrc_start(packet->ip, trailer - packet->ip);
	}
	memcpy(&stored, trailer, sizeof(stored));
	return crc == le32toh(stored);
}
