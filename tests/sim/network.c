#include "tests/sim/network.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include <rte_eth_ring.h>
#include <rte_ring.h>
#include <sodium/core.h>

#include "dataplane/eal.h"
#include "dataplane/lane.h"
#include "dataplane/log.h"
#include "dataplane/random.h"
#include "dataplane/route.h"
#include "dataplane/worker.h"
#include "roce/roce.h"

enum { RING_SLOTS = 64, BYTES_PER_NANOSECOND = 12 };

#define TURN_TIME MICROSECOND
#define WIRE_DELAY (2 * MICROSECOND)
#define REORDER_DELAY_MAX (20 * MICROSECOND)

struct flight {
	TAILQ_ENTRY(flight) link;
	uint64_t arrival;
	size_t length;
	uint8_t bytes[];
};

/* What joins one port to the switch. */
static struct cable {
	struct rte_ring *to_port, *from_port;
	/* In order of arrival. */
	TAILQ_HEAD(flights, flight) flights;
	unsigned int flight_count;
	uint64_t sending_until, receiving_until;
} cables[PORTS_MAX];

struct network_faults network_faults;

static uint64_t now = SECOND, workers_busy_until;
static unsigned int calling_port;
static unsigned short random_state[3];

void network_seed(uint64_t seed)
{
	seed = (seed + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 16;
	memcpy(random_state, &seed, sizeof(random_state));
}

static uint32_t seeded_u32(void)
{
	return (uint32_t)jrand48(random_state);
}

static void seeded_bytes(void *const to, const size_t size)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)to)[i] = seeded_u32() >> 24;
}

uint32_t network_random(uint32_t limit)
{
	return (uint64_t)seeded_u32() * limit >> 32;
}

static bool happens(double chance)
{
	return chance > 0 && erand48(random_state) < chance;
}

struct in6_addr network_address(unsigned int port, bool ipv6)
{
	if (ipv6)
		return (struct in6_addr){ .s6_addr = { 0xfd, 0x18, [15] = port + 1 } };
	return ip_from_v4((uint8_t[]){ 198, 18, 0, port + 1 });
}

static void resolve(struct route *route)
{
	const struct port *port = port_with_address(&route->destination);

	if (port)
		route->hop = (struct hop){ port->mac, port == route->port ? HOP_LOCAL : HOP_WIRE,
					   port->number };
}

void network_set_calling_port(unsigned int port)
{
	calling_port = port;
}

static struct port *find_calling_port(const struct in6_addr *destination, struct in6_addr *source)
{
	*source = network_address(calling_port, !ip_is_v4(destination));
	return port_at(calling_port);
}

static void launch_flight(struct cable *cable, const struct network_frame *frame, uint64_t arrival)
{
	struct flight *flight, *earlier;

	/* The one allocator that no test makes fail. */
	if (posix_memalign((void **)&flight, sizeof(void *), sizeof(*flight) + frame->length))
		abort();
	flight->arrival = arrival;
	flight->length = frame->length;
	memcpy(flight->bytes, frame->bytes, frame->length);
	TAILQ_FOREACH_REVERSE(earlier, &cable->flights, flights, link)
		if (earlier->arrival <= arrival)
			break;
	if (earlier)
		TAILQ_INSERT_AFTER(&cable->flights, earlier, flight, link);
	else
		TAILQ_INSERT_HEAD(&cable->flights, flight, link);
	cable->flight_count++;
}

static void forward(const struct network_frame *frame, uint64_t extra_delay,
		    unsigned int queue_limit)
{
	for (unsigned int to = 0; to < port_count(); to++) {
		struct cable *cable = &cables[to];
		bool to_group = (frame->bytes[0] & 1) && to != frame->from;

		if ((!to_group && memcmp(frame->bytes, &port_at(to)->mac, ETHER_ADDR_LEN) != 0) ||
		    (queue_limit && cable->flight_count >= queue_limit))
			continue;
		cable->receiving_until =
			MAX(cable->receiving_until, now) + frame->length / BYTES_PER_NANOSECOND;
		launch_flight(cable, frame, cable->receiving_until + WIRE_DELAY + extra_delay);
	}
}

void network_inject(const struct network_frame *frame)
{
	forward(frame, 0, 0);
}

static void forward_with_faults(struct network_frame *frame)
{
	const struct network_faults *faults = &network_faults;

	if ((faults->filter && !faults->filter(frame)) || happens(faults->loss))
		return;
	if (happens(faults->damage))
		frame->bytes[network_random(frame->length)] ^= 1 << network_random(8);
	for (unsigned int copies = 1 + happens(faults->duplication); copies > 0; copies--)
		forward(frame, happens(faults->reordering) ? network_random(REORDER_DELAY_MAX) : 0,
			faults->queue_limit);
}

static bool take_sent_frames(unsigned int port)
{
	static struct network_frame frame;
	struct cable *cable = &cables[port];
	bool any = !rte_ring_empty(cable->from_port);

	for (struct rte_mbuf *sent; cable->sending_until < now + TURN_TIME &&
				    rte_ring_dequeue(cable->from_port, (void **)&sent) == 0;) {
		frame.from = port;
		frame.length = sent->pkt_len;
		memmove(frame.bytes, rte_pktmbuf_read(sent, 0, sent->pkt_len, frame.bytes),
			frame.length);
		rte_pktmbuf_free(sent);
		cable->sending_until =
			MAX(cable->sending_until, now) + frame.length / BYTES_PER_NANOSECOND;
		forward_with_faults(&frame);
	}
	return any;
}

static struct rte_mbuf *buffer_with(unsigned int port, const uint8_t *bytes, size_t length)
{
	struct rte_mbuf *buffer = rte_pktmbuf_alloc(ethdev_of(port_at(port))->frames);

	memcpy(rte_pktmbuf_append(buffer, length), bytes, length);
	return buffer;
}

static bool deliver_arrivals(unsigned int port)
{
	struct cable *cable = &cables[port];
	bool any = false;

	for (struct flight *flight = TAILQ_FIRST(&cable->flights), *next;
	     flight && flight->arrival <= now && !rte_ring_full(cable->to_port); flight = next) {
		size_t cut = happens(network_faults.chaining)
				     ? 1 + network_random(flight->length - 1)
				     : flight->length;
		struct rte_mbuf *frame = buffer_with(port, flight->bytes, cut);

		if (cut < flight->length)
			rte_pktmbuf_chain(frame, buffer_with(port, flight->bytes + cut,
							     flight->length - cut));
		rte_ring_enqueue(cable->to_port, frame);
		next = TAILQ_NEXT(flight, link);
		TAILQ_REMOVE(&cable->flights, flight, link);
		cable->flight_count--;
		free(flight);
		any = true;
	}
	return any;
}

void network_enter(struct core *core)
{
	core_enter(core, now);
}

void network_occupy_workers(uint64_t time)
{
	workers_busy_until = MAX(workers_busy_until, now) + time;
}

static bool run_job(void)
{
	if (now < workers_busy_until || !workers_step())
		return false;
	if (network_faults.job_time)
		network_occupy_workers(network_random(network_faults.job_time));
	return true;
}

static uint64_t next_event(void)
{
	uint64_t next = core_next_deadline(control_core());

	if (workers_busy_until > now)
		next = MIN(next, workers_busy_until);
	for (unsigned int i = 0; i < poll_core_count(); i++)
		next = MIN(next, core_next_deadline(poll_core(i)));
	for (unsigned int i = 0; i < port_count(); i++)
		if (!TAILQ_EMPTY(&cables[i].flights))
			next = MIN(next, TAILQ_FIRST(&cables[i].flights)->arrival);
	return next;
}

bool network_step(uint64_t skip_max)
{
	bool worked = false;

	for (unsigned int i = 0; i < poll_core_count(); i++)
		worked |= core_step(poll_core(i), now);
	if (poll_core(0) != control_core())
		worked |= core_step(control_core(), now);
	worked |= run_job();
	/* No port is always first in the switch's queues. */
	for (unsigned int i = 0, first = network_random(port_count()); i < port_count(); i++)
		worked |= take_sent_frames((first + i) % port_count());
	for (unsigned int i = 0; i < port_count(); i++)
		worked |= deliver_arrivals(i);
	now = worked ? now + TURN_TIME : MAX(now + 1, MIN(next_event(), now + skip_max));
	network_enter(control_core());
	return worked;
}

void network_skip(uint64_t time)
{
	now += time;
	network_enter(control_core());
}

void network_run_for(uint64_t time)
{
	(void)network_run_until(false, time);
}

bool network_pools_are_full(void)
{
	bool full = true;

	for (unsigned int i = 0; i < port_count(); i++)
		full &= rte_mempool_full(ethdev_of(port_at(i))->frames) &&
			rte_mempool_full(ethdev_of(port_at(i))->small_frames);
	return full;
}

static struct rte_ring *create_ring(const char *kind, unsigned int number)
{
	char name[RTE_RING_NAMESIZE];

	snprintf(name, sizeof(name), "%s%u", kind, number);
	return rte_ring_create(name, RING_SLOTS, SOCKET_ID_ANY, 0);
}

static int add_port(unsigned int number, unsigned int mtu)
{
	struct cable *cable = &cables[number];
	struct cidr addresses[] = { { network_address(number, false), 120 },
				    { network_address(number, true), 64 } };
	char name[RTE_RING_NAMESIZE];

	snprintf(name, sizeof(name), "net_sim%u", number);
	cable->to_port = create_ring("in", number);
	cable->from_port = create_ring("out", number);
	TAILQ_INIT(&cable->flights);

	struct port *port =
		port_open(rte_eth_from_rings(name, &cable->to_port, 1, &cable->from_port, 1, 0),
			  &(struct port_settings){ .mtu = mtu });

	if (!port)
		return -1;
	port->mac = (struct ether_addr){ { 2, 0, 0, 0, 0, number + 1 } };
	port_set_addresses(port, addresses, RTE_DIM(addresses));
	return 0;
}

static const char *generator_name(void)
{
	return "seeded";
}

void network_start(unsigned int ports, unsigned int poll_cores, unsigned int mtu)
{
	static randombytes_implementation generator = { .implementation_name = generator_name,
							.random = seeded_u32,
							.buf = seeded_bytes };
	static const struct router router = { .resolve = resolve,
					      .port_toward = find_calling_port };
	char *arguments[] = { "sim", "--no-pci",    "--no-huge",     "-m",
			      "512", "--no-shconf", "--no-telemetry" };

	calling_port = ports - 1;
	network_seed(0);
	randombytes_set_implementation(&generator);

	int result = sodium_init() < 0 || eal_start(RTE_DIM(arguments), arguments) < 0
			     ? -1
			     : cores_create(poll_cores);

	thread_unpin(-1);
	for (unsigned int i = 0; i < ports && result == 0; i++)
		result = add_port(i, mtu);
	if (result < 0 || lanes_start() < 0)
		errx(EXIT_FAILURE, "%s", error_text());
	roce_start();
	routes_set_router(&router);
	network_step(0);
}

void network_close_ports(void)
{
	network_faults = (struct network_faults){ .loss = 1 };
	network_run_for(MILLISECOND);
	lanes_stop();
	ports_close();
}

void network_stop(void)
{
	wires_stop();
	routes_stop();
	cores_destroy();
	eal_stop();
}
