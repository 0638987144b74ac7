"""
The two CPUs that the benchmarks use, and how far apart they are.

A hypervisor moves a virtual CPU whenever it idles. Two that land on different chiplets pass a
cache line four times more slowly, and every link here is made of cache lines.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from typing import Any, Callable, Iterable

from lab.process import BUILD, arguments_of, end, run

if len(os.sched_getaffinity(0)) < 2:
    sys.exit("the benchmarks need two CPUs")
# Each server is confined to one CPU and its client to another.
SERVER_CPU, CLIENT_CPU = sorted(os.sched_getaffinity(0))[:2]

SAMPLES, MOVES_MAX, ATTEMPTS = 50, 30, 3
FAR_FACTOR = 3.5
IDLE_SECONDS = 0.03


def pinned(cpu: int, command: Iterable[Any]) -> list[Any]:
    """The command with all of its threads on one CPU."""
    return ["taskset", "-c", cpu, *command]


class Placement(contextlib.ExitStack):
    """Holds the CPUs near each other or far apart, as far as a guest can: by never idling."""

    def __init__(self, far: bool) -> None:
        super().__init__()
        self._far = far
        self._fillers: list[subprocess.Popen] = []
        self.round_trips: list[int] = []
        # Rounds that were kept although the CPUs were not as they should be.
        self.misplaced = 0

    def start(self) -> None:
        for cpu in (SERVER_CPU, CLIENT_CPU):
            self._fillers.append(subprocess.Popen(arguments_of(
                pinned(cpu, ["chrt", "--idle", 0, "sh", "-c", "while :; do :; done"]))))
            self.callback(end, self._fillers[-1], timeout=0)
        for _ in range(SAMPLES):
            self._let_them_move()
            self._holds()

    def _let_them_move(self) -> None:
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for filler in self._fillers:
                filler.send_signal(number)
            time.sleep(IDLE_SECONDS if number == signal.SIGSTOP else 0)

    def _holds(self) -> bool:
        trip = int(run([BUILD / "bench/rnic-distance", SERVER_CPU, CLIENT_CPU]))
        self.round_trips.append(trip)
        return (trip > FAR_FACTOR * min(self.round_trips)) == self._far

    def measure(self, one_round: Callable[[], float]) -> float:
        """A round that ends with the CPUs elsewhere is taken again, whatever its result was."""
        for _ in range(ATTEMPTS):
            for _ in range(MOVES_MAX):
                if self._holds():
                    break
                self._let_them_move()
            value = one_round()
            if self._holds():
                return value
        self.misplaced += 1
        return value
