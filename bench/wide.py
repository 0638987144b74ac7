"""Each path on inputs that nothing was tuned for, beside the tuned input or the peer."""

import contextlib
import time
from functools import partial
from typing import Iterator

from lab.network import Network
from nfs_servers import (CACHE, GIGABITS_PER_CORE, LARGE, RATE_PER_CORE, SMALL, PinnedRnicd,
                         ganesha, load, rnicd)
from rows import Comparison, Plan, Row, plain
from verbs_rows import LARGE as MESSAGE
from verbs_rows import programs

ODD_GOAL = 0.9
DIRECTIONS = {"read": "--read 100", "write": "--read 0"}
PATHS = {
    "nfs": (rnicd, ""),
    "nfs41": (rnicd, "--vers 4.1"),
    "tcp": (partial(rnicd, link="tcp"), ""),
}


def nfs_data(plan: Plan, direction: str) -> Iterator[Row]:
    mix = DIRECTIONS[direction]
    for path, (server, version) in PATHS.items():
        on = partial(load, plan, server)
        for size, metric, options, odd in (("1m", GIGABITS_PER_CORE, LARGE, 1024 * 1024 - 1),
                                           ("4k", RATE_PER_CORE, SMALL, 4095)):
            options = f"{options} {mix} {version}"
            yield from plan.compare(Comparison(
                f"{path}-{direction}-{size}-odd", metric.unit,
                on(metric, f"{options} --block {odd}"), on(metric, options), "a byte more",
                ODD_GOAL))

    on = partial(load, plan, metric=GIGABITS_PER_CORE, options=f"{LARGE} {mix}")
    usual = on(rnicd)
    yield from plan.compare(
        Comparison(f"nfs-{direction}-mtu-1500", GIGABITS_PER_CORE.unit,
                   on(partial(rnicd, mtu=1500)), usual, "MTU 4200"),
        Comparison(f"nfs-{direction}-ipv6", GIGABITS_PER_CORE.unit,
                   on(partial(rnicd, ipv6=True)), usual, "IPv4"))
    on = partial(load, plan, rnicd, RATE_PER_CORE)
    yield from plan.compare(Comparison(
        f"nfs-{direction}-256-clients", RATE_PER_CORE.unit,
        on(f"{SMALL} {mix} --connections 256 --depth 1"), on(f"{SMALL} {mix}"), "one connection"))


def nfs_names(plan: Plan) -> Iterator[Row]:
    for name, options in (("nfs-stat-100k", "--work stat --depth 64 --files 100000"),
                          ("nfs-small-files", "--work files --depth 16 --block 3000"),
                          ("nfs-list-1m", "--work list --depth 1 --files 1000000"),
                          ("nfs-list-1m-together", "--work list --depth 16 --files 1000000")):
        ours, theirs = (load(plan, server, RATE_PER_CORE, options) for server in (rnicd, ganesha))
        yield from plan.compare(
            Comparison(name, RATE_PER_CORE.unit, ours, theirs, "Ganesha, loopback"))


def verbs(plan: Plan) -> Iterator[Row]:
    with programs(plan) as run:
        write = run.gigabits("write")
        yield from plan.compare(*(
            Comparison(name, "Gb/s", run.gigabits(verb, size, options), write, "write-bw", goal)
            for name, verb, size, options, goal in (
                ("read-bw-odd", "read", MESSAGE + 1, "", ODD_GOAL),
                ("write-bw-mtu-1024", "write", MESSAGE, "--mtu 1024", None),
                ("write-bw-uc", "write", MESSAGE, "--connection UC", None))))


def start_and_stop(cache: int) -> float:
    with contextlib.closing(Network()) as network, \
            contextlib.closing(PinnedRnicd(network, options=["--cache", f"{cache}M"])) as server:
        server.eal[server.eal.index("-m") + 1] = str(cache + 256)
        started = time.monotonic()
        server.launch()
        server.stop()
        return 1000 * (time.monotonic() - started)


def measure(plan: Plan) -> Iterator[Row]:
    for direction in DIRECTIONS:
        yield from nfs_data(plan, direction)
    yield from nfs_names(plan)
    yield from verbs(plan)
    large, usual = (plain(partial(start_and_stop, cache)) for cache in (10 * CACHE, CACHE))
    yield from plan.compare(
        Comparison("start-and-stop-5g", "ms", large, usual, "a tenth of the cache", 0.1))
