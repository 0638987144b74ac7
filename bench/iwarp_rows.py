"""NFS over iWARP, beside plain TCP between the same two netdevs."""

import contextlib
import json
import subprocess
from typing import Iterator

from lab.network import Network
from lab.process import wait_until
from nfs_rows import LARGE
from nfs_servers import PinnedRnicd, rnicd
from rows import CLIENT_CPU, SERVER_CPU, Plan, Row, pinned

GOAL = 0.8
LOADS = {"iwarp-read-1m": LARGE, "iwarp-write-1m": f"{LARGE} --read 0"}


def nfs_gigabits(network: Network, plan: Plan, options: str) -> float:
    with rnicd(network, "veth", 512) as target:
        return target.load(plan, options).gigabits


def iperf_gigabits(network: Network, plan: Plan) -> float:
    with contextlib.ExitStack() as stack:
        server, client = (stack.enter_context(contextlib.closing(PinnedRnicd(network, None)))
                          for _ in range(2))
        server.launch()
        client.launch()
        server.start(pinned(SERVER_CPU, ["iperf3", "-s"]), stdout=subprocess.DEVNULL,
                     stderr=subprocess.DEVNULL)
        wait_until(lambda: server.run("ss -Hltn sport = 5201"), "iperf3 to listen")
        seconds = max(round(plan.rounds * plan.seconds), 1)
        report = client.run(pinned(CLIENT_CPU, ["iperf3", "-Jc", server.ip, "-t", seconds]))
        return json.loads(report)["end"]["sum_received"]["bits_per_second"] * 1e-9


def measure(plan: Plan) -> Iterator[Row]:
    with contextlib.closing(Network()) as network:
        plain = 0.0
        for name, options in LOADS.items():
            if plan.wants(name):
                ours = nfs_gigabits(network, plan, f"{options} --iwarp")
                plain = plain or iperf_gigabits(network, plan)
                yield Row(name, ours, "Gb/s", plain, "iperf3", GOAL)
                yield Row(f"{name}-nfs", ours, "Gb/s",
                          nfs_gigabits(network, plan, f"{options} --tcp"), "NFSv3 over TCP", GOAL)
