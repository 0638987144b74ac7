"""rnicd on an SR-IOV virtual function under vfio-pci: QEMU's 82576, behind an IOMMU."""

import contextlib
import json
import re

import pytest

import file_checks as checks
from lab.guest import Guest
from lab.process import BUILD, wait_until
from verbs_fixtures import run_pair

pytestmark = pytest.mark.vf

VF_MAC = "02:00:00:00:00:02"
# The VF asks the PF's driver for its MAC and MTU, so the PF stays up.
MAKE_VF = """
modprobe -a vfio-pci vfio_iommu_type1 tun
pf=/sys/class/net/eth0/device
ip address flush dev eth0
echo 0 >$pf/sriov_drivers_autoprobe
echo 1 >$pf/sriov_numvfs
ip link set eth0 vf 0 mac {mac}
vf=$(basename "$(readlink $pf/virtfn0)")
echo vfio-pci >/sys/bus/pci/devices/$vf/driver_override
echo $vf >/sys/bus/pci/drivers/vfio-pci/bind
mkdir -p /dev/hugepages /export
mount -t hugetlbfs pages /dev/hugepages
mount -t tmpfs export /export
ln -s {build}/mgmt/rnic {build}/mgmt/rnicd /usr/bin
echo $vf
"""


class Server(Guest):
    """A guest that runs rnicd on an untrusted VF, with 256 MiB of hugepages."""

    def __init__(self, network):
        super().__init__(network, nic="igb")
        self.vf = self.run(MAKE_VF.format(build=BUILD, mac=VF_MAC)).strip()
        self.daemon = None

    def launch(self, eal="-l 0"):
        addresses = " --addr ".join(self.address.cidrs)
        self.daemon = self.start(
            f"echo $$ >/run/rnicd.pid; exec rnicd {eal} -a {self.vf} -- --addr {addresses}"
            " --mtu 4200 --lease 10 --export '/export *(rw,no_root_squash)' >>/share/log 2>&1")
        wait_until(lambda: self.daemon.done() or not self.run("rnic status", check=False).status,
                   "rnicd", 180)
        assert not self.daemon.done()

    def stop(self, signal="TERM"):
        self.run(f"kill -{signal} $(</run/rnicd.pid)")
        self.daemon.wait(check=signal == "TERM")

    def count(self, name):
        return json.loads(self.run("rnic stats --json"))[name]


@pytest.fixture(scope="module")
def machine(network):
    with contextlib.closing(Server(network)) as made:
        yield made


@pytest.fixture
def server(machine):
    yield machine
    try:
        if not machine.daemon.done():
            machine.stop()
    finally:
        print((machine.share / "log").read_text(), machine.log)
        (machine.share / "log").unlink()
    assert "DMAR: [DMA" not in machine.run("dmesg"), "the device touched unmapped memory"


def test_linux_mounts_it_and_perftest_runs(server, guest):
    server.call(checks.make_listing, "/export")
    server.launch()
    with guest.mounted(f"{server.ip}:/export", "rdma,vers=3,nolock") as top:
        guest.call(checks.make_all, top, timeout=300)
    with guest.mounted(f"[{server.ip6}]:/export", "proto=rdma6,vers=4.2") as top:
        guest.call(checks.check_all, top, timeout=300)
    assert server.count("roce_page_bytes_attached") > 0
    for program in "ib_write_bw -R", "ib_read_bw -R", "ib_send_lat":
        command = f"{program} -F -n 50 -s 8192"
        _, output = run_pair(server, f"rnic run {command}", guest, f"{command} {server.ip}", 120)
        assert " 8192 " in output
    server.stop()
    server.call(checks.check_all, "/export")


def test_only_the_vf_answers_arp(server, host):
    server.launch()
    replies = host.run(f"busybox arping -b -c 3 -w 5 -I eth0 {server.ip}")
    assert set(re.findall(r"\[(.*)\]", replies)) == {VF_MAC}


def test_a_mount_keeps_its_data_through_resets(server, guest):
    server.launch()
    with guest.mounted(f"{server.ip}:/export", "rdma,vers=4.2") as top:
        for seed, upset in enumerate(["rnic reset",
                                      "ip link set eth0 down; sleep 2; ip link set eth0 up"]):
            resets, written = server.count("port_resets"), server.count("rpc_write_bytes")
            writer = guest.submit(checks.stream, f"{top}/stream{seed}", seed, 16)
            wait_until(lambda: server.count("rpc_write_bytes") > written, "writes", 120)
            assert not writer.done()
            server.run(upset)
            writer.result(400)
            assert server.count("port_resets") > resets
    with guest.mounted(f"[{server.ip6}]:/export", "proto=rdma6,vers=3,nolock") as top:
        for seed in range(2):
            guest.call(checks.check_stream, f"{top}/stream{seed}", seed, 16, timeout=300)
            server.run(f"rm /export/stream{seed}")


def test_a_killed_daemon_restarts_with_four_poll_cores(server, guest):
    server.launch()
    server.stop("KILL")
    server.launch("--lcores '(0-4)@0'")
    with guest.mounted(f"{server.ip}:/export", "rdma,vers=3,nolock") as top:
        guest.call(checks.stream, f"{top}/small", 7, 1)
    server.call(checks.check_stream, "/export/small", 7, 1)


def test_the_doctor_reads_the_real_machine(server):
    server.launch()
    findings = server.run("rnic doctor")
    assert "fix" not in findings and f"{server.vf} is VF 0 of eth0, untrusted" in findings
    server.run("ip link set eth0 down")
    try:
        assert "fix: ip link set eth0 up" in server.run("rnic doctor", check=False)
    finally:
        server.run("ip link set eth0 up")
