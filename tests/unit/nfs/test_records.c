/* The records of clients in the state folder, whose formats must open in every later release. */
#include <fcntl.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sodium.h>

#include "dataplane/log.h"
#include "nfs-offload/fs/state.h"
#include "nfs-offload/v3/protocol.h"
#include "tests/unit/nfs/client.h"

enum { SAMPLE_MAX = 512, SM_STAT = 1 };

/* Format 1, for a client named "sample" at 198.18.0.2. Never change them: add new ones. */
static const struct sample {
	const char *name;
	/* In hexadecimal, with so many zero bytes between the two. */
	const char *head;
	size_t zeros;
	const char *checksum;
} nfs4_client = { "nfs4-client-bdc6c3528ffdcb99e9415423a2631149ec8c5770",
		  "726e6963640000010000000100000000", 0, "0510cbd70b24b6bb21a5b53518722061" },
  nsm_host = { "nsm-host-96c030fa0c01956984fd9c77bd08eda3",
	       "726e6963640000010000000100000120"
	       "00000000000000000000ffffc612000200000000000000000000ffffc6120001"
	       "73616d706c65",
	       250, "9fa7baaa5905caaf9d7f62c88cf801b6" },
  nsm_state = { "nsm-state", "726e696364000001000000010000000400000003", 0,
		"b2697b4a1a1520739026ed43cbac074e" };

static const struct sample *const samples[] = { &nfs4_client, &nsm_host, &nsm_state };

struct contents {
	size_t length;
	uint8_t bytes[SAMPLE_MAX];
};

static void append_hex(struct contents *contents, const char *hex)
{
	assert_int_equal(sodium_hex2bin(contents->bytes + contents->length, strlen(hex) / 2, hex,
					strlen(hex), NULL, NULL, NULL),
			 0);
	contents->length += strlen(hex) / 2;
}

static struct contents contents_of(const struct sample *sample)
{
	struct contents contents = { 0 };

	append_hex(&contents, sample->head);
	contents.length += sample->zeros;
	append_hex(&contents, sample->checksum);
	return contents;
}

static int open_stored(const char *name, int flags)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), STATE_FOLDER "/%s", name);
	return open(path, flags, 0600);
}

static void store(const char *name, struct contents contents)
{
	int fd = open_stored(name, O_WRONLY | O_CREAT | O_TRUNC);

	assert_int_equal(write(fd, contents.bytes, contents.length), contents.length);
	close(fd);
}

static struct contents load(const char *name)
{
	struct contents contents;
	int fd = open_stored(name, O_RDONLY);

	assert_true(fd >= 0);
	contents.length = read(fd, contents.bytes, sizeof(contents.bytes));
	close(fd);
	return contents;
}

static void assert_stored(const char *name, struct contents expected)
{
	struct contents found = load(name);

	assert_int_equal(found.length, expected.length);
	assert_memory_equal(found.bytes, expected.bytes, expected.length);
}

static void stop_and_store_samples(void)
{
	server_stop();
	for (size_t i = 0; i < RTE_DIM(samples); i++)
		store(samples[i]->name, contents_of(samples[i]));
}

static void format_1_lets_its_clients_reclaim(void **state __rte_unused)
{
	stop_and_store_samples();
	assert_int_equal(server_resume(), 0);
	close(creat(SERVER_FOLDER "/other", 0644));

	struct client known = client_returning("sample"), stranger = client_returning("stranger");

	assert_int_equal(open_and_lock(&stranger, "other", true), NFS4ERR_NO_GRACE);
	assert_int_equal(open_and_lock(&known, "other", true), NFS4_OK);
	assert_int_equal(nlm_ask(NLM_LOCK, "stranger", true), NLM4_DENIED_GRACE_PERIOD);
	assert_int_equal(nlm_ask(NLM_LOCK, "sample", true), NLM4_GRANTED);

	xdr_put_string(call_begin(NSM_PROGRAM, NSM_VERSION, SM_STAT), "");
	call_send();

	struct xdr_in results = call_receive();

	/* Success, and the next odd number. */
	assert_int_equal(xdr_u64(&results), 5);
}

static void format_1_is_what_is_written(void **state __rte_unused)
{
	struct client client = client_new("sample");

	assert_int_equal(nlm_ask(NLM_LOCK, "sample", false), NLM4_GRANTED);
	assert_int_equal(open_and_lock(&client, "file", false), NFS4ERR_DENIED);
	server_restart();
	for (size_t i = 0; i < RTE_DIM(samples); i++)
		assert_stored(samples[i]->name, contents_of(samples[i]));
}

static void assert_refused_and_kept(const struct sample *sample, struct contents bad,
				    const char *reason)
{
	store(sample->name, bad);
	assert_int_equal(server_resume(), -1);
	if (!strstr(error_text(), sample->name) || !strstr(error_text(), reason))
		fail_msg("'%s' lacks '%s' or '%s'", error_text(), sample->name, reason);
	for (size_t i = 0; i < RTE_DIM(samples); i++)
		assert_stored(samples[i]->name,
			      samples[i] == sample ? bad : contents_of(samples[i]));
	store(sample->name, contents_of(sample));
}

static void a_damaged_or_newer_record_is_refused_and_kept(void **state __rte_unused)
{
	assert_int_equal(state_write("newer", 2, "", 0), 0);
	assert_int_equal(state_write("misshapen", 1, "?", 1), 0);
	stop_and_store_samples();
	for (size_t i = 0; i < RTE_DIM(samples); i++) {
		struct contents flipped = contents_of(samples[i]), cut = flipped;

		flipped.bytes[flipped.length / 2] ^= 1;
		cut.length--;
		assert_refused_and_kept(samples[i], flipped, "damaged");
		assert_refused_and_kept(samples[i], cut, "damaged");
		assert_refused_and_kept(samples[i], (struct contents){ 0 }, "damaged");
		assert_refused_and_kept(samples[i], load("newer"), "newer");
		if (samples[i] != &nfs4_client)
			assert_refused_and_kept(samples[i], load("misshapen"), "damaged");
	}
	assert_int_equal(server_resume(), 0);
}

static void a_copy_of_a_record_is_left_alone(void **state __rte_unused)
{
	stop_and_store_samples();
	store("nsm-host-backup", contents_of(&nsm_host));
	store("nfs4-client-backup", contents_of(&nfs4_client));
	assert_int_equal(server_resume(), 0);
	network_run_for(SECOND * 4 * LEASE_SECONDS);
	assert_int_equal(nlm_ask(NLM_TEST, "sample", false), NLM4_GRANTED);
	assert_int_equal(count_records("nsm-host-"), 1);
	assert_int_equal(count_records("nfs4-client-"), 1);
}

static void an_unlock_does_not_overtake_a_lock_that_awaits_its_record(void **state __rte_unused)
{
	/* From here on, only a new host's record needs a worker. */
	assert_int_equal(nlm_ask(NLM_LOCK, "known", false), NLM4_GRANTED);
	assert_int_equal(nlm_ask(NLM_UNLOCK, "known", false), NLM4_GRANTED);
	network_occupy_workers(10 * MILLISECOND);
	nlm_begin(NLM_LOCK, "new", false);
	call_send();
	assert_int_equal(nlm_ask(NLM_UNLOCK, "new", false), NLM4_GRANTED);
	assert_int_equal(nlm_receive(), NLM4_GRANTED);
	assert_int_equal(nlm_ask(NLM_TEST, "known", false), NLM4_GRANTED);
}

/* A socket that takes the calls to its portmapper, in this process's private network. */
static int open_silent_host(uint32_t ip)
{
	struct sockaddr_in address = { AF_INET, htons(PORTMAP_PORT), { htonl(ip) }, { 0 } };
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	assert_int_equal(ioctl(fd, SIOCSIFFLAGS, &loopback), 0);
	memcpy(&loopback.ifr_addr, &address, sizeof(address));
	assert_int_equal(ioctl(fd, SIOCSIFADDR, &loopback), 0);
	assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	return fd;
}

static void a_host_that_misses_the_grace_period_loses_its_record(void **state __rte_unused)
{
	const struct host_key key = { network_address(99, false), network_address(0, false), "" };
	int silent = open_silent_host(load_be32(&key.peer.s6_addr[12]));
	char name[NAME_MAX] = "nsm-host-";
	uint8_t digest[crypto_generichash_BYTES_MIN];

	crypto_generichash(digest, sizeof(digest), (const void *)&key, sizeof(key), NULL, 0);
	sodium_bin2hex(name + strlen(name), 2 * sizeof(digest) + 1, digest, sizeof(digest));
	assert_int_equal(state_write(name, 1, &key, sizeof(key)), 0);
	server_restart();
	assert_int_equal(nlm_ask(NLM_TEST, "other", false), NLM4_DENIED_GRACE_PERIOD);
	/* In short steps, so that the server sees its sockets and is calling when the time ends. */
	for (uint64_t end = core_now() + (LEASE_SECONDS + 1) * SECOND; core_now() < end;)
		network_step(10 * MILLISECOND);
	assert_int_equal(count_records("nsm-host-"), 0);
	close(silent);
}

/* A folder in a file's place can be neither written nor unlinked. */
static void obstruct(const char *prefix, const struct sample *sample, bool obstructed)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), STATE_FOLDER "/%s%s", prefix, sample->name);
	unlink(path);
	assert_int_equal(obstructed ? mkdir(path, 0700) : rmdir(path), 0);
}

static void a_client_without_a_record_gets_only_what_excludes_nobody(void **state __rte_unused)
{
	struct client client = client_new("sample");

	obstruct(".", &nfs4_client, true);
	compound_begin(&client, true, "file");
	add_open(false);
	assert_int_equal(compound_run(), NFS4_OK);
	assert_int_equal(open_and_lock(&client, "file", false), NFS4ERR_SERVERFAULT);
	compound_begin(&client, true, "file");
	add_open_as(0, SHARE_WRITE, false);
	assert_int_equal(compound_run(), NFS4ERR_SERVERFAULT);
	obstruct(".", &nfs4_client, false);
	stay_for(&client, 2);
	assert_int_equal(count_records("nfs4-client-"), 1);
	assert_int_equal(open_and_lock(&client, "file", false), NFS4_OK);
}

static void an_expired_client_keeps_its_locks_while_its_record_stays(void **state __rte_unused)
{
	struct client silent = client_new("sample"), live = client_new("live");

	assert_int_equal(open_and_lock(&silent, "file", false), NFS4_OK);
	obstruct("", &nfs4_client, true);
	stay_for(&live, LEASE_SECONDS + 10);
	assert_int_equal(test_lock(&live), NFS4ERR_DENIED);
	obstruct("", &nfs4_client, false);
	stay_for(&live, 3);
	assert_int_equal(test_lock(&live), NFS4_OK);
}

static void assert_grace_lasts_while_it_stays(const struct sample *sample,
					      unsigned int retry_seconds)
{
	server_stop();
	store(sample->name, contents_of(sample));
	assert_int_equal(server_resume(), 0);
	obstruct("", sample, true);

	struct client live = client_new("live");

	stay_for(&live, LEASE_SECONDS + 10);
	assert_int_equal(test_lock(&live), NFS4ERR_GRACE);
	obstruct("", sample, false);
	stay_for(&live, retry_seconds + 1);
	assert_int_equal(test_lock(&live), NFS4_OK);
}

static void the_grace_period_outlasts_the_records_of_the_absent(void **state __rte_unused)
{
	assert_grace_lasts_while_it_stays(&nfs4_client, 1);
	assert_grace_lasts_while_it_stays(&nsm_host, LEASE_SECONDS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SERVER_TEST(format_1_lets_its_clients_reclaim),
		SERVER_TEST(format_1_is_what_is_written),
		SERVER_TEST(a_damaged_or_newer_record_is_refused_and_kept),
		SERVER_TEST(a_copy_of_a_record_is_left_alone),
		SERVER_TEST(an_unlock_does_not_overtake_a_lock_that_awaits_its_record),
		SERVER_TEST(a_host_that_misses_the_grace_period_loses_its_record),
		SERVER_TEST(a_client_without_a_record_gets_only_what_excludes_nobody),
		SERVER_TEST(an_expired_client_keeps_its_locks_while_its_record_stays),
		SERVER_TEST(the_grace_period_outlasts_the_records_of_the_absent),
	};

	return cmocka_run_group_tests(tests, group_up, network_down);
}
