"""Placement beside the least that it could do, from the microbenchmarks."""

import json
import statistics
import subprocess
from typing import Iterator

from cpus import SERVER_CPU, pinned
from lab.process import BUILD, arguments_of
from rows import Plan, Row


def measure(plan: Plan) -> Iterator[Row]:
    if not plan.wants("place"):
        return
    command = [BUILD / "bench/rnic-microbench", "--benchmark_filter=^place/",
               "--benchmark_format=json", f"--benchmark_repetitions={plan.rounds}",
               f"--benchmark_min_time={plan.seconds / 4}", "--benchmark_enable_random_interleaving"]
    runs = json.loads(subprocess.check_output(arguments_of(pinned(SERVER_CPU, command))))

    def gigabits(name: str) -> float:
        return statistics.median(run["bytes_per_second"] * 8e-9 for run in runs["benchmarks"]
                                 if run["name"] == name)

    yield Row("place", gigabits("place/packet"), "Gb/s", gigabits("place/crc-then-copy"),
              "ISA-L CRC, then memcpy", 0.6)
