/* The state folder and the formats that must open in every later release. */
#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "dataplane/log.h"
#include "nfs-offload/fs/signing.h"
#include "nfs-offload/fs/state.h"
#include "tests/unit/fs/rig.h"

/* Samples of format 1. Never change them: add new ones. */
#define SAMPLE_KEY                                                                                 \
	"726e6963640000010000000100000010000102030405060708090a0b0c0d0e0f"                         \
	"17b3ac5039d09a789be04c9f72f76232"
#define SAMPLE_SERVER_ID                                                                           \
	"726e69636400000100000001000000080123456789abcdef4ac91c1ec0eb8b5d8d438d4e848fdb71"
#define SAMPLE_HANDLE "0108000111223344556677880c000000efbeaddee85a911dbe19fea37681cec55be2572d"
#define SAMPLE_EXPORT_ID 0xabdae54fc722305c

static size_t from_hex(uint8_t *bytes, size_t room, const char *hex)
{
	size_t length;

	assert_int_equal(sodium_hex2bin(bytes, room, hex, strlen(hex), NULL, &length, NULL), 0);
	return length;
}

static void format_1_opens(void **state __rte_unused)
{
	const struct kernel_handle sample = { 1, 8, { 12, 0, 0, 0, 0xef, 0xbe, 0xad, 0xde } };
	struct fs_handle stored, made;
	struct kernel_handle file;
	uint8_t bytes[100];

	shell("mkdir state");
	write_local("state/handle-key", bytes, from_hex(bytes, sizeof(bytes), SAMPLE_KEY));
	write_local("state/server-id", bytes, from_hex(bytes, sizeof(bytes), SAMPLE_SERVER_ID));
	assert_ok(rig_start(OPEN_EXPORT, NULL));
	assert_int_equal(state_server_id(), 0x0123456789abcdef);

	stored.length = from_hex(stored.bytes, sizeof(stored.bytes), SAMPLE_HANDLE);
	assert_ok(handle_verify(&stored, &file));
	assert_true(kernel_handle_equal(&file, &sample));
	assert_int_equal(fs_handle_export(&stored), 0x1122334455667788);
	handle_sign(&made, 0x1122334455667788, &sample);
	assert_true(fs_handle_equal(&made, &stored));
	assert_int_equal(
		handle_export_id("/srv/data", "", (const uint8_t *)"\1\2\3\4\5\6\7\10", &sample),
		SAMPLE_EXPORT_ID);
}

static void assert_refused(const char *reason)
{
	assert_int_equal(rig_start(OPEN_EXPORT, NULL), -1);
	if (!strstr(error_text(), reason))
		fail_msg("'%s' lacks '%s'", error_text(), reason);
}

static void a_damaged_key_is_refused_and_kept(void **state __rte_unused)
{
	uint8_t good[100], bad[100], after[100];

	assert_ok(rig_stop());
	size_t length = read_local("state/handle-key", good, sizeof(good));

	for (size_t i = 0; i < length; i++) {
		memcpy(bad, good, length);
		bad[i] ^= 1;
		write_local("state/handle-key", bad, length);
		assert_refused("state/handle-key is damaged");
		assert_int_equal(read_local("state/handle-key", after, sizeof(after)), length);
		assert_memory_equal(after, bad, length);
		write_local("state/handle-key", good, i);
		assert_refused("state/handle-key is damaged");
	}
}

static void a_newer_folder_is_refused(void **state __rte_unused)
{
	assert_ok(state_write("handle-key", 2, "future", 6));
	assert_ok(rig_stop());
	assert_refused("newer rnicd");
	write_local("state/server-id", "rnicd\0\0\2 and then some other framing", 36);
	assert_refused("server-id was written by a newer rnicd");
}

static void a_second_daemon_is_refused(void **state __rte_unused)
{
	int other = open("state", O_RDONLY);

	assert_int_equal(flock(other, LOCK_EX | LOCK_NB), -1);
	assert_ok(rig_stop());
	assert_int_equal(flock(other, LOCK_EX | LOCK_NB), 0);
	assert_refused("another rnicd");
	close(other);
}

static int remove_visited(const char *name, void *context)
{
	++*(int *)context;
	return state_remove(name);
}

static void files_are_replaced_whole_or_not_at_all(void **state __rte_unused)
{
	static const uint8_t too_much[4 * MIB];
	uint64_t server_id = state_server_id();
	int visited = 0;
	size_t length;
	void *bytes;

	assert_ok(state_write("client-a", 3, "first", 5) | state_write("client-b", 1, NULL, 0));
	shell("fallocate -l %dM filler && echo cut >state/.client-c", TMPFS_MIB - 2);
	assert_int_equal(state_write("client-a", 3, too_much, sizeof(too_much)), -1);
	assert_non_null(strstr(error_text(), "No space"));
	rig_restart(OPEN_EXPORT);
	assert_int_equal(state_server_id(), server_id);
	assert_int_equal(state_read("client-a", 3, &bytes, &length), 3);
	assert_true(length == 5 && memcmp(bytes, "first", 5) == 0);
	free(bytes);
	assert_int_equal(stat_local("state/handle-key").st_mode & ALLPERMS, 0600);

	assert_ok(state_list("client-", remove_visited, &visited));
	assert_int_equal(visited, 2);
	assert_int_equal(state_read("client-a", 3, &bytes, &length), 0);
	assert_ok(state_remove("client-a"));
}

int test_state(void)
{
	const struct CMUnitTest tests[] = {
		BARE(format_1_opens),
		IN_MEMORY(a_damaged_key_is_refused_and_kept),
		ON_DISK(a_newer_folder_is_refused),
		ON_DISK(a_second_daemon_is_refused),
		IN_MEMORY(files_are_replaced_whole_or_not_at_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
