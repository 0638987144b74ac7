"""rnicd on an SR-IOV virtual function under vfio-pci: QEMU's 82576, behind an IOMMU."""

import contextlib

import pytest

import file_checks as checks
from lab.guest import Guest
from lab.process import BUILD, wait_until

# The VF asks the PF's driver for its MAC and MTU, so the PF stays up.
MAKE_VF = """
modprobe -a vfio-pci vfio_iommu_type1 tun
pf=/sys/class/net/eth0/device
ip address flush dev eth0
sysctl -qw net.ipv4.conf.eth0.arp_ignore=1
echo 0 >$pf/sriov_drivers_autoprobe
echo 1 >$pf/sriov_numvfs
ip link set eth0 vf 0 mac 02:00:00:00:00:02
vf=$(basename "$(readlink $pf/virtfn0)")
echo vfio-pci >/sys/bus/pci/devices/$vf/driver_override
echo $vf >/sys/bus/pci/drivers/vfio-pci/bind
mkdir -p /dev/hugepages /export
mount -t hugetlbfs pages /dev/hugepages
mount -t tmpfs export /export
echo $vf
"""


@pytest.mark.vf
def test_linux_mounts_from_a_virtual_function(network, guest):
    with contextlib.closing(Guest(network, nic="igb")) as server:
        vf = server.run(MAKE_VF).strip()
        server.call(checks.make_listing, "/export")
        addresses = " --addr ".join(server.address.cidrs)
        daemon = server.start(f"echo $$ >/run/rnicd.pid; exec {BUILD}/mgmt/rnicd -l 0 -a {vf} --"
                              f" --addr {addresses} --mtu 4200 --state-dir /run/state"
                              " --export '/export *(rw,no_root_squash)' >/share/log 2>&1")
        try:
            wait_until(lambda: daemon.done() or not server.run(f"{BUILD}/mgmt/rnic status",
                                                               check=False).status, "rnicd", 180)
            assert not daemon.done()
            with guest.mounted(f"{server.ip}:/export", "rdma,vers=3,nolock") as top:
                guest.call(checks.make_all, top)
                guest.call(checks.stream, f"{top}/stream", 1, 16)
            with guest.mounted(f"[{server.ip6}]:/export", "proto=rdma6,vers=4.2") as top:
                guest.call(checks.check_all, top)
                guest.call(checks.check_stream, f"{top}/stream", 1, 16)
            server.run("kill $(</run/rnicd.pid)")
            daemon.wait()
        finally:
            print((server.share / "log").read_text(), server.log)
        server.call(checks.check_all, "/export")
        assert "DMAR: [DMA" not in server.run("dmesg"), "the device touched unmapped memory"
