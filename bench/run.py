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

from chart import chart
from cpus import Placement
from rows import Plan, Row, figure

# The table is Markdown, as in docs/performance.md.
LINE = "| {:<22} | {:>6} | {:>8} | {:<13} | {:>8} | {:>18} | {:>12} | {:<26} |"


def describe(row: Row) -> str:
    goal = f"{'missed ' if row.missed else ''}{row.goal:g}x" if row.goal else ""
    spread = " to ".join(map(figure, row.spread or ()))
    return LINE.format(row.name, figure(row.value), figure(row.baseline), row.unit,
                       f"{figure(row.ratio)}x", spread, goal, row.against)


def print_table(groups: str, plan: Plan, json_file: Path | None) -> list[Row]:
    print(LINE.format("Row", "rnicd", "Baseline", "Unit", "Ratio", "Range", "Goal",
                      "The baseline is"))
    print(LINE.format("-", "-:", "-:", "-", "-:", "-:", "-:", "-"))
    rows = []
    for group in sorted(Path(__file__).parent.glob(groups)):
        for row in importlib.import_module(group.stem).measure(plan):
            print(describe(row), flush=True)
            rows.append(row)
            if json_file:
                json_file.write_text(json.dumps([r.as_json() for r in rows], indent=1) + "\n")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__.split(".")[0])
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw them here, as SVG")
    parser.add_argument("--only", action="append", metavar="PATTERN",
                        help="measure only the rows that match, such as 'nfs-read-*'; may repeat")
    parser.add_argument("--rounds", type=int, default=5, help="each ratio is their median (5)")
    parser.add_argument("--seconds", type=float, default=1, help="how long a round lasts (1)")
    parser.add_argument("--wide", action="store_true",
                        help="measure the inputs that nothing was tuned for, instead")
    parser.add_argument("--far", action="store_true",
                        help="wait for the two CPUs to be on different chiplets, not on one")
    options = parser.parse_args()
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")

    # Tear the servers down on SIGTERM as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Placement(options.far) as placement:
        placement.start()
        plan = Plan(options.only or ["*"], options.rounds, options.seconds, placement)
        rows = print_table("wide.py" if options.wide else "*_rows.py", plan, options.json)
    if not rows:
        sys.exit("no row matches --only; docs/performance.md lists them")
    print(f"\nA cache line's round trip between the CPUs took {min(placement.round_trips)} to "
          f"{max(placement.round_trips)} ns. Rounds at the wrong distance: {placement.misplaced}.")
    if options.chart:
        options.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
