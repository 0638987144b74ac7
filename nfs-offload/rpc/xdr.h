/*
 * XDR (RFC 4506) cursors with a sticky error. Decode or encode everything, then check `failed`
 * once. A loop over a count that the peer sent must also stop on it.
 */
#pragma once

#include "dataplane/base.h"
#include "dataplane/bytes.h"

enum { XDR_UNIT = 4 };

static inline size_t xdr_padded(size_t length)
{
	return (length + XDR_UNIT - 1) & ~(size_t)(XDR_UNIT - 1);
}

/* Borrowed from the message, and not terminated. */
struct xdr_bytes {
	const uint8_t *bytes;
	uint32_t length;
};

/* A copy of the struct is a second cursor. After a failure every item decodes as zeros. */
struct xdr_in {
	const uint8_t *next, *end;
	bool failed;
};

static inline struct xdr_in xdr_in_of(const void *bytes, size_t length)
{
	return (struct xdr_in){ .next = bytes, .end = (const uint8_t *)bytes + length };
}

static inline size_t xdr_left(const struct xdr_in *in)
{
	return (size_t)(in->end - in->next);
}

/* For a decoder that meets a value outside its type. */
static inline void xdr_fail(struct xdr_in *in)
{
	in->next = in->end;
	in->failed = true;
}

/* Borrows `length` bytes and skips their padding. NULL on failure. */
static inline const uint8_t *xdr_take(struct xdr_in *in, uint32_t length)
{
	const uint8_t *start = in->next;

	if (unlikely(xdr_padded(length) > xdr_left(in))) {
		xdr_fail(in);
		return NULL;
	}
	in->next += xdr_padded(length);
	return start;
}

static inline uint32_t xdr_u32(struct xdr_in *in)
{
	const uint8_t *bytes = xdr_take(in, sizeof(uint32_t));

	return likely(bytes) ? load_be32(bytes) : 0;
}

static inline uint64_t xdr_u64(struct xdr_in *in)
{
	const uint8_t *bytes = xdr_take(in, sizeof(uint64_t));

	return likely(bytes) ? load_be64(bytes) : 0;
}

/* An enum or a count: fails above `limit`. */
static inline uint32_t xdr_up_to(struct xdr_in *in, uint32_t limit)
{
	uint32_t value = xdr_u32(in);

	if (likely(value <= limit))
		return value;
	xdr_fail(in);
	return 0;
}

static inline bool xdr_bool(struct xdr_in *in)
{
	return xdr_up_to(in, 1);
}

/* A fixed-length opaque, copied out. */
static inline void xdr_fixed(struct xdr_in *in, void *to, uint32_t length)
{
	const uint8_t *bytes = xdr_take(in, length);

	if (likely(bytes))
		memcpy(to, bytes, length);
	else
		memset(to, 0, length);
}

/* A variable-length opaque or a string. Empty on failure, and never NULL. */
static inline struct xdr_bytes xdr_opaque(struct xdr_in *in, uint32_t limit)
{
	uint32_t length = xdr_up_to(in, limit);
	const uint8_t *bytes = xdr_take(in, length);

	if (unlikely(!bytes))
		return (struct xdr_bytes){ in->end, 0 };
	return (struct xdr_bytes){ bytes, length };
}

/* The bytes may move when it grows, so keep positions and not pointers. */
struct xdr_out {
	uint8_t *start, *next, *end;
	bool failed;
	/* Optional. Makes room for `length` more bytes, or returns false. */
	bool (*grow)(struct xdr_out *out, size_t length);
};

static inline struct xdr_out xdr_out_of(void *bytes, size_t size)
{
	return (struct xdr_out){ .start = bytes, .next = bytes, .end = (uint8_t *)bytes + size };
}

static inline size_t xdr_position(const struct xdr_out *out)
{
	return (size_t)(out->next - out->start);
}

/* Forgets what was encoded after `position`, and any failure. */
static inline void xdr_rewind(struct xdr_out *out, size_t position)
{
	out->next = out->start + position;
	out->failed = false;
}

/*
 * Room for `length` bytes, to be filled before the next item, with their padding zeroed; or NULL.
 */
static inline uint8_t *xdr_reserve(struct xdr_out *out, uint32_t length)
{
	size_t padded = xdr_padded(length);
	uint8_t *start;

	if (unlikely(padded > (size_t)(out->end - out->next)) &&
	    !(out->grow && out->grow(out, padded))) {
		out->failed = true;
		return NULL;
	}
	start = out->next;
	out->next += padded;
	if (padded != length)
		store_be32(start + padded - XDR_UNIT, 0);
	return start;
}

static inline void xdr_put_u32(struct xdr_out *out, uint32_t value)
{
	uint8_t *bytes = xdr_reserve(out, sizeof(value));

	if (likely(bytes))
		store_be32(bytes, value);
}

static inline void xdr_put_u64(struct xdr_out *out, uint64_t value)
{
	uint8_t *bytes = xdr_reserve(out, sizeof(value));

	if (likely(bytes))
		store_be64(bytes, value);
}

static inline void xdr_put_bool(struct xdr_out *out, bool value)
{
	xdr_put_u32(out, value);
}

static inline void xdr_put_fixed(struct xdr_out *out, const void *from, uint32_t length)
{
	uint8_t *bytes = xdr_reserve(out, length);

	if (likely(bytes) && length)
		memcpy(bytes, from, length);
}

static inline void xdr_put_opaque(struct xdr_out *out, const void *from, uint32_t length)
{
	xdr_put_u32(out, length);
	xdr_put_fixed(out, from, length);
}

static inline void xdr_put_string(struct xdr_out *out, const char *text)
{
	xdr_put_opaque(out, text, (uint32_t)strlen(text));
}

/* Encodes a word whose value is known later, and returns its position for `xdr_patch_u32`. */
static inline size_t xdr_put_blank(struct xdr_out *out)
{
	size_t position = xdr_position(out);

	xdr_put_u32(out, 0);
	return position;
}

/* Does nothing if the word never fitted. */
static inline void xdr_patch_u32(struct xdr_out *out, size_t position, uint32_t value)
{
	if (likely(position + sizeof(value) <= xdr_position(out)))
		store_be32(out->start + position, value);
}
