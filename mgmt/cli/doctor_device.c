/* `rnic doctor`: one PCI device, and the PF if it is a VF. */
#include <linux/if_link.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <stdlib.h>

#include "dataplane/netlink.h"
#include "mgmt/cli/doctor.h"
#include "mgmt/cli/show.h"

/* What the PF has been told about one VF. */
struct vf_settings {
	unsigned int number;
	bool known, has_mac, trusted, link_forced_down;
	unsigned int vlan;
};

/* These drivers stay bound, and DPDK works through them. */
static bool is_bifurcated(const char *driver)
{
	return strcmp(driver, "mlx5_core") == 0 || strcmp(driver, "mlx4_core") == 0;
}

static void check_driver(const char *address, const char *driver)
{
	if (strcmp(driver, "vfio-pci") == 0 || is_bifurcated(driver)) {
		report(FINE, "driver", "%s is bound to %s", address, driver);
	} else {
		report(strstr(driver, "uio") ? WARNING : FAULT, "driver",
		       "%s is bound to %s, not to vfio-pci", address,
		       driver[0] ? driver : "nothing");
		advise("modprobe vfio-pci; dpdk-devbind.py -b vfio-pci %s", address);
	}
	if (strcmp(driver, "mlx5_core") == 0 &&
	    strstr(sysfs_line(PCI_DEVICE "/infiniband/%s/ports/1/gid_attrs/types/0", address,
			      sysfs_name(PCI_DEVICE "/infiniband/*", address).text)
			   .text,
		   "RoCE")) {
		report(FAULT, "driver", "%s does RoCE itself, and would keep those frames",
		       address);
		advise("devlink dev param set pci/%s name enable_roce value false cmode "
		       "driverinit; "
		       "devlink dev reload pci/%s",
		       address, address);
	}
}

/* VFIO takes a group only if no kernel driver does DMA for any device in it. */
static bool check_group(const char *address)
{
	glob_t members = sysfs_matches(PCI_DEVICE "/iommu_group/devices/*", address);
	bool viable = true;

	for (size_t i = 0; i < members.gl_pathc; i++) {
		const char *member = strrchr(members.gl_pathv[i], '/') + 1;
		struct sysfs_text driver = sysfs_name("%s/driver", members.gl_pathv[i]);

		if (strcmp(member, address) == 0 || !driver.text[0] ||
		    strcmp(driver.text, "vfio-pci") == 0 || strcmp(driver.text, "pci-stub") == 0 ||
		    strcmp(driver.text, "pcieport") == 0)
			continue;
		report(FAULT, "iommu", "%s shares its group with %s, which %s drives", address,
		       member, driver.text);
		advise("turn ACS on in the firmware, use another slot, or unbind %s", member);
		viable = false;
	}
	globfree(&members);
	return viable;
}

static void check_iommu(const char *address)
{
	struct sysfs_text group = sysfs_name(PCI_DEVICE "/iommu_group", address);
	bool pretended =
		strstr(sysfs_line(PCI_DEVICE "/iommu_group/name", address).text, "noiommu");

	if (group.text[0] && !pretended) {
		if (check_group(address))
			report(FINE, "iommu", "%s is in group %s", address, group.text);
		return;
	}
	report(pretended ? WARNING : FAULT, "iommu", "%s is not behind an IOMMU", address);
	advise("turn VT-d or AMD-Vi on in the firmware, and boot with intel_iommu=on iommu=pt");
}

static void check_numa(const char *address, const json_t *status)
{
	int node = (int)sysfs_number(PCI_DEVICE "/numa_node", address);
	struct sysfs_text cpus = sysfs_line(PCI_DEVICE "/local_cpulist", address);
	bool remote_core = false;
	json_t *core_node;
	size_t i;

	json_array_foreach(json_object_get(status, "poll_core_nodes"), i, core_node)
		remote_core |= json_integer_value(core_node) != node;
	if (node < 0) {
		report(FINE, "numa", "%s is equally near to all CPUs", address);
	} else if (hugepage_mib(node, "nr") == 0) {
		report(FAULT, "numa", "%s is on node %d, which has no hugepages", address, node);
		advise(RESERVE_HUGEPAGES " --node %d", node);
	} else if (remote_core) {
		report(WARNING, "numa", "%s is on node %d, and a poll core is not", address, node);
		advise("take the CPUs for -l from %s", cpus.text);
	} else {
		report(FINE, "numa", "%s is on node %d, with CPUs %s", address, node, cpus.text);
	}
}

static void read_vf_attribute(const struct nlattr *attribute, struct vf_settings *vf)
{
	static const uint8_t no_mac[ETHER_ADDR_LEN];
	/* Each of them starts with the VF's number. */
	const uint32_t *words = mnl_attr_get_payload(attribute);

	if (mnl_attr_get_payload_len(attribute) < 2 * sizeof(*words) || words[0] != vf->number)
		return;
	switch (mnl_attr_get_type(attribute)) {
	case IFLA_VF_MAC:
		vf->known = true;
		vf->has_mac = memcmp(words + 1, no_mac, sizeof(no_mac)) != 0;
		break;
	case IFLA_VF_VLAN:
		vf->vlan = words[1];
		break;
	case IFLA_VF_LINK_STATE:
		vf->link_forced_down = words[1] == IFLA_VF_LINK_STATE_DISABLE;
		break;
	case IFLA_VF_TRUST:
		vf->trusted = words[1] == 1;
		break;
	}
}

static int read_vf_list(const struct nlmsghdr *message, void *vf)
{
	const struct nlattr *list, *entry, *attribute;

	mnl_attr_for_each(list, message, sizeof(struct ifinfomsg))
		if (mnl_attr_get_type(list) == IFLA_VFINFO_LIST)
			mnl_attr_for_each_nested(entry, list)
				mnl_attr_for_each_nested(attribute, entry)
					read_vf_attribute(attribute, vf);
	return MNL_CB_OK;
}

static struct vf_settings read_vf_settings(const char *address, const char *pf)
{
	struct vf_settings vf = { 0 };
	struct sysfs_text sibling;
	struct nlmsghdr *request;
	struct ifinfomsg *link = netlink_begin(&request, RTM_GETLINK, 0, sizeof(*link));

	for (;; vf.number++) {
		sibling = sysfs_name(PCI_DEVICE "/physfn/virtfn%u", address, vf.number);
		if (!sibling.text[0] || strcmp(sibling.text, address) == 0)
			break;
	}
	link->ifi_index = (int)if_nametoindex(pf);
	mnl_attr_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_VF | RTEXT_FILTER_SKIP_STATS);
	netlink_finish(request, read_vf_list, &vf);
	return vf;
}

static void check_vf_settings(const char *address, const char *pf, const json_t *port)
{
	struct vf_settings vf = read_vf_settings(address, pf);

	if (!vf.known)
		return;
	report(vf.has_mac ? FINE : WARNING, "vf", "%s is VF %u of %s, %s, %s", address, vf.number,
	       pf, vf.trusted ? "trusted" : "untrusted",
	       vf.has_mac ? "with a MAC address" : "and its MAC address may change at a reset");
	if (!vf.has_mac)
		advise("ip link set %s vf %u mac 02:XX:XX:XX:XX:XX", pf, vf.number);
	if (vf.link_forced_down) {
		report(FAULT, "vf", "%s holds its link down", pf);
		advise("ip link set %s vf %u state auto", pf, vf.number);
	}
	if (vf.vlan && json_is_integer(json_object_get(port, "vlan"))) {
		report(FAULT, "vf", "%s tags its frames with VLAN %u, and so does rnicd", pf,
		       vf.vlan);
		advise("drop --vlan and --priority, or run 'ip link set %s vf %u vlan 0'", pf,
		       vf.number);
	}
}

static void check_vf(const char *address, const json_t *port)
{
	struct sysfs_text pf = sysfs_name(PCI_DEVICE "/physfn/net/*", address);
	long mtu = sysfs_number(PCI_DEVICE "/physfn/net/%s/mtu", address, pf.text);
	long wanted = port ? number_of(port, "mtu") : FULL_MTU;

	/* Not a VF, or one whose PF is in a hypervisor or another namespace. */
	if (!pf.text[0])
		return;
	if (strcmp(sysfs_line(PCI_DEVICE "/physfn/net/%s/operstate", address, pf.text).text,
		   "down") == 0) {
		report(FAULT, "vf", "the PF %s is down, so %s passes nothing", pf.text, address);
		advise("ip link set %s up, and check its cable", pf.text);
	}
	check_vf_settings(address, pf.text, port);
	report(mtu >= wanted ? FINE
	       : port	     ? FAULT
			     : WARNING,
	       "mtu", "the PF %s has MTU %ld", pf.text, mtu);
	if (mtu < wanted)
		advise("ip link set %s mtu %ld", pf.text, wanted);
}

void check_device(const char *address, const json_t *status, const json_t *port)
{
	struct sysfs_text driver = sysfs_name(PCI_DEVICE "/driver", address);

	check_driver(address, driver.text);
	if (!is_bifurcated(driver.text))
		check_iommu(address);
	check_numa(address, status);
	check_vf(address, port);
}
