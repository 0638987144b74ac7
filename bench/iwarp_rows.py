"""NFS over iWARP, beside plain TCP between the same two netdevs."""

import contextlib
import json
import subprocess
from functools import partial
from typing import Iterator

from cpus import CLIENT_CPU, SERVER_CPU, pinned
from lab.network import Network
from lab.process import wait_until
from nfs_servers import GIGABITS, LARGE, PinnedRnicd, load, rnicd
from rows import Comparison, Plan, Round, Row

GOAL = 0.8
LOADS = {"iwarp-read-1m": LARGE, "iwarp-write-1m": f"{LARGE} --read 0"}


@contextlib.contextmanager
def iperf(plan: Plan) -> Iterator[Round]:
    def gigabits() -> float:
        seconds = max(round(plan.seconds), 1)
        report = client.run(pinned(CLIENT_CPU, ["iperf3", "-Jc", server.ip, "-t", seconds]))
        return json.loads(report)["end"]["sum_received"]["bits_per_second"] * 1e-9

    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(Network()))
        server, client = (stack.enter_context(contextlib.closing(PinnedRnicd(network, None)))
                          for _ in range(2))
        server.launch()
        client.launch()
        server.start(pinned(SERVER_CPU, ["iperf3", "-s"]), stdout=subprocess.DEVNULL,
                     stderr=subprocess.DEVNULL)
        wait_until(lambda: server.run("ss -Hltn sport = 5201"), "iperf3 to listen")
        yield gigabits


def measure(plan: Plan) -> Iterator[Row]:
    stream = partial(iperf, plan)
    comparisons = []
    for name, options in LOADS.items():
        ours, tcp = (load(plan, partial(rnicd, link="veth"), GIGABITS, f"{options} {transport}")
                     for transport in ("--iwarp", "--tcp"))
        comparisons += [Comparison(name, GIGABITS.unit, ours, stream, "iperf3", GOAL),
                        Comparison(f"{name}-nfs", GIGABITS.unit, ours, tcp, "NFSv3 over TCP", GOAL)]
    return plan.compare(*comparisons)
