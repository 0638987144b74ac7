/*
 * Moves the program's pages into the mirror, a file that the daemon maps too, and back out,
 * without changing their addresses or contents. The caller holds a lock and has blocked signals.
 */
#pragma once

#include "rdma/verbs/library/mappings.h"

/* Takes `fd` over, or -1 for no mirror. Any earlier mirror is forgotten. */
void mirror_open(int fd);
/* Whether any page of `span` has ever been adopted. Needs no lock. */
bool mirror_may_hold(struct span span);
struct company mirror_company(void);

/* Whether all of `pages` is mapped from its own place in the mirror, for reading and writing. */
bool mirror_holds(struct span pages);
/*
 * Adopts `pages` if they are ordinary private memory. Nobody else may be using them. After a
 * failure, some may have been adopted.
 */
bool mirror_adopt(struct span pages);

/*
 * Gives the program private pages again, and frees their place in the mirror. With `exclusive`,
 * nobody else is using them and they become ordinary memory. Otherwise they become a private
 * mapping of the mirror, which loses no concurrent store.
 */
void mirror_return(struct span pages, bool exclusive);

/* Makes the mirror's part of `pages` read as zeros. Returns whether there was any. */
bool mirror_discard(struct span pages);

/* Whether this thread's stack or thread-local storage may be on these pages. */
bool thread_lives_on(struct span pages);

/* A child inherits no adopted page, and gets a copy that was taken just before the fork. */
void mirror_before_fork(void);
void mirror_after_fork(bool in_child);
