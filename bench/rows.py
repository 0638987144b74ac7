"""What every group of benchmarks shares: its rows, and the settings of the run."""

import contextlib
import fnmatch
import statistics
from dataclasses import dataclass, replace
from typing import Any, Callable, ContextManager, Iterator, NamedTuple

from cpus import Placement

# The units in which less is better.
COSTS = ("us", "ms", "% of a core")


@dataclass(frozen=True)
class Row:
    """`value` is ours and `baseline` is what `against` did, in the same unit and the same run."""

    name: str
    value: float
    unit: str
    baseline: float
    against: str
    goal: float | None = None
    # The lowest and the highest ratio of a round.
    spread: tuple[float, float] | None = None

    @property
    def ratio(self) -> float:
        """Higher is better."""
        if self.unit in COSTS:
            return self.baseline / self.value
        return self.value / self.baseline

    @property
    def missed(self) -> bool:
        return self.goal is not None and self.ratio < self.goal

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "value": self.value, "unit": self.unit,
                "baseline": self.baseline, "against": self.against, "ratio": self.ratio,
                "goal": self.goal}


# Measures one round.
Round = Callable[[], float]
# Sets up what its rounds need, and tears it down.
Side = Callable[[], ContextManager[Round]]


def plain(measure: Round) -> Side:
    return lambda: contextlib.nullcontext(measure)


class Comparison(NamedTuple):
    """A row that is yet to be measured."""

    name: str
    unit: str
    ours: Side
    theirs: Side
    against: str
    goal: float | None = None


@dataclass(frozen=True)
class Plan:
    """Which rows to measure, and with how many rounds of how many seconds."""

    patterns: list[str]
    rounds: int
    seconds: float
    placement: Placement

    def wants(self, *names: str) -> bool:
        return any(fnmatch.filter(names, pattern) for pattern in self.patterns)

    def median(self, measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(self.rounds))

    def compare(self, *comparisons: Comparison) -> Iterator[Row]:
        """
        The sides take turns, round by round, so that a machine whose speed drifts treats them
        alike. Each row is the round with the median ratio.
        """
        wanted = [comparison for comparison in comparisons if self.wants(comparison.name)]
        sides = dict.fromkeys(side for c in wanted for side in (c.ours, c.theirs))
        with contextlib.ExitStack() as stack:
            started = {side: stack.enter_context(side()) for side in sides}
            rounds = [{side: self.placement.measure(measure) for side, measure in started.items()}
                      for _ in range(self.rounds)]
        for name, unit, ours, theirs, against, goal in wanted:
            rows = sorted((Row(name, values[ours], unit, values[theirs], against, goal)
                           for values in rounds), key=lambda row: row.ratio)
            yield replace(rows[(len(rows) - 1) // 2], spread=(rows[0].ratio, rows[-1].ratio))


def figure(value: float) -> str:
    """With three significant digits at least."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"
