/* The C library's setgroups would change every thread, so these are raw system calls. */
#include "nfs-offload/fs/identity.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dataplane/log.h"

#define CAPABILITY(name) (UINT64_C(1) << CAP_##name)
/* What it takes to change back. */
#define SWITCHING (CAPABILITY(SETUID) | CAPABILITY(SETGID))

enum { OWN_GROUPS_MAX = 256 };

static struct {
	uid_t uid;
	gid_t gid, groups[OWN_GROUPS_MAX];
	int group_count;
	uint64_t effective;
	struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3];
} own;

static __thread struct {
	bool uid, gid, groups, capabilities;
} changed;

int identity_start(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	const uint64_t needed = SWITCHING | CAPABILITY(DAC_OVERRIDE) | CAPABILITY(DAC_READ_SEARCH) |
				CAPABILITY(FOWNER);

	own.uid = geteuid();
	own.gid = getegid();
	own.group_count = getgroups(OWN_GROUPS_MAX, own.groups);
	if (own.group_count < 0 || syscall(SYS_capget, &header, own.capabilities))
		return error_set("cannot read this process's credentials: %m");
	own.effective =
		(uint64_t)own.capabilities[1].effective << 32 | own.capabilities[0].effective;
	if ((own.effective & needed) != needed)
		return error_set(
			"exporting needs CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER, "
			"CAP_SETUID and CAP_SETGID; run rnicd as root or grant them");
	return 0;
}

static uint32_t squash(uint32_t id, uint32_t anonymous, const struct export_options *options)
{
	bool squashed = options->all_squash || id == FS_ANONYMOUS || (options->root_squash && !id);

	return squashed ? anonymous : id;
}

struct fs_user user_squashed(const struct fs_user *user, const struct export_options *options)
{
	struct fs_user result = {
		.uid = squash(user->uid, options->anonymous_uid, options),
		.gid = squash(user->gid, options->anonymous_gid, options),
		.group_count = options->all_squash ? 0 : user->group_count,
	};

	for (uint32_t i = 0; i < result.group_count; i++)
		result.groups[i] = squash(user->groups[i], options->anonymous_gid, options);
	return result;
}

static bool set_capabilities(uint64_t effective)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[] = { own.capabilities[0], own.capabilities[1] };

	data[0].effective = effective;
	data[1].effective = effective >> 32;
	return syscall(SYS_capset, &header, data) == 0;
}

/* These two calls report only the previous id, so a second one tells whether the first worked. */
static bool set_uid(uid_t uid)
{
	setfsuid(uid);
	return (uid_t)setfsuid(-1) == uid;
}

static bool set_gid(gid_t gid)
{
	setfsgid(gid);
	return (gid_t)setfsgid(-1) == gid;
}

static bool assume_uid(uid_t uid, uint64_t effective)
{
	changed.uid = uid != own.uid;
	/* The kernel adjusts the capabilities on the way to and from uid 0. */
	changed.capabilities = changed.uid || effective != own.effective;
	return (!changed.uid || set_uid(uid)) &&
	       (!changed.capabilities || set_capabilities(effective));
}

int identity_assume(const struct fs_user *user)
{
	/* Root's powers do not depend on its groups. */
	changed.groups = user->uid && (user->group_count || own.group_count);
	changed.gid = user->gid != own.gid;

	bool done =
		(!changed.groups || syscall(SYS_setgroups, user->group_count, user->groups) == 0) &&
		(!changed.gid || set_gid(user->gid)) &&
		assume_uid(user->uid, user->uid ? SWITCHING : own.effective);

	return done ? 0 : -EACCES;
}

int identity_assume_writer(uint32_t owner, bool keep_set_id)
{
	uint64_t dropped = CAPABILITY(SYS_RESOURCE) | (keep_set_id ? 0 : CAPABILITY(FSETID));

	return assume_uid(owner, own.effective & ~dropped) ? 0 : -EACCES;
}

void identity_restore(void)
{
	int saved = errno;

	if (changed.uid)
		setfsuid(own.uid);
	if (changed.gid)
		setfsgid(own.gid);
	if ((changed.capabilities && !set_capabilities(own.effective)) ||
	    (changed.groups && syscall(SYS_setgroups, own.group_count, own.groups)))
		log_event("a worker cannot take back the daemon's credentials: %m");
	changed = (typeof(changed)){ 0 };
	errno = saved;
}
