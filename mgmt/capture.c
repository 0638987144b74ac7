/* The cores fill one buffer while the control core sends the other. A slow reader loses frames. */
#include "mgmt/capture.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include "dataplane/counter.h"
#include "dataplane/lane.h"
#include "dataplane/launch.h"
#include "dataplane/log.h"
#include "dataplane/timer.h"

/* From the pcapng format. Blocks are in the writer's byte order. */
enum {
	SECTION_BLOCK = 0x0a0d0d0a,
	BYTE_ORDER_MAGIC = 0x1a2b3c4d,
	INTERFACE_BLOCK = 1,
	PACKET_BLOCK = 6,
	LINK_ETHERNET = 1,
	OPTION_NAME = 2,
	OPTION_FLAGS = 2,
	OPTION_TIME_RESOLUTION = 9,
	NANOSECOND_DIGITS = 9,
	FLAG_INBOUND = 1,
	FLAG_OUTBOUND = 2,
	/* All of a packet block but the frame. */
	PACKET_OVERHEAD = 48,
};

#define BUFFER_BYTES (16 * MIB)
#define SEND_INTERVAL (2 * MILLISECOND)

COUNTER(capture_frames, "Frames passed to rnic capture")
COUNTER(capture_dropped, "Frames left out of a capture because its reader was too slow")

struct stream {
	uint8_t *bytes;
	size_t length;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Under the lock. */
static struct {
	struct stream stream;
	uint64_t frames_left;
	uint32_t frame_bytes;
	/* NULL for all. */
	const struct port *port;
} filling;

static struct {
	bool active;
	struct watch watch;
	struct timer timer;
	struct stream stream;
	size_t sent;
} reader;

/* Pads to a whole word. `bytes` may already be in place. */
static void put(struct stream *stream, const void *bytes, size_t length)
{
	uint8_t *to = stream->bytes + stream->length;

	memmove(to, bytes, length);
	memset(to + length, 0, -length & 3);
	stream->length += RTE_ALIGN_CEIL(length, sizeof(uint32_t));
}

static void put_word(struct stream *stream, uint32_t word)
{
	put(stream, &word, sizeof(word));
}

static void put_halves(struct stream *stream, uint16_t first, uint16_t second)
{
	put(stream, (uint16_t[]){ first, second }, sizeof(uint32_t));
}

static void put_option(struct stream *stream, uint16_t code, const void *value, uint16_t length)
{
	put_halves(stream, code, length);
	put(stream, value, length);
}

static size_t begin_block(struct stream *stream, uint32_t type)
{
	size_t start = stream->length;

	put_word(stream, type);
	put_word(stream, 0);
	return start;
}

static void end_block(struct stream *stream, size_t start)
{
	put_halves(stream, 0, 0);

	uint32_t length = stream->length + sizeof(length) - start;

	memcpy(stream->bytes + start + sizeof(uint32_t), &length, sizeof(length));
	put_word(stream, length);
}

static void put_preamble(struct stream *stream, uint32_t frame_bytes)
{
	static const char answer[] = "{} \n";

	put(stream, answer, strlen(answer));

	size_t start = begin_block(stream, SECTION_BLOCK);

	put_word(stream, BYTE_ORDER_MAGIC);
	put_halves(stream, 1, 0);
	put(stream, &(int64_t){ -1 }, sizeof(int64_t));
	end_block(stream, start);
	for (unsigned int i = 0; i < port_count(); i++) {
		start = begin_block(stream, INTERFACE_BLOCK);
		put_halves(stream, LINK_ETHERNET, 0);
		put_word(stream, frame_bytes);
		put_option(stream, OPTION_NAME, port_at(i)->name, strlen(port_at(i)->name));
		put_option(stream, OPTION_TIME_RESOLUTION, &(uint8_t){ NANOSECOND_DIGITS }, 1);
		end_block(stream, start);
	}
}

static void put_frame(const struct port *port, uint32_t flags, uint64_t time,
		      const struct rte_mbuf *frame)
{
	struct stream *stream = &filling.stream;
	uint32_t length = MIN(frame->pkt_len, filling.frame_bytes);

	if (stream->length + PACKET_OVERHEAD + length > BUFFER_BYTES) {
		count(&capture_dropped);
		return;
	}

	size_t start = begin_block(stream, PACKET_BLOCK);
	const uint32_t header[] = { port->number, time >> 32, time, length, frame->pkt_len };

	put(stream, header, sizeof(header));
	put(stream, rte_pktmbuf_read(frame, 0, length, stream->bytes + stream->length), length);
	put_option(stream, OPTION_FLAGS, &flags, sizeof(flags));
	end_block(stream, start);
	count(&capture_frames);
	filling.frames_left--;
}

static void take_frames(const struct port *port, enum frame_direction direction,
			struct rte_mbuf *const *frames, unsigned int frame_count)
{
	uint32_t flags = direction == FRAME_RECEIVED ? FLAG_INBOUND
			 : direction == FRAME_SENT   ? FLAG_OUTBOUND
						     : 0;
	struct timespec now;

	pthread_mutex_lock(&lock);
	clock_gettime(CLOCK_REALTIME, &now);
	for (unsigned int i = 0; i < frame_count && filling.frames_left > 0; i++)
		if (!filling.port || filling.port == port)
			put_frame(port, flags, now.tv_sec * SECOND + now.tv_nsec, frames[i]);
	pthread_mutex_unlock(&lock);
}

static void stop_filling(void)
{
	lanes_set_observer(NULL);
	pthread_mutex_lock(&lock);
	filling.frames_left = 0;
	pthread_mutex_unlock(&lock);
}

void capture_stop(void)
{
	if (!reader.active)
		return;
	stop_filling();
	timer_cancel(&reader.timer);
	core_unwatch(&reader.watch);
	close(reader.watch.fd);
	free(reader.stream.bytes);
	free(filling.stream.bytes);
	reader.active = false;
}

/* Returns false once the last frame has gone. */
static bool swap_buffers(void)
{
	struct stream emptied = { reader.stream.bytes, 0 };

	pthread_mutex_lock(&lock);

	bool more = filling.frames_left > 0 || filling.stream.length > 0;

	reader.stream = filling.stream;
	filling.stream = emptied;
	pthread_mutex_unlock(&lock);
	reader.sent = 0;
	return more;
}

static void send_some(struct timer *timer)
{
	bool more = reader.sent < reader.stream.length || swap_buffers();
	ssize_t sent = write(reader.watch.fd, reader.stream.bytes + reader.sent,
			     reader.stream.length - reader.sent);

	if (!more || (sent < 0 && errno != EAGAIN)) {
		capture_stop();
		return;
	}
	reader.sent += MAX(sent, 0);
	timer_arm(timer, SEND_INTERVAL, send_some);
}

static void reader_ready(struct watch *watch __rte_unused, uint32_t events)
{
	if (events & EPOLLRDHUP)
		stop_filling();
	if (events & EPOLLHUP)
		capture_stop();
	else if (reader.sent < reader.stream.length)
		send_some(&reader.timer);
}

static int prepare(const struct request *request)
{
	if (reader.active)
		return error_set("another capture is running");
	if (request->word_count < 3)
		return error_set("capture needs a length and a count");

	const struct port *port = request->word_count > 3 ? port_named(request->words[3]) : NULL;
	int bytes = parse_number("--length", request->words[1], ETHER_HDR_LEN, UINT16_MAX);
	int frames = parse_number("--count", request->words[2], 0, INT_MAX);

	if (bytes < 0 || frames < 0 || (request->word_count > 3 && !port))
		return -1;

	uint8_t *first = malloc(BUFFER_BYTES), *second = malloc(BUFFER_BYTES);

	if (!first || !second) {
		free(first);
		free(second);
		return error_set("out of memory");
	}
	reader = (typeof(reader)){ .active = true, .stream.bytes = first };
	put_preamble(&reader.stream, bytes);
	pthread_mutex_lock(&lock);
	filling = (typeof(filling)){
		{ second, 0 }, frames ? (uint64_t)frames : UINT64_MAX, bytes, port
	};
	pthread_mutex_unlock(&lock);
	return 0;
}

void capture_command(struct request *request)
{
	if (prepare(request) < 0) {
		request_fail(request);
		return;
	}
	reader.watch = (struct watch){ request_take_connection(request), reader_ready };
	core_watch(&reader.watch, EPOLLOUT | EPOLLRDHUP | EPOLLET);
	lanes_set_observer(take_frames);
	send_some(&reader.timer);
}
