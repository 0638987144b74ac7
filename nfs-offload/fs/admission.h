/* Which of an export's rules a client falls under. */
#pragma once

#include "nfs-offload/fs/call.h"
#include "nfs-offload/fs/export.h"

/* Returned by what could not be done without blocking. */
enum { WOULD_BLOCK = FS_PENDING + 1 };

/* Sets `*options` and returns 0; or -EACCES, -EAGAIN or, unless `may_block`, WOULD_BLOCK. */
int admit(const struct export_folder *folder, const struct fs_call *call, bool may_block,
	  const struct export_options **options);
/* The same without a word in the log, for when another export may do instead. */
int admit_quietly(const struct export_folder *folder, const struct fs_call *call, bool may_block,
		  const struct export_options **options);

/* Has the DNS and the netgroups asked again. */
void admission_forget_names(void);
