"""The dispatcher: carries out the outbox's effects, and reports succeeded, failed or unknown.

Kafka fences a paused worker's commits, not its calls. So every attempt commits an intent with a
`send_by` time first, and its timer stands in for a report that a crash has lost.
"""

from datetime import datetime

from tidegate.core.desk import Desk
from tidegate.core.dispatcher.courier import CANCELLED, Courier, slot_key, tell_router
from tidegate.core.dispatcher.delivery import Delivery, Slot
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
                courier.lane.paused = event.paused
                courier.close(self._starts)
            case Timer(key) if key.startswith("lane:"):
                Courier(step, self._desk, key.removeprefix("lane:")).close(self._starts)
            case Timer(key):
                self._on_slot(step, key, event)
            case Report() | Recall() | Resolution():
                self._on_slot(step, slot_key(event.dedup_key), event)
        return step

    def _on_effect(self, step: Step, effect: Effect) -> None:
        step.trace = effect.traceparent
        slot = step.get(slot_key(effect.dedup_key), Slot)
        if slot and slot.outcome:
            tell_router(step, slot.outcome)
        elif slot is None or slot.delivery is None:
            courier = Courier(step, self._desk, effect.tool)
            if slot:
                courier.finish(Delivery(effect=effect), "failed", CANCELLED)
            else:
                courier.accept(effect)
            courier.close(self._starts)

    def _on_slot(self, step: Step, key: str, event: Timer | Report | Recall | Resolution) -> None:
        slot = step.get(key, Slot)
        if slot is None or slot.delivery is None:
            self._on_idle_slot(step, key, slot, event)
            return
        delivery = slot.delivery
        step.trace = delivery.effect.traceparent
        courier = Courier(step, self._desk, delivery.effect.tool)
        match event:
            case Report():
                courier.on_report(delivery, event)
            case Timer() if delivery.job:
                action, attempt = delivery.job
                interrupted = Report(
                    dedup_key=delivery.effect.dedup_key,
                    action=action,
                    attempt=attempt,
                    status="unknown",
                    error="the worker was interrupted during the call",
                )
                courier.on_report(delivery, interrupted)
            case Timer():
                courier.advance(delivery)
            case Recall() if delivery.job or delivery.doubts:
                courier.tell(delivery, "dispatched")
            case Recall():
                courier.finish(delivery, "failed", CANCELLED)
            case Resolution() if delivery.announced:
                reason = _BY_PERSON if event.outcome == "failed" else None
                courier.finish(delivery, event.outcome, reason, by_person=True)
        courier.close(self._starts)

    def _on_idle_slot(
        self, step: Step, key: str, slot: Slot | None, event: Timer | Report | Recall | Resolution
    ) -> None:
        match event:
            case Timer():
                step.delete(key)
            case Recall() if slot is None:
                step.put(key, Slot(), step.now + self._desk.timing.dedup_window)
            case Report(status="succeeded") if slot and slot.outcome:
                if slot.outcome.status == "failed":
                    # It landed after `send_by` plus the timeout. The result stands; audit says so.
                    step.audit(
                        OutcomeEntry(
                            at=step.now,
                            dedup_key=event.dedup_key,
                            tool=slot.tool,
                            outcome="succeeded",
                            code="late_success",
                            attempts=slot.outcome.attempts,
                        )
                    )
