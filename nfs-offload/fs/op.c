#include "nfs-offload/fs/op.h"

#include "dataplane/counter.h"
#include "nfs-offload/cache/share.h"
#include "nfs-offload/fs/export_table.h"
#include "nfs-offload/fs/pass.h"

COUNTER(nfs_worker_calls, "Steps of file operations that went to a worker")

static struct fs_call *call_of(struct op *op)
{
	return (struct fs_call *)((char *)op - offsetof(struct fs_call, inner));
}

static void release_targets(struct op *op)
{
	target_release(&op->targets[0]);
	target_release(&op->targets[1]);
}

/* Looks after what a step returned. */
static inline int settle(struct fs_call *call, int status)
{
	struct op *op = op_of(call);

	if (unlikely(status == FS_PENDING)) {
		if (!op->holds_table)
			op->table->references++;
		op->holds_table = true;
		return status;
	}
	if (op->clean_up)
		op->clean_up(call);
	release_targets(op);
	if (unlikely(op->holds_table))
		export_table_put(op->table);
	if (unlikely(status_is_passing(status)))
		return -EAGAIN;
	return status;
}

/* Continues after a wait, with `op->step` if all is well. */
static void resume(struct op *op, int status)
{
	struct fs_call *call = call_of(op);

	status = settle(call, status == 0 && op->step ? op->step(call) : status);
	if (status != FS_PENDING)
		call->done(call, status);
}

static void run_work(struct job *job)
{
	struct op *op = container_of(job, struct op, job);

	op->status = op->work(call_of(op));
}

static void worked(struct job *job)
{
	struct op *op = container_of(job, struct op, job);

	resume(op, op->status);
}

static int submit(struct fs_call *call, op_step *work, op_step *next)
{
	struct op *op = op_of(call);

	count(&nfs_worker_calls);
	op->work = work;
	op->step = next;
	job_submit(&op->job, run_work, worked);
	return FS_PENDING;
}

int op_block(struct fs_call *call, op_step *work, op_step *next)
{
	share_note_caller(share_of(&call->client));
	return submit(call, work, next);
}

int op_block_briefly(struct fs_call *call, op_step *work, op_step *next)
{
	if (!target_of(call)->folder->is_volatile)
		return op_block(call, work, next);
	int status = work(call);

	return status == 0 && next ? next(call) : status;
}

static void woken(struct task *task)
{
	resume(container_of(task, struct op, waiter.task), 0);
}

int op_yield(struct fs_call *call, op_step *next)
{
	struct op *op = op_of(call);

	op->step = next;
	core_post(core_self(), &op->waiter.task, woken);
	return FS_PENDING;
}

int op_wait_and_unlock(struct fs_call *call, struct inode *inode, op_step *next)
{
	struct op *op = op_of(call);

	op->step = next;
	op->waiter = (struct waiter){ .home = core_self(), .run = woken, .next = inode->waiters };
	inode->waiters = &op->waiter;
	inode_unlock(inode);
	return FS_PENDING;
}

static void claim_answered(struct cache_claim *claim)
{
	resume(container_of(claim, struct op, claim), claim->met ? 0 : -EAGAIN);
}

int op_take_pages(struct fs_call *call, struct page **pages, unsigned int count,
		  const struct in6_addr *writer, op_step *next)
{
	struct op *op = op_of(call);

	if (likely(cache_take(pages, count, writer)))
		return next ? next(call) : 0;
	op->step = next;
	op->claim = (struct cache_claim){
		.pages = pages, .count = count, .writer = writer, .answered = claim_answered
	};
	cache_wait(&op->claim);
	return FS_PENDING;
}

static int resolve_blocking(struct fs_call *call)
{
	struct op *op = op_of(call);
	int status = 0;

	for (unsigned int i = 0; i < 2 && op->handles[i] && status == 0; i++)
		if (!op->targets[i].inode)
			status = target_resolve(&op->targets[i], op->table, call, op->handles[i],
						op->needs | MAY_BLOCK);
	return status;
}

static int resolved(struct fs_call *call)
{
	struct op *op = op_of(call);

	for (unsigned int i = 0; i < 2 && op->handles[i]; i++)
		pass_issue(&op->targets[i], op->table, call, op->handles[i]);
	return op->first_step(call);
}

static int resolve_at_once(struct fs_call *call, unsigned int i)
{
	struct op *op = op_of(call);
	struct target *target = &op->targets[i];

	if (likely(pass_use(target, op->table, call, op->handles[i], op->needs)))
		return 0;
	int status = target_resolve(target, op->table, call, op->handles[i], op->needs);

	if (status == 0)
		pass_issue(target, op->table, call, op->handles[i]);
	return status;
}

static inline int resolve(struct fs_call *call, const struct fs_handle *handle, unsigned int needs,
			  op_step *step)
{
	struct op *op = op_of(call);
	int status = 0;

	op->handles[0] = handle;
	op->needs = needs;
	for (unsigned int i = 0; i < 2 && op->handles[i] && status == 0; i++)
		status = resolve_at_once(call, i);
	if (likely(status == 0))
		return step(call);
	if (status != WOULD_BLOCK)
		return status;
	op->first_step = step;
	return submit(call, resolve_blocking, resolved);
}

int op_run(struct fs_call *call, const struct fs_handle *handle, unsigned int needs, op_step *step)
{
	op_of(call)->table = export_table_current();
	return settle(call, resolve(call, handle, needs, step));
}

int op_retarget(struct fs_call *call, const struct fs_handle *handle, unsigned int needs,
		op_step *step)
{
	release_targets(op_of(call));
	op_of(call)->handles[1] = NULL;
	return resolve(call, handle, needs, step);
}

void op_report(struct fs_call *call)
{
	target_attr(target_of(call), &call->attr);
}

int name_check(struct fs_name name)
{
	if (name.length == 0)
		return -EINVAL;
	if (name.length > FS_NAME_MAX)
		return -ENAMETOOLONG;
	if (memchr(name.bytes, '/', name.length) || memchr(name.bytes, '\0', name.length))
		return -EILSEQ;
	return 0;
}

struct name_text name_text(struct fs_name name)
{
	struct name_text result;

	*(char *)mempcpy(result.text, name.bytes, name.length) = '\0';
	return result;
}

unsigned int name_dots(struct fs_name name)
{
	return name.length <= 2 && memcmp(name.bytes, "..", name.length) == 0 ? name.length : 0;
}
