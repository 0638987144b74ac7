"""
Runs rnicd and its peers in turn, and prints a table. Start it with ./run bench.

Every file here named *_rows.py is a group of benchmarks: its measure(plan) yields Rows.
"""

import argparse
import importlib
import json
import signal
import sys
from pathlib import Path

from rows import Plan, Row

LINE = "{:<22} {:>10} {:>10}  {:<14} {:>7} {:>6}  {}"


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def describe(row: Row) -> str:
    missed = row.goal is not None and row.ratio < row.goal
    return LINE.format(row.name, figure(row.value), figure(row.baseline), row.unit,
                       f"{figure(row.ratio)}x", f"{row.goal:g}x" if row.goal else "",
                       row.against + (" (goal missed)" if missed else ""))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__.split(".")[0])
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    parser.add_argument("--only", action="append", metavar="PATTERN",
                        help="measure only the rows that match, such as 'nfs-read-*'; may repeat")
    parser.add_argument("--rounds", type=int, default=5, help="each figure is their median (5)")
    parser.add_argument("--seconds", type=float, default=1, help="how long a round lasts (1)")
    options = parser.parse_args()
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    plan = Plan(options.only or ["*"], options.rounds, options.seconds)

    # Tear the servers down on SIGTERM as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(LINE.format("row", "rnicd", "baseline", "unit", "ratio", "goal", "baseline is"))
    rows = []
    for group in sorted(Path(__file__).parent.glob("*_rows.py")):
        for row in importlib.import_module(group.stem).measure(plan):
            print(describe(row), flush=True)
            rows.append(row.as_json())
            if options.json:
                options.json.write_text(json.dumps(rows, indent=1) + "\n")
    if not rows:
        sys.exit("no row matches --only; docs/performance.md lists them")


if __name__ == "__main__":
    main()
