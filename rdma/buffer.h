/* The memory that a work request or a memory region stands for. Always borrowed. */
#pragma once

#include <pthread.h>

#include <infiniband/verbs.h>

#include "dataplane/slab.h"

/* Memory that is not mapped here as one range. Its calls may block, and return false on a fault. */
struct foreign_memory {
	bool (*read)(struct foreign_memory *memory, uint64_t offset, void *to, uint32_t length);
	bool (*write)(struct foreign_memory *memory, uint64_t offset, const void *from,
		      uint32_t length);
	/* Held around an atomic's read and write. Whatever maps the same memory shares it. */
	pthread_mutex_t *atomic_lock;
};

enum buffer_kind {
	BUFFER_BYTES,
	/* Slab pages, sent without a copy. `offset` counts from the start of the first one. */
	BUFFER_PAGES,
	BUFFER_FOREIGN,
	/* `count` buffers of the kinds above, end to end. */
	BUFFER_LIST,
	/* `count` ranges of registered memory, whose keys are checked at every use. */
	BUFFER_KEYED,
	/* The same, from an SRQ in another domain than the QP's. */
	BUFFER_SRQ_KEYED,
};

struct buffer {
	uint16_t kind;
	uint16_t count;
	uint32_t length;
	/* Where the buffer starts within the memory below. */
	uint64_t offset;
	union {
		uint8_t *bytes;
		struct page *const *pages;
		struct foreign_memory *foreign;
		const struct buffer *list;
		const struct ibv_sge *ranges;
	};
};

static inline struct buffer buffer_of_bytes(void *bytes, uint32_t length)
{
	return (struct buffer){ .kind = BUFFER_BYTES, .length = length, .bytes = bytes };
}

static inline struct buffer buffer_of_pages(struct page *const *pages, uint64_t offset,
					    uint32_t length)
{
	return (struct buffer){
		.kind = BUFFER_PAGES, .length = length, .offset = offset, .pages = pages
	};
}

/* The range must lie within `whole`. Field by field, since wide loads of fresh stores stall. */
static inline struct buffer buffer_slice(struct buffer whole, uint64_t offset, uint32_t length)
{
	return (struct buffer){
		whole.kind, whole.count, length, whole.offset + offset, { whole.bytes }
	};
}
