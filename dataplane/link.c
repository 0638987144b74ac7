#include "dataplane/link.h"

#include <rte_ethdev.h>
#include <rte_timer.h>

#include "dataplane/counter.h"
#include "dataplane/ethdev.h"
#include "dataplane/log.h"
#include "dataplane/netdev.h"
#include "dataplane/quirks.h"
#include "dataplane/timer.h"
#include "dataplane/worker.h"

/* Most VFs raise no link event. */
#define CHECK_INTERVAL (250 * MILLISECOND)
#define RETRY_DELAY (2 * SECOND)

COUNTER(port_resets, "Times that a port was reset")
COUNTER(port_link_losses, "Times that a port lost its link")

static struct reset {
	struct job job;
	struct port *port;
	/* Set by the driver's thread too. */
	atomic_bool wanted;
	bool running, failed;
	/* The port may be dead, until it has received more frames than this. */
	bool in_doubt;
	uint64_t frames_at_reset;
	uint64_t not_before;
	struct ether_addr mac;
} resets[PORTS_MAX];

static struct timer next_check;

static void restart(struct job *job)
{
	struct reset *reset = container_of(job, struct reset, job);
	bool failed = ethdev_restart(ethdev_of(reset->port), &reset->mac) < 0;

	if (failed && !reset->failed)
		log_event("%s: %s; trying again until it works", reset->port->name, error_text());
	reset->failed = failed;
}

/* A scrape on another thread may have the driver, which counts as no news. */
static uint64_t frames_received(const struct reset *reset)
{
	struct rte_eth_stats statistics;

	return port_read_statistics(reset->port, &statistics) ? statistics.ipackets
							      : reset->frames_at_reset;
}

static void restarted(struct job *job)
{
	struct reset *reset = container_of(job, struct reset, job);
	struct port *port = reset->port;

	reset->running = false;
	if (reset->failed) {
		reset->wanted = true;
		reset->not_before = core_now() + RETRY_DELAY;
		return;
	}
	reset->frames_at_reset = frames_received(reset);
	reset->not_before = reset->in_doubt ? core_now() + RETRY_DELAY : 0;
	count(&port_resets);
	log_event("%s was reset", port->name);
	if (memcmp(&port->mac, &reset->mac, sizeof(port->mac)) != 0)
		log_event("%s has a new MAC address, %s", port->name, mac_text(&reset->mac).text);
	port->mac = reset->mac;
	port_restore_groups(port);
	netdev_announce(port);
}

static void reset_if_wanted(struct reset *reset)
{
	if (reset->running || core_now() < reset->not_before)
		return;
	if (reset->in_doubt && !reset->wanted)
		reset->in_doubt = frames_received(reset) == reset->frames_at_reset;
	if (!atomic_exchange(&reset->wanted, false) && !reset->in_doubt)
		return;
	reset->running = true;
	job_submit(&reset->job, restart, restarted);
}

int port_reset(struct port *port)
{
	if (ethdev_of(port)->kind != PORT_HARDWARE)
		return error_set("%s is a virtual port, which has nothing to reset", port->name);
	resets[port->number].wanted = true;
	reset_if_wanted(&resets[port->number]);
	return 0;
}

static void check_link(struct port *port)
{
	bool was_up = port->link_up;

	port_check_link(port);
	/* There the link is a peer process, and the next one should not wait for the kernel. */
	if (port->link_up == was_up || ethdev_of(port)->kind >= PORT_MEMIF)
		return;
	counter_add(&port_link_losses, was_up);
	log_event("%s: the link is %s", port->name, was_up ? "down" : "up");
	if (was_up && quirks_hides_resets(port))
		resets[port->number].wanted = resets[port->number].in_doubt = true;
	netdev_announce(port);
}

static void check_ports(struct timer *timer)
{
	/* ENA's watchdog, which asks for its resets, runs on one of DPDK's timers. */
	rte_timer_manage();
	for (unsigned int i = 0; i < port_count(); i++) {
		reset_if_wanted(&resets[i]);
		check_link(port_at(i));
	}
	timer_arm(timer, CHECK_INTERVAL, check_ports);
}

static int note_reset_event(uint16_t id __rte_unused, enum rte_eth_event_type event __rte_unused,
			    void *reset, void *unused __rte_unused)
{
	((struct reset *)reset)->wanted = true;
	return 0;
}

void links_watch(void)
{
	for (unsigned int i = 0; i < port_count(); i++) {
		resets[i].port = port_at(i);
		if (ethdev_of(port_at(i))->kind == PORT_HARDWARE)
			rte_eth_dev_callback_register(ethdev_of(port_at(i))->id,
						      RTE_ETH_EVENT_INTR_RESET, note_reset_event,
						      &resets[i]);
	}
	check_ports(&next_check);
}
