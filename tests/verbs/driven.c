/* Cases that a test drives from outside: each prints a line, and the test then acts or measures. */
#include <sys/resource.h>

#include <rdma/rdma_verbs.h>

#include "tests/verbs/check.h"

static struct end a, b;

static void pause_for_the_test(void)
{
	puts("ready");
	getchar();
}

CASE(thousands_of_qps_with_a_region_each)
{
	enum { QPS = 4096, SIZE = 1000 };
	static struct end ends[QPS];
	struct ibv_cq *cq = ibv_create_cq(context, QPS, NULL, NULL, 0);

	CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 32, 32 }), 0);
	for (int i = 0; i < QPS; i++) {
		ends[i].qp = create_qp(cq, (struct setup){ 0 });
		ends[i].bytes = aligned_alloc(PAGE, PAGE);
		ends[i].mr = must_register(ends[i].bytes, 2 * SIZE);
		fill(ends[i].bytes, SIZE, i);
	}
	for (int i = 0; i < QPS; i++)
		connect_qp(ends[i].qp, ends[i ^ 1].qp->qp_num, (struct setup){ 0 });
	for (int i = 0; i < QPS; i++) {
		struct ibv_sge range = range_in(ends[i].mr, 0, SIZE);
		struct ibv_send_wr wr =
			request_for(IBV_WR_RDMA_WRITE, &range, ends[i ^ 1].mr, SIZE);

		post(ends[i].qp, &wr);
	}
	for (int i = 0; i < QPS; i++)
		expect(cq, IBV_WC_SUCCESS);
	for (int i = 0; i < QPS; i++)
		CHECK(holds(ends[i].bytes + SIZE, SIZE, i ^ 1));
	pause_for_the_test();
}

CASE(traffic_before_and_after_a_pause)
{
	open_pair(&a, &b, (struct setup){ 0 });
	exercise(&a, b.mr);
	pause_for_the_test();
	exercise(&a, b.mr);
}

CASE(an_address_change_is_an_event)
{
	pause_for_the_test();
	CHECK_EQUAL(expect_event(IBV_EVENT_GID_CHANGE).element.port_num, 1);
}

CASE(the_daemon_is_replaced)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *cq_context;
	int polled;

	open_pair(&a, &b, (struct setup){ .channel = channel });
	fill(b.bytes, BUFFER_BYTES, 1);
	pause_for_the_test();
	expect_event(IBV_EVENT_DEVICE_FATAL);
	CHECK(ibv_get_cq_event(channel, &cq, &cq_context) == -1 && errno == EIO);
	do
		polled = ibv_poll_cq(a.cq, 1, &wc);
	while (polled == 0);
	CHECK_EQUAL(polled, -EIO);
	CHECK(!ibv_alloc_pd(context) && errno == EIO);

	const uint8_t *old_bytes = b.bytes;
	struct ibv_context *old_context = context;

	open_device();
	open_pair(&a, &b, (struct setup){ 0 });
	exercise(&a, b.mr);
	CHECK_EQUAL(ibv_close_device(old_context), 0);
	CHECK(holds(old_bytes, BUFFER_BYTES, 1));
}

static bool completes_soon(struct ibv_cq *cq)
{
	struct ibv_wc done;

	for (int tries = 0; tries < 200; tries++, usleep(1000))
		if (ibv_poll_cq(cq, 1, &done) == 1)
			return done.status == IBV_WC_SUCCESS;
	return false;
}

/* Prints its port, and then how many Sends have completed. */
CASE(sends_over_iwarp_until_the_peer_is_full_and_exits)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct ibv_mr *mr;
	struct rdma_cm_id *listener, *id;
	struct ibv_send_wr *bad_wr;
	int completed = -1;

	CHECK(rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP) == 0 &&
	      rdma_listen(listener, 0) == 0);
	printf("%u\n", ntohs(rdma_get_src_port(listener)));
	CHECK(rdma_get_request(listener, &id) == 0 && rdma_create_qp(id, NULL, &init) == 0);
	CHECK(mr = rdma_reg_msgs(id, map_pages(BUFFER_BYTES), 60000));
	CHECK_EQUAL(rdma_accept(id, NULL), 0);

	struct ibv_sge range = range_in(mr, 0, mr->length);
	struct ibv_send_wr wr = request_for(IBV_WR_SEND_WITH_IMM, &range, mr, 0);

	CHECK_EQUAL(ibv_post_send(id->qp, &wr, &bad_wr), EINVAL);
	wr.opcode = IBV_WR_SEND;
	pause_for_the_test();
	do {
		post(id->qp, &wr);
		completed++;
	} while (completes_soon(id->send_cq));
	printf("%d\n", completed);
}
