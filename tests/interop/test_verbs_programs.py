"""Debian's own verbs programs, and rdma-core's test suite, under `rnic run`."""

import gzip
import re
import shutil
from pathlib import Path

import pytest

from verbs_fixtures import (  # noqa: F401
    Program, assert_all_freed, nic, ports, run_pair, second_nic)

PYVERBS_TESTS = Path("/usr/share/doc/rdma-core/tests")

# The server's command, the client's, and what the client prints when all is well.
PAIRS = {
    "rc_pingpong": ("ibv_rc_pingpong -g 0 -c -n 50 -p {port}", "{server} {ip}", "50 iters"),
    "wr_pingpong": ("ibv_rc_pingpong -g 0 -c -n 50 -N -e -p {port}", "{server} {ip}", "50 iters"),
    "uc_pingpong": ("ibv_uc_pingpong -g 0 -c -n 50 -p {port}", "{server} {ip}", "50 iters"),
    "ud_pingpong": ("ibv_ud_pingpong -g 0 -c -n 50 -p {port}", "{server} {ip}", "50 iters"),
    "srq_pingpong": ("ibv_srq_pingpong -g 0 -c -n 50 -p {port}", "{server} {ip}", "50 iters"),
    "rping": ("rping -s -V -C 5 -S 5000 -p {port}",
              "rping -c -V -v -C 5 -S 5000 -a {ip} -p {port}", "rdma-ping-4"),
    "rping_own_qp": ("rping -s -V -q -C 5 -a :: -p {port}",
                     "rping -c -V -v -q -C 5 -a {ip6} -p {port}", "rdma-ping-4"),
    "ucmatose": ("ucmatose -c 4 -m -p {port}", "{server} -s {ip}", "return status 0"),
    "udaddy": ("udaddy -c 2 -p 0x0111", "{server} -s {ip}", "return status 0"),
    "rdma_client": ("rdma_server -p {port}", "rdma_client -s {ip} -p {port}", "end 0"),
    "fi_pingpong": ("fi_pingpong -p verbs -e msg -c -I 5 -S 70000 -B {port}",
                    "fi_pingpong -p verbs -e msg -c -I 5 -S 70000 -P {port} {ip}", "=5"),
    "fi_pingpong_rdm": ("fi_pingpong -p verbs -e rdm -c -I 5 -S 70000 -B {port}",
                        "fi_pingpong -p verbs -e rdm -c -I 5 -S 70000 -P {port} {ip}", "=5"),
    "fi_pingpong_dgram": ("fi_pingpong -p verbs -e dgram -c -I 5 -S 1000 -B {port}",
                          "fi_pingpong -p verbs -e dgram -c -I 5 -S 1000 -P {port} {ip}", "=5"),
    "ucx_rc": ("env UCX_TLS=rc_v ucx_perftest -p {port}",
               "{server} {ip} -t tag_bw -s 100000 -n 50 -w 5", "Final"),
    "ucx_ud": ("env UCX_TLS=ud_verbs ucx_perftest -p {port}",
               "{server} {ip} -t tag_lat -n 50 -w 5", "Final"),
}


@pytest.fixture(scope="module", autouse=True)
def call_to_nobody(second_nic):  # noqa: F811
    """Started first, so that its time-out passes during the other tests."""
    return Program(second_nic, "rping -c -a 198.18.250.250", seconds=30)


def run_named(name, server, client):
    server_command, client_command, success = PAIRS[name]
    words = {"port": next(ports), "ip": server.ip, "ip6": server.ip6}
    server_command = server_command.format(**words)
    outputs = run_pair(server, server_command,
                       client, client_command.format(server=server_command, **words))
    assert success in outputs[1]
    assert not re.search("invalid data|mismatch|ERROR", "".join(outputs)), outputs


@pytest.mark.parametrize("name", PAIRS)
def test_between_two_daemons(nic, second_nic, name):  # noqa: F811
    run_named(name, nic, second_nic)
    assert_all_freed(nic)


@pytest.mark.parametrize("we_serve", [True, False])
def test_rping_with_linux(nic, guest, we_serve):  # noqa: F811
    run_named("rping", *((nic, guest) if we_serve else (guest, nic)))


def test_the_device_is_listed_with_its_address_first(nic):  # noqa: F811
    assert "rnic0" in nic.run("rnic run ibv_devices")
    description = nic.run("rnic run ibv_devinfo -v")
    for line in [r"PORT_ACTIVE", r"active_mtu:\s*4096", r"link_layer:\s*Ethernet",
                 rf"GID\[ *0\]:\s*::ffff:{nic.ip}, RoCE v2"]:
        assert re.search(line, description), description


def test_qperf(nic):  # noqa: F811
    port = next(ports)
    server = Program(nic, f"qperf -lp {port}", 30)
    tests = ["rc_bw", "rc_rdma_read_lat", "rc_compare_swap_mr"]
    output = nic.run(f"rnic run qperf -lp {port} -cm1 -t 1 {nic.ip} {' '.join(tests)} quit")
    assert len(re.findall(r"= +[\d.]+ ", output)) == len(tests), output
    assert server.wait().status == 0


def test_pyverbs(nic, tmp_path):  # noqa: F811
    suite = shutil.copytree(PYVERBS_TESTS, tmp_path / "tests", ignore=shutil.ignore_patterns(
        "test_mlx5*", "test_efa*", "test_cuda*"))
    for packed in suite.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    # Its CM tests look the netdev up in sysfs, which only a kernel driver can add to.
    output = nic.run(f"""
        mount -t tmpfs tmpfs /sys/class
        mkdir -p /sys/class/infiniband/rnic0/device/net/rnic0
        PYTHONPATH={tmp_path} rnic run /usr/bin/python3 {suite}/run_tests.py --dev rnic0 -v
        """, timeout=200)
    print(output)
    total, skipped = map(int, re.search(r"Ran (\d+) tests.*OK \(skipped=(\d+)\)", output,
                                        re.S).groups())
    assert total - skipped >= 118
    assert_all_freed(nic)


def test_a_dead_address_gives_a_timely_error(nic, call_to_nobody):  # noqa: F811
    assert "ADDR_ERROR" in nic.run("rnic run rping -c -a 198.19.9.9", check=False)
    assert "UNREACHABLE" in call_to_nobody.wait()
