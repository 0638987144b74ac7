#include "nfs-offload/fs/watch.h"

#include <fcntl.h>
#include <sys/fanotify.h>
#include <unistd.h>

#include "dataplane/log.h"
#include "nfs-offload/fs/attr.h"

#define FILE_EVENTS (FAN_MODIFY | FAN_ATTRIB)
#define FOLDER_EVENTS                                                                              \
	(FILE_EVENTS | FAN_EVENT_ON_CHILD | FAN_CREATE | FAN_DELETE | FAN_MOVE | FAN_ONDIR)

static struct {
	/* Held from reading an event until it has been acted on. */
	pthread_mutex_t lock;
	int fd;
	pid_t pid;
	_Atomic uint64_t events;
} watcher = { .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, .fd = -1 };

void watch_start(void)
{
	watcher.pid = getpid();
	watcher.fd =
		fanotify_init(FAN_CLASS_NOTIF | FAN_REPORT_FID | FAN_NONBLOCK | FAN_CLOEXEC, 0);
	if (watcher.fd < 0)
		log_event("fanotify is not available (%m), so files leave the cache once written "
			  "back");
}

void watch_stop(void)
{
	if (watcher.fd >= 0)
		close(watcher.fd);
	watcher.fd = -1;
}

/* With the lock. */
static uint64_t events_of(const struct inode *inode)
{
	return S_ISDIR(inode->attr.mode) ? FOLDER_EVENTS : FILE_EVENTS;
}

void watch_add(struct inode *inode, int read_fd)
{
	if (inode->watched || read_fd < 0)
		return;
	inode_lock(inode);
	uint64_t events = events_of(inode);

	inode_unlock(inode);
	if (fanotify_mark(watcher.fd, FAN_MARK_ADD, events, read_fd, NULL) == 0)
		inode->watched = true;
}

void watch_remove(struct inode *inode)
{
	if (inode->watched)
		fanotify_mark(watcher.fd, FAN_MARK_REMOVE, events_of(inode), inode->read_fd, NULL);
	inode->watched = false;
}

static void changed_outside(struct inode *inode)
{
	inode_look(inode, CHANGED_OUTSIDE);
}

/* Events are aligned to four bytes only, so their parts are copied out. */
static void act_on(const struct fanotify_event_metadata *event, const uint8_t *info)
{
	struct file_handle named;

	if (event->pid == watcher.pid && !(event->mask & FAN_Q_OVERFLOW))
		return;
	watcher.events++;
	/* An overflow names no file. */
	if (event->event_len == event->metadata_len) {
		inodes_visit_watched(NULL, changed_outside);
		return;
	}
	info += offsetof(struct fanotify_event_info_fid, handle);
	memcpy(&named, info, sizeof(named));

	struct kernel_handle file = { .type = named.handle_type, .length = named.handle_bytes };

	memcpy(file.bytes, info + sizeof(named), MIN(named.handle_bytes, sizeof(file.bytes)));
	inodes_visit_watched(named.handle_bytes <= sizeof(file.bytes) ? &file : NULL,
			     changed_outside);
}

void watch_catch_up(void)
{
	enum { EVENT_BYTES_MAX = 256 };
	uint8_t events[16 * EVENT_BYTES_MAX];
	ssize_t length;

	pthread_mutex_lock(&watcher.lock);
	do {
		struct fanotify_event_metadata event;

		length = read(watcher.fd, events, sizeof(events));
		for (ssize_t at = 0; at < length; at += event.event_len) {
			memcpy(&event, &events[at], sizeof(event));
			act_on(&event, &events[at + event.metadata_len]);
		}
	} while (length > (ssize_t)sizeof(events) - EVENT_BYTES_MAX);
	pthread_mutex_unlock(&watcher.lock);
}

uint64_t watch_event_count(void)
{
	return watcher.events;
}
