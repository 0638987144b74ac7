"""Unmodified perftest on one poll core that serves both ends, beside UCX."""

import contextlib
import functools
import itertools
import re
import subprocess
import tempfile
from typing import Callable, Iterator

from lab.network import Namespace, Network
from lab.process import wait_until
from nfs_servers import PinnedRnicd
from rows import CLIENT_CPU, SERVER_CPU, Plan, Row, pinned

LARGE, SMALL, TINY = 65536, 64, 8
LISTS = "--post_list 32 --cq-mod 32"
MANY_QPS = 4096
TCP, SHARED = "tcp", "sm"
ports = itertools.count(22000)


def run_pair(place: Namespace, server_cpu: int, command: str, client_options: str) -> str:
    """Runs a server and its client, which meet on a TCP port. Returns what the client printed."""
    port = next(ports)
    words = [*command.split(), "-p", port]
    server = place.start(pinned(server_cpu, words), stdout=subprocess.DEVNULL,
                         stderr=subprocess.DEVNULL)
    wait_until(lambda: place.run(["ss", "-Hltn", f"sport = {port}"]), f"{command} to listen")
    output = place.run(pinned(CLIENT_CPU, [*words, *client_options.split(), "127.0.0.1"]))
    if server.wait(30) != 0:
        raise RuntimeError(f"the server of {command} has failed")
    return output


def last_figures(output: str) -> list[float]:
    lines = re.findall(r"^(?:Final:)?((?:[ \t]+[\d.]+){5,})\s*$", output, re.M)
    return [float(word) for word in lines[-1].split()]


class Measurer:
    """Counts are about what fits into a second. Each result is the median of the plan's rounds."""

    def __init__(self, daemon: PinnedRnicd, plan: Plan) -> None:
        self.daemon = daemon
        self.plan = plan

    def iterations(self, per_second: float) -> int:
        """A whole number of lists."""
        return max(round(per_second * self.plan.seconds / 128), 1) * 128

    def perftest(self, command: str, per_second: float, column: int) -> float:
        # The server of a one-sided test sleeps, so it can share the client's CPU.
        command = f"rnic run {command} -F -n {self.iterations(per_second)}"
        return self.plan.median(
            lambda: last_figures(run_pair(self.daemon, CLIENT_CPU, command, ""))[column])

    @functools.cache
    def gigabits(self, verb: str, size: int = LARGE, options: str = "") -> float:
        return self.perftest(f"ib_{verb}_bw -s {size} --noPeak --report_gbits {options}",
                             30e3 if options else 200e3, 3)

    @functools.cache
    def messages(self, qps: int = 1, options: str = "") -> float:
        return self.perftest(f"ib_write_bw -s {SMALL} -q {qps} --noPeak {LISTS} {options}",
                             (1e6 if options else 10e6) / qps, 4)

    @functools.cache
    def latency(self, options: str = "") -> float:
        return self.perftest(f"ib_read_lat -s {TINY} {options}", 20e3 if options else 200e3, 4)

    @functools.cache
    def ucx(self, transport: str, test: str, size: int, per_second: float, column: int) -> float:
        command = f"env UCX_TLS={transport} UCX_NET_DEVICES=lo ucx_perftest"
        count = self.iterations(per_second)
        options = f"-t {test} -s {size} -n {count} -w {count // 10}"
        return self.plan.median(
            lambda: last_figures(run_pair(self.daemon, SERVER_CPU, command, options))[column])

    def ucx_gigabits(self, transport: str) -> float:
        return self.ucx(transport, "tag_bw", LARGE, 50e3, -1) * LARGE * 8e-9

    def ucx_messages(self, transport: str) -> float:
        return self.ucx(transport, "tag_bw", SMALL, 300e3 if transport == TCP else 10e6, -1) * 1e-6

    def ucx_round_trip(self, transport: str) -> float:
        return 2 * self.ucx(transport, "tag_lat", TINY, 100e3, 1)


def rows_of(m: Measurer, foreign: str) -> dict[str, Callable[[], tuple]]:
    """
    The fields of each row. `foreign` makes perftest use a shared file mapping, which is
    never adopted.
    """
    tcp, shared, adopted = "UCX over TCP", "UCX over shared memory", "adopted memory"
    return {
        "write-bw": lambda: (m.gigabits("write"), "Gb/s", m.ucx_gigabits(TCP), tcp, 5),
        "read-bw": lambda: (m.gigabits("read"), "Gb/s", m.ucx_gigabits(TCP), tcp, 5),
        "message-rate": lambda: (m.messages(), "M/s", m.ucx_messages(TCP), tcp, 40),
        "read-latency": lambda: (m.latency(), "us", m.ucx_round_trip(TCP), tcp, 5),
        "many-qps": lambda: (m.messages(MANY_QPS), "M/s", m.messages(), "one QP", 0.7),
        "write-bw-odd": lambda: (m.gigabits("write", LARGE + 1), "Gb/s", m.gigabits("write"),
                                 "65,536 bytes", 0.9),
        "write-bw-shm": lambda: (m.gigabits("write"), "Gb/s", m.ucx_gigabits(SHARED), shared),
        "message-rate-shm": lambda: (m.messages(), "M/s", m.ucx_messages(SHARED), shared),
        "read-latency-shm": lambda: (m.latency(), "us", m.ucx_round_trip(SHARED), shared),
        "write-bw-foreign": lambda: (m.gigabits("write", LARGE, foreign), "Gb/s",
                                     m.gigabits("write"), adopted),
        "message-rate-foreign": lambda: (m.messages(1, foreign), "M/s", m.messages(), adopted),
        "read-latency-foreign": lambda: (m.latency(foreign), "us", m.latency(), adopted),
    }


def measure(plan: Plan) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(Network()))
        daemon = stack.enter_context(contextlib.closing(PinnedRnicd(network, None)))
        file = stack.enter_context(tempfile.NamedTemporaryFile(dir="/dev/shm"))
        file.truncate(4 * LARGE)
        daemon.eal[:2] = ["-l", str(SERVER_CPU)]
        for name, row in rows_of(Measurer(daemon, plan), f"--mmap={file.name}").items():
            if plan.wants(name):
                if not daemon.process:
                    daemon.launch()
                yield Row(name, *row(), lower_is_better="latency" in name)
