"""Each kind of virtual port, VLANs and marking, and links that come and go."""

import contextlib
import json
import subprocess
import time

import pytest

import file_checks as checks
from lab.daemon import MEMIF_MTU, eal_arguments, memif
from lab.network import Namespace
from lab.process import BUILD, run, wait_until

MARKING = ["--vlan", "7", "--priority", "3", "--dscp", "26"]


def on_port(new_rnicd, port, mtu, **settings):
    """A daemon on another port than the usual one. `port` is a function of the scratch folder."""
    rnicd = new_rnicd(launch=False, mtu=mtu, **settings)
    rnicd.eal = eal_arguments([port(rnicd.scratch)], settings.get("poll_cores", 0))
    rnicd.launch()
    return rnicd


def load_command(network, rnicd, port, seconds):
    return ["rnic-load", *eal_arguments([port]), "--", "--addr", network.new_address().cidrs[0],
            "--mtu", MEMIF_MTU, "--size", "4M", "--seconds", seconds, f"{rnicd.ip}:{rnicd.folder}"]


def link_of(rnicd):
    return json.loads(rnicd.run(["rnic", "status", "--json"]))["ports"][0]["link"]


def ping(host, address, size=56, seconds=10):
    return host.run(["busybox", "ping", "-c", 1, "-W", seconds, "-s", size, address],
                    check=False).status == 0


def use_over_rdma_and_tcp(guest, rnicd):
    with guest.mount(rnicd, "rdma,vers=3,nolock") as top:
        guest.call(checks.stream, f"{top}/stream", 1, 2)
    for options in "proto=rdma6,vers=4.2", "proto=tcp,vers=4.2":
        with guest.mount(rnicd, options) as top:
            guest.call(checks.check_stream, f"{top}/stream", 1, 2)


@pytest.fixture
def station():
    with contextlib.closing(Namespace()) as made:
        yield made


@pytest.mark.slow
def test_linux_mounts_through_af_xdp(guest, network, new_rnicd):
    rnicd = new_rnicd(launch=False, mtu=1500)
    # XDP on a veth needs both ends to fit one page.
    network.ip_batch(f"link set {rnicd.cables[0]} mtu 1500")
    rnicd.eal = eal_arguments(["net_af_xdp0,iface=veth0"])
    (rnicd.scratch / "known-leaks").write_text("leak:xsk_umem__create\n")
    rnicd.env["LSAN_OPTIONS"] = f"suppressions={rnicd.scratch}/known-leaks:print_suppressions=0"
    rnicd.launch()
    with guest.mtu(1500):
        use_over_rdma_and_tcp(guest, rnicd)


def test_af_xdp_refuses_jumbo_frames(new_rnicd):
    rnicd = new_rnicd(launch=False)
    rnicd.eal = eal_arguments(["net_af_xdp0,iface=veth0"])
    assert "lower --mtu" in rnicd.run(rnicd.command, check=False)


def test_it_serves_on_vhost(network, new_rnicd, station):
    rnicd = on_port(new_rnicd, lambda scratch: f"net_vhost0,iface={scratch}/link", MEMIF_MTU)
    assert link_of(rnicd) == "down"
    station.run(load_command(network, rnicd, f"net_virtio_user0,path={rnicd.scratch}/link", 0.2))
    assert rnicd.stats()["rpc_read_bytes"] > 0


@pytest.mark.parametrize("rounds", [2, pytest.param(30, marks=pytest.mark.slow)])
def test_memif_outlives_peers_that_die_under_load(network, new_rnicd, station, rounds):
    rnicd = on_port(new_rnicd, lambda scratch: memif("server", scratch / "link"), MEMIF_MTU,
                    poll_cores=1, options=["--spin"])
    client = memif("client", rnicd.scratch / "link")
    for _ in range(rounds):
        before = rnicd.stats()["rpc_read_bytes"]
        load = station.start(load_command(network, rnicd, client, 20), stdout=subprocess.DEVNULL)
        wait_until(lambda: rnicd.stats()["rpc_read_bytes"] > before, "reads")
        load.kill()
        wait_until(lambda: link_of(rnicd) == "down", "the link to go down")
    station.run(load_command(network, rnicd, client, 0.1))


def test_memif_stops_cleanly_when_dpdks_own_thread_is_late(new_rnicd):
    rnicd = new_rnicd(launch=False, mtu=MEMIF_MTU)
    rnicd.eal = eal_arguments([memif("server", rnicd.scratch / "link")])
    rnicd.prelude = (f"export LD_PRELOAD={BUILD}/tests/liblate-threads.so "
                     "ASAN_OPTIONS=verify_asan_link_order=0")
    rnicd.launch()
    rnicd.stop()
    assert "preloaded" not in rnicd.log


def test_the_defaults_fit_256_mib_with_many_queues(new_rnicd):
    rnicd = new_rnicd(launch=False)
    rnicd.eal = eal_arguments(["net_null0,no-rx=1"], poll_cores=16)
    rnicd.eal[rnicd.eal.index("512")] = "256"
    rnicd.launch()


def test_every_frame_carries_the_vlan_priority_and_dscp(guest, network, new_rnicd, tmp_path):
    rnicd = new_rnicd(options=MARKING, mtu=4200)
    guest.run("modprobe 8021q; ip link add link eth0 name vlan7 type vlan id 7\n"
              "sysctl -qw net.ipv6.conf.vlan7.accept_dad=0; ip link set vlan7 mtu 4200 up\n"
              "rdma link add rxe7 type rxe netdev vlan7 || true")
    try:
        own = network.new_address()
        guest.run(f"ip address add {own.ip}/32 dev vlan7; ip route add {rnicd.ip} dev vlan7\n"
                  f"ip address add {own.ip6}/128 dev vlan7\n"
                  f"ip route add {rnicd.ip6} dev vlan7 src {own.ip6}")
        mac = rnicd.run("cat /sys/class/net/veth0/address").strip()
        with network.capture(rnicd.cables[0], tmp_path / "wire", f"ether src {mac}") as wire:
            use_over_rdma_and_tcp(guest, rnicd)
    finally:
        guest.run("rdma link delete rxe7 || true; ip link delete vlan7")
    fields = "vlan.id vlan.priority ip.dsfield.dscp ipv6.tclass.dscp ip.checksum.status".split()
    # The kernel's own interface may still solicit routers and join groups.
    lines = run(["tshark", "-r", wire, "-o", "ip.check_checksum:true", "-T", "fields",
                 "-Y", "arp or tcp or udp or icmpv6.type == 136",
                 *(word for field in fields for word in ("-e", field))],
                env={"PATH": "/usr/bin"}).splitlines()
    assert {line for line in lines if "\t" in line} == \
        {"7\t3\t\t\t", "7\t3\t26\t\t1", "7\t3\t\t26\t"}


def test_frames_of_other_vlans_are_dropped(host, new_rnicd):
    rnicd = new_rnicd(options=MARKING)
    assert not ping(host, rnicd.ip, seconds=1)
    assert rnicd.stats()["port_dropped_other_vlan"] > 0


def test_fragments_pass_and_oversized_frames_do_not(host, new_rnicd):
    rnicd = new_rnicd(options=["--dscp", "26"], mtu=1500)
    rnicd.run("ip link set veth0 mtu 9000")
    assert ping(host, rnicd.ip, 8000)
    # The kernel joins these fragments for af_packet, into more than a slot holds.
    assert not ping(host, rnicd.ip, 30000, seconds=1)
    rnicd.run("ip link set rnic0 mtu 9000")
    assert not ping(host, rnicd.ip, 8000, seconds=1)
    wait_until(lambda: rnicd.stats()["netdev_dropped_too_long"] == 1, "the drop")
    assert ping(host, rnicd.ip)


def test_a_mount_outlives_the_loss_of_the_link(guest, network, rnicd):
    with guest.mount(rnicd, "rdma,vers=4.2") as top:
        network.ip_batch(f"link set {rnicd.cables[0]} down")
        writer = guest.submit(checks.stream, f"{top}/stream", 1, 2)
        wait_until(lambda: link_of(rnicd) == "down", "the link to go down")
        assert "NO-CARRIER" in rnicd.run("ip link show rnic0")
        time.sleep(0.3)
        network.ip_batch(f"link set {rnicd.cables[0]} up")
        writer.result(120)
    checks.check_stream(rnicd.folder / "stream", 1, 2)
    assert "rnic0: the link is down" in rnicd.log
