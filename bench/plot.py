#!/usr/bin/env python3
"""Draws the search times in reports of `compare.py --json` as one SVG, light or dark as its reader is.

bench/plot.py wide.json narrow.json > docs/search-times.svg
"""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

Report = dict[str, Any]

# Each has a shape of its own, centred on the origin, so that colour is never the only clue.
SYSTEMS = {
    "truenear": ("Truenear", "M-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0z"),
    "faiss": ("FAISS flat", "M-5-5h10v10h-10z"),
    "torch": ("PyTorch f32", "M0-6.5l6.5 11.5h-13z"),
}
STYLE = """
svg { --paper: #ffffff; --ink: #1f2328; --soft: #59636e; --rule: #d8dee4;
      --truenear: #0969da; --faiss: #bc4c00; --torch: #6e7781; font: 13px system-ui, sans-serif }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #f0f6fc; --soft: #9198a1; --rule: #30363d;
        --truenear: #58a6ff; --faiss: #f0883e; --torch: #afb8c1 }
}
rect { fill: var(--paper, #fff) } line { stroke: var(--rule, #d8dee4) }
text { fill: var(--ink, #1f2328); dominant-baseline: central }
.soft { fill: var(--soft, #59636e) } .bold { font-weight: 600 }
.end { text-anchor: end } .middle { text-anchor: middle }
.truenear { fill: var(--truenear, #0969da) } .faiss { fill: var(--faiss, #bc4c00) }
.torch { fill: var(--torch, #6e7781) }
"""
WIDTH, MARGIN, LINE = 760, 16, 22
AXIS_LEFT, AXIS_RIGHT = 170, 670
TITLE = "Median time of an exact search"


def short(count: int) -> str:
    return f"{count / 1e6:.3g}M" if count >= 1e6 else f"{count:,}"


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.2g}".rstrip(".") if value < 1 else f"{value:.1f}"


def heading(setup: Report) -> str:
    data = f"{setup['clusters']:,} clusters" if "clusters" in setup else Path(setup["data"]).stem
    data = data.replace("gaussian", "Gaussian")
    return f"{short(setup['rows'])} \N{MULTIPLICATION SIGN} {setup['dimension']}, {data}"


def times(row: Report) -> dict[str, float]:
    return {system: row[f"{system}_ms"] for system in SYSTEMS if f"{system}_ms" in row}


def text(x: float, y: float, words: str, classes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" class="{classes}">{escape(words)}</text>'


def mark(system: str, x: float, y: float) -> str:
    return f'<path class="{system}" transform="translate({x:.1f} {y})" d="{SYSTEMS[system][1]}"/>'


def rule(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1}" x2="{x2:.1f}" y2="{y2}"/>'


def draw(reports: list[Report]) -> Iterator[str]:
    measured = [pair for report in reports for row in report["results"] for pair in times(row).items()]
    powers = [math.log10(ms) for _, ms in measured]
    low, high = min(powers) - 0.05, max(powers) + 0.05

    def place(ms: float) -> float:
        return AXIS_LEFT + (AXIS_RIGHT - AXIS_LEFT) * (math.log10(ms) - low) / (high - low)

    top = MARGIN + 3 * LINE
    bottom = top + LINE * sum(len(report["results"]) + 1 for report in reports)
    height = bottom + 2 * LINE + MARGIN
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img">'
    yield f'<title>{TITLE}</title><style>{STYLE}</style><rect width="100%" height="100%" rx="6"/>'
    cards = ", ".join(dict.fromkeys(report["setup"]["device_name"] for report in reports))
    yield text(MARGIN, MARGIN + 8, f"{TITLE} on {cards}", "bold")
    for at, system in enumerate(name for name in SYSTEMS if name in dict(measured)):
        yield mark(system, MARGIN + 6 + 120 * at, top - 1.5 * LINE)
        yield text(MARGIN + 18 + 120 * at, top - 1.5 * LINE, SYSTEMS[system][0])
    yield text(WIDTH - MARGIN, top - 1.5 * LINE, "speed over the faster peer", "soft end")
    ticks = [10.0**power for power in range(math.ceil(low), math.floor(high) + 1)]
    for tick in ticks:
        yield text(place(tick), bottom + LINE / 4, f"{tick:g}", "soft middle")
    middle = (AXIS_LEFT + AXIS_RIGHT) / 2
    yield text(middle, bottom + 1.25 * LINE, "milliseconds a batch, on a logarithmic scale", "soft middle")

    y = top
    for report in reports:
        yield text(MARGIN, y, heading(report["setup"]), "bold")
        end = y + LINE * (len(report["results"]) + 0.5)
        yield from (rule(place(tick), y + LINE / 2, place(tick), end) for tick in ticks)
        for row in report["results"]:
            y += LINE
            places = {system: place(ms) for system, ms in times(row).items()}
            yield text(MARGIN + 8, y, f"batch {row['batch']:,}", "soft")
            yield rule(min(places.values()), y, max(places.values()), y)
            yield from (mark(system, x, y) for system, x in reversed(places.items()))
            yield text(places["truenear"] - 11, y, figure(row["truenear_ms"]), "truenear end")
            if "speedup_over_best" in row:
                yield text(WIDTH - MARGIN, y, f"{row['speedup_over_best']:.1f}\N{MULTIPLICATION SIGN}", "end")
        y += LINE
    yield "</svg>"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reports", nargs="+", type=Path, help="each the output of compare.py search --json")
    paths = parser.parse_args().reports
    try:
        svg = "\n".join(draw([json.loads(path.read_text()) for path in paths]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        print(f"error: expected reports of compare.py search --json: {error!r}", file=sys.stderr)
        return 1
    sys.stdout.buffer.write(f"{svg}\n".encode())
    return 0


if __name__ == "__main__":
    sys.exit(main())
