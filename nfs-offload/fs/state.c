/*
 * Every file is:  "rnicd\0\0\1" (8)  version (4)  length (4)  contents  BLAKE2b of all that (16).
 * The last byte of the first field is the version of this framing.
 */
#include "nfs-offload/fs/state.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dataplane/bytes.h"
#include "dataplane/log.h"

enum { AT_FRAMING = 7, AT_VERSION = 8, AT_LENGTH = 12, HEADER_BYTES = 16, CHECKSUM_BYTES = 16 };
enum { SERVER_ID_VERSION = 1 };

#define MAGIC "rnicd\0\0\1"
#define SERVER_ID_FILE "server-id"

static struct {
	char *path;
	int fd;
	uint64_t server_id;
} folder = { .fd = -1 };

static int fail(const char *action, const char *name)
{
	return error_set("cannot %s %s/%s: %m", action, folder.path, name);
}

static int refuse_damaged(const char *name)
{
	return error_set("%s/%s is damaged; restore it, or remove it and have every client remount",
			 folder.path, name);
}

static void checksum(uint8_t *sum, const uint8_t *bytes, size_t length)
{
	crypto_generichash(sum, CHECKSUM_BYTES, bytes, length, NULL, 0);
}

/* Leaves the contents at the start of `bytes`, and returns their version. */
static int unframe(const char *name, unsigned int newest_version, uint8_t *bytes, size_t *length)
{
	uint8_t sum[CHECKSUM_BYTES];

	if (*length < HEADER_BYTES + CHECKSUM_BYTES || memcmp(bytes, MAGIC, AT_FRAMING) != 0)
		return refuse_damaged(name);
	*length -= HEADER_BYTES + CHECKSUM_BYTES;
	checksum(sum, bytes, HEADER_BYTES + *length);

	uint32_t version = load_be32(&bytes[AT_VERSION]);
	bool whole = version && load_be32(&bytes[AT_LENGTH]) == *length &&
		     memcmp(sum, &bytes[HEADER_BYTES + *length], sizeof(sum)) == 0;

	if (bytes[AT_FRAMING] > MAGIC[AT_FRAMING] || (whole && version > newest_version))
		return error_set("%s/%s was written by a newer rnicd; run that release, or give "
				 "another --state-dir",
				 folder.path, name);
	if (!whole)
		return refuse_damaged(name);
	memmove(bytes, &bytes[HEADER_BYTES], *length);
	return (int)version;
}

static int read_whole(int fd, const char *name, void **bytes, size_t *length)
{
	struct stat status;

	if (fstat(fd, &status))
		return fail("read", name);
	if (status.st_size > HEADER_BYTES + STATE_FILE_MAX + CHECKSUM_BYTES)
		return refuse_damaged(name);
	*bytes = malloc(status.st_size + 1);
	ssize_t got = *bytes ? read(fd, *bytes, status.st_size) : -1;

	if (got < 0)
		return fail("read", name);
	*length = got;
	return 0;
}

int state_read(const char *name, unsigned int newest_version, void **bytes, size_t *length)
{
	int fd = openat(folder.fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	*bytes = NULL;
	*length = 0;
	if (fd < 0)
		return errno == ENOENT ? 0 : fail("read", name);
	int result = read_whole(fd, name, bytes, length);

	close(fd);
	if (result == 0)
		result = unframe(name, newest_version, *bytes, length);
	if (result < 0) {
		free(*bytes);
		*bytes = NULL;
	}
	return result;
}

static bool write_durably(const char *name, const uint8_t *bytes, size_t length)
{
	int fd = openat(folder.fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
			0600);

	if (fd < 0)
		return false;
	for (ssize_t put; length && (put = write(fd, bytes, length)) > 0; bytes += put)
		length -= put;
	bool durable = !length && fsync(fd) == 0;

	return close(fd) == 0 && durable;
}

int state_write(const char *name, unsigned int version, const void *bytes, size_t length)
{
	char draft[NAME_MAX + 2];
	uint8_t *framed;

	if (length > STATE_FILE_MAX)
		return error_set("%s/%s would be too large", folder.path, name);
	framed = malloc(HEADER_BYTES + length + CHECKSUM_BYTES);
	if (!framed)
		return fail("write", name);
	memcpy(framed, MAGIC, AT_VERSION);
	store_be32(&framed[AT_VERSION], version);
	store_be32(&framed[AT_LENGTH], length);
	if (length)
		memcpy(&framed[HEADER_BYTES], bytes, length);
	checksum(&framed[HEADER_BYTES + length], framed, HEADER_BYTES + length);

	snprintf(draft, sizeof(draft), ".%s", name);
	bool done = write_durably(draft, framed, HEADER_BYTES + length + CHECKSUM_BYTES) &&
		    renameat(folder.fd, draft, folder.fd, name) == 0 && fsync(folder.fd) == 0;
	int result = done ? 0 : fail("write", name);

	if (!done)
		unlinkat(folder.fd, draft, 0);
	free(framed);
	return result;
}

int state_remove(const char *name)
{
	if ((unlinkat(folder.fd, name, 0) && errno != ENOENT) || fsync(folder.fd))
		return fail("remove", name);
	return 0;
}

int state_list(const char *prefix, int (*visit)(const char *name, void *context), void *context)
{
	struct dirent **entries;
	int count = scandirat(folder.fd, ".", &entries, NULL, alphasort), result = 0;

	if (count < 0)
		return fail("list", "");
	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;

		if (result == 0 && name[0] != '.' && strncmp(name, prefix, strlen(prefix)) == 0)
			result = visit(name, context) < 0 ? -1 : 0;
		free(entries[i]);
	}
	free(entries);
	return result;
}

uint64_t state_server_id(void)
{
	return folder.server_id;
}

static int load_server_id(void)
{
	uint8_t id[sizeof(folder.server_id)];
	void *stored;
	size_t length;
	int version = state_read(SERVER_ID_FILE, SERVER_ID_VERSION, &stored, &length);

	if (version < 0)
		return -1;
	randombytes_buf(id, sizeof(id));
	if (version == 0 && state_write(SERVER_ID_FILE, SERVER_ID_VERSION, id, sizeof(id)))
		return -1;
	folder.server_id = load_be64(stored && length == sizeof(id) ? stored : id);
	free(stored);
	return version == 0 || length == sizeof(id) ? 0 : refuse_damaged(SERVER_ID_FILE);
}

/* Makes the folder and those above it, so that they survive a power cut. */
static int make_folder(char *path)
{
	bool made = false;

	for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
	if (mkdir(path, 0700) == 0)
		made = true;
	else if (errno != EEXIST)
		return -1;
	folder.fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder.fd < 0)
		return -1;
	int parent = made ? openat(folder.fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

	if (parent >= 0) {
		fsync(parent);
		close(parent);
	}
	return 0;
}

static int open_and_lock(const char *path)
{
	size_t length = strlen(path);

	while (length > 1 && path[length - 1] == '/')
		length--;
	folder.path = strndup(path, length);
	if (!folder.path || make_folder(folder.path))
		return error_set("cannot use the state folder %s: %m; give another --state-dir",
				 path);
	if (flock(folder.fd, LOCK_EX | LOCK_NB) == 0)
		return 0;
	if (errno != EWOULDBLOCK)
		return error_set("cannot lock the state folder %s: %m", path);
	return error_set(
		"another rnicd is using the state folder %s; give each its own --state-dir", path);
}

int state_open(const char *path)
{
	if (open_and_lock(path) == 0 && load_server_id() == 0)
		return 0;
	state_close();
	return -1;
}

void state_close(void)
{
	if (folder.fd >= 0)
		close(folder.fd);
	free(folder.path);
	folder.fd = -1;
	folder.path = NULL;
}
