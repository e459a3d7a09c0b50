"""What a row reports, and how it is printed and kept."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median


class WrongResultError(Exception):
    """A run lost, repeated or mishandled a request, so its time means nothing."""


@dataclass(frozen=True)
class Figure:
    """One sample for each round. A target is held against the median."""

    name: str
    unit: str
    samples: Sequence[float]
    at_least: float | None = None
    at_most: float | None = None

    @property
    def median(self) -> float:
        return median(self.samples)

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and self.median < self.at_least
        return too_low or (self.at_most is not None and self.median > self.at_most)

    def __str__(self) -> str:
        spread = f"({_short(min(self.samples))} to {_short(max(self.samples))})"
        line = f"  {self.name:<58}{_short(self.median):>8} {self.unit:<6}"
        line += f"{spread if len(self.samples) > 1 else '':<22}"
        if self.at_least is None and self.at_most is None:
            return line.rstrip()
        target = f">= {self.at_least:g}" if self.at_most is None else f"<= {self.at_most:g}"
        return f"{line}target {target}: {'MISSED' if self.missed else 'met'}"


def ratios(ours: Iterable[float], theirs: Iterable[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine falls on both sides."""
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


def save(file: Path, figures: Iterable[Figure]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"format": 1, "figures": [asdict(f) for f in figures]}, indent=1))


def load(file: Path) -> list[Figure]:
    return [Figure(**fields) for fields in json.loads(file.read_text())["figures"]]


def _short(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
