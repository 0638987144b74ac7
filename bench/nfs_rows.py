"""NFS, beside NFS-Ganesha. docs/performance.md gives the method."""

import contextlib
from typing import Callable, Iterator, NamedTuple

from lab.network import Network
from nfs_servers import Result, Target, ganesha, rnicd
from rows import Plan, Row


class Metric(NamedTuple):
    unit: str
    of: Callable[[Result], float]
    lower_is_better: bool = False


THROUGHPUT = Metric("Gb/s per core", lambda result: result.gigabits_per_core)
RATE = Metric("k/s per core", lambda result: result.operations_per_core / 1000)
LATENCY = Metric("us", lambda result: result.latency, lower_is_better=True)


class Side(NamedTuple):
    """A server with its link and its cache in MiB, and what it adds to rnic-load's options."""

    server: str
    link: str
    cache: int = 512
    options: str = ""

    def __str__(self) -> str:
        return "NFSv3" if self.server == "rnicd" else f"Ganesha, {self.link}"


class Comparison(NamedTuple):
    name: str
    metric: Metric
    options: str
    ours: Side
    theirs: Side
    goal: float | None = None


SMALL_CACHE = 64
MEMIF = Side("rnicd", "memif")
MEMIF_TIGHT = MEMIF._replace(cache=SMALL_CACHE)
MEMIF_V41 = MEMIF._replace(options="--vers 4.1")
GANESHA = Side("ganesha", "loopback")
GANESHA_VETH = Side("ganesha", "veth")

LARGE = "--block 1M --depth 4"
SMALL = "--block 4k --depth 64 --random"
WITHIN_CACHE = {
    "read-1m": (THROUGHPUT, LARGE),
    "write-1m": (THROUGHPUT, f"{LARGE} --read 0"),
    "read-4k": (RATE, SMALL),
    "write-4k": (RATE, f"{SMALL} --read 0"),
}
SUSTAINED = f"--read 0 --size {10 * SMALL_CACHE}M"


def within_cache(prefix: str, ours: Side, theirs: Side,
                 goals: list[float | None]) -> list[Comparison]:
    return [Comparison(f"{prefix}-{name}", metric, options, ours, theirs, goal)
            for (name, (metric, options)), goal in zip(WITHIN_CACHE.items(), goals)]


COMPARISONS = [
    *within_cache("nfs", MEMIF, GANESHA, [5, 5, 50, 40]),
    *within_cache("nfs41", MEMIF_V41, MEMIF, [0.85] * 4),
    Comparison("nfs-latency", LATENCY, "--block 4k --depth 1 --random", MEMIF, GANESHA, 15),
    Comparison("nfs-stat", RATE, "--work stat --depth 64", MEMIF, GANESHA, 2),
    Comparison("nfs-list", RATE, "--work list --depth 4", MEMIF, GANESHA, 2),
    Comparison("nfs-create", RATE, "--work create --depth 16", MEMIF, GANESHA, 2),
    Comparison("nfs-sustained-1m", THROUGHPUT, f"{LARGE} {SUSTAINED}", MEMIF_TIGHT, GANESHA, 2),
    Comparison("nfs-sustained-4k", RATE, f"{SMALL} {SUSTAINED}", MEMIF_TIGHT, GANESHA, 5),
    *within_cache("veth", Side("rnicd", "veth"), GANESHA_VETH, [None] * 4),
    *within_cache("tcp", Side("rnicd", "tcp"), GANESHA_VETH, [1, 1, 2, 2]),
]


class Lab(contextlib.ExitStack):
    """Starts each server when it is first needed, and measures each load once."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan
        self._network = self.enter_context(contextlib.closing(Network()))
        self._ganeshas: dict[str, Target] = {}
        self._results: dict[tuple[Side, str], Result] = {}

    @contextlib.contextmanager
    def _serving(self, side: Side) -> Iterator[Target]:
        """rnicd starts in a moment, and is not left beside the next server. Ganesha is kept."""
        if side.server == "rnicd":
            with rnicd(self._network, side.link, side.cache) as target:
                yield target
            return
        if side.link not in self._ganeshas:
            self._ganeshas[side.link] = self.enter_context(ganesha(self._network, side.link))
        yield self._ganeshas[side.link]

    def result(self, side: Side, options: str) -> Result:
        if (side, options) not in self._results:
            with self._serving(side) as target:
                self._results[side, options] = target.load(self._plan, f"{options} {side.options}")
        return self._results[side, options]


def measure(plan: Plan) -> Iterator[Row]:
    with Lab(plan) as lab:
        for name, metric, options, ours, theirs, goal in COMPARISONS:
            if plan.wants(name):
                value, baseline = (metric.of(lab.result(side, options)) for side in (ours, theirs))
                yield Row(name, value, metric.unit, baseline, str(theirs), goal,
                          metric.lower_is_better)
