#include "roce/wire/envelope.h"
#include "roce/wire/icrc.h"
#include "roce/wire/packet.h"
#include "tests/fuzz/fuzz.h"

void wire_wrap(struct network_frame *frame, bool ipv6, const uint8_t *packet, size_t length)
{
	const struct path path = { .source = network_address(1, ipv6),
				   .destination = network_address(0, ipv6) };
	struct envelope envelope;

	length = MIN(length, PAYLOAD_MAX + 64);
	envelope_prepare(&envelope, port_at(1), &path, 0);
	envelope_write(&envelope, frame->bytes, &port_at(0)->mac, length + ICRC_BYTES);
	memcpy(frame->bytes + envelope.length, packet, length);
	frame->from = 1;
	frame->length = envelope.length + length + ICRC_BYTES;
}

/* It parses a copy of the exact size, since the sanitizer cannot see the end of a frame buffer. */
void wire_seal(struct network_frame *frame)
{
	uint8_t *copy = memcpy(malloc(frame->length), frame->bytes, frame->length);
	struct packet packet;

	if (packet_parse(copy, frame->length, &packet) == PACKET_ROCE && !packet_verify(&packet)) {
		const uint8_t *trailer = packet.payload + packet.payload_length + packet.pad;

		icrc_store(frame->bytes + (trailer - copy),
			   icrc_start(packet.ip, trailer - packet.ip));
	}
	free(copy);
}
