"""The rows that have a goal, as an SVG bar chart on a logarithmic scale."""

import math
from html import escape

from rows import Row, figure

WIDTH, LABEL_WIDTH, PLOT_WIDTH, ROW_HEIGHT, TOP = 760, 140, 540, 20, 48
MET, MISSED = "#2b7bba", "#e08a1e"


def chart(rows: list[Row]) -> str:
    shown = [row for row in rows if row.goal]
    points = [1, *(row.ratio for row in shown), *(row.goal for row in shown)]
    lowest, highest = math.ceil(math.log10(min(points))) - 1, math.ceil(math.log10(max(points)))
    bottom = TOP + ROW_HEIGHT * len(shown)

    def x_of(ratio: float) -> int:
        return round(LABEL_WIDTH + PLOT_WIDTH * (math.log10(ratio) - lowest) / (highest - lowest))

    def text(x: int, y: int, words: str, anchor: str = "start") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    def line(x: int, top: int, end: int, colour: str) -> str:
        return f'<path d="M{x} {top}V{end}" stroke="{colour}" stroke-width="2"/>'

    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}" '
             'font-family="sans-serif" font-size="12">',
             '<rect width="100%" height="100%" fill="white"/>',
             text(LABEL_WIDTH, 16, "rnicd as a multiple of its baseline. "
                                   "A black mark is the goal, and orange misses it.")]
    for ratio in (10.0 ** power for power in range(lowest, highest + 1)):
        parts += [line(x_of(ratio), TOP - 4, bottom, "#ddd"),
                  text(x_of(ratio), TOP - 10, f"{ratio:g}x", "middle")]
    for row, y in zip(shown, range(TOP, bottom, ROW_HEIGHT)):
        parts += [text(LABEL_WIDTH - 8, y + 12, row.name, "end"),
                  f'<rect x="{LABEL_WIDTH}" y="{y + 2}" width="{x_of(row.ratio) - LABEL_WIDTH}" '
                  f'height="12" fill="{MISSED if row.missed else MET}"/>',
                  line(x_of(row.goal), y, y + 16, "black"),
                  text(x_of(max(row.ratio, row.goal)) + 6, y + 12, f"{figure(row.ratio)}x")]
    return "\n".join([*parts, "</svg>\n"])
