#include "nfs-offload/rpc/spans.h"

#include <string.h>

/* Takes the first contiguous bytes off a buffer that is not empty. */
static inline struct iovec take_span(struct buffer *buffer)
{
	struct buffer part = *buffer;
	struct iovec span;

	if (part.kind == BUFFER_LIST) {
		const struct buffer *member = part.list;
		uint64_t offset = part.offset;

		for (; offset >= member->length; member++)
			offset -= member->length;
		part = buffer_slice(*member, offset,
				    (uint32_t)MIN(member->length - offset, part.length));
	}
	if (part.kind == BUFFER_BYTES) {
		span = (struct iovec){ part.bytes + part.offset, part.length };
	} else {
		size_t within = part.offset % PAGE_BYTES;

		span = (struct iovec){ part.pages[part.offset / PAGE_BYTES]->bytes + within,
				       MIN(PAGE_BYTES - within, part.length) };
	}
	*buffer = buffer_after(*buffer, (uint32_t)span.iov_len);
	return span;
}

unsigned int buffer_vectors(struct buffer buffer, struct iovec *vectors, unsigned int limit)
{
	const uint8_t *end = NULL;
	unsigned int used = 0;

	while (buffer.length) {
		struct iovec span = take_span(&buffer);

		if (used && span.iov_base == end)
			vectors[used - 1].iov_len += span.iov_len;
		else if (used < limit)
			vectors[used++] = span;
		else
			break;
		end = (const uint8_t *)span.iov_base + span.iov_len;
	}
	return used;
}

void buffer_fill(struct buffer buffer, const uint8_t *from)
{
	while (buffer.length) {
		struct iovec span = take_span(&buffer);

		memcpy(span.iov_base, from, span.iov_len);
		from += span.iov_len;
	}
}

void buffer_copy_out(struct buffer buffer, uint8_t *to)
{
	while (buffer.length) {
		struct iovec span = take_span(&buffer);

		to = mempcpy(to, span.iov_base, span.iov_len);
	}
}
