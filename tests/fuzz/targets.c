#include "tests/fuzz/fuzz.h"

static const struct target *const targets[] = {
	&frames_target,	 &cm_target,	  &chunks_target,  &records_target, &nfs3_target,
	&nfs4_target,	 &nfsacl_target,  &mount_target,   &nlm_target,	    &nsm_target,
	&portmap_target, &exports_target, &control_target, &rings_target,   &iwarp_target,
};

const struct target *target_start(const char *name, const char *writable)
{
	for (size_t i = 0; i < RTE_DIM(targets); i++) {
		if (strcmp(targets[i]->name, name) != 0)
			continue;
		server_isolate(writable);
		network_start(2, 1, 4200);
		if (targets[i]->start)
			targets[i]->start();
		target_list_seeds(targets[i], mutations_add_seed);
		return targets[i];
	}
	errx(EXIT_FAILURE, "there is no target '%s'", name);
}

void target_stop(const struct target *target)
{
	if (target->stop)
		target->stop();
	network_close_ports();
	network_stop();
}

void target_list_seeds(const struct target *target, void (*take)(const uint8_t *, size_t))
{
	seed_taker = take;
	if (target->make_seeds)
		target->make_seeds();
	for (const char *const *words = target->seeds; words && *words; words++) {
		seed_spell(*words);
		seed_finish();
	}
}
