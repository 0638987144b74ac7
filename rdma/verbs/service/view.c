#include "rdma/verbs/service/view.h"

#include <stdlib.h>

#include "rdma/verbs/shared_file.h"

enum { UNUSED_VIEWS_MAX = 8 };

static bool map(const struct application *app, struct view *view)
{
	if (!user_charge(app->user, RESOURCE_VIEW_UNITS, view->length / VIEW_UNIT))
		return false;
	view->bytes = shared_file_map(app->mirror_fd, view->start, view->length);
	if (!view->bytes) {
		user_refund(app->user, RESOURCE_VIEW_UNITS, view->length / VIEW_UNIT);
		return false;
	}
	return true;
}

struct view *view_covering(struct application *app, uint64_t start, uint64_t length)
{
	struct view *view;

	LIST_FOREACH(view, &app->views, link)
		if (start >= view->start && range_fits(start - view->start, length, view->length))
			return view;
	view = calloc(1, sizeof(*view));
	if (!view)
		return NULL;
	view->start = RTE_ALIGN_FLOOR(start, VIEW_UNIT);
	view->length = RTE_ALIGN_CEIL(start + length, VIEW_UNIT) - view->start;
	if (!map(app, view)) {
		free(view);
		return NULL;
	}
	LIST_INSERT_HEAD(&app->views, view, link);
	return view;
}

void views_unmap_unused(struct application *app)
{
	for (struct view *view = LIST_FIRST(&app->views), *next; view; view = next) {
		next = LIST_NEXT(view, link);
		if (view->regions > 0)
			continue;
		munmap(view->bytes, view->length);
		user_refund(app->user, RESOURCE_VIEW_UNITS, view->length / VIEW_UNIT);
		LIST_REMOVE(view, link);
		free(view);
	}
}

bool views_are_cluttered(const struct application *app)
{
	const struct view *view;
	unsigned int unused = 0;

	LIST_FOREACH(view, &app->views, link)
		unused += view->regions == 0;
	return unused > UNUSED_VIEWS_MAX;
}
