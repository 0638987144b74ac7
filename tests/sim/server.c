#include "tests/sim/server.h"

#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "dataplane/log.h"
#include "nfs-offload/cache/cache.h"
#include "nfs-offload/fs/inode.h"
#include "nfs-offload/fs/signing.h"
#include "nfs-offload/rpc/transports.h"
#include "nfs-offload/service.h"

#define STATE_FOLDER SERVER_TOP "/state"

static struct nfs_config config;
static bool stopped;

static int set_mounts(const char *path, struct mount_attr change)
{
	return mount_setattr(AT_FDCWD, path, AT_RECURSIVE, &change, sizeof(change));
}

void server_isolate(const char *writable)
{
	if (unshare(CLONE_NEWNS | CLONE_NEWNET) ||
	    set_mounts("/", (struct mount_attr){ .attr_set = MOUNT_ATTR_RDONLY,
						 .propagation = MS_PRIVATE }) ||
	    (writable &&
	     (mount(writable, writable, NULL, MS_BIND, NULL) ||
	      set_mounts(writable, (struct mount_attr){ .attr_clr = MOUNT_ATTR_RDONLY }))) ||
	    mount("none", SERVER_TOP, "tmpfs", MS_NODEV | MS_NOSUID, "size=256m,mode=755"))
		err(EXIT_FAILURE, "cannot make private namespaces (this test needs root)");
}

static int remove_entry(const char *path, const struct stat *status __rte_unused,
			int kind __rte_unused, struct FTW *place)
{
	return place->level ? remove(path) : 0;
}

static void empty(const char *folder)
{
	mkdir(folder, 0700);
	REQUIRE(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

void server_empty_folder(void)
{
	empty(SERVER_FOLDER);
	REQUIRE(chmod(SERVER_FOLDER, 0777) == 0);
}

static void launch(void)
{
	if (nfs_service_start(&config))
		errx(EXIT_FAILURE, "%s", error_text());
}

void server_start(uint64_t cache_bytes, unsigned int lease_seconds)
{
	static const char *const lines[] = { SERVER_FOLDER " *(rw,no_root_squash,insecure)" };

	empty(STATE_FOLDER);
	server_empty_folder();
	config = (struct nfs_config){ .export_lines = lines,
				      .export_line_count = 1,
				      .cache_bytes = cache_bytes,
				      .state_dir = STATE_FOLDER,
				      .lease_seconds = lease_seconds };
	launch();
}

void server_restart(void)
{
	server_stop();
	launch();
}

static void on_stopped(int result __rte_unused)
{
	stopped = true;
}

void server_stop(void)
{
	stopped = false;
	network_enter(control_core());
	nfs_service_stop(on_stopped);
	REQUIRE(network_run_until(stopped, 300 * SECOND));
	REQUIRE(network_run_until(network_pools_are_full(), SECOND));
	for (unsigned int i = 0; i < CORES_MAX; i++)
		REQUIRE(rpc_cores[i].calls.taken + rpc_cores[i].stream_buffers.taken == 0);
	file_caches_evict(SIZE_MAX);
	REQUIRE(cache_usage().free_pages == cache_usage().pages && !cache_usage().dirty_pages);
	nfs_service_free();
	REQUIRE(inodes_descriptor_count() == 0);
}

struct fs_handle server_handle(const char *name)
{
	const struct export_folder *folder = &exports_current()->folders[0];
	struct kernel_handle file;
	struct fs_handle handle;

	REQUIRE(kernel_handle_at(folder->fd, name, &file, &(int){ 0 }) == 0);
	handle_sign(&handle, folder->id, &file);
	return handle;
}

int server_connect_stream(uint16_t port)
{
	const struct rpc_listener *listener = rpc_listeners();
	int ends[2];

	while (listener->local.port != port)
		listener = listener->next;
	REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
	network_enter(poll_core(0));

	struct link *link = tcp_link_create(ends[0], listener->programs);

	link->rpc.local = (struct endpoint){ network_address(0, false), port };
	link->rpc.peer = (struct endpoint){ network_address(1, false), IPPORT_RESERVED - 1 };
	network_enter(control_core());
	return ends[1];
}

void server_settle(void)
{
	network_step(60 * MICROSECOND);
	while (network_step(60 * MICROSECOND))
		continue;
}
