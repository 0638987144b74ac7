/*
 * Format 1, which clients store and so must be accepted for ever:
 *
 *   version (1)  length of the kernel's handle (1)  its type (2)  export id (8)
 *   the kernel's handle, padded with zeros to a multiple of 4
 *   SipHash-2-4 of all that (16)
 */
#include "nfs-offload/fs/signing.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>

#include "dataplane/bytes.h"
#include "dataplane/log.h"
#include "nfs-offload/fs/state.h"

enum {
	HANDLE_VERSION = 1,
	AT_LENGTH = 1,
	AT_TYPE = 2,
	AT_EXPORT = 4,
	AT_FILE = 12,
	MAC_BYTES = crypto_shorthash_siphashx24_BYTES,
	KEY_VERSION = 1,
};
static_assert(AT_FILE + KERNEL_HANDLE_MAX + MAC_BYTES == FS_HANDLE_MAX, "a handle's parts");

#define KEY_FILE "handle-key"

union handle_buffer {
	struct file_handle handle;
	uint8_t room[sizeof(struct file_handle) + KERNEL_HANDLE_MAX];
};

static uint8_t key[crypto_shorthash_siphashx24_KEYBYTES];

int signing_start(void)
{
	void *stored;
	size_t length;
	int version = state_read(KEY_FILE, KEY_VERSION, &stored, &length);

	if (version < 0)
		return -1;
	if (version == 0) {
		randombytes_buf(key, sizeof(key));
		return state_write(KEY_FILE, KEY_VERSION, key, sizeof(key));
	}
	memcpy(key, stored, MIN(length, sizeof(key)));
	free(stored);
	return length == sizeof(key) ? 0 : error_set("the state folder's " KEY_FILE " is no key");
}

uint64_t handle_export_id(const char *path, const char *fsid, const uint8_t *volume_id,
			  const struct kernel_handle *root)
{
	uint8_t digest[crypto_generichash_BYTES_MIN];
	crypto_generichash_state hash;

	crypto_generichash_init(&hash, NULL, 0, sizeof(digest));
	crypto_generichash_update(&hash, (const uint8_t *)path, strlen(path) + 1);
	crypto_generichash_update(&hash, (const uint8_t *)fsid, strlen(fsid) + 1);
	crypto_generichash_update(&hash, volume_id, VOLUME_ID_BYTES);
	crypto_generichash_update(&hash, root->bytes, root->length);
	crypto_generichash_final(&hash, digest, sizeof(digest));
	return load_be64(digest) ?: 1;
}

static size_t signed_length(unsigned int kernel_length)
{
	return AT_FILE + RTE_ALIGN_CEIL(kernel_length, 4);
}

void handle_sign(struct fs_handle *handle, uint64_t export_id, const struct kernel_handle *file)
{
	size_t length = signed_length(file->length);

	handle->bytes[0] = HANDLE_VERSION;
	handle->bytes[AT_LENGTH] = file->length;
	store_be16(&handle->bytes[AT_TYPE], file->type);
	store_be64(&handle->bytes[AT_EXPORT], export_id);
	memcpy(&handle->bytes[AT_FILE], file->bytes, sizeof(file->bytes));
	crypto_shorthash_siphashx24(&handle->bytes[length], handle->bytes, length, key);
	handle->length = length + MAC_BYTES;
}

static bool is_well_formed(const struct fs_handle *handle)
{
	return handle->length > AT_FILE && handle->length <= FS_HANDLE_MAX &&
	       handle->bytes[0] == HANDLE_VERSION &&
	       handle->length == signed_length(handle->bytes[AT_LENGTH]) + MAC_BYTES;
}

uint64_t fs_handle_export(const struct fs_handle *handle)
{
	return is_well_formed(handle) ? load_be64(&handle->bytes[AT_EXPORT]) : 0;
}

static struct kernel_handle unpack(const struct fs_handle *handle)
{
	struct kernel_handle file = { .type = load_be16(&handle->bytes[AT_TYPE]),
				      .length = handle->bytes[AT_LENGTH] };

	memcpy(file.bytes, &handle->bytes[AT_FILE], file.length);
	return file;
}

int handle_verify(const struct fs_handle *handle, struct kernel_handle *file)
{
	uint8_t mac[MAC_BYTES];

	if (!is_well_formed(handle))
		return -EBADF;
	size_t length = handle->length - MAC_BYTES;

	crypto_shorthash_siphashx24(mac, handle->bytes, length, key);
	/* Stale is what a client can recover from, should the key have been lost. */
	if (crypto_verify_16(mac, &handle->bytes[length]))
		return -ESTALE;
	*file = unpack(handle);
	return 0;
}

bool handle_names(const struct fs_handle *handle, const struct kernel_handle *file)
{
	struct kernel_handle named = unpack(handle);

	return kernel_handle_equal(&named, file);
}

int kernel_handle_at(int fd, const char *name, struct kernel_handle *file, int *mount_id)
{
	union handle_buffer buffer = { .handle.handle_bytes = KERNEL_HANDLE_MAX };

	if (name_to_handle_at(fd, name, &buffer.handle, mount_id, AT_EMPTY_PATH))
		return -errno;
	*file = (struct kernel_handle){ .type = buffer.handle.handle_type,
					.length = buffer.handle.handle_bytes };
	memcpy(file->bytes, &buffer.room[sizeof(buffer.handle)], file->length);
	return 0;
}

int kernel_handle_open(int mount_fd, const struct kernel_handle *file)
{
	union handle_buffer buffer = { .handle = { .handle_bytes = file->length,
						   .handle_type = file->type } };

	memcpy(&buffer.room[sizeof(buffer.handle)], file->bytes, file->length);
	int fd = open_by_handle_at(mount_fd, &buffer.handle, O_PATH | O_CLOEXEC);

	if (fd >= 0)
		return fd;
	return errno == ENOENT ? -ESTALE : -errno;
}
