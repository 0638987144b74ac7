/* What NFSv4 does when time passes, on a virtual clock. */
#include <fcntl.h>
#include <unistd.h>

#include "tests/unit/nfs/client.h"

#define RECORD "nfs4-client-"

static void an_expired_client_is_freed_and_a_live_one_is_not(void **state __rte_unused)
{
	static const char *const counters[] = { "nfs4_clients_freed", "nfs4_sessions_freed",
						"nfs4_stateids_freed" };
	uint64_t expected[] = { 2, 1, 2 };
	struct client silent = client_new("silent"), live = client_new("live");
	struct client unconfirmed = { .id = exchange_id("unconfirmed") };

	for (size_t i = 0; i < RTE_DIM(counters); i++)
		expected[i] += counter_total_of(counters[i]);
	assert_int_equal(open_and_lock(&silent, "file", false), NFS4_OK);
	stay_for(&live, LEASE_SECONDS - 1);
	assert_int_equal(test_lock(&live), NFS4ERR_DENIED);
	stay_for(&live, 4);
	assert_int_equal(test_lock(&live), NFS4_OK);
	assert_int_equal(renew(&silent), NFS4ERR_BADSESSION);
	assert_int_equal(create_session(&unconfirmed), NFS4ERR_STALE_CLIENTID);
	assert_int_equal(count_records(RECORD), 0);
	stay_for(&live, 4);
	for (size_t i = 0; i < RTE_DIM(counters); i++)
		assert_int_equal(counter_total_of(counters[i]), expected[i]);
}

static void a_stall_of_the_server_expires_nobody(void **state __rte_unused)
{
	struct client client = client_new("client");

	network_skip(SECOND * 10 * LEASE_SECONDS);
	network_run_for(5 * SECOND);
	assert_int_equal(renew(&client), NFS4_OK);
}

static void a_client_is_on_record_only_while_it_uses_files(void **state __rte_unused)
{
	struct client client = client_new("client");

	assert_int_equal(count_records(RECORD), 0);
	compound_begin(&client, true, "file");
	add_open(false);
	add_close();
	assert_int_equal(compound_run(), NFS4_OK);
	stay_for(&client, LEASE_SECONDS - 1);
	assert_int_equal(count_records(RECORD), 1);
	stay_for(&client, 3);
	assert_int_equal(count_records(RECORD), 0);
	assert_int_equal(open_and_lock(&client, "file", false), NFS4_OK);
	stay_for(&client, 2 * LEASE_SECONDS);
	assert_int_equal(count_records(RECORD), 1);
}

static void who_misses_one_grace_period_cannot_reclaim_in_the_next(void **state __rte_unused)
{
	struct client absent = client_new("absent"), unfinished = client_new("unfinished");

	close(creat(SERVER_FOLDER "/other", 0644));
	assert_int_equal(open_and_lock(&absent, "file", false), NFS4_OK);
	assert_int_equal(open_and_lock(&unfinished, "other", false), NFS4_OK);
	server_restart();

	struct client newcomer = client_new("newcomer");

	unfinished = client_returning("unfinished");
	assert_int_equal(open_and_lock(&unfinished, "other", true), NFS4_OK);
	stay_for(&newcomer, LEASE_SECONDS - 2);
	assert_int_equal(renew(&unfinished), NFS4_OK);
	assert_int_equal(open_and_lock(&newcomer, "file", false), NFS4ERR_GRACE);
	stay_for(&newcomer, 3);
	assert_int_equal(open_and_lock(&newcomer, "file", false), NFS4_OK);
	server_restart();
	absent = client_returning("absent");
	unfinished = client_returning("unfinished");
	assert_int_equal(open_and_lock(&absent, "file", true), NFS4ERR_NO_GRACE);
	assert_int_equal(open_and_lock(&unfinished, "other", true), NFS4ERR_NO_GRACE);
}

static void a_close_frees_no_lock_of_another_open(void **state __rte_unused)
{
	struct client client = client_new("client"), other = client_new("other");

	assert_int_equal(open_and_lock(&client, "file", false), NFS4_OK);
	compound_begin(&client, true, "file");
	add_open_as(1, 0, false);
	add_lock(false);
	add_open(false);
	add_close();
	assert_int_equal(compound_run(), NFS4ERR_LOCKS_HELD);
	assert_int_equal(test_lock(&other), NFS4ERR_DENIED);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SERVER_TEST(an_expired_client_is_freed_and_a_live_one_is_not),
		SERVER_TEST(a_stall_of_the_server_expires_nobody),
		SERVER_TEST(a_client_is_on_record_only_while_it_uses_files),
		SERVER_TEST(who_misses_one_grace_period_cannot_reclaim_in_the_next),
		SERVER_TEST(a_close_frees_no_lock_of_another_open),
	};

	return cmocka_run_group_tests(tests, group_up, network_down);
}
