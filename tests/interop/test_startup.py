"""Starting and stopping, as a user sees it."""

import pytest

from lab.process import wait_until


def replace(arguments, old, new):
    arguments[arguments.index(old)] = new


def failure_of(rnicd):
    """The one line that a failed start prints."""
    output = rnicd.run(rnicd.command, check=False)
    assert output.status in (1, 2), output
    assert len(output.splitlines()) == 1, output
    return output


@pytest.mark.parametrize("options, cause", [
    (["--colour"], "--colour"),
    (["--addr", "198.18.0.300/24"], "198.18.0.300"),
    (["--addr", "7=198.18.9.1/24"], "7"),
    (["--addr", "127.0.0.1/8"], "lo already has 127.0.0.1"),
    (["--", "--spin"], "second '--'"),
    (["--mtu", "huge"], "huge"),
    (["--cache", "plenty"], "plenty"),
    (["--lease", "-1"], "-1"),
    (["--export", "/no/such/folder"], "/no/such/folder"),
    (["--export", "/var/tmp 198.18.0.0/16(rw,nonsense)"], "nonsense"),
    (["--exports", "/no/such/file"], "/no/such/file"),
    (["--state-dir", "/dev/null/state"], "/dev/null/state"),
    (["--cache", "64G"], "65536 MiB"),
], ids=lambda value: " ".join(value) if isinstance(value, list) else "")
def test_a_bad_option_is_named(new_rnicd, options, cause):
    rnicd = new_rnicd(launch=False)
    rnicd.options += options
    assert cause in failure_of(rnicd)


@pytest.mark.parametrize("eal, cause", [(["-l", "0,127"], "lcore 127"), (["--colour"], "--colour")])
def test_a_bad_eal_argument_is_named(new_rnicd, eal, cause):
    rnicd = new_rnicd(launch=False)
    rnicd.eal[:2] = eal
    assert cause in failure_of(rnicd)


def test_having_no_port_is_explained(new_rnicd):
    rnicd = new_rnicd(launch=False)
    del rnicd.eal[rnicd.eal.index("--vdev"):]
    assert "--vdev" in failure_of(rnicd)


@pytest.mark.parametrize("use, cause", [
    ("ip address add 198.19.0.1/24 dev veth0", "has an IP address"),
    ("ip link add uplink type bridge; ip link set veth0 master uplink", "nomaster"),
])
def test_an_interface_that_the_host_uses_is_left_alone(new_rnicd, use, cause):
    rnicd = new_rnicd(launch=False)
    rnicd.run(use)
    assert cause in failure_of(rnicd)


def test_the_netdev_keeps_its_ports_mac_address(rnicd):
    rnicd.run("ip link set rnic0 address 02:00:00:00:00:99")
    wait_until(lambda: len(set(rnicd.run("cat /sys/class/net/{rnic0,veth0}/address").split())) == 1,
               "the address to return")


def test_too_little_memory_is_explained(new_rnicd):
    rnicd = new_rnicd(launch=False)
    replace(rnicd.eal, "512", "16")
    assert "memory" in failure_of(rnicd)


def test_a_taken_nfs_port_is_explained(new_rnicd):
    rnicd = new_rnicd(launch=False)
    with rnicd.socket() as other_server:
        other_server.bind(("", 2049))
        other_server.listen()
        assert "2049" in failure_of(rnicd)


def test_status_fails_until_the_daemon_serves(new_rnicd):
    rnicd = new_rnicd(launch=False, clients=None)
    assert rnicd.run(["rnic", "status"], check=False).status != 0
    rnicd.launch()
    assert rnicd.ip in rnicd.run(["rnic", "status"])


def test_with_no_export_it_is_just_a_nic(host, new_rnicd):
    rnicd = new_rnicd(clients=None)
    with host.socket() as client, pytest.raises(ConnectionRefusedError):
        client.connect((rnicd.ip, 2049))
    assert not (rnicd.scratch / "state").exists()


def test_the_kernel_interface_is_restored_even_after_a_crash(new_rnicd):
    rnicd = new_rnicd(launch=False)
    rnicd.run("ethtool -K veth0 gro on")
    wait_until(lambda: "fe80" in rnicd.run("ip address show veth0"), "the link-local address")

    def state():
        return rnicd.run("ip -brief address; ip -d link show veth0; ethtool -k veth0\n"
                         "tc qdisc show; tc filter show dev veth0 ingress; nft list ruleset\n"
                         "grep -s . /proc/sys/net/ipv{4,6}/conf/veth0/* || true")

    before = state()
    rnicd.launch()
    assert state() != before
    rnicd.stop()
    assert state() == before
    rnicd.launch()
    rnicd.kill()
    rnicd.launch()
    rnicd.stop()
    assert state() == before


def test_the_documented_command_line_works(host, new_rnicd):
    rnicd = new_rnicd(launch=False)
    rnicd.eal = ("-l 0 --no-pci --no-huge -m 1024 --no-shconf --vdev "
                 "net_af_packet0,iface=veth0,blocksz=36864,framesz=9216,framecnt=1024").split()
    rnicd.options = [option.removeprefix("0=") for option in rnicd.options]
    rnicd.launch()
    for address in rnicd.ip, rnicd.ip6:
        replies = host.run(["busybox", "ping", "-c", 2, "-i", 0.1, "-s", 8000, address])
        assert " 0% packet loss" in replies and "DUP" not in replies
