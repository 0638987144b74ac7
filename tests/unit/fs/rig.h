/* Runs the file operations on real folders, with cores and workers stepped by hand. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "dataplane/counter.h"
#include "nfs-offload/fs/fs.h"

enum { ALICE = 1001, BOB = 1002, STAFF = 2001, SQUASHED = 65534, TMPFS_MIB = 48 };

#define CLIENT "198.18.0.2"
#define OPEN_EXPORT "data *(rw,no_root_squash)"
#define assert_status(got, wanted) assert_string_equal(status_name(got), status_name(wanted))
#define assert_ok(got) assert_status(got, 0)

/* A call that can be waited for. */
struct request {
	struct fs_call call;
	int status;
};

/* The working folder is `top`, which holds the folder "data" and the state. */
extern struct rig {
	char top[PATH_MAX];
	uint64_t now, cache_bytes;
	bool running;
	struct request request;
	/* Of "data". */
	struct fs_handle root;
	uint64_t random;
} rig;

/* What most tests call with: root, on CLIENT. */
extern struct fs_call *const call;

/* Fixtures. The first two start OPEN_EXPORT; the third starts nothing. */
int rig_on_disk(void **state);
int rig_in_memory(void **state);
int rig_bare(void **state);
int rig_end(void **state);

#define ON_DISK(test) cmocka_unit_test_setup_teardown(test, rig_on_disk, rig_end)
#define IN_MEMORY(test)                                                                            \
	{                                                                                          \
#test " on tmpfs", test, rig_in_memory, rig_end, NULL                              \
	}
#define ON_BOTH(test) ON_DISK(test), IN_MEMORY(test)
#define BARE(test) cmocka_unit_test_setup_teardown(test, rig_bare, rig_end)

/* Starts with these values of --export, separated by newlines, or with an exports file. */
int rig_start(const char *lines, const char *file);
/* Checks that no page or descriptor is left. Returns what `fs_stop` reported. */
int rig_stop(void);
void rig_restart(const char *lines);

const char *status_name(int status);
void request_init(struct request *request);
/* One turn of every core and one job. Returns whether anything happened. */
bool rig_step(void);
/* Runs until nothing more happens without time passing. */
void rig_settle(void);
void rig_pass_time(uint64_t duration);
/* The outcome of an operation that returned `status`. */
int await(struct request *request, int status);
int finish(int status);
/* Seeded through `rig.random`. */
uint64_t random_below(uint64_t limit);

void become(uint32_t uid, uint32_t gid);
/* Runs a shell command, which must succeed: another program, as far as the daemon can tell. */
__attribute__((format(printf, 1, 2))) void shell(const char *format, ...);
/* Returns the length read. */
size_t read_local(const char *path, void *bytes, size_t room);
void write_local(const char *path, const void *bytes, size_t length);
struct stat stat_local(const char *path);

struct fs_name name_of(const char *text);
/* `path` is relative to `top`. */
int mount_folder(const char *path);
/* These must succeed. `path` is relative to "data". */
struct fs_handle find(const char *path);
struct fs_handle make(const struct fs_handle *dir, const char *name, uint32_t type, uint32_t mode);
struct fs_handle make_file(const char *name);
struct fs_attr attr_of(const struct fs_handle *file);

int set_attributes(const struct fs_handle *file, struct fs_set set);
void copy_into_pages(struct page **pages, uint64_t offset, const void *bytes, uint32_t length);
/* Also puts the pages. */
void copy_from_pages(struct page **pages, uint64_t offset, void *bytes, uint32_t length);
int write_bytes(const struct fs_handle *file, uint64_t offset, const void *bytes, uint32_t length,
		enum fs_stability stability);
int write_text(const struct fs_handle *file, uint64_t offset, const char *text);
/* The length is in `call->length`. */
int read_bytes(const struct fs_handle *file, uint64_t offset, void *bytes, uint32_t length);
/* The start of the file; valid until the next call. */
const char *text_of(const struct fs_handle *file);
const char *local_text(const char *path);

/* Each file of tests. */
int test_access(void), test_data(void), test_exports(void), test_failures(void), test_files(void),
	test_model(void), test_power(void), test_scale(void), test_state(void), test_threads(void);
