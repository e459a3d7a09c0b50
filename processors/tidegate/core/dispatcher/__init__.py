"""The dispatcher: carries out the outbox's effects, and reports succeeded, failed or unknown.

Kafka fences a paused worker's commits, not its calls. So every attempt commits an intent with a
`send_by` time first, and its timer stands in for a report that a crash has lost.

Only the timers that forget a key wait for the watermark. The others run in real time, but one that
fires late has been through an outage, and a recall, pause or resolution may wait unread. It is set
again to fire once all that reached Kafka before then has been read.
"""

from datetime import datetime

from tidegate.core.desk import Desk
from tidegate.core.dispatcher.courier import Courier
from tidegate.core.dispatcher.delivery import Delivery, EffectRecord, record_key
from tidegate.core.dispatcher.moves import CANCELLED
from tidegate.core.dispatcher.outcomes import entry_fields, send_to_router
from tidegate.core.dispatcher.queues import LANES, RETRY_QUEUES, tool_of
from tidegate.core.stage import Received, State, Step, TaskTerms, Timer, agree
from tidegate.events.audit import OutcomeEntry
from tidegate.events.base import Event, Reason
from tidegate.events.calls import Effect, Recall, Report, Resolution, Switch

# A resumed lane may have a long queue, and one step must fit one transaction.
_STARTS_PER_STEP = 32
_BY_PERSON = Reason(code="resolved_failed", message="A person found that the call had no effect.")


class Dispatcher:
    """A `draining` one starts none of the effects that wait, and leaves them to its successor."""

    name = "dispatcher"

    def __init__(self, desk: Desk, *, draining: bool = False) -> None:
        self._desk = desk
        self._starts = 0 if draining else _STARTS_PER_STEP

    def adopt(self, state: State, now: datetime) -> Step:
        step = Step(state, now)
        agree(step, TaskTerms(partitions=state.task.partitions))
        return step

    def step(self, state: State, event: Event | Received | Timer, now: datetime) -> Step:
        step = Step(state, now)
        match event:
            case Effect():
                self._on_effect(step, event)
            case Switch():
                courier = Courier(step, self._desk, event.tool)
                courier.on_switch(paused=event.paused)
                courier.close(self._starts)
            case Timer(key) if key.startswith(LANES):
                courier = Courier(step, self._desk, tool_of(key))
                courier.on_lane_timer()
                courier.close(self._starts)
            case Timer(key) if key.startswith(RETRY_QUEUES):
                courier = Courier(step, self._desk, tool_of(key))
                courier.on_retry_timer(key)
                courier.close(self._starts)
            case Timer(key):
                self._on_record(step, key, event)
            case Report() | Recall() | Resolution():
                self._on_record(step, record_key(event.dedup_key), event)
        return step

    def _on_effect(self, step: Step, effect: Effect) -> None:
        step.trace = effect.traceparent
        record = step.get(record_key(effect.dedup_key), EffectRecord)
        if record and record.outcome:
            send_to_router(step, record.outcome)
            if effect.audit_key != (record.outcome.audit_key or effect.dedup_key):
                # A late duplicate has a new salt, so audit cannot find the first run's outcome.
                ending = {"outcome": record.outcome.status, "code": "remembered", "attempts": 0}
                step.audit(OutcomeEntry(**entry_fields(step, effect) | ending))
        elif record is None or record.delivery is None:
            courier = Courier(step, self._desk, effect.tool)
            if record:
                courier.finish(Delivery(effect=effect), "failed", CANCELLED)
            else:
                courier.on_effect(effect)
            courier.close(self._starts)

    def _on_record(self, step: Step, key: str, event: Timer | Report | Recall | Resolution) -> None:
        record = step.get(key, EffectRecord)
        if record is None or record.delivery is None:
            self._on_no_delivery(step, key, record, event)
            return
        delivery = record.delivery
        step.trace = delivery.effect.traceparent
        courier = Courier(step, self._desk, delivery.effect.tool)
        courier.check_clock(delivery)
        match event:
            case Report():
                courier.on_report(delivery, event)
            case Timer():
                courier.on_timer(delivery)
            case Recall():
                courier.on_recall(delivery)
            case Resolution() if delivery.told_unknown:
                reason = _BY_PERSON if event.outcome == "failed" else None
                courier.finish(delivery, event.outcome, reason, by_person=True)
        courier.close(self._starts)

    def _on_no_delivery(
        self,
        step: Step,
        key: str,
        record: EffectRecord | None,
        event: Timer | Report | Recall | Resolution,
    ) -> None:
        match event:
            case Timer():
                step.delete(key)
            case Recall() if record is None:
                step.put(key, EffectRecord(), step.now + self._desk.timing.dedup_window)
            case Report(status="succeeded") if record and record.outcome:
                if record.outcome.status == "failed":
                    # It landed after `send_by` plus the timeout. The result stands; audit says so.
                    step.audit(
                        OutcomeEntry(
                            at=step.now,
                            dedup_key=record.outcome.audit_key or event.dedup_key,
                            tool=record.tool,
                            outcome="succeeded",
                            code="late_success",
                            attempts=record.outcome.attempts,
                        )
                    )
