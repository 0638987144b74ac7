"""Unmodified perftest: on one device, between two daemons, and with Linux's Soft-RoCE."""

import itertools
import re

import pytest

from verbs_fixtures import assert_all_freed, nic, ports, run_pair, second_nic  # noqa: F401

TRANSPORTS = {"write": ["RC", "UC"], "read": ["RC"], "atomic": ["RC"], "send": ["RC", "UC", "UD"]}
PLACES = ["one-device", "two-daemons", "linux-client", "linux-server"]


def variants(verb, kind):
    """The options that perftest allows for this program."""
    yield from ["", "ipv6"]
    if verb != "atomic":
        yield "-a"
    if verb != "write":
        yield "-e"
    if verb == "send":
        yield "--use-srq"
    if kind == "bw":
        yield from ["-b", "-q 64", "-l 4"]


def matrix():
    for (verb, transports), kind in itertools.product(TRANSPORTS.items(), ["bw", "lat"]):
        for transport, cm, variant in itertools.product(transports, ["", "-R"],
                                                        variants(verb, kind)):
            # librdmacm has no UC, and this perftest gives it only IPv4 addresses.
            # Over UD, its latency test then posts to the QP itself, which an SRQ rules out.
            if not (cm and (transport == "UC" or variant == "ipv6"
                            or (kind, transport, variant) == ("lat", "UD", "--use-srq"))):
                yield " ".join(f"ib_{verb}_{kind} -c {transport} {cm} {variant}".split())


SAMPLE = [
    ("one-device", "ib_write_bw -c RC -R -q 64"),
    ("one-device", "ib_write_lat -c UC"),
    ("one-device", "ib_read_bw -c RC -b"),
    ("one-device", "ib_atomic_lat -c RC -R -e"),
    ("one-device", "ib_send_bw -c UD -l 4"),
    ("two-daemons", "ib_send_lat -c UD -R"),
    ("two-daemons", "ib_send_bw -c RC --use-srq"),
    ("two-daemons", "ib_read_lat -c RC ipv6"),
    ("linux-client", "ib_write_bw -c RC -R"),
    ("linux-server", "ib_atomic_bw -c RC"),
]


def ipv6_gid_index(station):
    if hasattr(station, "env"):
        table = station.run("rnic run ibv_devinfo -v")
    else:
        table = station.run("ibv_devinfo -v")
    return re.search(rf"GID\[ *(\d+)\]:\s*{station.ip6}, RoCE v2", table)[1]


def run_perftest(request, place, command, iterations=8):
    ours = request.getfixturevalue("nic")
    other = ours if place == "one-device" else request.getfixturevalue(
        "second_nic" if place == "two-daemons" else "guest")
    server, client = (other, ours) if place == "linux-server" else (ours, other)
    ipv6 = command.endswith("ipv6")
    command = f"{command.removesuffix('ipv6')} -p {next(ports)} -n {iterations} -F"
    if "linux" in place and "-q" in command:
        # An emulated peer can need longer for 64 QPs' bursts than the default time-out allows.
        command += " -u 20"

    def command_for(station):
        return f"{command} -x {ipv6_gid_index(station)} --ipv6" if ipv6 else command

    def attempt():
        return run_pair(server, command_for(server), client, f"{command_for(client)} {server.ip}",
                        seconds=100)[1]

    try:
        report = attempt()
    except AssertionError as failure:
        # On a busy machine perftest can give up on calibrating its clock, and its client on Linux
        # can connect before its server listens again. With events, its Send latency test breaks
        # if a reply is handled before the ACK that preceded it, as Soft-RoCE's workers may do.
        racy = "linux" in place and re.match("ib_send_lat .*-e", command)
        if not (racy or re.search("Correlation coefficient|REJECTED; error: 8", str(failure))):
            raise
        report = attempt()
    assert re.search(r"^ *\d+ +\d+ +\d+\.\d+", report, re.M), report
    assert_all_freed(ours)
    assert ours.stats()["verbs_regions_foreign"] == 0


@pytest.mark.parametrize("place, command", SAMPLE)
def test_sample(request, place, command):
    run_perftest(request, place, command)


def test_odd_sizes_stay_on_the_fast_way(request):
    run_perftest(request, "one-device", "ib_write_bw -R -s 65537")


def test_a_stream_of_messages_hardly_ever_wakes_the_daemon(request, nic):  # noqa: F811
    before = nic.stats()
    run_perftest(request, "one-device", "ib_write_bw -s 64", iterations=50000)
    after = nic.stats()
    assert after["verbs_sends"] - before["verbs_sends"] == 50000
    assert after["core_wakeups"] - before["core_wakeups"] < 0.1 * 50000


@pytest.mark.slow
@pytest.mark.parametrize("command", list(matrix()))
@pytest.mark.parametrize("place", PLACES)
def test_matrix(request, place, command):
    run_perftest(request, place, command)
