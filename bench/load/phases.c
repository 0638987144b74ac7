/* What each kind of work does, phase by phase. */
#include <stdio.h>

#include "bench/load/client.h"
#include "bench/load/pattern.h"

enum { BLOCK_BUSY = 0x80, BLOCK_VERSION = PATTERN_WINDOWS - 1 };

static bool act(struct operation *operation, enum action action, const struct handle *target,
		const char *name)
{
	operation->action = action;
	operation->target = target;
	operation->name = name;
	return true;
}

/* A linear congruential generator is enough to pick blocks. */
static uint64_t random_below(struct client *client, uint64_t limit)
{
	client->random = client->random * UINT64_C(6364136223846793005) + 1;
	return (uint64_t)((unsigned __int128)client->random * limit >> 64);
}

static bool time_is_up(const struct client *client)
{
	return core_now() >= client->deadline || load_interrupted;
}

/* Sessions, and the file or folder to work on. */

static bool next_of_list(struct operation *operation, const enum action *actions, size_t count)
{
	struct client *client = operation->client;

	return settings.version == 4 && client->step < count &&
	       act(operation, actions[client->step], NULL, NULL);
}

static bool next_to_join(struct operation *operation, bool follows)
{
	static const enum action actions[] = { DO_EXCHANGE_ID, DO_CREATE_SESSION, DO_FIND_EXPORT };

	(void)follows;
	return next_of_list(operation, actions, RTE_DIM(actions));
}

static bool next_to_leave(struct operation *operation, bool follows)
{
	static const enum action actions[] = { DO_DESTROY_SESSION, DO_DESTROY_CLIENT };

	(void)follows;
	return next_of_list(operation, actions, RTE_DIM(actions));
}

static bool next_to_open(struct operation *operation, bool follows)
{
	return !follows && act(operation, settings.work == WORK_IO ? DO_CREATE : DO_LOOKUP,
			       &operation->client->export, settings.name);
}

static void keep_handle(struct operation *operation)
{
	operation->client->object = operation->found;
}

static bool next_to_close(struct operation *operation, bool follows)
{
	return !follows && settings.version == 4 &&
	       act(operation, DO_CLOSE, &operation->client->object, NULL);
}

static bool next_to_make_folder(struct operation *operation, bool follows)
{
	struct client *client = operation->client;

	return !follows && client->number == 0 &&
	       act(operation, DO_MKDIR, &client->export, settings.name);
}

static bool next_to_remove(struct operation *operation, bool follows)
{
	struct client *client = operation->client;

	return !follows && client->number == 0 && !settings.keep &&
	       act(operation, settings.work == WORK_IO ? DO_REMOVE : DO_RMDIR, &client->export,
		   settings.name);
}

/* Reading and writing. One operation at a time has a block, so its contents are always known. */

static uint32_t expected_offset(const struct client *client, uint64_t block)
{
	return pattern_offset(client->first_block + block, client->blocks[block] & BLOCK_VERSION);
}

/* Blocks that are written together are in one stripe and have one version. */
static bool transfer(struct operation *operation, enum action action, uint64_t block,
		     uint32_t count)
{
	struct client *client = operation->client;

	for (uint8_t *state = &client->blocks[block]; state < &client->blocks[block + count];
	     state++)
		*state = ((*state + (action == DO_WRITE)) & BLOCK_VERSION) | BLOCK_BUSY;
	client->next_block = block + count;
	operation->block = block;
	operation->offset = (client->first_block + block) * settings.block;
	operation->length = count * settings.block;
	if (action == DO_WRITE) {
		operation->request.payload.offset = expected_offset(client, block);
		operation->request.payload.length = operation->length;
		client->uncommitted = !settings.stable;
	}
	return act(operation, action, &client->object, NULL);
}

/* The last slot to finish commits, within the phase's time. */
static bool commit_if_last(struct operation *operation)
{
	struct client *client = operation->client;

	if (client->in_flight || !client->uncommitted)
		return false;
	client->uncommitted = false;
	return act(operation, DO_COMMIT, &client->object, NULL);
}

static bool next_in_sweep(struct operation *operation, enum action action)
{
	struct client *client = operation->client;
	uint64_t block = client->next_block;
	uint32_t count =
		pattern.stripe_blocks - pattern_place_in_stripe(client->first_block + block);

	if (block == client->block_count || load_interrupted)
		return commit_if_last(operation);
	return transfer(operation, action, block, MIN(count, client->block_count - block));
}

static bool next_to_fill(struct operation *operation, bool follows)
{
	(void)follows;
	return next_in_sweep(operation, DO_WRITE);
}

static bool next_to_verify(struct operation *operation, bool follows)
{
	(void)follows;
	return next_in_sweep(operation, DO_READ);
}

static bool next_in_mix(struct operation *operation, bool follows)
{
	struct client *client = operation->client;
	uint64_t block;

	(void)follows;
	if (time_is_up(client) || client->in_flight >= client->block_count)
		return commit_if_last(operation);
	block = settings.random ? random_below(client, client->block_count) : client->next_block;
	while (block == client->block_count || client->blocks[block] & BLOCK_BUSY)
		block = block == client->block_count ? 0 : block + 1;
	return transfer(operation,
			random_below(client, 100) < settings.read_percent ? DO_READ : DO_WRITE,
			block, 1);
}

static void check_verifier(const struct operation *operation)
{
	struct client *client = operation->client;

	if (client->has_verifier && client->verifier != operation->verifier && !settings.stable)
		load_fail("the write verifier changed: the server restarted or lost written data");
	client->verifier = operation->verifier;
	client->has_verifier = true;
}

static void compare(uint64_t offset, const uint8_t *bytes, const uint8_t *expected, uint32_t length)
{
	uint32_t at = 0;

	if (likely(memcmp(bytes, expected, length) == 0))
		return;
	while (bytes[at] == expected[at])
		at++;
	load_fail("wrong data at byte %ju of the file: read 0x%02x, wrote 0x%02x", offset + at,
		  bytes[at], expected[at]);
}

static void check_data(const struct operation *operation, uint32_t start, const uint8_t *bytes,
		       uint32_t length)
{
	for (uint32_t at = start, part; at < start + length; at += part) {
		uint32_t within = at % settings.block;
		uint64_t block = operation->block + at / settings.block;

		part = MIN(start + length - at, settings.block - within);
		compare(operation->offset + at, bytes + (at - start),
			pattern.bytes + expected_offset(operation->client, block) + within, part);
	}
}

static void check_transfer(struct operation *operation)
{
	struct client *client = operation->client;
	uint64_t block = operation->block;

	if (operation->action != DO_READ)
		check_verifier(operation);
	if (operation->action == DO_COMMIT)
		return;
	if (operation->count != operation->length) {
		load_fail("the server moved %u of %u bytes at byte %ju: it may need a smaller "
			  "--block",
			  operation->count, operation->length, operation->offset);
		return;
	}
	for (uint32_t start = 0; start < operation->length; start += settings.block)
		client->blocks[block++] &= ~BLOCK_BUSY;
	tally_count(&client->tally.bytes, operation->count);
}

/* Work on names, in the folder that we made. */

static bool act_on_file(struct operation *operation, enum action action, const char *kind,
			uint64_t number)
{
	snprintf(operation->own_name, sizeof(operation->own_name), "%s%ju", kind, number);
	return act(operation, action, &operation->client->object, operation->own_name);
}

/* The clients share the files out. */
static uint64_t next_file(const struct client *client)
{
	return client->step * settings.connections + client->number;
}

static bool next_to_populate(struct operation *operation, bool follows)
{
	struct client *client = operation->client;

	(void)follows;
	if (next_file(client) >= settings.files || load_interrupted)
		return false;
	client->file_count++;
	return act_on_file(operation, DO_CREATE, "file", next_file(client));
}

static bool next_to_empty(struct operation *operation, bool follows)
{
	struct client *client = operation->client;

	(void)follows;
	return client->step < client->file_count && !settings.keep &&
	       act_on_file(operation, DO_REMOVE, "file", next_file(client));
}

static bool next_to_stat(struct operation *operation, bool follows)
{
	struct client *client = operation->client;

	if (follows && operation->action == DO_LOOKUP)
		return act(operation, DO_GETATTR, &operation->found, NULL);
	return !time_is_up(client) &&
	       act_on_file(operation, DO_LOOKUP, "file", random_below(client, settings.files));
}

static bool next_to_list(struct operation *operation, bool follows)
{
	if (!follows || operation->at_end) {
		operation->offset = 0;
		operation->verifier = 0;
		operation->entries_seen = 0;
	}
	return !time_is_up(operation->client) &&
	       act(operation, DO_LIST, &operation->client->object, NULL);
}

/* Each entry counts as an operation, so that servers with shorter replies compare fairly. */
static void check_listing(struct operation *operation)
{
	operation->entries_seen += operation->count;
	tally_count(&operation->client->tally.operations, (uint64_t)operation->count - 1);
	if (operation->at_end && operation->entries_seen != settings.files)
		load_fail("a listing had %ju of %u files", operation->entries_seen, settings.files);
}

static bool next_to_churn(struct operation *operation, bool follows)
{
	struct client *client = operation->client;

	if (follows && operation->action == DO_CREATE)
		return act(operation, DO_REMOVE, operation->target, operation->name);
	return !time_is_up(client) && act_on_file(operation, DO_CREATE, "new", next_file(client));
}

static bool transfer_whole_file(struct operation *operation, enum action action)
{
	transfer(operation, action, operation->slot, 1);
	operation->target = &operation->found;
	operation->offset = 0;
	return true;
}

static bool next_in_life(struct operation *operation, bool follows)
{
	if (follows && operation->action == DO_CREATE)
		return transfer_whole_file(operation, DO_WRITE);
	if (follows && operation->action == DO_WRITE)
		return transfer_whole_file(operation, DO_READ);
	if (follows && operation->action == DO_READ)
		return act(operation, DO_REMOVE, &operation->client->object, operation->own_name);
	return next_to_churn(operation, false);
}

static void check_life(struct operation *operation)
{
	if (operation->action == DO_READ || operation->action == DO_WRITE)
		check_transfer(operation);
}

#define PHASE(...) (&(const struct phase){ __VA_ARGS__ })

static const struct phase make_folder = { .next = next_to_make_folder, .serial = true };
static const struct phase open_object = { .next = next_to_open,
					  .check = keep_handle,
					  .serial = true };
static const struct phase populate = { "fill", .next = next_to_populate };
static const struct phase empty = { .next = next_to_empty };
static const struct phase remove_object = { .next = next_to_remove, .serial = true };

static const struct phase *const *const plans[] = {
	[WORK_IO] =
		(const struct phase *const[]){
			PHASE(.next = next_to_join, .serial = true),
			&open_object,
			PHASE("fill", .next = next_to_fill, .check = check_transfer),
			PHASE("run", .next = next_in_mix, .check = check_transfer,
			      .check_data = check_data, .timed = true),
			PHASE("verify", .next = next_to_verify, .check = check_transfer,
			      .check_data = check_data),
			PHASE(.next = next_to_close, .serial = true),
			&remove_object,
			PHASE(.next = next_to_leave, .serial = true),
			NULL,
		},
	[WORK_STAT] =
		(const struct phase *const[]){
			&make_folder,
			&open_object,
			&populate,
			PHASE("run", .next = next_to_stat, .timed = true),
			&empty,
			&remove_object,
			NULL,
		},
	[WORK_LIST] =
		(const struct phase *const[]){
			&make_folder,
			&open_object,
			&populate,
			PHASE("run", .next = next_to_list, .check = check_listing, .timed = true),
			&empty,
			&remove_object,
			NULL,
		},
	[WORK_CREATE] =
		(const struct phase *const[]){
			&make_folder,
			&open_object,
			PHASE("run", .next = next_to_churn, .timed = true),
			&remove_object,
			NULL,
		},
	[WORK_FILES] =
		(const struct phase *const[]){
			&make_folder,
			&open_object,
			PHASE("run", .next = next_in_life, .check = check_life,
			      .check_data = check_data, .timed = true),
			&remove_object,
			NULL,
		},
};

const struct phase *const *phases_for_settings(void)
{
	return plans[settings.work];
}
