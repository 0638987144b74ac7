/* A process that misbehaves harms only itself, and each user has limits. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "rdma/verbs/rings.h"
#include "tests/verbs/check.h"

static struct end a, b;

static void post_a_burst(void)
{
	struct ibv_sge range = range_in(a.mr, 0, 5000);
	struct ibv_send_wr wr = request_for(IBV_WR_RDMA_WRITE_WITH_IMM, &range, b.mr, 0);

	for (int i = 0; i < DEPTH / 2; i++) {
		post_receive(&b, 0, 1, 0);
		post(a.qp, &wr);
	}
}

/* Runs `misbehave` in children, one after the other, while the parent's own traffic goes on. */
static void beside_a_bystander(void (*misbehave)(unsigned int seed), unsigned int rounds,
			       bool kill_it)
{
	open_pair(&a, &b, (struct setup){ 0 });
	b.mr = must_register(b.bytes, 10000);
	for (unsigned int round = 0; round < rounds; round++) {
		pid_t child = fork();

		if (child == 0) {
			alarm(20);
			open_device();
			misbehave(round);
			_exit(0);
		}
		exercise(&a, b.mr);
		if (kill_it) {
			usleep(round * round * 50);
			CHECK(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
		} else {
			expect_exit(child);
		}
		exercise(&a, b.mr);
	}
}

static void keep_busy(unsigned int seed)
{
	for (int round = 0; round < 1000; round++) {
		open_pair(&a, &b, (struct setup){ .channel = ibv_create_comp_channel(context) });
		post_a_burst();
		if (seed % 2)
			must_register(&seed, sizeof(seed));
	}
}

CASE(a_process_can_be_killed_at_any_moment)
{
	beside_a_bystander(keep_busy, 24, true);
}

/* Mostly small numbers, which pass for stamps, counts and opcodes. */
static void scribble(unsigned int seed)
{
	enum { WORDS = 16384 };
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };
	struct doorbells *doorbells = (void *)find_shared_mapping("rnic-queues", NULL);
	volatile uint32_t *words = (uint32_t *)(doorbells + 1);

	open_pair(&a, &b,
		  (struct setup){ .type = types[seed % COUNT_OF(types)],
				  .channel = ibv_create_comp_channel(context) });
	if (a.qp->qp_type != IBV_QPT_UD)
		post_a_burst();
	for (unsigned int round = 0; round < 40; round++) {
		for (unsigned int i = 0; i < WORDS; i++) {
			uint32_t value = rand_r(&seed);

			words[i] = value % 3 ? value / 3 % (2 * DEPTH) : value;
		}
		memset(doorbells->qps, 0xff, sizeof(doorbells->qps));
		memset(doorbells->words, 0xff, sizeof(doorbells->words));
		state_of(a.qp);
	}
}

CASE(a_process_can_scribble_on_its_rings)
{
	beside_a_bystander(scribble, 9, false);
}

static void unmap_a_region(unsigned int foreign)
{
	uint8_t *bytes = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE,
			      MAP_ANONYMOUS | (foreign ? MAP_SHARED : MAP_PRIVATE), -1, 0);

	open_pair(&a, &b, (struct setup){ 0 });

	struct ibv_mr *mr = must_register(bytes, BUFFER_BYTES);
	struct ibv_sge range = range_in(a.mr, 0, BUFFER_BYTES);

	CHECK_EQUAL(munmap(bytes, BUFFER_BYTES), 0);
	CHECK_EQUAL(perform(&a, request_for(IBV_WR_RDMA_WRITE, &range, mr, 0)) != IBV_WC_SUCCESS,
		    foreign);
	CHECK_EQUAL(ibv_dereg_mr(mr), 0);
}

CASE(a_process_can_unmap_a_region)
{
	beside_a_bystander(unmap_a_region, 2, false);
}

CASE(keys_do_not_work_in_another_process)
{
	open_pair(&a, &b, (struct setup){ 0 });

	const struct ibv_mr parents = *b.mr;
	pid_t child = fork();

	if (child == 0) {
		open_device();
		for (int local = 0; local < 2; local++) {
			open_pair(&a, &b, (struct setup){ 0 });

			struct ibv_sge range = range_in(local ? &parents : a.mr, 0, 8);

			CHECK_EQUAL(perform(&a, request_for(IBV_WR_RDMA_WRITE, &range,
							    local ? b.mr : &parents, 0)),
				    local ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR);
		}
		_exit(0);
	}
	expect_exit(child);
}

CASE(datagrams_cannot_reach_the_connection_manager)
{
	struct ibv_ah_attr address = address_of(&gid);
	struct ibv_send_wr wr = request_for(IBV_WR_SEND, NULL, NULL, 0);

	open_pair(&a, &b, (struct setup){ .type = IBV_QPT_UD });
	wr.wr.ud.ah = ibv_create_ah(pd, &address);
	wr.wr.ud.remote_qpn = 1;
	CHECK_EQUAL(perform(&a, wr), IBV_WC_LOC_QP_OP_ERR);
}

CASE(a_users_processes_share_its_limits)
{
	union ibv_gid group = { .raw = { 0xff, 0x05 } };
	struct ibv_qp *qp = create_qp(ibv_create_cq(context, 1, NULL, NULL, 0),
				      (struct setup){ .type = IBV_QPT_UD });
	struct ibv_device_attr limits;
	int deep_cqs = 0;

	CHECK_EQUAL(ibv_query_device(context, &limits), 0);
	CHECK_EQUAL(ibv_attach_mcast(qp, &group, 0), 0);
	while (ibv_create_cq(context, limits.max_cqe, NULL, NULL, 0))
		deep_cqs++;
	CHECK(errno == ENOMEM && deep_cqs > 1);

	/* The second child is another user. */
	for (uid_t uid = 0; uid < 2; uid++) {
		pid_t child = fork();

		if (child == 0) {
			CHECK_EQUAL(setuid(uid), 0);
			open_device();
			CHECK_EQUAL(ibv_create_cq(context, limits.max_cqe, NULL, NULL, 0) != NULL,
				    uid);
			_exit(0);
		}
		expect_exit(child);
	}
}

CASE(registered_memory_is_limited)
{
	const size_t size = 32 << 20;
	void *bytes = map_pages(size);
	struct ibv_device_attr limits;
	struct ibv_mr *mr = NULL;

	CHECK_EQUAL(ibv_query_device(context, &limits), 0);
	for (uint64_t total = size; total <= limits.max_mr_size; total += size)
		mr = must_register(bytes, size);
	CHECK(!ibv_reg_mr(pd, bytes, size, 0) && errno == ENOMEM);
	CHECK_EQUAL(ibv_dereg_mr(mr), 0);
	must_register(bytes, size);
}
