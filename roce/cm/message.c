#include "roce/cm/message.h"

#include "dataplane/bytes.h"

enum {
	MAD_HEADER_BYTES = 24,
	/* Base version 1, class CM, class version 2, method Send. */
	MAD_PREAMBLE = 0x01070203,
	IP_HEADER_BYTES = 36,
	REQ_GIDS = 56,
	/* 4.3 s, as Linux has it. */
	RESPONSE_TIMEOUT = 20,
	FIELDS_MAX = 24,
};

/* `bits` wide, starting `bit` bits into byte `offset` of the body. */
struct field {
	uint8_t offset, bit, bits;
	/* Where a `uint32_t` (or with 64 bits a `uint64_t`) of the message is; 0 for a constant. */
	uint8_t member;
	uint32_t constant;
};

#define FIELD(offset, bit, bits, name)                                                             \
	{                                                                                          \
		offset, bit, bits, offsetof(struct message, name), 0                               \
	}
#define FIXED(offset, bit, bits, value)                                                            \
	{                                                                                          \
		offset, bit, bits, 0, value                                                        \
	}
#define IDS FIELD(0, 0, 32, sender_id), FIELD(4, 0, 32, receiver_id)

/* clang-format off */
static const struct layout {
	uint8_t private_offset, private_room;
	/* The private data starts with the IP header. */
	bool addressed;
	struct field fields[FIELDS_MAX];
} layouts[] = {
	[MESSAGE_REQ] = { 140, 56, true, {
		FIELD(0, 0, 32, sender_id), FIELD(8, 0, 64, service_id), FIELD(16, 0, 64, guid),
		FIELD(32, 0, 24, qpn), FIELD(35, 0, 8, responder_resources),
		FIELD(39, 0, 8, initiator_depth), FIXED(43, 0, 5, RESPONSE_TIMEOUT),
		FIELD(43, 5, 2, transport), FIELD(43, 7, 1, flow_control), FIELD(44, 0, 24, psn),
		FIXED(47, 0, 5, RESPONSE_TIMEOUT), FIELD(47, 5, 3, retry_count),
		FIXED(48, 0, 16, 0xffff), /* P_Key */
		FIELD(50, 0, 4, path_mtu), FIELD(50, 5, 3, rnr_retry_count),
		FIXED(51, 0, 4, 15), /* retries */
		FIELD(51, 4, 1, srq),
		FIXED(52, 0, 32, 0xffffffff), /* both LIDs */
		FIELD(88, 0, 20, flow_label), FIELD(92, 0, 8, traffic_class),
		FIXED(93, 0, 8, 64), /* hop limit */
		FIELD(95, 0, 5, ack_timeout) } },
	[MESSAGE_MRA] = { 0, 0, false, {
		IDS, FIELD(8, 0, 2, answers), FIXED(9, 0, 5, RESPONSE_TIMEOUT + 3) } },
	[MESSAGE_REJ] = { 84, 148, false, {
		IDS, FIELD(8, 0, 2, answers), FIELD(10, 0, 16, status) } },
	[MESSAGE_REP] = { 36, 196, false, {
		IDS, FIELD(12, 0, 24, qpn), FIELD(20, 0, 24, psn),
		FIELD(24, 0, 8, responder_resources), FIELD(25, 0, 8, initiator_depth),
		FIXED(26, 0, 5, 15), /* target ACK delay */
		FIELD(26, 7, 1, flow_control), FIELD(27, 0, 3, rnr_retry_count), FIELD(27, 3, 1, srq),
		FIELD(28, 0, 64, guid) } },
	[MESSAGE_RTU] = { 0, 0, false, { IDS } },
	[MESSAGE_DREQ] = { 0, 0, false, { IDS, FIELD(8, 0, 24, qpn) } },
	[MESSAGE_DREP] = { 0, 0, false, { IDS } },
	[MESSAGE_SIDR_REQ] = { 16, 180, true, {
		FIELD(0, 0, 32, sender_id), FIXED(4, 0, 16, 0xffff), FIELD(8, 0, 64, service_id) } },
	[MESSAGE_SIDR_REP] = { 96, 136, false, {
		FIELD(0, 0, 32, receiver_id), FIELD(4, 0, 8, status), FIELD(8, 0, 24, qpn),
		FIELD(12, 0, 64, service_id), FIELD(20, 0, 32, qkey) } },
};
/* clang-format on */

unsigned int message_private_room(enum message_type type)
{
	return layouts[type].private_room;
}

static unsigned int shift_of(const struct field *field)
{
	return 64 - field->bit - field->bits;
}

static uint64_t mask_of(const struct field *field)
{
	return UINT64_MAX >> (64 - field->bits);
}

/* IPv4 addresses have twelve zeros in front here, unlike in a GID. */
static void encode_ip_header(const struct message *message, uint8_t *header)
{
	size_t size = ip_size(&message->destination);

	header[1] = ip_is_v4(&message->destination) ? 0x40 : 0x60;
	store_be16(header + 2, message->source.port);
	memcpy(header + 20 - size, ip_bytes(&message->source.ip), size);
	memcpy(header + 36 - size, ip_bytes(&message->destination), size);
}

void message_encode(const struct message *message, uint8_t mad[MAD_BYTES])
{
	const struct layout *layout = &layouts[message->type];
	uint8_t *body = mad + MAD_HEADER_BYTES, *private_data = body + layout->private_offset;

	memset(mad, 0, MAD_BYTES);
	store_be32(mad, MAD_PREAMBLE);
	store_be64(mad + 8, message->transaction);
	store_be16(mad + 16, message->type);
	for (const struct field *field = layout->fields; field->bits; field++) {
		const void *member = (const char *)message + field->member;
		uint64_t value = !field->member	     ? field->constant
				 : field->bits == 64 ? *(const uint64_t *)member
						     : *(const uint32_t *)member;

		store_be64(body + field->offset,
			   load_be64(body + field->offset) | (value & mask_of(field))
								     << shift_of(field));
	}
	if (message->type == MESSAGE_REQ) {
		memcpy(body + REQ_GIDS, &message->source.ip, sizeof(struct in6_addr));
		memcpy(body + REQ_GIDS + sizeof(struct in6_addr), &message->destination,
		       sizeof(struct in6_addr));
	}
	if (layout->addressed) {
		encode_ip_header(message, private_data);
		private_data += IP_HEADER_BYTES;
	}
	memcpy(private_data, message->private_data,
	       MIN(message->private_length, layout->private_room));
}

bool message_decode(struct message *message, const uint8_t mad[MAD_BYTES])
{
	uint16_t type = load_be16(mad + 16);

	if (load_be32(mad) != MAD_PREAMBLE || type < MESSAGE_REQ || type > MESSAGE_SIDR_REP)
		return false;

	const struct layout *layout = &layouts[type];
	const uint8_t *body = mad + MAD_HEADER_BYTES, *private_data = body + layout->private_offset;

	*message = (struct message){ .type = type,
				     .transaction = load_be64(mad + 8),
				     .private_length = layout->private_room };
	for (const struct field *field = layout->fields; field->bits; field++) {
		uint64_t value =
			load_be64(body + field->offset) >> shift_of(field) & mask_of(field);
		void *member = (char *)message + field->member;

		if (field->member && field->bits == 64)
			*(uint64_t *)member = value;
		else if (field->member)
			*(uint32_t *)member = value;
	}
	/* The addresses that count are the packet's own, so those in the message are not read. */
	if (layout->addressed) {
		message->source.port = load_be16(private_data + 2);
		private_data += IP_HEADER_BYTES;
	}
	memcpy(message->private_data, private_data, layout->private_room);
	return true;
}
