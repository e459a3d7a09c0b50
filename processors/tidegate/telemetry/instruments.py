"""Instruments that are cheap on a stage's own thread.

A call into the SDK takes as long as a hundred additions to a dict. So counts are kept in dicts, and
the SDK's thread reads them when it exports. It copies them first, which is atomic.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from opentelemetry.metrics import CallbackOptions, Histogram, Meter, Observation

from tidegate.telemetry import names

Key = tuple[str | None, ...]
Series = Callable[[], Mapping[Key, float]]

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_HOURS = (1, 4, 24, 72)


class Instruments:
    """`labels` name the parts of a key. A part that is None is left out."""

    def __init__(self, meter: Meter, stage: str) -> None:
        self._meter = meter
        self._stage = stage

    def counter(self, name: str, unit: str, meaning: str, *labels: str) -> dict[Key, float]:
        counts: dict[Key, float] = defaultdict(int)
        callback = self._callback(counts.copy, labels)
        self._meter.create_observable_counter(name, [callback], unit, meaning)
        return counts

    def gauge(self, name: str, unit: str, meaning: str, read: Series, *labels: str) -> None:
        self._meter.create_observable_gauge(name, [self._callback(read, labels)], unit, meaning)

    def seconds(self, name: str, meaning: str, *labels: str) -> Callable[[float, Key], None]:
        bounds = [*_SECONDS, *(3600 * hours for hours in _HOURS)]
        histogram: Histogram = self._meter.create_histogram(
            name, "s", meaning, explicit_bucket_boundaries_advisory=bounds
        )
        return lambda seconds, key: histogram.record(max(0, seconds), self._named(labels, key))

    def _callback(
        self, read: Series, labels: tuple[str, ...]
    ) -> Callable[[CallbackOptions], Iterable[Observation]]:
        return lambda _: [Observation(n, self._named(labels, key)) for key, n in read().items()]

    def _named(self, labels: tuple[str, ...], key: Key) -> dict[str, str]:
        named = {label: part for label, part in zip(labels, key, strict=True) if part is not None}
        named[names.STAGE] = self._stage
        return named
