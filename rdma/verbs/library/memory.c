#include "rdma/verbs/library/memory.h"

#include <signal.h>
#include <stdarg.h>

#include "rdma/verbs/library/mirror.h"
#include "rdma/verbs/system.h"

/* Each edge of adopted memory can cost the program one of its 65,530 mappings. */
enum { ADOPTED_EDGES_MAX = 20000 };

static const struct span everything = { 0, UINTPTR_MAX };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sigset_t program_signals;
static int program_cancel_state;

static struct session *mirror_session;
/* The pages of all regions, and of those that the daemon reaches through the mirror. */
static struct coverage registered, adopted;
static uint64_t era = 1;
/* Encloses all memory that the program wants wiped in a child, which adoption would forget. */
static struct span wiped_on_fork = { UINTPTR_MAX, 0 };

/* A signal handler could store to a page while it is being moved. */
static void enter(void)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	program_cancel_state = lock_take(&lock).cancel_state;
	program_signals = before;
}

static void leave(void)
{
	sigset_t before = program_signals;

	lock_release(&(struct held_lock){ &lock, program_cancel_state });
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static struct span pages_of(uintptr_t address, size_t length)
{
	uintptr_t page = getpagesize();

	return (struct span){ address / page * page, roundup(address + length, page) };
}

static void begin_era(void)
{
	coverage_clear(&adopted);
	era++;
}

/* Pages that the kernel holds must stay where they are. */
static void give_back(struct span pages)
{
	struct company company = mirror_company();

	if (!company.kernel)
		mirror_return(pages, !company.threads && !coverage_touches(&registered, pages));
}

/* Makes every region foreign. Returns false if the daemon cannot. */
static bool leave_mirror(void)
{
	const struct verbs_request request = { .command = COMMAND_LEAVE_MIRROR };

	if (adopted.count > 0 &&
	    (session_give_memory(mirror_session) < 0 ||
	     session_call(mirror_session, &request, NULL) < 0) &&
	    !mirror_session->ended)
		return false;
	begin_era();
	return true;
}

void memory_use_mirror(struct session *session, int fd)
{
	enter();
	begin_era();
	if (mirror_may_hold(everything))
		mirror_return(everything, false);
	mirror_open(fd);
	mirror_session = session;
	leave();
}

static bool adopt_gaps(struct span pages)
{
	struct span rest = pages, gap;

	if (!coverage_next_gap(&adopted, &rest, &gap))
		return true;

	struct company company = mirror_company();

	if (company.threads || company.kernel || spans_overlap(pages, wiped_on_fork))
		return false;
	/* Where a foreign region lies, the daemon is as good as another thread. */
	do
		if (coverage_touches(&registered, gap) || !mirror_adopt(gap))
			return false;
	while (coverage_next_gap(&adopted, &rest, &gap));
	return true;
}

static void give_back_unclaimed(struct span pages)
{
	struct span gap;

	while (coverage_next_gap(&adopted, &pages, &gap))
		if (mirror_may_hold(gap))
			give_back(gap);
}

/* Pages of older regions are checked too: the program may have unmapped them since. */
static bool try_adopting(struct span pages)
{
	if (pages.end > MIRROR_BYTES || adopted.count >= ADOPTED_EDGES_MAX)
		return false;
	if (adopt_gaps(pages) && mirror_holds(pages) && coverage_add(&adopted, pages))
		return true;
	give_back_unclaimed(pages);
	return false;
}

/* /proc/self/mem ignores page protection, so the program's rights are checked here. */
static int prepare_foreign(struct session *session, struct span pages, unsigned int access)
{
	bool writes = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);

	if (system_madvise((void *)pages.start, span_bytes(pages),
			   writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) < 0)
		return -EFAULT;
	return session_give_memory(session);
}

static void drop(const struct claim *claim, bool is_registered)
{
	if (is_registered)
		coverage_remove(&registered, claim->pages);
	if (claim->era == era)
		coverage_remove(&adopted, claim->pages);
	if (claim->era != 0)
		give_back_unclaimed(claim->pages);
}

static int claim_and_register(struct session *session, struct verbs_request *request,
			      struct verbs_reply *reply, struct claim *claim)
{
	struct region_request *region = &request->region;
	int status = 0;

	*claim = (struct claim){ .pages = pages_of(region->address, region->length) };
	if (session == mirror_session && try_adopting(claim->pages))
		claim->era = era;
	else
		status = prepare_foreign(session, claim->pages, region->access);
	region->source = claim->era ? SOURCE_MIRROR : SOURCE_FOREIGN;

	bool is_registered = status == 0 && coverage_add(&registered, claim->pages);

	if (status == 0)
		status = is_registered ? session_call(session, request, reply) : -ENOMEM;
	if (status < 0)
		drop(claim, is_registered);
	return status;
}

int memory_register(struct session *session, struct verbs_request *request,
		    struct verbs_reply *reply, struct claim *claim)
{
	const struct region_request *region = &request->region;

	if (region->address > INTPTR_MAX || region->length > INTPTR_MAX - region->address)
		return -EINVAL;
	if (region->length > session->greeting.registered_bytes_max)
		return -ENOMEM;
	enter();

	int status = claim_and_register(session, request, reply, claim);

	leave();
	return status;
}

void memory_release(const struct claim *claim)
{
	/* The claim may lie on one of the pages that are about to move. */
	const struct claim copy = *claim;

	if (span_bytes(copy.pages) == 0)
		return;
	enter();
	drop(&copy, true);
	leave();
}

static bool runs_on_adopted_stack(void)
{
	return coverage_touches(&adopted, pages_of((uintptr_t)__builtin_frame_address(0), 1));
}

/* A copy is the memory at the moment of the fork only if no other thread can change it. */
void memory_before_fork(void)
{
	enter();
	if (mirror_may_hold(everything) && (!__libc_single_threaded || runs_on_adopted_stack()) &&
	    !mirror_company().kernel && leave_mirror())
		mirror_return(everything, false);
	mirror_before_fork();
}

void memory_after_fork(bool in_child)
{
	mirror_after_fork(in_child);
	if (in_child) {
		begin_era();
		mirror_session = NULL;
	}
	leave();
}

/* For a call that works only on ordinary memory. Its caller is the only user of `pages`. */
static void make_ordinary(struct span pages)
{
	if (!mirror_may_hold(pages))
		return;
	enter();
	if (coverage_touches(&adopted, pages))
		leave_mirror();
	mirror_return(pages, true);
	leave();
}

EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
	va_list arguments;

	va_start(arguments, flags);

	void *new_address = flags & MREMAP_FIXED ? va_arg(arguments, void *) : NULL;

	va_end(arguments);
	make_ordinary(pages_of((uintptr_t)address, length));
	return system_mremap(address, length, new_length, flags, new_address);
}

EXPORT int madvise(void *address, size_t length, int advice)
{
	struct span pages = pages_of((uintptr_t)address, length);
	bool discards =
		advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_DONTNEED_LOCKED;

	if (pages.start != (uintptr_t)address || pages.end <= pages.start)
		return system_madvise(address, length, advice);
	if (discards && mirror_may_hold(pages)) {
		enter();
		if (mirror_discard(pages) && advice == MADV_FREE)
			advice = MADV_DONTNEED;
		leave();
	} else if (advice == MADV_WIPEONFORK) {
		enter();
		wiped_on_fork.start = MIN(wiped_on_fork.start, pages.start);
		wiped_on_fork.end = MAX(wiped_on_fork.end, pages.end);
		leave();
		make_ordinary(pages);
	}
	return system_madvise(address, length, advice);
}
