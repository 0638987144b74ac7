#include "dataplane/quirks.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <rte_alarm.h>
#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_interrupts.h>
#include <rte_kvargs.h>

#include "dataplane/core.h"
#include "dataplane/eal.h"
#include "dataplane/log.h"
#include "dataplane/netlink.h"
#include "dataplane/pause.h"

enum {
	ARGUMENT_BYTES = 32,
	/* What af_packet and memif assume, and what af_packet keeps of it for itself. */
	SLOT_BYTES_DEFAULT = 2048,
	AF_PACKET_FRAME_HEADER = 66,
	/* With its mbuf, an af_xdp buffer must fit one page. The kernel keeps the start of it. */
	AF_XDP_BUFFER_BYTES = 3584,
	AF_XDP_MTU_MAX = AF_XDP_BUFFER_BYTES - 256 - LINK_OVERHEAD,
};

void quirks_identify(struct ethdev *device, const struct rte_eth_dev_info *info)
{
	bool is_virtual = strcmp(rte_bus_name(rte_dev_bus(info->device)), "vdev") == 0;

	device->kind = !is_virtual					 ? PORT_HARDWARE
		       : strcmp(info->driver_name, "net_af_packet") == 0 ? PORT_AF_PACKET
		       : strcmp(info->driver_name, "net_af_xdp") == 0	 ? PORT_AF_XDP
		       : strcmp(info->driver_name, "net_memif") == 0	 ? PORT_MEMIF
									 : PORT_VIRTUAL;
	device->copies_frames = device->kind == PORT_AF_PACKET ||
				(device->kind == PORT_MEMIF &&
				 !strstr(rte_dev_devargs(info->device)->args, "zero-copy"));
	device->sends_in_place = device->kind == PORT_HARDWARE ||
				 (device->kind == PORT_MEMIF && !device->copies_frames);
	/* Given more, zero-copy memif counts a slot for each frame, and chains overrun its ring. */
	device->send_burst_max = device->kind == PORT_MEMIF && device->sends_in_place ? 4 : 0;
	/*
	 * Freeing them, igb forgets where chains end, and later waits for ever on a middle piece.
	 */
	device->keeps_sent_frames = strstr(info->driver_name, "e1000_igb");
	/* A tap's kernel interface is the other end of its cable. */
	device->kernel_ifindex = device->kind == PORT_VIRTUAL ? 0 : info->if_index;
}

unsigned int quirks_default_mtu(const struct ethdev *device)
{
	unsigned int mtu = device->kernel_ifindex ? link_state(device->kernel_ifindex).mtu : 0;

	return MIN(mtu ?: RTE_ETHER_MTU,
		   device->kind == PORT_AF_XDP ? (unsigned int)AF_XDP_MTU_MAX : LINK_MTU_MAX);
}

static bool is_igb_vf(const struct port *port)
{
	return strcmp(port->driver_name, "net_e1000_igb_vf") == 0;
}

bool quirks_hides_resets(const struct port *port)
{
	return is_igb_vf(port);
}

/* There all-multicast turns the list off, and may then receive nothing. */
void quirks_before_groups(struct ethdev *device)
{
	if (!is_igb_vf(&device->port))
		return;
	rte_eth_allmulticast_disable(device->id);
	device->hears_all_groups = false;
}

static int copy_value(const char *key __rte_unused, const char *value, void *copy)
{
	snprintf(copy, ARGUMENT_BYTES, "%s", value);
	return 0;
}

static void read_argument(const struct rte_eth_dev_info *info, const char *key,
			  char value[ARGUMENT_BYTES])
{
	const struct rte_devargs *arguments = rte_dev_devargs(info->device);
	struct rte_kvargs *list = arguments ? rte_kvargs_parse(arguments->args, NULL) : NULL;

	value[0] = '\0';
	if (list)
		rte_kvargs_process(list, key, copy_value, value);
	rte_kvargs_free(list);
}

static unsigned int slot_bytes(const struct rte_eth_dev_info *info, const char *key)
{
	char value[ARGUMENT_BYTES];

	read_argument(info, key, value);
	return value[0] ? strtoul(value, NULL, 10) : SLOT_BYTES_DEFAULT;
}

/* The driver copies a whole slot into one buffer, and loses a longer frame in silence. */
static int af_packet_buffer_bytes(const struct port *port, const struct rte_eth_dev_info *info)
{
	unsigned int slot = slot_bytes(info, "framesz");

	if (slot < port_frame_max(port) + AF_PACKET_FRAME_HEADER)
		return error_set("%s is too small for MTU %u: add blocksz=36864,framesz=9216 to "
				 "its --vdev, or lower --mtu",
				 port->device_name, port->mtu);
	if (slot > UINT16_MAX - RTE_PKTMBUF_HEADROOM)
		return error_set("framesz=%u of %s does not fit a buffer: 9216 is enough", slot,
				 port->device_name);
	return (int)slot;
}

/* The client sizes the slots, and the driver garbles a frame that needs two. */
static int check_memif_slots(const struct port *port, const struct rte_eth_dev_info *info)
{
	char role[ARGUMENT_BYTES];

	read_argument(info, "role", role);
	if (strstr(role, "server") || slot_bytes(info, "bsize") >= port_frame_max(port))
		return 0;
	return error_set("%s is too small for MTU %u: add bsize=%u to its --vdev, or lower --mtu",
			 port->device_name, port->mtu,
			 RTE_CACHE_LINE_ROUNDUP(port->mtu + LINK_OVERHEAD));
}

int quirks_buffer_bytes(const struct ethdev *device, const struct rte_eth_dev_info *info)
{
	const struct port *port = &device->port;

	switch (device->kind) {
	case PORT_AF_PACKET:
		return af_packet_buffer_bytes(port, info);
	case PORT_MEMIF:
		return check_memif_slots(port, info);
	case PORT_AF_XDP:
		if (port->mtu > AF_XDP_MTU_MAX)
			return error_set("%s carries an MTU of %d at most: lower --mtu",
					 port->device_name, AF_XDP_MTU_MAX);
		return AF_XDP_BUFFER_BYTES;
	default:
		return 0;
	}
}

static void resume_memif(void *device)
{
	ethdev_resume(device);
}

/*
 * memif unmaps its rings on the EAL's interrupt thread when the peer leaves, whoever is polling
 * them, and raises no event. Its one outward sign is a debug line for each control message, logged
 * before it acts. So the ports pause there, until an alarm, which runs next on the same thread.
 */
static void pause_memif_ports(void)
{
	for (unsigned int i = 0; !core_self() && i < port_count(); i++) {
		struct ethdev *device = ethdev_of(port_at(i));

		if (device->kind != PORT_MEMIF)
			continue;
		ethdev_pause(device);
		if (rte_eal_alarm_set(1, resume_memif, device) < 0)
			ethdev_resume(device);
	}
}

static bool has_memif;

void quirks_start(const struct ethdev *device)
{
	if (device->kind != PORT_MEMIF)
		return;
	has_memif = true;
	eal_on_log("pmd.net.memif", pause_memif_ports);
}

struct closing {
	uint16_t id;
	sem_t done;
};

static void close_port(void *argument)
{
	struct closing *closing = argument;

	rte_eth_dev_stop(closing->id);
	rte_eth_dev_close(closing->id);
	sem_post(&closing->done);
}

/* memif's interrupt thread may be dealing with a peer that has just left, so it closes the port. */
void quirks_close(struct ethdev *device)
{
	struct closing closing = { .id = device->id };

	sem_init(&closing.done, 0, 0);
	if (device->kind != PORT_MEMIF || rte_eal_alarm_set(1, close_port, &closing) < 0)
		close_port(&closing);
	TEMP_FAILURE_RETRY(sem_wait(&closing.done));
	sem_destroy(&closing.done);
	rte_eal_alarm_cancel(resume_memif, device);
}

static void park(void *parked)
{
	sem_post(parked);
	for (;;)
		pause();
}

/*
 * memif leaves its socket with the interrupt thread, described in memory that the EAL is about to
 * unmap. The thread cannot be ended, so it gets an event that it never returns from.
 */
void quirks_before_eal_stops(void)
{
	static sem_t parked;
	struct rte_intr_handle *event =
		has_memif ? rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE) : NULL;

	if (!event)
		return;
	has_memif = false;
	sem_init(&parked, 0, 0);
	rte_intr_type_set(event, RTE_INTR_HANDLE_EXT);
	rte_intr_fd_set(event, eventfd(1, EFD_CLOEXEC));
	if (rte_intr_callback_register(event, park, &parked) == 0)
		TEMP_FAILURE_RETRY(sem_wait(&parked));
	rte_intr_instance_free(event);
}
