/* What is inside a file handle. */
#pragma once

#include "nfs-offload/fs/handle.h"

enum { KERNEL_HANDLE_MAX = 36, VOLUME_ID_BYTES = 8 };

/* The kernel's own name for a file within one file system. Unused bytes are zeros. */
struct kernel_handle {
	uint16_t type;
	uint8_t length;
	uint8_t bytes[KERNEL_HANDLE_MAX];
};

/* Loads the key from the state folder, or makes it. Returns 0, or -1 with an error. */
int signing_start(void);

/* The same in every release, and another if a different folder takes the export's place. */
uint64_t handle_export_id(const char *path, const char *fsid, const uint8_t *volume_id,
			  const struct kernel_handle *root);

void handle_sign(struct fs_handle *handle, uint64_t export_id, const struct kernel_handle *file);
/* Returns 0, -EBADF or -ESTALE. */
int handle_verify(const struct fs_handle *handle, struct kernel_handle *file);
/* Whether a handle of our own making stands for `file`. */
bool handle_names(const struct fs_handle *handle, const struct kernel_handle *file);

/* Of `name` in the folder `fd`, or of `fd` itself if that is empty. Returns 0 or -errno. */
int kernel_handle_at(int fd, const char *name, struct kernel_handle *file, int *mount_id);
/* Returns an O_PATH descriptor on the mount of `mount_fd`, or a negative errno. May block. */
int kernel_handle_open(int mount_fd, const struct kernel_handle *file);

static inline bool kernel_handle_equal(const struct kernel_handle *a, const struct kernel_handle *b)
{
	return a->type == b->type && a->length == b->length &&
	       memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}
