"""NFS, beside NFS-Ganesha. docs/performance.md gives the method."""

from functools import partial
from typing import Iterator

from nfs_servers import (GIGABITS_PER_CORE, LARGE, LATENCY, RATE_PER_CORE, SMALL, SMALL_CACHE,
                         ganesha, load, rnicd)
from rows import Comparison, Plan, Row

GANESHA, GANESHA_VETH = "Ganesha, loopback", "Ganesha, veth"
SUSTAINED = f"--read 0 --size {10 * SMALL_CACHE}M"
TIGHT = partial(rnicd, cache=SMALL_CACHE)

# With the goals over RoCE and over TCP.
WITHIN_CACHE = [
    ("read-1m", GIGABITS_PER_CORE, LARGE, 5, 1),
    ("write-1m", GIGABITS_PER_CORE, f"{LARGE} --read 0", 5, 1),
    ("read-4k", RATE_PER_CORE, SMALL, 50, 2),
    ("write-4k", RATE_PER_CORE, f"{SMALL} --read 0", 40, 2),
]

OTHERS = [
    ("nfs-latency", rnicd, LATENCY, "--block 4k --depth 1 --random", 15),
    ("nfs-stat", rnicd, RATE_PER_CORE, "--work stat --depth 64", 2),
    ("nfs-list", rnicd, RATE_PER_CORE, "--work list --depth 4", 2),
    ("nfs-create", rnicd, RATE_PER_CORE, "--work create --depth 16", 2),
    ("nfs-sustained-1m", TIGHT, GIGABITS_PER_CORE, f"{LARGE} {SUSTAINED}", 2),
    ("nfs-sustained-4k", TIGHT, RATE_PER_CORE, f"{SMALL} {SUSTAINED}", 5),
]


def measure(plan: Plan) -> Iterator[Row]:
    for name, metric, options, goal, tcp_goal in WITHIN_CACHE:
        on = partial(load, plan, metric=metric, options=options)
        version3, veth_peer = on(rnicd), on(partial(ganesha, link="veth"))
        yield from plan.compare(
            Comparison(f"nfs-{name}", metric.unit, version3, on(ganesha), GANESHA, goal),
            Comparison(f"nfs41-{name}", metric.unit, on(rnicd, options=f"{options} --vers 4.1"),
                       version3, "NFSv3", 0.85))
        yield from plan.compare(
            Comparison(f"tcp-{name}", metric.unit, on(partial(rnicd, link="tcp")), veth_peer,
                       GANESHA_VETH, tcp_goal),
            Comparison(f"veth-{name}", metric.unit, on(partial(rnicd, link="veth")), veth_peer,
                       GANESHA_VETH))
    for name, server, metric, options, goal in OTHERS:
        on = partial(load, plan, metric=metric, options=options)
        yield from plan.compare(
            Comparison(name, metric.unit, on(server), on(ganesha), GANESHA, goal))
