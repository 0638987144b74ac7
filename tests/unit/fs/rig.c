#include "tests/unit/fs/rig.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "dataplane/cores.h"
#include "dataplane/log.h"
#include "nfs-offload/cache/cache.h"
#include "nfs-offload/cache/disk.h"
#include "nfs-offload/fs/inode.h"

enum { TEXT_MAX = 16384 };

struct rig rig;
struct fs_call *const call = &rig.request.call;

const char *status_name(int status)
{
	if (status >= 0)
		return status == 0 ? "success" : status == FS_PENDING ? "pending" : "positive";
	return strerrorname_np(-status);
}

static void request_done(struct fs_call *done, int status)
{
	struct request *request = container_of(done, struct request, call);

	assert_status(request->status, FS_PENDING);
	request->status = status;
}

void request_init(struct request *request)
{
	*request = (struct request){ .call.done = request_done, .status = FS_PENDING };
	ip_parse(CLIENT, &request->call.client);
}

bool rig_step(void)
{
	struct core *acting = core_self();
	bool worked = core_step(control_core(), rig.now);

	for (unsigned int i = 0; i < poll_core_count(); i++)
		worked |= core_step(poll_core(i), rig.now);
	core_enter(acting, rig.now);
	return workers_step() || worked;
}

void rig_settle(void)
{
	while (rig_step())
		;
}

void rig_pass_time(uint64_t duration)
{
	for (uint64_t end = rig.now + duration; rig.now < end;) {
		rig.now = MIN(rig.now + 50 * MILLISECOND, end);
		rig_settle();
	}
}

int await(struct request *request, int status)
{
	uint64_t deadline = rig.now + 60 * SECOND;

	if (status != FS_PENDING)
		return status;
	while (request->status == FS_PENDING) {
		if (!rig_step())
			rig.now += MILLISECOND;
		assert_true(rig.now < deadline);
	}
	status = request->status;
	request->status = FS_PENDING;
	return status;
}

int finish(int status)
{
	return await(&rig.request, status);
}

uint64_t random_below(uint64_t limit)
{
	rig.random = rig.random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return (rig.random >> 24) % limit;
}

void become(uint32_t uid, uint32_t gid)
{
	call->user = (struct fs_user){ .uid = uid, .gid = gid };
}

void shell(const char *format, ...)
{
	char command[TEXT_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	if (system(command) != 0)
		fail_msg("failed: %s", command);
}

size_t read_local(const char *path, void *bytes, size_t room)
{
	int fd = open(path, O_RDONLY);
	ssize_t length = read(fd, bytes, room);

	close(fd);
	assert_true(length >= 0);
	return length;
}

void write_local(const char *path, const void *bytes, size_t length)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);

	assert_int_equal(write(fd, bytes, length), length);
	close(fd);
}

struct stat stat_local(const char *path)
{
	struct stat status;

	assert_int_equal(lstat(path, &status), 0);
	return status;
}

const char *local_text(const char *path)
{
	static char text[TEXT_MAX];

	text[read_local(path, text, sizeof(text) - 1)] = '\0';
	return text;
}

struct fs_name name_of(const char *text)
{
	return (struct fs_name){ text, strlen(text) };
}

int mount_folder(const char *path)
{
	char whole[2 * PATH_MAX];

	snprintf(whole, sizeof(whole), "%s/%s", rig.top, path);
	return finish(fs_mount(call, name_of(whole)));
}

struct fs_handle find(const char *path)
{
	call->handle = rig.root;
	for (size_t length; (length = strcspn(path, "/")); path += length + (path[length] == '/'))
		assert_ok(finish(fs_lookup(call, &call->handle, (struct fs_name){ path, length })));
	return call->handle;
}

struct fs_handle make(const struct fs_handle *dir, const char *name, uint32_t type, uint32_t mode)
{
	struct fs_new what = { .type = type,
			       .mode = FS_GUARDED,
			       .set = { .which = FS_SET_MODE, .mode = mode } };

	assert_ok(finish(fs_create(call, dir, name_of(name), &what)));
	return call->handle;
}

struct fs_handle make_file(const char *name)
{
	return make(&rig.root, name, S_IFREG, 0644);
}

struct fs_attr attr_of(const struct fs_handle *file)
{
	assert_ok(finish(fs_getattr(call, file)));
	return call->attr;
}

int set_attributes(const struct fs_handle *file, struct fs_set set)
{
	return finish(fs_setattr(call, file, &set, NULL));
}

void copy_into_pages(struct page **pages, uint64_t offset, const void *bytes, uint32_t length)
{
	for (size_t at = offset % PAGE_BYTES, part; length; at = 0, length -= part, pages++) {
		part = MIN(length, PAGE_BYTES - at);
		/* Poison, which no file may ever show. */
		memset((*pages)->bytes, 0xa5, PAGE_BYTES);
		memcpy((*pages)->bytes + at, bytes, part);
		bytes = (const uint8_t *)bytes + part;
	}
}

void copy_from_pages(struct page **pages, uint64_t offset, void *bytes, uint32_t length)
{
	for (size_t at = offset % PAGE_BYTES, part; length; at = 0, length -= part, pages++) {
		part = MIN(length, PAGE_BYTES - at);
		bytes = mempcpy(bytes, (*pages)->bytes + at, part);
		page_put(*pages);
	}
}

int write_bytes(const struct fs_handle *file, uint64_t offset, const void *bytes, uint32_t length,
		enum fs_stability stability)
{
	struct page *pages[FS_IO_PAGES_MAX];
	int status = finish(fs_prepare_write(call, file, offset, length, pages));

	if (status)
		return status;
	copy_into_pages(pages, offset, bytes, length);
	return finish(fs_write(call, file, offset, length, pages, stability));
}

int write_text(const struct fs_handle *file, uint64_t offset, const char *text)
{
	return write_bytes(file, offset, text, strlen(text), FS_UNSTABLE);
}

int read_bytes(const struct fs_handle *file, uint64_t offset, void *bytes, uint32_t length)
{
	struct page *pages[FS_IO_PAGES_MAX];
	int status = finish(fs_read(call, file, offset, length, pages));

	if (status == 0)
		copy_from_pages(pages, offset, bytes, call->length);
	return status;
}

const char *text_of(const struct fs_handle *file)
{
	static char text[TEXT_MAX];

	assert_ok(read_bytes(file, 0, text, sizeof(text) - 1));
	text[call->length] = '\0';
	return text;
}

int rig_start(const char *lines, const char *file)
{
	static const char *kept_lines[1];

	kept_lines[0] = lines;
	core_enter(control_core(), rig.now);
	int status = fs_start(&(struct fs_config){ .exports = { kept_lines, lines ? 1 : 0, file },
						   .cache_bytes = rig.cache_bytes,
						   .numa_node = -1,
						   .state_dir = "state" });

	core_enter(poll_core(0), rig.now);
	rig.running = status == 0;
	request_init(&rig.request);
	if (rig.running && exports_current()->count)
		rig.root = exports_current()->folders[0].root;
	return status;
}

static void stopped(void *context, int status)
{
	((struct request *)context)->status = status;
}

int rig_stop(void)
{
	struct request stop = { .status = FS_PENDING };

	rig.running = false;
	core_enter(control_core(), rig.now);
	fs_stop(stopped, &stop);
	int status = await(&stop, FS_PENDING);

	inodes_sweep(0);
	size_t descriptors = inodes_descriptor_count();

	file_caches_evict(SIZE_MAX);
	struct cache_usage usage = cache_usage();

	fs_destroy();
	assert_int_equal(descriptors, 0);
	assert_int_equal(usage.dirty_pages, 0);
	assert_int_equal(usage.free_pages, usage.pages);
	return status;
}

void rig_restart(const char *lines)
{
	assert_ok(rig_stop());
	if (rig_start(lines, NULL))
		fail_msg("%s", error_text());
}

static void make_top(bool in_memory)
{
	rig = (struct rig){ .now = MAX(rig.now, SECOND), .cache_bytes = CACHE_BYTES_MIN };
	snprintf(rig.top, sizeof(rig.top), "%s/rnicd-fs-XXXXXX", getenv("TMPDIR") ?: "/var/tmp");
	assert_non_null(mkdtemp(rig.top));
	if (in_memory)
		shell("mount -t tmpfs -o size=%dm none %s", TMPFS_MIB, rig.top);
	assert_int_equal(chdir(rig.top), 0);
	assert_int_equal(mkdir("data", 0) | chmod("data", 0777), 0);
}

int rig_bare(void **state __rte_unused)
{
	make_top(false);
	return 0;
}

int rig_on_disk(void **state __rte_unused)
{
	make_top(false);
	return rig_start(OPEN_EXPORT, NULL);
}

int rig_in_memory(void **state __rte_unused)
{
	make_top(true);
	return rig_start(OPEN_EXPORT, NULL);
}

int rig_end(void **state __rte_unused)
{
	disk = &real_disk;
	int status = rig.running ? rig_stop() : 0;

	assert_int_equal(chdir("/"), 0);
	shell("grep -o ' %s[^ ]*' /proc/mounts | sort -r | xargs -r umount && rm -r %s", rig.top,
	      rig.top);
	return status;
}
