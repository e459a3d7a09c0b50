"""One stage's telemetry, as its runtime sees it. What is not asked for is not even imported."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from tidegate.core.stage import Received
from tidegate.events.models import Answer, Question
from tidegate.telemetry.environment import is_disabled, is_exported
from tidegate.telemetry.labels import Labels
from tidegate.telemetry.options import Options
from tidegate.telemetry.steps import Taken

if TYPE_CHECKING:
    from opentelemetry.metrics import Meter

    from tidegate.telemetry.instruments import Key
    from tidegate.telemetry.metrics import AnswerMetrics
    from tidegate.telemetry.pulses import Pulse
    from tidegate.telemetry.queued import QueuedGauges
    from tidegate.telemetry.traces import Traces
    from tidegate.telemetry.waiting import Scannable, WaitingGauges

__all__ = ["Monitor", "monitored"]

log = logging.getLogger("tidegate.telemetry")

Lag = Mapping[tuple[str, int], int]

_MODEL_STAGES = ("decision", "draft")


@contextmanager
def monitored(settings: Options, stage: str) -> Iterator["Monitor"]:
    """Set up what the settings and the `OTEL_*` variables ask for, and flush it on leaving."""
    wants_traces, wants_metrics = (is_exported(s, os.environ) for s in ("TRACES", "METRICS"))
    pulse = traces = meter = scraped = None
    with ExitStack() as exits:
        if settings.telemetry.health_port is not None:
            from tidegate.telemetry.health import open_health

            own_port = 0
            if settings.telemetry.metrics and not is_disabled(os.environ):
                from tidegate.telemetry.scraping import serve_own

                scraped, own_port = serve_own(exits)
            pulse = open_health(settings.telemetry, settings.state_dir, stage, own_port, exits)
        if wants_traces or wants_metrics or scraped:
            from tidegate.telemetry.export import Export

            export = Export(stage)
            exits.callback(export.close)
            traces = export.traces() if wants_traces else None
            if wants_metrics or scraped:
                meter = export.meter(scraped, over_otlp=wants_metrics)
        monitor = Monitor(settings, stage, pulse=pulse, traces=traces, meter=meter)
        exits.callback(monitor.changed, "stopped", ())
        yield monitor


class Monitor:
    """A commit loop's `Observer`, and the callbacks of a model stage's host.

    `begin_trace` is for intake, and is None unless traces are exported. A model stage's loop does
    not know its lag, so `read_lag` can be set to a function that asks the broker at each export.
    """

    def __init__(
        self,
        settings: Options,
        stage: str,
        *,
        pulse: "Pulse | None" = None,
        traces: "Traces | None" = None,
        meter: "Meter | None" = None,
    ) -> None:
        self.begin_trace: Callable[[Received], str] | None = traces.begin if traces else None
        self.read_lag: Callable[[], Lag] = lambda: self._lag
        self.policy_is_refused: Callable[[], bool] = lambda: False
        self._pulse = pulse
        self._prefix = settings.topic_prefix
        self._recorders: list[Callable[[Sequence[Taken]], None]] = []
        self._answers: AnswerMetrics | None = None
        self._waiting: WaitingGauges | QueuedGauges | None = None
        self._notices: dict[Key, float] | None = None
        self._lag: Lag = {}
        self._phase = "starting"
        self._in_flight = self._queued = self._calls = 0
        self._beat_at = self._answered_at = time.monotonic()
        self._faults: set[str] = set()
        timer = getattr(settings.timing, f"{stage}_timeout") if stage in _MODEL_STAGES else None
        self._question_seconds = timer.total_seconds() if timer else 0

        labels = Labels(settings.tools)
        if traces:
            from tidegate.telemetry.spans import StepSpans

            self._recorders.append(StepSpans(traces, stage, labels, self._prefix).committed)
        if meter:
            self._measure(meter, stage, labels)

    def committed(self, steps: Sequence[Taken]) -> None:
        for record in self._recorders:
            self._safely(record, steps)

    def beat(self) -> None:
        self._beat_at = time.monotonic()
        if self._pulse:
            self._safely(self._pulse.beat)

    def changed(self, phase: str, tasks: Sequence[int]) -> None:
        self._phase = phase
        if phase in ("joining", "restoring", "wrong_clock", "behind", "stopped"):
            # Another worker may be reporting these tasks by now.
            self.sampled((), {})
        if self._pulse:
            self._safely(self._pulse.enter, phase)

    def sampled(self, states: Sequence["Scannable"], lag: Lag) -> None:
        self._lag = lag
        if self._waiting:
            self._safely(self._waiting.hold, states)

    def on_answer(self, question: Question, answer: Answer, seconds: float) -> None:
        self._answered_at = time.monotonic()
        if self._answers:
            self._safely(self._answers.answered, answer, seconds)

    def on_notice(self, place: str, taken: bool) -> None:
        """`place` is the variable or file that holds the URL."""
        if self._notices is not None:
            self._notices[place, "delivered" if taken else "failed"] += 1

    def on_beat(self, in_flight: int, queued: int = 0, calls: int = 0) -> None:
        """`calls` counts the model calls that have ended.

        One ends within each question's timeout. So if none does, a turning loop is no good sign.
        """
        now = time.monotonic()
        if calls != self._calls or not (in_flight and self._in_flight):
            self._answered_at = now
        self._in_flight, self._queued, self._calls = in_flight, queued, calls
        if self._phase == "starting":
            self.changed("running", ())
        if now - self._answered_at <= self._question_seconds:
            self.beat()

    def _measure(self, meter: "Meter", stage: str, labels: Labels) -> None:
        from tidegate.telemetry.instruments import Instruments
        from tidegate.telemetry.metrics import AnswerMetrics, StepMetrics

        make = Instruments(meter, stage)
        make.gauge("tidegate.lag", "{offset}", "Unread input.", self._lags, "topic", "partition")
        make.gauge("tidegate.stage.silence", "s", "Since the last beat.", self._silence, "phase")
        if stage == "notify":
            self._notices = make.counter(
                "tidegate.notices", "{notice}", "Notices tried.", "channel", "outcome"
            )
            return
        if stage in _MODEL_STAGES:
            self._answers = AnswerMetrics(make, labels)
            make.gauge("tidegate.model.in_flight", "{question}", "Open questions.", self._open)
            make.gauge("tidegate.model.queued", "{question}", "Not yet begun.", self._not_begun)
            return
        self._recorders.append(StepMetrics(make, labels).committed)
        if stage in ("router", "gateway"):
            make.gauge("tidegate.policy.refused", "{edit}", "An edit not taken.", self._refused)
        if stage in ("router", "dispatcher"):
            from tidegate.telemetry.queued import QueuedGauges
            from tidegate.telemetry.waiting import WaitingGauges

            self._waiting = WaitingGauges(make) if stage == "router" else QueuedGauges(make, labels)
            self._recorders.append(self._waiting.committed)

    def _refused(self) -> dict["Key", float]:
        return {(): int(self.policy_is_refused())}

    def _lags(self) -> dict["Key", float]:
        lag: dict[tuple[str, int], int] = {}
        if self._phase not in ("starting", "stopped"):
            self._safely(lambda: lag.update(self.read_lag()))
        return {(self._prefix + topic, str(number)): n for (topic, number), n in lag.items()}

    def _silence(self) -> dict["Key", float]:
        return {(self._phase,): time.monotonic() - self._beat_at}

    def _open(self) -> dict["Key", float]:
        return {(): self._in_flight}

    def _not_begun(self) -> dict["Key", float]:
        return {(): self._queued}

    def _safely(self, action: Callable[..., None], *arguments: object) -> None:
        """Telemetry never stops a stage. An exception's text could quote a customer."""
        try:
            action(*arguments)
        except Exception as error:
            if (fault := f"{type(error).__name__} in {action.__qualname__}") not in self._faults:
                self._faults.add(fault)
                log.error("Some telemetry is lost: %s. This is logged once.", fault)
