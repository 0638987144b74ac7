/* Turns what the sources say into a table of open folders. */
#pragma once

#include "nfs-offload/fs/export.h"

/* Blocks. Returns a table with one reference, or NULL with an error. */
struct export_table *export_table_load(const struct export_sources *sources);
void export_table_free(struct export_table *table);
