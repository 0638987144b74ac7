/*
 * Warms the CPU's cache for a file's pages. Reaching one takes dependent trips to memory: for its
 * slot in the index, its descriptor, and its bytes. Every call needs the index's lock.
 */
#pragma once

#include "nfs-offload/cache/file.h"

void warm_slot(const struct file_cache *file, uint64_t number);
void warm_descriptor(const struct file_cache *file, uint64_t number);
/* Starts the first trip for this write, and the next one for each of the two before it. */
void warm_for_write(struct file_cache *file, uint64_t offset, uint32_t length);
