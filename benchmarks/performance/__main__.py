"""Measure Tidegate against its targets. Exits 1 if one is missed, or a run's results are wrong.

It starts a broker, a shop, the workers and PostgreSQL, and needs the machine to itself.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.performance import door, figures, models, recovery, size, speed
from benchmarks.performance.figures import Figure, WrongResultError
from benchmarks.performance.rig import open_rig
from tidegate._support.cache import cache_dir
from tidegate.errors import TidegateError

# The latency rows follow others that make many small commits, and so meet the warmest broker.
ROWS = {
    "throughput": speed.throughput,
    "facts": speed.facts,
    "lookups": models.lookups,
    "drafts": models.drafts,
    "load": speed.load,
    "latency": speed.latency,
    "door": door.door,
    "status": door.status,
    "telemetry": speed.telemetry,
    "state": size.state,
    "recovery": recovery.recovery,
    "idle": speed.idle,
    "backlog": size.backlog,
}


def main() -> int:
    options = _options()
    files = {row: options.results / f"{row}.json" for row in options.rows or ROWS}
    seen: list[Figure] = []
    if options.saved:
        for row, file in files.items():
            measured = figures.load(file) if file.exists() else []
            print(row, *measured or ["  not measured"], sep="\n")
            seen += measured
    else:
        with open_rig(options.rounds, options.scale, whole_backlog=options.whole_backlog) as rig:
            print("Warming the broker up. Figures are medians, with their range.", flush=True)
            speed.warm_up(rig)
            for row, file in files.items():
                print(row, flush=True)
                measured = list(ROWS[row](rig))
                print(*measured, sep="\n", flush=True)
                if options.scale == 1:
                    figures.save(file, measured)
                seen += measured
    if options.plot:
        from benchmarks.performance.plot import plot

        plot(seen, options.plot)
    return int(any(figure.missed for figure in seen))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.performance", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; default: all")
    add("--rounds", type=int, default=3, help="turns that each system takes; default: 3")
    add("--scale", type=float, default=1, help="scale every size, for a trial that is not saved")
    add("--whole-backlog", action="store_true", help="work off all of it, not two minutes' worth")
    add("--results", type=Path, default=cache_dir() / "benchmarks", help="where rows are saved")
    add("--saved", action="store_true", help="print the saved rows, and measure nothing")
    add("--plot", type=Path, metavar="PNG", help="draw the load row")
    options = parser.parse_args()
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; there are: {', '.join(ROWS)}")
    if options.rounds < 1 or not options.scale > 0:
        parser.error("--rounds and --scale must be above 0")
    if options.plot and options.rows and "load" not in options.rows:
        parser.error("--plot needs the load row")
    return options


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (WrongResultError, TidegateError) as error:
        sys.exit(str(error))
