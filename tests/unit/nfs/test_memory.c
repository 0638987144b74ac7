/* NFSv4 when memory runs out in the middle of a request. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/unit/nfs/client.h"

enum { GUARDED4 = 1, CLAIM_NULL = 0 };

/* After `successes` more allocations, this many fail. */
static unsigned int successes, failures;
static bool realloc_fails;

static bool allocation_fails(void)
{
	if (successes) {
		successes--;
		return false;
	}
	if (!failures)
		return false;
	failures--;
	errno = ENOMEM;
	return true;
}

/* The linker sends the product's calls here. NOLINTBEGIN(bugprone-reserved-identifier,cert-*) */
typeof(malloc) __real_malloc, __wrap_malloc;
typeof(calloc) __real_calloc, __wrap_calloc;
typeof(realloc) __real_realloc, __wrap_realloc;

void *__wrap_malloc(size_t size)
{
	return allocation_fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
	return allocation_fails() ? NULL : __real_calloc(count, size);
}

/* Only a slot's room for its reply is made this way. */
void *__wrap_realloc(void *old, size_t size)
{
	return realloc_fails ? NULL : __real_realloc(old, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-*) */

static bool exists(const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), SERVER_FOLDER "/%s", name);
	return access(path, F_OK) == 0;
}

static enum nfs4_status create_guarded(struct client *client, const char *name, uint64_t size)
{
	compound_begin(client, true, "");

	struct xdr_out *args = add_operation(OP_OPEN);

	PUT(args, 0, SHARE_BOTH, 0, 0, 0, 0, true, GUARDED4, 1, 1 << FATTR4_SIZE, sizeof(size));
	xdr_put_u64(args, size);
	xdr_put_u32(args, CLAIM_NULL);
	xdr_put_string(args, name);
	return compound_run();
}

static void an_open_makes_its_file_only_if_it_succeeds(void **state __rte_unused)
{
	unsigned int point = 0;

	for (bool any_failed = true; any_failed; point++) {
		char name[NAME_BYTES];

		snprintf(name, sizeof(name), "new%u", point);

		struct client client = client_new(name);

		successes = point;
		failures = 3;

		enum nfs4_status status = create_guarded(&client, name, 5000);

		any_failed = failures < 3;
		successes = failures = 0;
		assert_int_equal(status, exists(name) ? NFS4_OK : NFS4ERR_DELAY);
	}
	/* The record, the open and the file's reservations, at least. */
	assert_true(point > 3);
}

static void begin_removal(struct client *client, bool cache_this)
{
	compound_begin(client, cache_this, "");
	xdr_put_string(add_operation(OP_REMOVE), "file");
}

static void a_change_does_not_run_without_room_for_its_reply(void **state __rte_unused)
{
	for (int cache_this = false; cache_this <= true; cache_this++) {
		struct client client = client_returning(cache_this ? "asks" : "does not ask");

		realloc_fails = true;
		begin_removal(&client, cache_this);
		assert_int_equal(compound_run(), NFS4ERR_DELAY);
		realloc_fails = false;
		assert_true(exists("file"));
	}
}

static void a_reply_that_cannot_grow_is_kept_as_far_as_it_got(void **state __rte_unused)
{
	enum { READABLE_ATTRIBUTES = 0x7effffff, REPEATS = 5 };
	static uint8_t first[4 * KIB];
	struct client client = client_new("client");

	compound_begin(&client, true, "");
	assert_int_equal(compound_run(), NFS4_OK);
	begin_removal(&client, true);
	for (int i = 0; i < REPEATS; i++)
		PUT(add_operation(OP_GETATTR), 1, READABLE_ATTRIBUTES);
	realloc_fails = true;
	call_send();

	struct xdr_in results = call_receive();
	size_t length = xdr_left(&results);

	memcpy(first, results.next, length);
	call_send();
	results = call_receive();
	realloc_fails = false;
	assert_int_equal(xdr_left(&results), length);
	assert_memory_equal(results.next, first, length);
	assert_int_equal(xdr_u32(&results), NFS4ERR_DELAY);
	assert_false(exists("file"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SERVER_TEST(an_open_makes_its_file_only_if_it_succeeds),
		SERVER_TEST(a_change_does_not_run_without_room_for_its_reply),
		SERVER_TEST(a_reply_that_cannot_grow_is_kept_as_far_as_it_got),
	};

	return cmocka_run_group_tests(tests, group_up, network_down);
}
