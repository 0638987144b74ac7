/*
 * The daemon's mappings of an application's mirror. Each covers whole units of its address space
 * and serves every region in them, so a process needs only a few.
 */
#pragma once

#include "rdma/verbs/service/application.h"

struct view {
	uint64_t start, length;
	uint8_t *bytes;
	/* Counted by the owner, during errands. */
	uint32_t regions;
	LIST_ENTRY(view) link;
};

/* A view that holds the range, which lies within the mirror. NULL at the user's limit. */
struct view *view_covering(struct application *app, uint64_t start, uint64_t length);
/* Unmaps the views that no region uses. Slow if they have many pages, so meant for a worker. */
void views_unmap_unused(struct application *app);
/* Whether so many are unused that it is time for that. */
bool views_are_cluttered(const struct application *app);
