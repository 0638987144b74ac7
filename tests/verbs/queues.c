/* The rules of queues: states, capacities, errors and events. */
#include <fcntl.h>
#include <pthread.h>

#include "tests/verbs/check.h"

static struct end a, b;

static struct ibv_send_wr empty_send(void)
{
	return request_for(IBV_WR_SEND, NULL, NULL, 0);
}

static void deliver(unsigned int flags)
{
	struct ibv_send_wr wr = empty_send();

	wr.send_flags |= flags;
	CHECK_EQUAL(perform(&a, wr), IBV_WC_SUCCESS);
}

static void receive_some(unsigned int first, unsigned int count)
{
	for (unsigned int id = first; id < first + count; id++) {
		post_receive(&b, 0, 1, id);
		deliver(0);
	}
}

CASE(a_late_receive_is_waited_for)
{
	struct ibv_send_wr wr = empty_send();

	open_pair(&a, &b, (struct setup){ 0 });
	post(a.qp, &wr);
	expect_nothing(a.cq);
	post_receive(&b, 0, 1, 0);
	expect(a.cq, IBV_WC_SUCCESS);
}

CASE(without_rnr_retries_a_missing_receive_is_an_error)
{
	open_pair(&a, &b, (struct setup){ .no_rnr_retry = true });
	CHECK_EQUAL(perform(&a, empty_send()), IBV_WC_RNR_RETRY_EXC_ERR);
}

CASE(an_error_flushes_both_queues_and_a_reset_recovers)
{
	open_pair(&a, &b, (struct setup){ 0 });

	struct ibv_sge range = range_in(a.mr, BUFFER_BYTES - 1, 2);

	post_receive(&a, 0, 1, 7);
	CHECK_EQUAL(perform(&a, request_for(IBV_WR_RDMA_WRITE, &range, b.mr, 0)),
		    IBV_WC_LOC_PROT_ERR);
	CHECK_EQUAL(expect(a.cq, IBV_WC_WR_FLUSH_ERR).wr_id, 7);
	CHECK_EQUAL(state_of(a.qp), IBV_QPS_ERR);
	post_receive(&a, 0, 1, 8);
	CHECK_EQUAL(expect(a.cq, IBV_WC_WR_FLUSH_ERR).wr_id, 8);
	CHECK_EQUAL(perform(&a, empty_send()), IBV_WC_WR_FLUSH_ERR);

	post_receive(&b, 0, 1, 1);
	set_state(a.qp, IBV_QPS_RESET);
	set_state(b.qp, IBV_QPS_RESET);
	connect_qp(a.qp, b.qp->qp_num, (struct setup){ 0 });
	connect_qp(b.qp, a.qp->qp_num, (struct setup){ 0 });
	receive_some(2, 1);
	CHECK_EQUAL(expect(b.cq, IBV_WC_SUCCESS).wr_id, 2);
}

CASE(states_cannot_be_skipped)
{
	struct ibv_qp *qp =
		create_qp(ibv_create_cq(context, 1, NULL, NULL, 0), (struct setup){ 0 });
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_RTS };
	struct ibv_send_wr *bad_send, send = empty_send();
	struct ibv_recv_wr *bad_receive, receive = { 0 };

	CHECK_EQUAL(ibv_modify_qp(qp, &attributes, IBV_QP_STATE), EINVAL);
	CHECK_EQUAL(ibv_post_send(qp, &send, &bad_send), EINVAL);
	CHECK_EQUAL(ibv_post_recv(qp, &receive, &bad_receive), EINVAL);
	CHECK(bad_send == &send && bad_receive == &receive);
	CHECK_EQUAL(state_of(qp), IBV_QPS_RESET);
}

CASE(a_slot_is_free_only_once_its_completion_is_polled)
{
	open_pair(&a, &b, (struct setup){ 0 });

	struct ibv_send_wr *bad, wr = request_for(IBV_WR_RDMA_WRITE, NULL, b.mr, 0);

	for (int i = 0; i < DEPTH; i++)
		post(a.qp, &wr);
	expect_nothing(b.cq);
	CHECK_EQUAL(ibv_post_send(a.qp, &wr, &bad), ENOMEM);
	expect(a.cq, IBV_WC_SUCCESS);
	post(a.qp, &wr);
}

CASE(an_aborted_or_faulty_batch_posts_nothing)
{
	open_pair(&a, &b, (struct setup){ 0 });

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	post_receive(&b, 0, PAGE, 0);
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_abort(qp);
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, a.bytes, PAGE);
	CHECK_EQUAL(ibv_wr_complete(qp), ENOMEM);
	expect_nothing(b.cq);
}

CASE(a_remote_access_error_is_reported_on_both_sides)
{
	open_pair(&a, &b, (struct setup){ 0 });

	struct ibv_sge range = range_in(a.mr, 0, 8);

	CHECK_EQUAL(perform(&a, request_for(IBV_WR_RDMA_READ, &range, b.mr, BUFFER_BYTES - 7)),
		    IBV_WC_REM_ACCESS_ERR);
	CHECK(expect_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == b.qp);
}

CASE(a_cq_overrun_is_an_event)
{
	open_pair(&a, &b, (struct setup){ .cq_depth = 4 });
	receive_some(0, b.cq->cqe);
	post_receive(&b, 0, 1, 0);

	struct ibv_send_wr wr = empty_send();

	post(a.qp, &wr);
	CHECK(expect_event(IBV_EVENT_CQ_ERR).element.cq == b.cq);
	CHECK(expect_event(IBV_EVENT_QP_FATAL).element.qp == b.qp);
}

CASE(a_resize_keeps_waiting_completions)
{
	open_pair(&a, &b, (struct setup){ .cq_depth = 4 });
	receive_some(0, 3);
	expect(b.cq, IBV_WC_SUCCESS);
	receive_some(3, 2);
	CHECK_EQUAL(ibv_resize_cq(b.cq, 3), EINVAL);
	CHECK_EQUAL(ibv_resize_cq(b.cq, 40), 0);
	receive_some(5, 36);
	for (unsigned int id = 1; id <= 40; id++)
		CHECK_EQUAL(expect(b.cq, IBV_WC_SUCCESS).wr_id, id);
}

static void flush_send(struct ibv_qp *qp, uint64_t id)
{
	struct ibv_send_wr wr = empty_send();

	wr.wr_id = id;
	post(qp, &wr);
	/* The daemon takes what is posted before it answers, and completes it before the next. */
	CHECK(state_of(qp) == IBV_QPS_ERR && state_of(qp) == IBV_QPS_ERR);
}

CASE(a_qp_that_goes_leaves_its_room_in_the_cq)
{
	struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, NULL, 0);
	struct ibv_qp *stays = create_qp(cq, (struct setup){ 0 });

	set_state(stays, IBV_QPS_ERR);
	for (unsigned int id = 0; id < 6; id++) {
		struct ibv_qp *goes = create_qp(cq, (struct setup){ 0 });

		set_state(goes, IBV_QPS_ERR);
		flush_send(goes, 100);
		flush_send(stays, id);
		flush_send(goes, 101);
		if (id % 2)
			set_state(goes, IBV_QPS_RESET);
		else
			CHECK_EQUAL(ibv_destroy_qp(goes), 0);
	}
	for (unsigned int id = 0; id < 6; id++)
		CHECK_EQUAL(expect(cq, IBV_WC_WR_FLUSH_ERR).wr_id, id);
	expect_nothing(cq);
	CHECK(!is_readable(context->async_fd, 0));
}

CASE(an_srq_is_shared_and_reports_its_limit)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 8, .max_sge = 1 } };
	struct ibv_srq *srq = ibv_create_srq(pd, &init);
	struct end c, d;

	CHECK(srq);
	open_pair(&a, &b, (struct setup){ .srq = srq });
	open_pair(&c, &d, (struct setup){ .srq = srq });
	for (unsigned int id = 0; id < 4; id++)
		post_receive(&b, 0, 1, id);
	CHECK_EQUAL(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 3 }, IBV_SRQ_LIMIT),
		    0);
	deliver(0);
	CHECK(!is_readable(context->async_fd, 0));
	CHECK_EQUAL(perform(&c, empty_send()), IBV_WC_SUCCESS);
	CHECK(expect_event(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == srq);
	CHECK_EQUAL(expect(d.cq, IBV_WC_SUCCESS).wr_id, 1);
	set_state(b.qp, IBV_QPS_ERR);
	CHECK(expect_event(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == b.qp);

	/* The slot of a completion that is never polled comes back with its QP. */
	CHECK_EQUAL(ibv_destroy_srq(srq), EBUSY);
	CHECK_EQUAL(ibv_destroy_qp(b.qp), 0);
	for (unsigned int id = 0; id < init.attr.max_wr - 2; id++)
		post_receive(&d, 0, 1, id);
	expect_nothing(b.cq);
}

CASE(an_srq_takes_the_keys_of_its_own_domain)
{
	struct ibv_pd *other = ibv_alloc_pd(context);
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 2, .max_sge = 1 } };

	open_pair(&a, &b, (struct setup){ .srq = ibv_create_srq(other, &init) });

	struct end inbox = { .qp = b.qp, .mr = ibv_reg_mr(other, b.bytes, PAGE, ALL_ACCESS) };
	struct ibv_sge range = range_in(a.mr, 0, PAGE);

	CHECK(b.qp->srq && inbox.mr);
	fill(a.bytes, PAGE, 1);
	post_receive(&inbox, 0, PAGE, 0);
	post_receive(&b, 0, PAGE, 1);
	CHECK_EQUAL(perform(&a, request_for(IBV_WR_SEND, &range, NULL, 0)), IBV_WC_SUCCESS);
	expect(b.cq, IBV_WC_SUCCESS);
	CHECK(holds(b.bytes, PAGE, 1));
	CHECK(perform(&a, request_for(IBV_WR_SEND, &range, NULL, 0)) != IBV_WC_SUCCESS);
	expect(b.cq, IBV_WC_LOC_PROT_ERR);
}

static void expect_cq_event(struct ibv_comp_channel *channel, struct ibv_cq *expected)
{
	struct ibv_cq *cq;
	void *cq_context;

	CHECK(is_readable(channel->fd, -1));
	CHECK_EQUAL(ibv_get_cq_event(channel, &cq, &cq_context), 0);
	CHECK(cq == expected && cq_context == expected->cq_context);
	ibv_ack_cq_events(cq, 1);
}

CASE(a_channel_fires_once_for_each_arming)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq *cq;
	void *cq_context;

	CHECK(channel);
	open_pair(&a, &b, (struct setup){ .channel = channel });
	CHECK_EQUAL(fcntl(channel->fd, F_SETFL, O_NONBLOCK), 0);
	ibv_req_notify_cq(b.cq, false);
	receive_some(0, 2);
	expect_cq_event(channel, b.cq);
	ibv_req_notify_cq(b.cq, true);
	receive_some(0, 1);
	CHECK(!is_readable(channel->fd, 20));
	CHECK(ibv_get_cq_event(channel, &cq, &cq_context) == -1 && errno == EAGAIN);
	post_receive(&b, 0, 1, 0);
	deliver(IBV_SEND_SOLICITED);
	expect_cq_event(channel, b.cq);

	/* An event that is never taken goes with its CQ. */
	ibv_req_notify_cq(b.cq, false);
	receive_some(0, 1);
	CHECK(is_readable(channel->fd, -1));
	CHECK_EQUAL(ibv_destroy_comp_channel(channel), EBUSY);
	CHECK(ibv_destroy_qp(b.qp) == 0 && ibv_destroy_cq(b.cq) == 0);
	CHECK(!is_readable(channel->fd, 0));
	CHECK_EQUAL(ibv_destroy_comp_channel(channel), 0);
}

CASE(more_events_than_a_socket_holds_all_arrive)
{
	enum { QUEUES = 700 };
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_send_wr wr = empty_send();
	struct ibv_cq *cqs[QUEUES];

	for (int i = 0; i < QUEUES; i++) {
		CHECK(cqs[i] = ibv_create_cq(context, 1, &cqs[i], channel, 0));

		struct ibv_qp *qp = create_qp(cqs[i], (struct setup){ 0 });

		ibv_req_notify_cq(cqs[i], false);
		set_state(qp, IBV_QPS_ERR);
		post(qp, &wr);
		expect(cqs[i], IBV_WC_WR_FLUSH_ERR);
	}
	/* This moves the process, and the waiting events, to another core. */
	must_register(&wr, sizeof(wr));
	for (int i = 0; i < QUEUES; i++)
		expect_cq_event(channel, cqs[i]);
}

enum { THREADS = 4, ADDS_EACH = 2000 };

static void *add_many(void *unused)
{
	struct ibv_sge range = range_in(a.mr, 0, sizeof(uint64_t));
	struct ibv_send_wr wr = request_for(IBV_WR_ATOMIC_FETCH_AND_ADD, &range, b.mr, 0);

	wr.wr.atomic.compare_add = 1;
	for (int i = 0; i < ADDS_EACH; i++)
		CHECK_EQUAL(perform(&a, wr), IBV_WC_SUCCESS);
	return unused;
}

CASE(threads_share_a_qp_and_a_cq)
{
	pthread_t threads[THREADS];

	open_pair(&a, &b, (struct setup){ 0 });
	for (int i = 0; i < THREADS; i++)
		CHECK_EQUAL(pthread_create(&threads[i], NULL, add_many, NULL), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	CHECK_EQUAL(*(uint64_t *)b.bytes, THREADS * ADDS_EACH);
}

CASE(objects_in_use_stay_and_closing_frees_the_rest)
{
	open_pair(&a, &b, (struct setup){ .channel = ibv_create_comp_channel(context) });
	fill(a.bytes, BUFFER_BYTES, 1);
	CHECK_EQUAL(ibv_dealloc_pd(pd), EBUSY);
	CHECK_EQUAL(ibv_destroy_cq(a.cq), EBUSY);
	CHECK_EQUAL(ibv_close_device(context), 0);
	CHECK(!is_adopted(a.bytes) && holds(a.bytes, BUFFER_BYTES, 1));
}

CASE(unsupported_calls_say_so)
{
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr raw = { .send_cq = cq,
					.recv_cq = cq,
					.qp_type = IBV_QPT_RAW_PACKET };

	CHECK(!ibv_create_qp(pd, &raw) && errno == EOPNOTSUPP);
	CHECK(!ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){ 0 }) && errno == EOPNOTSUPP);
	CHECK(!ibv_reg_mr(pd, &raw, 1, IBV_ACCESS_ON_DEMAND) && errno == EOPNOTSUPP);
	CHECK(!ibv_import_pd(context, 1) && errno == EOPNOTSUPP);
	CHECK(!ibv_alloc_null_mr(pd) && errno == EOPNOTSUPP);
	CHECK_EQUAL(ibv_query_ece(create_qp(cq, (struct setup){ 0 }), &(struct ibv_ece){ 0 }),
		    EOPNOTSUPP);
}
