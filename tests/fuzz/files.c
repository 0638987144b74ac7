#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <isa-l/crc.h>

#include "nfs-offload/cache/cache.h"
#include "tests/fuzz/fuzz.h"

#define SECRET_FILE SERVER_TOP "/secret"

/* A stop is what shows a leak, and is too slow for every input. */
enum { INPUTS_PER_START = 200 };

/* Made when the process starts, so that no input holds it. */
static uint8_t secret[16];
/* How every handle of the export begins, with its length. */
static uint8_t handle_start[3 * XDR_UNIT];
static unsigned int inputs_left = INPUTS_PER_START;

static void write_file(const char *path, const void *bytes, size_t length, off_t offset)
{
	int fd = open(path, O_WRONLY | O_CREAT, 0644);

	REQUIRE(pwrite(fd, bytes, length, offset) == (ssize_t)length);
	close(fd);
}

void files_start(void)
{
	REQUIRE(getentropy(secret, sizeof(secret)) == 0);
	write_file(SECRET_FILE, secret, sizeof(secret), 0);
	server_start(CACHE_BYTES_MIN, SERVER_LEASE_SECONDS);
}

void files_stop(void)
{
	struct stat status;

	server_stop();
	REQUIRE(stat(SECRET_FILE, &status) == 0 && status.st_size == sizeof(secret) &&
		status.st_mode == (S_IFREG | 0644) && status.st_uid == 0 && status.st_nlink == 1);
}

static void set_handle_token(const char *token, const char *name)
{
	struct fs_handle handle = server_handle(name);
	uint8_t bytes[XDR_UNIT + FS_HANDLE_MAX];
	struct xdr_out out = xdr_out_of(bytes, sizeof(bytes));

	xdr_put_opaque(&out, handle.bytes, handle.length);
	token_set(token, bytes, xdr_position(&out));
	memcpy(handle_start, bytes, sizeof(handle_start));
}

void files_restart(void)
{
	server_restart();
	/* The next input must not meet this one's grace period. */
	inputs_left = 1;
}

void files_reset(void)
{
	if (--inputs_left == 0) {
		inputs_left = INPUTS_PER_START;
		files_stop();
		files_start();
	}
	server_empty_folder();
	write_file(SERVER_FOLDER "/file", "after a hole", 12, 9000);
	REQUIRE(mkdir(SERVER_FOLDER "/dir", 0755) == 0);
	REQUIRE(symlink(SECRET_FILE, SERVER_FOLDER "/link") == 0);
	set_handle_token("$top", "");
	set_handle_token("$fil", "file");
	set_handle_token("$dir", "dir");
	set_handle_token("$lnk", "link");
}

/* By checksum, since libFuzzer would learn the secret from memmem and put it in its inputs. */
static bool shows_secret(const uint8_t *at, const uint8_t *end)
{
	uint32_t checksum = crc32_gzip_refl(0, secret, sizeof(secret));

	for (; (at = memchr(at, secret[0], end - at)) && (size_t)(end - at) >= sizeof(secret); at++)
		if (crc32_gzip_refl(0, at, sizeof(secret)) == checksum)
			return true;
	return false;
}

void files_check_reply(const void *bytes, size_t length)
{
	const uint8_t *handle = memmem(bytes, length, handle_start, sizeof(handle_start));
	size_t handle_bytes = XDR_UNIT + xdr_padded(load_be32(handle_start));

	REQUIRE(!shows_secret(bytes, (const uint8_t *)bytes + length));
	if (handle && range_fits(handle - (const uint8_t *)bytes, handle_bytes, length))
		token_set("$got", handle, handle_bytes);
}
