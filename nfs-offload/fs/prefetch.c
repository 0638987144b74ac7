#include "nfs-offload/fs/fs.h"
#include "nfs-offload/fs/pass.h"

enum { RUN_MAX = 32 };

static struct inode *guess(const struct fs_hint *hint)
{
	return pass_guess(hint->handle, hint->handle_length);
}

void fs_prefetch(const struct fs_hint *hints, unsigned int count)
{
	for (const struct fs_hint *end = hints + count; hints < end;) {
		struct inode *inode = guess(hints);
		uint64_t numbers[RUN_MAX];
		unsigned int run = 0;

		do
			numbers[run++] = hints++->offset / PAGE_BYTES;
		while (run < RUN_MAX && hints < end && guess(hints) == inode);
		if (inode && pthread_mutex_trylock(&inode->cache.index.lock) == 0) {
			file_cache_prefetch(&inode->cache, numbers, run);
			inode_unlock(inode);
		}
	}
}
