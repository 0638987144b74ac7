#include "tests/verbs/check.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum { CASES_MAX = 128, TIME_LIMIT_SECONDS = 55, QUIET_MICROSECONDS = 20000, FIRST_PSN = 0xfffff0 };

static struct {
	const char *name;
	void (*run)(void);
} cases[CASES_MAX];
static size_t case_count;
static bool foreign, ipv6;

struct ibv_context *context;
struct ibv_pd *pd;
union ibv_gid gid;
int gid_index;

void add_case(const char *name, void (*run)(void))
{
	CHECK(case_count < CASES_MAX);
	cases[case_count].name = name;
	cases[case_count++].run = run;
}

void fail_check(int64_t actual, int64_t expected, const char *text, const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s is %" PRId64 ", not %" PRId64 " (errno: %m)\n", file, line, text,
		actual, expected);
	_exit(1);
}

void open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	CHECK(devices && devices[0]);
	CHECK(context = ibv_open_device(devices[0]));
	ibv_free_device_list(devices);
	CHECK(pd = ibv_alloc_pd(context));
	gid_index = -1;
	do
		CHECK_EQUAL(ibv_query_gid(context, 1, ++gid_index, &gid), 0);
	while (ipv6 && gid.raw[0] != 0xfd);
}

void *map_pages(size_t bytes)
{
	void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			   MAP_ANONYMOUS | (foreign ? MAP_SHARED : MAP_PRIVATE), -1, 0);

	CHECK(pages != MAP_FAILED);
	return pages;
}

struct ibv_mr *must_register(void *bytes, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, bytes, length, ALL_ACCESS);

	CHECK(mr);
	return mr;
}

struct ibv_ah_attr address_of(const union ibv_gid *destination)
{
	return (struct ibv_ah_attr){
		.grh = { .dgid = *destination, .sgid_index = gid_index, .hop_limit = 1 },
		.is_global = 1,
		.port_num = 1,
	};
}

struct ibv_qp *create_qp(struct ibv_cq *cq, struct setup setup)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = cq,
		.recv_cq = cq,
		.srq = setup.srq,
		.cap = { DEPTH, DEPTH, 4, 4, 200 },
		.qp_type = setup.type ? setup.type : IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(context, &init);

	CHECK(qp);
	return qp;
}

void connect_qp(struct ibv_qp *qp, uint32_t peer, struct setup setup)
{
	const int init = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	const int masks[][3] = {
		[IBV_QPT_RC] = { init | IBV_QP_ACCESS_FLAGS,
				 path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
				 IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC },
		[IBV_QPT_UC] = { init | IBV_QP_ACCESS_FLAGS, path, IBV_QP_SQ_PSN },
		[IBV_QPT_UD] = { init | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN },
	};
	struct ibv_qp_attr attributes = {
		.port_num = 1,
		.qkey = QKEY,
		.qp_access_flags = ALL_ACCESS & ~IBV_ACCESS_MW_BIND,
		.ah_attr = address_of(&gid),
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.max_dest_rd_atomic = 16,
		.max_rd_atomic = 16,
		.min_rnr_timer = 12,
		.timeout = 15,
		.retry_cnt = 7,
		.rnr_retry = setup.no_rnr_retry ? 0 : 7,
	};

	for (int step = 0; step < 3; step++) {
		attributes.qp_state = IBV_QPS_INIT + step;
		CHECK_EQUAL(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | masks[qp->qp_type][step]),
			    0);
	}
}

void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	CHECK_EQUAL(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE), 0);
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr attributes;
	struct ibv_qp_init_attr init;

	CHECK_EQUAL(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &init), 0);
	return attributes.qp_state;
}

static void open_end(struct end *end, struct setup setup)
{
	end->cq = ibv_create_cq(context, setup.cq_depth ? setup.cq_depth : 2 * DEPTH, end,
				setup.channel, 0);
	CHECK(end->cq);
	end->qp = create_qp(end->cq, setup);
	end->bytes = map_pages(BUFFER_BYTES);
	end->mr = must_register(end->bytes, BUFFER_BYTES);
}

void open_pair(struct end *a, struct end *b, struct setup setup)
{
	open_end(a, (struct setup){ .type = setup.type });
	open_end(b, setup);
	connect_qp(a->qp, b->qp->qp_num, setup);
	connect_qp(b->qp, a->qp->qp_num, setup);
}

static uint8_t pattern(size_t position, unsigned int seed)
{
	return ((uint32_t)position + seed * 7919 + 1) * 2654435761U >> 24;
}

void fill(void *bytes, size_t length, unsigned int seed)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)bytes)[i] = pattern(i, seed);
}

bool holds(const void *bytes, size_t length, unsigned int seed)
{
	for (size_t i = 0; i < length; i++)
		if (((const volatile uint8_t *)bytes)[i] != pattern(i, seed))
			return false;
	return true;
}

struct ibv_sge range_in(const struct ibv_mr *mr, size_t offset, size_t length)
{
	return (struct ibv_sge){ (uintptr_t)mr->addr + offset, length, mr->lkey };
}

struct ibv_send_wr request_for(enum ibv_wr_opcode opcode, struct ibv_sge *range,
			       const struct ibv_mr *remote, size_t remote_offset)
{
	struct ibv_send_wr wr = { .sg_list = range,
				  .num_sge = range != NULL,
				  .opcode = opcode,
				  .send_flags = IBV_SEND_SIGNALED };

	if (!remote)
		return wr;
	wr.wr.rdma.remote_addr = (uintptr_t)remote->addr + remote_offset;
	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wr.wr.atomic.rkey = remote->rkey;
	else
		wr.wr.rdma.rkey = remote->rkey;
	return wr;
}

void post(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	CHECK_EQUAL(ibv_post_send(qp, wr, &bad), 0);
}

void post_receive(const struct end *end, size_t offset, size_t length, uint64_t id)
{
	struct ibv_sge range = range_in(end->mr, offset, length);
	struct ibv_recv_wr *bad, wr = { .wr_id = id, .sg_list = &range, .num_sge = 1 };

	CHECK_EQUAL(end->qp->srq ? ibv_post_srq_recv(end->qp->srq, &wr, &bad)
				 : ibv_post_recv(end->qp, &wr, &bad),
		    0);
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	do
		count = ibv_poll_cq(cq, 1, &wc);
	while (count == 0);
	CHECK_EQUAL(count, 1);
	return wc;
}

struct ibv_wc expect(struct ibv_cq *cq, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion(cq);

	CHECK_EQUAL(wc.status, status);
	return wc;
}

void expect_nothing(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	usleep(QUIET_MICROSECONDS);
	CHECK_EQUAL(ibv_poll_cq(cq, 1, &wc), 0);
}

enum ibv_wc_status perform(const struct end *end, struct ibv_send_wr wr)
{
	post(end->qp, &wr);
	return next_completion(end->cq).status;
}

void exercise(const struct end *end, const struct ibv_mr *mr)
{
	static unsigned int seed = 1000;
	struct ibv_sge range = range_in(end->mr, 0, mr->length);

	fill(end->bytes, mr->length, ++seed);
	CHECK_EQUAL(perform(end, request_for(IBV_WR_RDMA_WRITE, &range, mr, 0)), IBV_WC_SUCCESS);
	CHECK(holds(mr->addr, mr->length, seed));
	fill(mr->addr, mr->length, ++seed);
	CHECK_EQUAL(perform(end, request_for(IBV_WR_RDMA_READ, &range, mr, 0)), IBV_WC_SUCCESS);
	CHECK(holds(end->bytes, mr->length, seed));
}

bool is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, milliseconds) == 1;
}

struct ibv_async_event expect_event(enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		CHECK_EQUAL(ibv_get_async_event(context, &event), 0);
		ibv_ack_async_event(&event);
	} while (event.event_type != type);
	return event;
}

void expect_exit(pid_t child)
{
	int status;

	CHECK_EQUAL(waitpid(child, &status, 0), child);
	CHECK_EQUAL(status, 0);
}

uint8_t *find_shared_mapping(const char *name, const void *address)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uint8_t *found = NULL;
	char line[PAGE];

	CHECK(maps);
	while (!found && fgets(line, sizeof(line), maps)) {
		char *rest;
		uint8_t *start = (uint8_t *)strtoull(line, &rest, 16);
		const uint8_t *end = (uint8_t *)strtoull(rest + 1, &rest, 16), *wanted = address;

		if (rest[4] == 's' && strstr(rest, name) &&
		    (!wanted || (wanted >= start && wanted < end)))
			found = start;
	}
	fclose(maps);
	return found;
}

bool is_adopted(const void *address)
{
	return find_shared_mapping("rnic-memory", address) != NULL;
}

int main(int count, char **arguments)
{
	for (int i = 2; i < count; i++) {
		foreign |= strcmp(arguments[i], "foreign") == 0;
		ipv6 |= strcmp(arguments[i], "ipv6") == 0;
	}
	for (size_t i = 0; count > 1 && i < case_count; i++) {
		if (strcmp(cases[i].name, arguments[1]) == 0) {
			alarm(TIME_LIMIT_SECONDS);
			setlinebuf(stdout);
			open_device();
			cases[i].run();
			return 0;
		}
	}
	fprintf(stderr, "usage: verbs-check CASE [foreign] [ipv6]\n");
	return 2;
}
