#include "rdma/verbs/library/session.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "rdma/verbs/library/memory.h"
#include "rdma/verbs/message.h"
#include "rdma/verbs/shared_file.h"
#include "rdma/verbs/socket_path.h"

enum { PAGE_ALIGNMENT = 4096, DISCARD_BYTES_MIN = 64 * 1024 };

/* In the order in which they may be taken; the lock of `memory.c` comes before the last. */
pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t connect_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t objects_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t call_lock = PTHREAD_MUTEX_INITIALIZER;

static struct session *current;

static bool send_all(int socket, const void *bytes, size_t length, int fd)
{
	ssize_t sent;

	do
		sent = message_send(socket, bytes, length, &fd, fd >= 0, 0);
	while (sent < 0 && errno == EINTR);
	return sent == (ssize_t)length;
}

/* The daemon sends each message in one piece. */
static bool receive_all(int socket, void *bytes, size_t length, int *fds, unsigned int fd_count)
{
	ssize_t received;

	do
		received = message_receive(socket, bytes, length, fds, fd_count, 0);
	while (received < 0 && errno == EINTR);
	return received == (ssize_t)length;
}

static int exchange(struct session *session, const struct verbs_request *request, int request_fd,
		    struct verbs_reply *reply, int *reply_fd)
{
	struct verbs_reply unwanted;

	LOCK_SCOPE(&call_lock);
	if (!reply)
		reply = &unwanted;
	if (session->ended || !send_all(session->socket, request, sizeof(*request), request_fd) ||
	    !receive_all(session->socket, reply, sizeof(*reply), reply_fd, reply_fd != NULL)) {
		session->ended = true;
		*reply = (struct verbs_reply){ .status = -EIO, .route.device = -1 };
	}
	return reply->status;
}

int session_call(struct session *session, const struct verbs_request *request,
		 struct verbs_reply *reply)
{
	return exchange(session, request, -1, reply, NULL);
}

int session_call_for_fd(struct session *session, const struct verbs_request *request,
			struct verbs_reply *reply, int *fd)
{
	*fd = -1;
	return exchange(session, request, -1, reply, fd);
}

int session_give_memory(struct session *session)
{
	struct verbs_request request = { .command = COMMAND_STEP_ASIDE };

	if (session->daemon_has_memory)
		return 0;
	if (session->memory_fd < 0)
		return session->ended ? -EIO : -EACCES;

	int status = session_call(session, &request, NULL);

	request.command = COMMAND_GIVE_MEMORY;
	if (status == 0)
		status = exchange(session, &request, session->memory_fd, NULL, NULL);
	if (status == 0) {
		close(session->memory_fd);
		session->memory_fd = -1;
		session->daemon_has_memory = true;
	}
	return status;
}

bool session_has_ended(struct session *session)
{
	struct pollfd hang_up = { .fd = session->socket, .events = POLLRDHUP };

	if (!session->ended && poll(&hang_up, 1, 0) > 0)
		session->ended = true;
	return session->ended;
}

static void close_descriptors(struct session *session)
{
	int *const fds[] = { &session->socket, &session->wake_up_fd, &session->memory_fd };

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
		if (*fds[i] >= 0)
			close(*fds[i]);
		*fds[i] = -1;
	}
}

static int greet(struct session *session, int *fds)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct verbs_greeting *greeting = &session->greeting;

	if (snprintf(address.sun_path, sizeof(address.sun_path), "%s", verbs_socket_path()) >=
	    (int)sizeof(address.sun_path))
		return -ENAMETOOLONG;
	session->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (session->socket < 0 ||
	    connect(session->socket, (struct sockaddr *)&address, sizeof(address)) < 0)
		return -errno;
	if (!send_all(session->socket, VERBS_OPENING_LINE, strlen(VERBS_OPENING_LINE), -1) ||
	    !receive_all(session->socket, greeting, sizeof(*greeting), fds, GREETING_DESCRIPTORS) ||
	    greeting->version != VERBS_PROTOCOL_VERSION)
		return -EPROTO;
	if (greeting->status < 0)
		return greeting->status;
	return fds[GREETING_DESCRIPTORS - 1] < 0 ? -EMFILE : 0;
}

static int open_session(struct session *session)
{
	int fds[GREETING_DESCRIPTORS] = { -1, -1, -1 };
	int status = greet(session, fds);

	session->wake_up_fd = fds[GREETING_WAKE_UP];
	session->memory_fd = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
	if (status == 0) {
		session->arena = shared_file_map(fds[GREETING_ARENA], 0, ARENA_BYTES);
		status = session->arena ? 0 : -errno;
	}
	if (fds[GREETING_ARENA] >= 0)
		close(fds[GREETING_ARENA]);
	if (status < 0) {
		if (fds[GREETING_MIRROR] >= 0)
			close(fds[GREETING_MIRROR]);
		return status;
	}
	session->doorbells = (struct doorbells *)session->arena;
	session->arena_used = sizeof(struct doorbells);
	/* A program with few queues keeps to small pages. */
	session->huge_end = HUGE_PAGE_BYTES;
	memory_use_mirror(session, fds[GREETING_MIRROR]);
	return 0;
}

struct session *session_current(void)
{
	LOCK_SCOPE(&connect_lock);
	if (current && !session_has_ended(current))
		return current;

	struct session *session = calloc(1, sizeof(*session));

	if (!session)
		return NULL;
	session->socket = -1;
	session->iwarp = setting_is("RNIC_WIRE", "iwarp");

	int status = open_session(session);

	if (status < 0) {
		close_descriptors(session);
		free(session);
		return fail_null(status);
	}
	current = session;
	return session;
}

static void before_fork(void)
{
	pthread_mutex_lock(&devices_lock);
	pthread_mutex_lock(&handles_lock);
	pthread_mutex_lock(&connect_lock);
	pthread_mutex_lock(&objects_lock);
	memory_before_fork();
	pthread_mutex_lock(&call_lock);
}

static void after_fork(bool in_child)
{
	pthread_mutex_unlock(&call_lock);
	memory_after_fork(in_child);
	pthread_mutex_unlock(&objects_lock);
	pthread_mutex_unlock(&connect_lock);
	pthread_mutex_unlock(&handles_lock);
	pthread_mutex_unlock(&devices_lock);
}

static void after_fork_in_parent(void)
{
	after_fork(false);
}

/* The child must not keep the parent's objects alive, nor touch its queues. */
static void after_fork_in_child(void)
{
	after_fork(true);
	if (!current)
		return;
	current->ended = current->inherited = true;
	close_descriptors(current);
	system_mmap(current->arena, ARENA_BYTES, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
	current = NULL;
}

/* The library is linked to be initialised first, so these run nearest to the fork itself. */
__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Blocks come in powers of two. A free one holds the offset of the next, and zeros otherwise. */
static unsigned int size_class(size_t bytes)
{
	return __builtin_ctz(power_of_two_at_least(MAX(bytes, LINE_BYTES)));
}

/* The kernel collapses no range that is wholly empty. */
static void start_huge_page(struct session *session)
{
	session->huge_end = roundup(session->arena_used, HUGE_PAGE_BYTES);

	uint8_t *start = session->arena + session->huge_end - HUGE_PAGE_BYTES;

	system_madvise(start, PAGE_ALIGNMENT, MADV_POPULATE_WRITE);
	system_madvise(start, HUGE_PAGE_BYTES, MADV_COLLAPSE);
}

void *arena_take(struct session *session, size_t bytes)
{
	unsigned int class = size_class(bytes);
	uint64_t size = UINT64_C(1) << class;

	LOCK_SCOPE(&objects_lock);
	if (session->free_blocks[class]) {
		uint32_t *block = (uint32_t *)(session->arena + session->free_blocks[class]);

		session->free_blocks[class] = *block;
		*block = 0;
		return block;
	}

	uint64_t offset = roundup(session->arena_used, MIN(size, PAGE_ALIGNMENT));

	if (offset + size > ARENA_BYTES)
		return NULL;
	session->arena_used = offset + size;
	if (size < HUGE_PAGE_BYTES && offset + size > session->huge_end)
		start_huge_page(session);
	return session->arena + offset;
}

void arena_give(struct session *session, void *block, size_t bytes)
{
	if (!block)
		return;
	if (bytes < DISCARD_BYTES_MIN || system_madvise(block, bytes, MADV_REMOVE) < 0)
		memset(block, 0, bytes);

	LOCK_SCOPE(&objects_lock);
	*(uint32_t *)block = session->free_blocks[size_class(bytes)];
	session->free_blocks[size_class(bytes)] = arena_offset(session, block);
}

bool ring_create(struct session *session, struct ring *ring, uint32_t depth, uint32_t stride,
		 struct ring_place *place)
{
	*ring = (struct ring){ .mask = power_of_two_at_least(depth) - 1, .stride = stride };
	ring->entries = arena_take(session, ring_bytes(ring));
	if (!ring->entries)
		return false;
	*place = (struct ring_place){ arena_offset(session, ring->entries), ring_depth(ring),
				      stride };
	return true;
}

void ring_destroy(struct session *session, struct ring *ring)
{
	arena_give(session, ring->entries, ring_bytes(ring));
}
