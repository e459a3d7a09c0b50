"""Latency against load, from the `load` row's figures."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from benchmarks.performance.figures import Figure

_POINT = re.compile(r"(.+) at (\d+) a second, (p\d+)")
_COLOURS = {"Tidegate": "#0b6e99", "DBOS": "#c2570c"}


def plot(figures: Iterable[Figure], file: Path) -> None:
    lines = defaultdict(dict)
    for figure in figures:
        if point := _POINT.fullmatch(figure.name):
            lines[point[1], point[3]][int(point[2])] = figure.median
    canvas = Canvas(figsize=(7.5, 4.2), layout="constrained")
    axes = canvas.subplots()
    for (system, name), line in lines.items():
        style, colour = "o-" if name == "p50" else ".--", _COLOURS[system.split()[0]]
        axes.loglog(*zip(*line.items(), strict=True), style, c=colour, label=f"{system}, {name}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axis.set_minor_formatter(NullFormatter())
    axes.set(xlabel="Refunds offered a second", ylabel="Latency (ms)")
    axes.grid(which="both", alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2, loc="upper left")
    canvas.savefig(file, dpi=120)
