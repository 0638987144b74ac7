/*
 * Tells other programs' changes to a cached file from our own, which its times cannot do while we
 * are writing it back, nor within one tick of a coarse clock.
 */
#pragma once

#include "nfs-offload/fs/inode.h"

void watch_start(void);
void watch_stop(void);

/*
 * Sets `inode->watched` if the kernel agrees. A folder's entries are watched with it. Blocks; needs
 * a reference and its `read_fd`.
 */
void watch_add(struct inode *inode, int read_fd);
/* With the inode's lock, as it closes. */
void watch_remove(struct inode *inode);

/* Acts on every change that was complete before this call. Needs no lock to be held. */
void watch_catch_up(void);
/* How many changes by other programs it has acted on, to whatever file. */
uint64_t watch_event_count(void);
