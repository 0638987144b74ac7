"""Unmodified perftest on one poll core that serves both ends, beside UCX."""

import contextlib
import itertools
import re
import subprocess
import tempfile
from typing import Iterator

from cpus import CLIENT_CPU, SERVER_CPU, pinned
from lab.network import Namespace, Network
from lab.process import wait_until
from nfs_servers import PinnedRnicd
from rows import Comparison, Plan, Row, Side, plain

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


class Programs:
    """Each method gives a side. Its count of iterations is about what fits into a second."""

    def __init__(self, daemon: PinnedRnicd, plan: Plan) -> None:
        self.daemon = daemon
        self.plan = plan

    def iterations(self, per_second: float) -> int:
        """A whole number of lists."""
        return max(round(per_second * self.plan.seconds / 128), 1) * 128

    def pair(self, server_cpu: int, command: str, options: str, column: int, scale: float) -> Side:
        def measure() -> float:
            if not self.daemon.process:
                self.daemon.launch()
            return scale * last_figures(run_pair(self.daemon, server_cpu, command, options))[column]

        return plain(measure)

    def perftest(self, command: str, per_second: float, column: int) -> Side:
        # The server of a one-sided test sleeps, so it can share the client's CPU.
        return self.pair(CLIENT_CPU, f"rnic run {command} -F -n {self.iterations(per_second)}", "",
                         column, 1)

    def gigabits(self, verb: str, size: int = LARGE, options: str = "") -> Side:
        return self.perftest(f"ib_{verb}_bw -s {size} --noPeak --report_gbits {options}",
                             15e3 if "--mmap" in options else 150e3, 3)

    def messages(self, qps: int = 1, options: str = "") -> Side:
        return self.perftest(f"ib_write_bw -s {SMALL} -q {qps} --noPeak {LISTS} {options}",
                             (300e3 if options else 6e6) / qps, 4)

    def latency(self, options: str = "") -> Side:
        return self.perftest(f"ib_read_lat -s {TINY} {options}", 10e3 if options else 200e3, 4)

    def ucx(self, transport: str, test: str, per_second: float, column: int, scale: float) -> Side:
        count = self.iterations(per_second)
        return self.pair(SERVER_CPU, f"env UCX_TLS={transport} UCX_NET_DEVICES=lo ucx_perftest",
                         f"{test} -n {count} -w {count // 10}", column, scale)

    def ucx_gigabits(self, transport: str) -> Side:
        return self.ucx(transport, f"-t tag_bw -s {LARGE}", 30e3, -1, LARGE * 8e-9)

    def ucx_messages(self, transport: str) -> Side:
        return self.ucx(transport, f"-t tag_bw -s {SMALL}", 150e3 if transport == TCP else 10e6,
                        -1, 1e-6)

    def ucx_round_trip(self, transport: str) -> Side:
        return self.ucx(transport, f"-t tag_lat -s {TINY}", 50e3, 1, 2)


@contextlib.contextmanager
def programs(plan: Plan) -> Iterator[Programs]:
    with contextlib.closing(Network()) as network, \
            contextlib.closing(PinnedRnicd(network, None)) as daemon:
        daemon.eal[:2] = ["-l", str(SERVER_CPU)]
        yield Programs(daemon, plan)


def rows_of(plan: Plan, run: Programs, foreign: str) -> Iterator[Row]:
    """`foreign` makes perftest use a shared file mapping, which is never adopted."""
    tcp, shared, adopted = "UCX over TCP", "UCX over shared memory", "adopted memory"
    write, messages, latency = run.gigabits("write"), run.messages(), run.latency()
    bulk_tcp = run.ucx_gigabits(TCP)
    yield from plan.compare(
        Comparison("write-bw", "Gb/s", write, bulk_tcp, tcp, 5),
        Comparison("read-bw", "Gb/s", run.gigabits("read"), bulk_tcp, tcp, 5),
        Comparison("write-bw-odd", "Gb/s", run.gigabits("write", LARGE + 1), write,
                   "65,536 bytes", 0.9),
        Comparison("write-bw-shm", "Gb/s", write, run.ucx_gigabits(SHARED), shared),
        Comparison("write-bw-foreign", "Gb/s", run.gigabits("write", LARGE, foreign), write,
                   adopted))
    yield from plan.compare(
        Comparison("message-rate", "M/s", messages, run.ucx_messages(TCP), tcp, 40),
        Comparison("many-qps", "M/s", run.messages(MANY_QPS), messages, "one QP", 0.7),
        Comparison("message-rate-shm", "M/s", messages, run.ucx_messages(SHARED), shared),
        Comparison("message-rate-foreign", "M/s", run.messages(1, foreign), messages, adopted))
    yield from plan.compare(
        Comparison("read-latency", "us", latency, run.ucx_round_trip(TCP), tcp, 5),
        Comparison("read-latency-shm", "us", latency, run.ucx_round_trip(SHARED), shared),
        Comparison("read-latency-foreign", "us", run.latency(foreign), latency, adopted))


def measure(plan: Plan) -> Iterator[Row]:
    with programs(plan) as run, tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        file.truncate(4 * LARGE)
        yield from rows_of(plan, run, f"--mmap={file.name}")
