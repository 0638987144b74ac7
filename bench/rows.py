"""What every group of benchmarks shares: its rows, and the settings of the run."""

import fnmatch
import os
import statistics
from dataclasses import dataclass
from typing import Any, Callable, Iterable

# Each server is confined to one CPU and its client to another.
SERVER_CPU, CLIENT_CPU = (sorted(os.sched_getaffinity(0)) * 2)[:2]


@dataclass(frozen=True)
class Row:
    """`value` is ours and `baseline` is what `against` did, in the same unit and the same run."""

    name: str
    value: float
    unit: str
    baseline: float
    against: str
    goal: float | None = None
    lower_is_better: bool = False

    @property
    def ratio(self) -> float:
        """Higher is better."""
        return self.baseline / self.value if self.lower_is_better else self.value / self.baseline

    @property
    def missed(self) -> bool:
        return self.goal is not None and self.ratio < self.goal

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "value": self.value, "unit": self.unit,
                "baseline": self.baseline, "against": self.against, "ratio": self.ratio,
                "goal": self.goal}


@dataclass(frozen=True)
class Plan:
    """Which rows to measure, and with how many rounds of how many seconds."""

    patterns: list[str]
    rounds: int
    seconds: float

    def wants(self, *names: str) -> bool:
        return any(fnmatch.filter(names, pattern) for pattern in self.patterns)

    def median(self, measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(self.rounds))


def figure(value: float) -> str:
    """With three significant digits at least."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def pinned(cpu: int, command: Iterable[Any]) -> list[Any]:
    """The command with all of its threads on one CPU."""
    return ["taskset", "-c", cpu, *command]
