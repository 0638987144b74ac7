#include "rdma/verbs/library/mirror.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

#include "rdma/verbs/shared_file.h"

enum {
	READ_WRITE = PROT_READ | PROT_WRITE,
	ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS,
	/* Pages move this many bytes at a time, which bounds the extra memory. */
	PIECE_BYTES = 4 << 20,
	/* How far from a known address this thread's own data may reach. */
	THREAD_MARGIN = 64 << 10,
	/* In the size field of a glibc chunk. */
	CHUNK_IS_MMAPPED = 2,
};

/* In the page before the copy. */
struct snapshot {
	struct snapshot *next;
	struct span span;
	int protection;
};

static int mirror_fd = -1;
static struct stat mirror_file;
/* Everything that has been adopted lies between these. */
static atomic_uintptr_t lowest = UINTPTR_MAX, highest;
static int64_t shared_bytes;
static struct snapshot *snapshots;

void mirror_open(int fd)
{
	if (mirror_fd >= 0)
		close(mirror_fd);
	mirror_fd = fd;
	if (fd < 0 || fstat(fd, &mirror_file) < 0)
		mirror_file.st_ino = UINT64_MAX;
	lowest = UINTPTR_MAX;
	highest = 0;
}

bool mirror_may_hold(struct span span)
{
	return spans_overlap(span, (struct span){ lowest, highest });
}

struct company mirror_company(void)
{
	return company_look(shared_bytes);
}

bool thread_lives_on(struct span pages)
{
	uintptr_t frame = (uintptr_t)__builtin_frame_address(0), self = (uintptr_t)pthread_self();
	uintptr_t error = (uintptr_t)&errno;

	return spans_overlap(pages,
			     (struct span){ frame - THREAD_MARGIN, frame + THREAD_MARGIN }) ||
	       spans_overlap(pages, (struct span){ error, self + getpagesize() });
}

static bool is_of_mirror(const struct mapping *mapping)
{
	return mapping->inode == mirror_file.st_ino && mapping->device == mirror_file.st_dev;
}

static bool is_adopted(const struct mapping *mapping)
{
	return is_of_mirror(mapping) && mapping->shared && mapping->offset == mapping->span.start &&
	       mapping->protection == READ_WRITE;
}

static bool is_ordinary(const struct mapping *mapping)
{
	bool anonymous = mapping->inode == 0 &&
			 (mapping->name[0] == '\0' || strcmp(mapping->name, "[heap]") == 0 ||
			  strncmp(mapping->name, "[anon:", strlen("[anon:")) == 0);

	return (anonymous || is_of_mirror(mapping)) && !mapping->shared &&
	       mapping->protection == READ_WRITE;
}

/* Whether `pages` has no hole and `accept` takes each mapping in it. Stops at the first refusal. */
static bool every_mapping(struct span pages, bool (*accept)(const struct mapping *))
{
	struct mappings mappings;
	struct mapping mapping;

	if (!mappings_open(&mappings, pages))
		return false;
	while (mappings_next(&mappings, &mapping) && mapping.span.start == pages.start &&
	       accept(&mapping))
		pages.start = mapping.span.end;
	mappings_close(&mappings);
	return pages.start == pages.end;
}

/* Calls `visit` for each mapping of the mirror. Returns how many there were, or -1 on a failure. */
static int visit_mirror(struct span pages, bool (*visit)(const struct mapping *))
{
	struct mappings mappings;
	struct mapping mapping;
	bool failed = false;
	int visited = 0;

	if (!mappings_open(&mappings, pages))
		return -1;
	while (mappings_next(&mappings, &mapping)) {
		if (is_of_mirror(&mapping)) {
			failed |= !visit(&mapping);
			visited++;
		}
	}
	mappings_close(&mappings);
	return failed ? -1 : visited;
}

/* Not memcpy: under a sanitizer, that would object to the gaps between a program's blocks. */
static void copy_pages(void *to, const void *from, size_t bytes)
{
	typedef uint64_t __attribute__((vector_size(64), may_alias)) line;
	const volatile line *source = from;
	line *target = to;

	for (size_t i = 0; i < bytes / sizeof(line); i++)
		target[i] = source[i];
}

static void free_in_mirror(uint64_t offset, size_t bytes)
{
	fallocate(mirror_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
		  (off_t)bytes);
}

/*
 * realloc grows a large block with an mremap that we cannot intercept, which would extend it over
 * its neighbours' places in the mirror. It copies instead if the block is more than one mapping,
 * so the page with the block's header gets a harmless difference.
 */
static void split_malloc_block(size_t *first_page)
{
	if (first_page[0] == 0 && first_page[1] % getpagesize() == CHUNK_IS_MMAPPED)
		system_madvise(first_page, getpagesize(), MADV_RANDOM);
}

static bool adopt_piece(uintptr_t start, size_t bytes)
{
	void *address = (void *)start;
	void *copy = system_mmap(NULL, bytes, READ_WRITE, MAP_SHARED, mirror_fd, (off_t)start);

	if (copy == MAP_FAILED)
		return false;
	if (system_madvise(copy, bytes, MADV_DONTFORK) == 0 &&
	    system_madvise(copy, bytes, MADV_POPULATE_WRITE) == 0) {
		copy_pages(copy, address, bytes);
		if (system_mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, address) ==
		    address) {
			shared_bytes += (int64_t)bytes;
			split_malloc_block(address);
			return true;
		}
	}
	system_munmap(copy, bytes);
	return false;
}

static bool adopt(const struct mapping *mapping)
{
	struct span span = mapping->span;

	if (is_adopted(mapping))
		return true;
	lowest = MIN(lowest, span.start);
	highest = MAX(highest, span.end);
	for (uintptr_t at = span.start; at < span.end; at += PIECE_BYTES)
		if (!adopt_piece(at, MIN(span.end - at, PIECE_BYTES)))
			return false;
	if (span_bytes(span) >= HUGE_PAGE_BYTES)
		system_madvise((void *)span.start, span_bytes(span), MADV_COLLAPSE);
	return true;
}

static bool can_be_adopted(const struct mapping *mapping)
{
	return is_adopted(mapping) || is_ordinary(mapping);
}

bool mirror_holds(struct span pages)
{
	return every_mapping(pages, is_adopted);
}

bool mirror_adopt(struct span pages)
{
	return !thread_lives_on(pages) && every_mapping(pages, can_be_adopted) &&
	       every_mapping(pages, adopt);
}

static bool restore_protection(const struct mapping *mapping)
{
	if (mapping->shared)
		shared_bytes -= (int64_t)span_bytes(mapping->span);
	return mprotect((void *)mapping->span.start, span_bytes(mapping->span),
			mapping->protection) == 0;
}

/* One call swaps the mapping, and the kernel makes the copies, so no thread sees a gap. */
static bool make_private(const struct mapping *mapping)
{
	void *address = (void *)mapping->span.start;
	size_t bytes = span_bytes(mapping->span);

	return !mapping->shared || (system_mmap(address, bytes, READ_WRITE, MAP_PRIVATE | MAP_FIXED,
						mirror_fd, (off_t)mapping->offset) == address &&
				    system_madvise(address, bytes, MADV_POPULATE_WRITE) == 0 &&
				    restore_protection(mapping));
}

/* Mapped afresh and then filled, since only that joins up with the memory around it again. */
static bool make_anonymous(const struct mapping *mapping)
{
	struct span span = mapping->span;
	size_t room = MIN(span_bytes(span), PIECE_BYTES);

	if (thread_lives_on(span))
		return make_private(mapping);

	void *kept = system_mmap(NULL, room, READ_WRITE, ANONYMOUS | MAP_POPULATE, -1, 0);

	if (kept == MAP_FAILED)
		return false;

	bool done = mprotect((void *)span.start, span_bytes(span), READ_WRITE) == 0;

	for (uintptr_t at = span.start; done && at < span.end; at += room) {
		size_t bytes = MIN(span.end - at, room);

		copy_pages(kept, (void *)at, bytes);
		done = system_mmap((void *)at, bytes, READ_WRITE,
				   ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0) != MAP_FAILED;
		if (done)
			copy_pages((void *)at, kept, bytes);
		if (done && mapping->shared)
			free_in_mirror(mapping->offset + (at - span.start), bytes);
	}
	system_munmap(kept, room);
	return restore_protection(mapping) && done;
}

void mirror_return(struct span pages, bool exclusive)
{
	if (!mirror_may_hold(pages))
		return;
	pages = span_intersection(pages, (struct span){ lowest, highest });
	if (visit_mirror(pages, exclusive ? make_anonymous : make_private) >= 0)
		free_in_mirror(pages.start, span_bytes(pages));
}

static bool discard(const struct mapping *mapping)
{
	if (mapping->shared) {
		free_in_mirror(mapping->offset, span_bytes(mapping->span));
		return true;
	}
	return system_mmap((void *)mapping->span.start, span_bytes(mapping->span),
			   mapping->protection, ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

bool mirror_discard(struct span pages)
{
	return visit_mirror(pages, discard) != 0;
}

static bool take_snapshot(const struct mapping *mapping)
{
	size_t bytes = span_bytes(mapping->span), page = getpagesize();

	if (!mapping->shared)
		return true;

	struct snapshot *snapshot = system_mmap(NULL, page + bytes, READ_WRITE, ANONYMOUS, -1, 0);

	if (snapshot == MAP_FAILED)
		return false;
	*snapshot = (struct snapshot){ snapshots, mapping->span, mapping->protection };
	snapshots = snapshot;
	for (size_t done = 0; done < bytes; done += PIECE_BYTES)
		if (pread(mirror_fd, (char *)snapshot + page + done, MIN(bytes - done, PIECE_BYTES),
			  (off_t)(mapping->offset + done)) < 0)
			return false;
	return true;
}

void mirror_before_fork(void)
{
	if (highest > 0)
		visit_mirror((struct span){ lowest, highest }, take_snapshot);
}

static void put_in_place(const struct snapshot *snapshot)
{
	void *address = (void *)snapshot->span.start;
	size_t bytes = span_bytes(snapshot->span);

	if (system_mmap(address, bytes, READ_WRITE, ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0) ==
	    address) {
		copy_pages(address, (const char *)snapshot + getpagesize(), bytes);
		mprotect(address, bytes, snapshot->protection);
	}
}

void mirror_after_fork(bool in_child)
{
	while (snapshots) {
		struct snapshot *snapshot = snapshots;

		snapshots = snapshot->next;
		if (in_child)
			put_in_place(snapshot);
		system_munmap(snapshot, getpagesize() + span_bytes(snapshot->span));
	}
	if (in_child && highest > 0)
		visit_mirror((struct span){ lowest, highest }, make_anonymous);
	if (in_child)
		mirror_open(-1);
}
