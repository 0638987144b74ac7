/*
 * Shares a slow disk between clients. The more of the recent writes were a client's, the fewer
 * dirty pages it takes to make it wait, so the others find room and each gets about as many bytes
 * through. Reads and syncs queue behind write-back, which so must know when it is in their way.
 */
#pragma once

#include <netinet/in.h>

#include "dataplane/base.h"

void shares_reset(size_t cache_pages);
/* Clients that hash alike have one share between them. */
unsigned int share_of(const struct in6_addr *client);
/* Any core. Whether a writer may go on at this many dirty pages. */
bool share_allows(unsigned int share, size_t dirty_pages);
void share_charge(unsigned int share, unsigned int pages);

/* Any core: a call of this share's is about to wait for the disk. */
void share_note_caller(unsigned int share);
/* Any thread: whether another share has had such a call lately. */
bool share_has_rival(unsigned int share);
/* A call counts until the second of these. */
void shares_age_callers(void);
