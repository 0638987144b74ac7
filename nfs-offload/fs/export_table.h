/* The exports in force. Cores read them without a lock, and a reload replaces them whole. */
#pragma once

#include "nfs-offload/fs/export.h"

/* Returns 0, or -1 with an error. */
int exports_start(const struct export_sources *sources);
/* Whether no reload is under way. */
bool exports_are_idle(void);
void exports_destroy(void);

extern struct export_table *_Atomic export_table_in_force;

/* Valid until the end of this turn, or for as long as a reference taken within it. */
static inline struct export_table *export_table_current(void)
{
	return export_table_in_force;
}

void export_table_put(struct export_table *table);
const struct export_folder *export_table_find(const struct export_table *table, uint64_t id);
