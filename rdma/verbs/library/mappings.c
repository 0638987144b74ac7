#include "rdma/verbs/library/mappings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* PROCMAP_QUERY of <linux/fs.h>, which older headers lack. */
struct map_query {
	uint64_t size, flags, address;
	uint64_t start, end, properties, page_size, offset, inode;
	uint32_t device_major, device_minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)

enum {
	/* The lowest three properties are those of PROT_READ, PROT_WRITE and PROT_EXEC. */
	QUERY_PROTECTION = 0x07,
	QUERY_SHARED = 0x08,
	QUERY_AT_OR_AFTER = 0x10,
	KIB = 1024,
};

bool mappings_open(struct mappings *mappings, struct span span)
{
	mappings->fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
	mappings->rest = span;
	mappings->as_text = false;
	mappings->line_start = mappings->text_end = 0;
	return mappings->fd >= 0;
}

void mappings_close(struct mappings *mappings)
{
	close(mappings->fd);
}

static bool query(struct mappings *mappings, struct mapping *mapping)
{
	struct map_query found = {
		.size = sizeof(found),
		.flags = QUERY_AT_OR_AFTER,
		.address = mappings->rest.start,
		.name = (uintptr_t)mappings->text,
		.name_size = sizeof(mappings->text),
	};

	mappings->text[0] = '\0';
	if (ioctl(mappings->fd, MAP_QUERY, &found) < 0) {
		mappings->as_text = errno != ENOENT;
		return false;
	}
	*mapping = (struct mapping){
		.span = { found.start, found.end },
		.offset = found.offset,
		.device = makedev(found.device_major, found.device_minor),
		.inode = found.inode,
		.protection = (int)(found.properties & QUERY_PROTECTION),
		.shared = found.properties & QUERY_SHARED,
		.name = mappings->text,
	};
	return true;
}

static char *next_line(struct mappings *mappings)
{
	for (;;) {
		char *line = mappings->text + mappings->line_start;
		size_t length = mappings->text_end - mappings->line_start;
		char *end = memchr(line, '\n', length);

		if (end) {
			*end = '\0';
			mappings->line_start += end + 1 - line;
			return line;
		}
		memmove(mappings->text, line, length);

		ssize_t got = read(mappings->fd, mappings->text + length,
				   sizeof(mappings->text) - length);

		if (got <= 0)
			return NULL;
		mappings->line_start = 0;
		mappings->text_end = length + got;
	}
}

/* A line is "START-END rwxp OFFSET MAJOR:MINOR INODE NAME". */
static bool parse_next(struct mappings *mappings, struct mapping *mapping)
{
	char *at;

	do {
		at = next_line(mappings);
		if (!at)
			return false;
		mapping->span.start = strtoull(at, &at, 16);
		mapping->span.end = strtoull(at + 1, &at, 16);
	} while (mapping->span.end <= mappings->rest.start);
	mapping->protection = (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) |
			      (at[3] == 'x' ? PROT_EXEC : 0);
	mapping->shared = at[4] == 's';
	mapping->offset = strtoull(at + strlen(" rwxp"), &at, 16);

	unsigned int major_number = strtoul(at, &at, 16);

	mapping->device = makedev(major_number, strtoul(at + 1, &at, 16));
	mapping->inode = strtoull(at, &at, 10);
	mapping->name = at + strspn(at, " ");
	return true;
}

bool mappings_next(struct mappings *mappings, struct mapping *mapping)
{
	if (mappings->rest.start >= mappings->rest.end)
		return false;
	if ((mappings->as_text || !query(mappings, mapping)) &&
	    (!mappings->as_text || !parse_next(mappings, mapping)))
		return false;
	if (!spans_overlap(mapping->span, mappings->rest))
		return false;

	struct span inside = span_intersection(mapping->span, mappings->rest);

	mapping->offset += inside.start - mapping->span.start;
	mapping->span = inside;
	mappings->rest.start = inside.end;
	return true;
}

static bool maps_io_ring(void)
{
	struct mappings mappings;
	struct mapping mapping;
	bool found = false;

	if (!mappings_open(&mappings, (struct span){ 0, UINTPTR_MAX }))
		return true;
	while (!found && mappings_next(&mappings, &mapping))
		found = strstr(mapping.name, "[aio]") || strstr(mapping.name, "[io_uring]");
	mappings_close(&mappings);
	return found;
}

/* -1 if it is missing. */
static int64_t status_field(const char *status, const char *label)
{
	const char *at = strstr(status, label);

	return at ? strtoll(at + strlen(label), NULL, 10) : -1;
}

struct company company_look(int64_t own_bytes)
{
	static int64_t shared_when_searched = -1;
	static bool has_io_ring;
	char status[PATH_MAX];
	int fd = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? 0 : read(fd, status, sizeof(status) - 1);

	if (fd >= 0)
		close(fd);
	status[MAX(length, 0)] = '\0';

	/*
	 * A ring is a shared mapping. Search all mappings for one only when their total has
	 * changed.
	 */
	int64_t shared = status_field(status, "\nVmSize:") - status_field(status, "\nVmData:") -
			 status_field(status, "\nVmStk:") - own_bytes / KIB;

	if (shared != shared_when_searched)
		has_io_ring = maps_io_ring();
	shared_when_searched = shared;
	return (struct company){
		.threads = status_field(status, "\nThreads:") != 1,
		.kernel = has_io_ring || status_field(status, "\nVmPin:") != 0 ||
			  status_field(status, "\nVmLck:") != 0,
	};
}
