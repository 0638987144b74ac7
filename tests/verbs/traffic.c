/* Every operation delivers the right bytes. These run on both kinds of memory and on IPv6. */
#include <arpa/inet.h>

#include "tests/verbs/check.h"

enum { MTU = 1024, IMMEDIATE = 0x01020304, GUARD = 0xa5 };

static const size_t sizes[] = { 0, 1, 3, MTU - 1, MTU, MTU + 1, 2 * MTU + 3, 65535, 65537, 900001 };
static struct end a, b;

static void transfer(enum ibv_wr_opcode opcode, size_t size, size_t offset)
{
	bool reads = opcode == IBV_WR_RDMA_READ;
	bool immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	bool receives = immediate || opcode == IBV_WR_SEND;
	uint8_t *from = reads ? b.bytes + offset : a.bytes + 1;
	uint8_t *to = reads ? a.bytes + 1 : b.bytes + offset;
	struct ibv_sge range = range_in(a.mr, 1, size);
	struct ibv_send_wr wr = request_for(opcode, &range, b.mr, offset);

	fill(from, size, opcode + size);
	memset(to - 1, GUARD, size + 2);
	wr.imm_data = htonl(IMMEDIATE);
	wr.wr_id = size;
	if (receives)
		post_receive(&b, offset, size + 1, ~size);
	post(a.qp, &wr);
	CHECK_EQUAL(expect(a.cq, IBV_WC_SUCCESS).wr_id, size);
	if (receives) {
		struct ibv_wc wc = expect(b.cq, IBV_WC_SUCCESS);

		CHECK_EQUAL(wc.wr_id, ~size);
		CHECK_EQUAL(wc.byte_len, size);
		CHECK_EQUAL(wc.qp_num, b.qp->qp_num);
		CHECK_EQUAL(wc.opcode, opcode == IBV_WR_RDMA_WRITE_WITH_IMM
					       ? IBV_WC_RECV_RDMA_WITH_IMM
					       : IBV_WC_RECV);
		CHECK_EQUAL(wc.wc_flags & IBV_WC_WITH_IMM, immediate ? IBV_WC_WITH_IMM : 0);
		CHECK(!immediate || ntohl(wc.imm_data) == IMMEDIATE);
	}
	CHECK(holds(to, size, opcode + size));
	CHECK(to[-1] == GUARD && to[size] == GUARD);
}

CASE(rc_every_opcode_and_size)
{
	open_pair(&a, &b, (struct setup){ 0 });
	for (enum ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE; opcode <= IBV_WR_RDMA_READ; opcode++)
		for (size_t i = 0; i < COUNT_OF(sizes); i++)
			transfer(opcode, sizes[i], PAGE - 3);
}

CASE(uc_every_opcode_and_size)
{
	open_pair(&a, &b, (struct setup){ .type = IBV_QPT_UC });
	for (enum ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE_WITH_IMM; opcode < IBV_WR_RDMA_READ;
	     opcode++)
		for (size_t i = 0; sizes[i] <= UINT16_MAX; i++)
			transfer(opcode, sizes[i], 5);
}

static void send_datagram(const struct end *from, struct ibv_ah *ah, uint32_t qpn, size_t size)
{
	struct ibv_sge range = range_in(from->mr, 0, size);
	struct ibv_send_wr wr = request_for(IBV_WR_SEND, &range, NULL, 0);

	CHECK(ah);
	wr.wr.ud.ah = ah;
	wr.wr.ud.remote_qpn = qpn;
	wr.wr.ud.remote_qkey = QKEY;
	fill(from->bytes, size, size);
	CHECK_EQUAL(perform(from, wr), IBV_WC_SUCCESS);
}

static struct ibv_wc expect_datagram(const struct end *end, size_t size)
{
	struct ibv_wc wc = expect(end->cq, IBV_WC_SUCCESS);

	CHECK_EQUAL(wc.byte_len, GRH_BYTES + size);
	CHECK(holds(end->bytes + PAGE + GRH_BYTES, size, size));
	return wc;
}

CASE(ud_and_a_reply_to_the_sender)
{
	struct ibv_ah_attr address = address_of(&gid);
	struct ibv_ah *ah = ibv_create_ah(pd, &address);

	open_pair(&a, &b, (struct setup){ .type = IBV_QPT_UD });
	for (size_t i = 0; sizes[i] <= MTU; i++) {
		post_receive(&a, PAGE, GRH_BYTES + MTU, 0);
		post_receive(&b, PAGE, GRH_BYTES + MTU, 0);
		send_datagram(&a, ah, b.qp->qp_num, sizes[i]);

		struct ibv_wc wc = expect_datagram(&b, sizes[i]);
		struct ibv_ah *back = ibv_create_ah_from_wc(pd, &wc, (void *)(b.bytes + PAGE), 1);

		send_datagram(&b, back, wc.src_qp, 100);
		expect_datagram(&a, 100);
		CHECK_EQUAL(ibv_destroy_ah(back), 0);
	}
}

CASE(multicast_reaches_members_only)
{
	union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };
	struct end sender, outsider;

	if (gid.raw[0] != 0)
		group.raw[0] = 0xff, group.raw[1] = 0x05;

	struct ibv_ah_attr address = address_of(&group);
	struct ibv_ah *ah = ibv_create_ah(pd, &address);

	open_pair(&a, &b, (struct setup){ .type = IBV_QPT_UD });
	open_pair(&sender, &outsider, (struct setup){ .type = IBV_QPT_UD });
	CHECK_EQUAL(ibv_attach_mcast(a.qp, &group, 0), 0);
	CHECK_EQUAL(ibv_attach_mcast(b.qp, &group, 0), 0);
	for (int i = 0; i < 2; i++) {
		post_receive(&a, PAGE, MTU, 0);
		post_receive(&b, PAGE, MTU, 0);
		post_receive(&outsider, PAGE, MTU, 0);
	}
	send_datagram(&sender, ah, 0xffffff, 500);
	expect_datagram(&a, 500);
	expect_datagram(&b, 500);
	CHECK_EQUAL(ibv_detach_mcast(b.qp, &group, 0), 0);
	send_datagram(&sender, ah, 0xffffff, 300);
	expect_datagram(&a, 300);
	expect_nothing(b.cq);
	expect_nothing(outsider.cq);
}

static uint64_t atomic(enum ibv_wr_opcode opcode, uint64_t compare_or_add, uint64_t swap)
{
	struct ibv_sge range = range_in(a.mr, 0, sizeof(uint64_t));
	struct ibv_send_wr wr = request_for(opcode, &range, b.mr, 0);

	wr.wr.atomic.compare_add = compare_or_add;
	wr.wr.atomic.swap = swap;
	CHECK_EQUAL(perform(&a, wr), IBV_WC_SUCCESS);
	return *(volatile uint64_t *)a.bytes;
}

CASE(atomics)
{
	const uint64_t large = UINT64_C(0x0102030405060708);

	open_pair(&a, &b, (struct setup){ 0 });
	CHECK_EQUAL(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, large, 0), 0);
	CHECK_EQUAL(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 5, 6), large);
	CHECK_EQUAL(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, large, 9), large);
	CHECK_EQUAL(*(volatile uint64_t *)b.bytes, 9);
}

CASE(scatter_and_gather)
{
	open_pair(&a, &b, (struct setup){ 0 });

	struct ibv_sge gather[] = { range_in(a.mr, 0, 1), range_in(a.mr, 1, 0),
				    range_in(a.mr, 1, 3000), range_in(a.mr, 3001, 999) };
	struct ibv_sge scatter[] = { range_in(b.mr, 9000, 7), range_in(b.mr, 100, 2000),
				     range_in(b.mr, 20000, 5000) };
	struct ibv_recv_wr *bad, receive = { .sg_list = scatter, .num_sge = COUNT_OF(scatter) };
	struct ibv_send_wr wr = request_for(IBV_WR_SEND, gather, NULL, 0);

	fill(a.bytes, 4000, 1);
	wr.num_sge = COUNT_OF(gather);
	CHECK_EQUAL(ibv_post_recv(b.qp, &receive, &bad), 0);
	CHECK_EQUAL(perform(&a, wr), IBV_WC_SUCCESS);
	CHECK_EQUAL(expect(b.cq, IBV_WC_SUCCESS).byte_len, 4000);
	CHECK(!memcmp(b.bytes + 9000, a.bytes, 7) && !memcmp(b.bytes + 100, a.bytes + 7, 2000) &&
	      !memcmp(b.bytes + 20000, a.bytes + 2007, 1993));
}

CASE(inline_data_is_copied_when_posted)
{
	uint8_t message[200];
	struct ibv_sge pieces[] = { { (uintptr_t)message, 33, 0 },
				    { (uintptr_t)message + 33, sizeof(message) - 33, 0 } };
	struct ibv_send_wr wr = request_for(IBV_WR_SEND, pieces, NULL, 0);

	open_pair(&a, &b, (struct setup){ 0 });
	wr.num_sge = COUNT_OF(pieces);
	wr.send_flags |= IBV_SEND_INLINE;
	fill(message, sizeof(message), 1);
	post(a.qp, &wr);
	fill(message, sizeof(message), 2);
	post_receive(&b, 0, PAGE, 0);
	expect(b.cq, IBV_WC_SUCCESS);
	CHECK(holds(b.bytes, sizeof(message), 1));
}

CASE(a_fence_waits_for_the_read)
{
	const size_t half = BUFFER_BYTES / 2;

	open_pair(&a, &b, (struct setup){ 0 });

	struct ibv_sge range = range_in(a.mr, 0, half);
	struct ibv_send_wr read = request_for(IBV_WR_RDMA_READ, &range, b.mr, 0);
	struct ibv_send_wr write = request_for(IBV_WR_RDMA_WRITE, &range, b.mr, half);

	fill(b.bytes, half, 1);
	read.send_flags = 0;
	read.next = &write;
	write.send_flags |= IBV_SEND_FENCE;
	CHECK_EQUAL(perform(&a, read), IBV_WC_SUCCESS);
	CHECK(holds(b.bytes + half, half, 1));
}

/* Many laps of every ring, with one send in 16 signalled. */
CASE(a_stream_arrives_in_order)
{
	enum { MESSAGES = 20000, GROUP = 16, SIZE = 100 };

	open_pair(&a, &b, (struct setup){ 0 });
	for (unsigned int first = 0; first < MESSAGES; first += GROUP) {
		struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

		ibv_wr_start(qp);
		for (unsigned int i = 0; i < GROUP; i++) {
			post_receive(&b, i * SIZE, SIZE, first + i);
			fill(a.bytes + i * SIZE, SIZE, first + i);
			qp->wr_id = first + i;
			qp->wr_flags = i == GROUP - 1 ? IBV_SEND_SIGNALED : 0;
			ibv_wr_send(qp);
			ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.bytes + i * SIZE, SIZE);
		}
		CHECK_EQUAL(ibv_wr_complete(qp), 0);
		for (unsigned int i = 0; i < GROUP; i++) {
			CHECK_EQUAL(expect(b.cq, IBV_WC_SUCCESS).wr_id, first + i);
			CHECK(holds(b.bytes + i * SIZE, SIZE, first + i));
		}
		CHECK_EQUAL(expect(a.cq, IBV_WC_SUCCESS).wr_id, first + GROUP - 1);
	}
}

static enum ibv_wc_status write_through(uint32_t key, size_t offset)
{
	struct ibv_sge range = range_in(a.mr, 0, 100);
	struct ibv_send_wr wr = request_for(IBV_WR_RDMA_WRITE, &range, b.mr, offset);

	fill(a.bytes, 100, offset);
	wr.wr.rdma.rkey = key;

	enum ibv_wc_status status = perform(&a, wr);

	CHECK_EQUAL(holds(b.bytes + offset, 100, offset), status == IBV_WC_SUCCESS);
	return status;
}

CASE(a_type_1_window_opens_only_its_range)
{
	struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);

	open_pair(&a, &b, (struct setup){ 0 });

	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { b.mr, (uintptr_t)b.bytes + PAGE, 200, IBV_ACCESS_REMOTE_WRITE },
	};

	CHECK(window);
	CHECK_EQUAL(ibv_bind_mw(b.qp, window, &bind), 0);
	CHECK_EQUAL(expect(b.cq, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
	CHECK_EQUAL(ibv_dereg_mr(b.mr), EBUSY);
	CHECK_EQUAL(write_through(window->rkey, PAGE + 100), IBV_WC_SUCCESS);
	CHECK_EQUAL(write_through(window->rkey, PAGE + 101), IBV_WC_REM_ACCESS_ERR);
	CHECK_EQUAL(ibv_dealloc_mw(window), 0);
	CHECK_EQUAL(ibv_dereg_mr(b.mr), 0);
}

CASE(a_send_invalidates_a_type_2_window)
{
	struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	struct ibv_send_wr bind = request_for(IBV_WR_BIND_MW, NULL, NULL, 0);
	struct ibv_send_wr invalidate = request_for(IBV_WR_SEND_WITH_INV, NULL, NULL, 0);

	CHECK(window);
	open_pair(&a, &b, (struct setup){ 0 });
	bind.bind_mw.mw = window;
	bind.bind_mw.rkey = window->rkey;
	bind.bind_mw.bind_info = (struct ibv_mw_bind_info){ b.mr, (uintptr_t)b.bytes, PAGE,
							    IBV_ACCESS_REMOTE_WRITE };
	for (size_t round = 0; round < 3; round++) {
		invalidate.invalidate_rkey = bind.bind_mw.rkey = ibv_inc_rkey(bind.bind_mw.rkey);
		CHECK_EQUAL(perform(&b, bind), IBV_WC_SUCCESS);
		CHECK_EQUAL(write_through(bind.bind_mw.rkey, 100 * round), IBV_WC_SUCCESS);
		post_receive(&b, 0, 0, 0);
		CHECK_EQUAL(perform(&a, invalidate), IBV_WC_SUCCESS);
		CHECK_EQUAL(expect(b.cq, IBV_WC_SUCCESS).invalidated_rkey, bind.bind_mw.rkey);
	}
	CHECK_EQUAL(write_through(bind.bind_mw.rkey, 1000), IBV_WC_REM_ACCESS_ERR);
}

CASE(a_region_can_be_registered_anew)
{
	uint8_t *elsewhere = map_pages(PAGE);

	open_pair(&a, &b, (struct setup){ 0 });
	CHECK_EQUAL(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, elsewhere, PAGE, 0),
		    0);
	CHECK(!is_adopted(b.bytes));
	b.bytes = elsewhere;
	exercise(&a, b.mr);
	CHECK_EQUAL(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), 0);
	CHECK_EQUAL(write_through(b.mr->rkey, 0), IBV_WC_REM_ACCESS_ERR);
}
