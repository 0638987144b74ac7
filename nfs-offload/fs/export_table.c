#include "nfs-offload/fs/export_table.h"

#include <stdio.h>
#include <stdlib.h>

#include "dataplane/cores.h"
#include "dataplane/log.h"
#include "dataplane/worker.h"
#include "nfs-offload/fs/admission.h"
#include "nfs-offload/fs/export_load.h"

struct reload {
	struct job job;
	struct grace grace;
	uint64_t generation;
	/* The new table, and then the one that it replaced. */
	struct export_table *table;
	char error[1024];
	void (*done)(void *context, const char *error);
	void *context;
};

struct export_table *_Atomic export_table_in_force;

/* The control core's. */
static struct export_sources exports_sources;
static uint64_t last_generation;
static unsigned int reloads;

const struct export_table *exports_current(void)
{
	return export_table_current();
}

void export_table_put(struct export_table *table)
{
	if (--table->references == 0)
		export_table_free(table);
}

static int compare_id(const void *id, const void *element)
{
	uint64_t wanted = *(const uint64_t *)id,
		 its = (*(struct export_folder *const *)element)->id;

	return (wanted > its) - (wanted < its);
}

const struct export_folder *export_table_find(const struct export_table *table, uint64_t id)
{
	struct export_folder **found =
		bsearch(&id, table->by_id, table->count, sizeof(void *), compare_id);

	return found ? *found : NULL;
}

int exports_start(const struct export_sources *sources)
{
	struct export_table *table = export_table_load(sources);

	if (!table)
		return -1;
	exports_sources = *sources;
	table->generation = ++last_generation;
	export_table_in_force = table;
	return 0;
}

bool exports_are_idle(void)
{
	return reloads == 0;
}

void exports_destroy(void)
{
	if (export_table_in_force)
		export_table_put(export_table_in_force);
	export_table_in_force = NULL;
}

static void load(struct job *job)
{
	struct reload *reload = container_of(job, struct reload, job);

	reload->table = export_table_load(&exports_sources);
	if (!reload->table)
		snprintf(reload->error, sizeof(reload->error), "%s", error_text());
}

static void finish(struct grace *grace)
{
	struct reload *reload = container_of(grace, struct reload, grace);

	if (reload->table)
		export_table_put(reload->table);
	reloads--;
	reload->done(reload->context, reload->table ? NULL : reload->error);
	free(reload);
}

static void loaded(struct job *job)
{
	struct reload *reload = container_of(job, struct reload, job);
	struct export_table *old = export_table_in_force;

	/* Reloads may overtake each other. */
	if (reload->table && reload->generation > old->generation) {
		reload->table->generation = reload->generation;
		admission_forget_names();
		export_table_in_force = reload->table;
		reload->table = old;
	}
	grace_wait(&reload->grace, finish);
}

void exports_reload(void (*done)(void *context, const char *error), void *context)
{
	struct reload *reload = malloc(sizeof(*reload));

	if (!reload) {
		done(context, "no memory for the exports");
		return;
	}
	*reload = (struct reload){ .generation = ++last_generation,
				   .done = done,
				   .context = context };
	reloads++;
	job_submit(&reload->job, load, loaded);
}
