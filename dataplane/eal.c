#include "dataplane/eal.h"

#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <linux/mman.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <rte_malloc.h>
#include <rte_memory.h>

#include "dataplane/log.h"

static FILE *log_stream;
static bool verbose, started, unshared;
static char first_complaint[256], last_complaint[256];
static int hooked_type = -1;
static void (*log_hook)(void);

/* stdio's lock on the stream orders the callers. */
static ssize_t take_log_line(void *cookie __rte_unused, const char *line, size_t length)
{
	int shown = (int)length - (length > 0 && line[length - 1] == '\n');

	if (log_hook && rte_log_cur_msg_logtype() == hooked_type)
		log_hook();
	/* A critical line is DPDK's last word before it ends the process. */
	if (verbose || rte_log_cur_msg_loglevel() == (int)RTE_LOG_CRIT)
		dprintf(STDERR_FILENO, "%.*s\n", shown, line);
	if (rte_log_cur_msg_loglevel() > (int)RTE_LOG_ERR)
		return (ssize_t)length;
	snprintf(last_complaint, sizeof(last_complaint), "%.*s", shown, line);
	if (!first_complaint[0])
		memcpy(first_complaint, last_complaint, sizeof(first_complaint));
	return (ssize_t)length;
}

const char *eal_first_complaint(void)
{
	return first_complaint;
}

const char *eal_last_complaint(void)
{
	return last_complaint;
}

void eal_on_log(const char *type, void (*hook)(void))
{
	hooked_type = rte_log_register(type);
	log_hook = hook;
	rte_log_set_level(hooked_type, RTE_LOG_DEBUG);
	rte_log_set_global_level(RTE_LOG_DEBUG);
}

static const char *remedy_for(const char *complaint)
{
	if (strcasestr(complaint, "huge"))
		return "reserve hugepages (dpdk-hugepages.py --reserve 1G --mount), or pass "
		       "--no-huge -m 1024";
	if (strcasestr(complaint, "lcore"))
		return "give -l only CPUs that this machine has";
	if (strcasestr(complaint, "lock"))
		return "stop the other DPDK process, or pass --in-memory or another --file-prefix";
	if (strcasestr(complaint, "memory") || strcasestr(complaint, "alloc"))
		return "give it more memory (hugepages, or -m with --no-huge)";
	return "check the EAL arguments, which come before '--'; --log-level=info shows more";
}

/* On a bad argument the EAL prints pages of usage. This catches the line that matters. */
static int init_with_output_caught(int count, char **arguments)
{
	FILE *real_out = stdout, *real_error = stderr;
	char *caught = NULL;
	size_t size;
	FILE *catcher = verbose ? NULL : open_memstream(&caught, &size);

	if (!catcher)
		return rte_eal_init(count, arguments);
	stdout = stderr = catcher;

	int result = rte_eal_init(count, arguments);

	stdout = real_out;
	stderr = real_error;
	fclose(catcher);

	const char *first_line = caught + strspn(caught, "\n");
	int length = (int)strcspn(first_line, "\n");

	/* Only getopt's complaint bypasses the log. */
	if (result < 0 && memmem(first_line, length, "option", strlen("option")) &&
	    !memmem(first_line, length, "Usage:", strlen("Usage:")))
		snprintf(first_complaint, sizeof(first_complaint), "%.*s", length, first_line);
	free(caught);
	return result;
}

int eal_start(int count, char **arguments)
{
	for (int i = 1; i < count; i++)
		verbose |= strncmp(arguments[i], "--log-level", strlen("--log-level")) == 0;
	log_stream = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = take_log_line });
	rte_openlog_stream(log_stream);

	int used = init_with_output_caught(count, arguments);

	if (used < 0) {
		const char *cause = first_complaint[0] ? first_complaint : rte_strerror(rte_errno);

		return error_set("DPDK cannot start (%s): %s", cause, remedy_for(cause));
	}
	started = true;
	if (used + 1 < count)
		return error_set("'%s' is not an EAL argument: our own options come after '--'",
				 arguments[used + 1]);
	return 0;
}

void eal_stop(void)
{
	if (started)
		rte_eal_cleanup();
	started = false;
}

/* The address space that the EAL set aside for pages of one size on one node. */
struct page_room {
	int numa_node;
	size_t page_bytes, bytes;
};

static int add_room(const struct rte_memseg_list *list, void *context)
{
	struct page_room *room = context;

	if (list->socket_id == room->numa_node && list->page_sz == room->page_bytes)
		room->bytes += list->len;
	return 0;
}

/* The EAL has no room for a size that is not mounted, and at most 64 GiB for one that is. */
static size_t usable_hugepage_bytes(int numa_node)
{
	char pattern[128], count[32];
	size_t bytes = 0;
	glob_t found;

	snprintf(pattern, sizeof(pattern),
		 "/sys/devices/system/node/node%d/hugepages/hugepages-*/free_hugepages", numa_node);
	if (glob(pattern, 0, NULL, &found) != 0)
		return 0;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		size_t page_kib = strtoul(strrchr(found.gl_pathv[i], '-') + 1, NULL, 10);
		struct page_room room = { .numa_node = numa_node, .page_bytes = page_kib * KIB };
		FILE *file = fopen(found.gl_pathv[i], "re");

		rte_memseg_list_walk(add_room, &room);
		if (file && fgets(count, sizeof(count), file))
			bytes += MIN(strtoul(count, NULL, 10) * room.page_bytes, room.bytes);
		if (file)
			fclose(file);
	}
	globfree(&found);
	return bytes;
}

size_t eal_memory_available(int numa_node)
{
	size_t bytes = 0;

	for (unsigned int i = 0; i < rte_socket_count(); i++) {
		int node = rte_socket_id_by_idx(i);
		struct rte_malloc_socket_stats heap;

		if ((numa_node >= 0 && node != numa_node) ||
		    rte_malloc_get_socket_stats(node, &heap) < 0)
			continue;
		bytes += heap.heap_freesz_bytes;
		if (rte_eal_has_hugepages())
			bytes += usable_hugepage_bytes(node) / 2;
	}
	return bytes;
}

void eal_memory_is_unshared(void)
{
	unshared = true;
}

void eal_memory_settle(void *start, size_t bytes)
{
	if (rte_eal_has_hugepages())
		return;
	madvise(RTE_PTR_ALIGN_FLOOR(start, RTE_PGSIZE_4K), bytes, MADV_POPULATE_WRITE);
	madvise(RTE_PTR_ALIGN_FLOOR(start, RTE_PGSIZE_4K), bytes, MADV_COLLAPSE);
}

void eal_memory_settle_pages(void *start, size_t bytes)
{
	/* The EAL's own is shared memory, which gets no transparent huge pages by default. */
	if (unshared && !rte_eal_has_hugepages() &&
	    mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
		 0) == start)
		madvise(start, bytes, MADV_HUGEPAGE);
	eal_memory_settle(start, bytes);
}
