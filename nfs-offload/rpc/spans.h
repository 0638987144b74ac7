/* Access to a `struct buffer` of bytes or pages, or to a list of those. */
#pragma once

#include <sys/uio.h>

#include "rdma/buffer.h"

/* Fills at most `limit` vectors with `buffer`, or as much as they hold. Returns how many. */
unsigned int buffer_vectors(struct buffer buffer, struct iovec *vectors, unsigned int limit);
void buffer_fill(struct buffer buffer, const uint8_t *from);
void buffer_copy_out(struct buffer buffer, uint8_t *to);

/* What is left of `buffer` after its first `length` bytes. */
static inline struct buffer buffer_after(struct buffer buffer, uint32_t length)
{
	return buffer_slice(buffer, length, buffer.length - length);
}
