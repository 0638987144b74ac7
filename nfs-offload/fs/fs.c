/* Starting, stopping, and the chores in between. */
#include "nfs-offload/fs/fs.h"

#include <unistd.h>

#include "dataplane/log.h"
#include "dataplane/timer.h"
#include "nfs-offload/cache/cache.h"
#include "nfs-offload/cache/disk.h"
#include "nfs-offload/cache/share.h"
#include "nfs-offload/fs/export_table.h"
#include "nfs-offload/fs/identity.h"
#include "nfs-offload/fs/memo.h"
#include "nfs-offload/fs/pass.h"
#include "nfs-offload/fs/read.h"
#include "nfs-offload/fs/state.h"
#include "nfs-offload/fs/watch.h"
#include "nfs-offload/fs/writeback.h"

#define DEFAULT_STATE_DIR "/var/lib/rnicd"
#define CHORE_INTERVAL (250 * MILLISECOND)
/* A file that is left open keeps its space after a local program has deleted it. */
#define OPEN_IDLE_MAX (5 * SECOND)
#define STOP_INTERVAL MILLISECOND

/* The control core's. */
static struct {
	struct timer timer;
	struct job sweep;
	bool sweeping;
	void (*stopped)(void *context, int status);
	void *context;
} chores;

static void sweep(struct job *job __rte_unused)
{
	watch_catch_up();
	inodes_sweep(OPEN_IDLE_MAX / CHORE_INTERVAL);
}

static void swept(struct job *job __rte_unused)
{
	chores.sweeping = false;
}

static void do_chores(struct timer *timer)
{
	shares_age_callers();
	writeback_kick();
	if (!chores.sweeping && inodes_descriptor_count()) {
		chores.sweeping = true;
		job_submit(&chores.sweep, sweep, swept);
	}
	timer_arm(timer, CHORE_INTERVAL, do_chores);
}

static int check_proc(void)
{
	if (access("/proc/self/fd", X_OK))
		return error_set("exporting needs /proc, which is not mounted");
	return 0;
}

int fs_start(const struct fs_config *config)
{
	if (identity_start() || check_proc() ||
	    state_open(config->state_dir ?: DEFAULT_STATE_DIR) || signing_start() ||
	    exports_start(&config->exports) ||
	    cache_create(config->cache_bytes, config->numa_node, writeback_nudge) ||
	    inodes_create()) {
		fs_destroy();
		return -1;
	}
	watch_start();
	writeback_set_draining(false);
	timer_arm(&chores.timer, CHORE_INTERVAL, do_chores);
	return 0;
}

static void await_stop(struct timer *timer)
{
	writeback_kick();
	if (writeback_is_idle() && read_ahead_is_idle() && exports_are_idle() && !chores.sweeping)
		chores.stopped(chores.context, writeback_drain_error());
	else
		timer_arm(timer, STOP_INTERVAL, await_stop);
}

void fs_stop(void (*done)(void *context, int status), void *context)
{
	chores.stopped = done;
	chores.context = context;
	writeback_set_draining(true);
	timer_arm(&chores.timer, 0, await_stop);
}

void fs_destroy(void)
{
	timer_cancel(&chores.timer);
	memos_destroy();
	passes_destroy();
	inodes_destroy();
	watch_stop();
	disk_trim();
	cache_destroy();
	exports_destroy();
	state_close();
}
