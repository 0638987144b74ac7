/*
 * verbs-check CASE [foreign] [ipv6]: programs on plain libibverbs and librdmacm, for `rnic run`.
 * Each case has a process of its own, because threads and forks change how memory is registered.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#define CHECK(condition) check_equal(!!(condition), true, #condition, __FILE__, __LINE__)
#define CHECK_EQUAL(actual, expected)                                                              \
	check_equal((int64_t)(actual), (int64_t)(expected), #actual, __FILE__, __LINE__)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define CASE(name)                                                                                 \
	static void name(void);                                                                    \
	__attribute__((constructor)) static void add_##name(void)                                  \
	{                                                                                          \
		add_case(#name, name);                                                             \
	}                                                                                          \
	static void name(void)

enum {
	PAGE = 4096,
	BUFFER_BYTES = 1 << 20,
	DEPTH = 64,
	GRH_BYTES = 40,
	QKEY = 0x1111,
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		     IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND,
};

void add_case(const char *name, void (*run)(void));
__attribute__((noreturn)) void fail_check(int64_t actual, int64_t expected, const char *text,
					  const char *file, int line);

static inline void check_equal(int64_t actual, int64_t expected, const char *text, const char *file,
			       int line)
{
	if (actual != expected)
		fail_check(actual, expected, text, file, line);
}

extern struct ibv_context *context;
extern struct ibv_pd *pd;
/* Our address in the family under test. */
extern union ibv_gid gid;
extern int gid_index;

/* A QP with its CQ, and a registered buffer. */
struct end {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint8_t *bytes;
};

/* Zeros give RC, with RNR retries for ever. */
struct setup {
	enum ibv_qp_type type;
	struct ibv_srq *srq;
	struct ibv_comp_channel *channel;
	int cq_depth;
	bool no_rnr_retry;
};

void open_device(void);
void *map_pages(size_t bytes);
struct ibv_mr *must_register(void *bytes, size_t length);
struct ibv_ah_attr address_of(const union ibv_gid *destination);

struct ibv_qp *create_qp(struct ibv_cq *cq, struct setup setup);
void connect_qp(struct ibv_qp *qp, uint32_t peer, struct setup setup);
void set_state(struct ibv_qp *qp, enum ibv_qp_state state);
enum ibv_qp_state state_of(struct ibv_qp *qp);
/* The SRQ, the channel and the CQ depth are for `b`. */
void open_pair(struct end *a, struct end *b, struct setup setup);

/* A pattern that depends on the seed and on the position. */
void fill(void *bytes, size_t length, unsigned int seed);
bool holds(const void *bytes, size_t length, unsigned int seed);

struct ibv_sge range_in(const struct ibv_mr *mr, size_t offset, size_t length);
/* Signalled. */
struct ibv_send_wr request_for(enum ibv_wr_opcode opcode, struct ibv_sge *range,
			       const struct ibv_mr *remote, size_t remote_offset);
void post(struct ibv_qp *qp, struct ibv_send_wr *wr);
void post_receive(const struct end *end, size_t offset, size_t length, uint64_t id);

struct ibv_wc next_completion(struct ibv_cq *cq);
struct ibv_wc expect(struct ibv_cq *cq, enum ibv_wc_status status);
void expect_nothing(struct ibv_cq *cq);
/* Posts `wr`, and gives its status. */
enum ibv_wc_status perform(const struct end *end, struct ibv_send_wr wr);
/* Writes and reads the whole of `mr` through `end`, and compares the bytes. */
void exercise(const struct end *end, const struct ibv_mr *mr);

bool is_readable(int fd, int milliseconds);
/* Skips other events. */
struct ibv_async_event expect_event(enum ibv_event_type type);
void expect_exit(pid_t child);

/* Finds the mapping whose line in /proc/self/maps has `name`, at `address` unless that is NULL. */
uint8_t *find_shared_mapping(const char *name, const void *address);
bool is_adopted(const void *address);
