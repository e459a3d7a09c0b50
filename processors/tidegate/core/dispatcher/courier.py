"""Carries one tool's effects forward for the length of one step."""

from datetime import datetime, timedelta
from typing import Any, Literal

from tidegate.core.desk import Desk
from tidegate.core.dispatcher.delivery import Delivery, Slot, backoff, next_move
from tidegate.core.dispatcher.lane import Lane
from tidegate.core.stage import Step
from tidegate.events import keys
from tidegate.events.audit import DispatchEntry, OutcomeEntry
from tidegate.events.base import Reason
from tidegate.events.calls import OUTPUT_DROPPED, Effect, Job, Outcome, Report

# Time for a job's report to come back, after which the job counts as interrupted.
_REPORT_MARGIN = timedelta(seconds=2)
_OUTPUT_LEVELS = 64

CANCELLED = Reason(code="cancelled", message="The call was cancelled before it was sent.")


def slot_key(dedup_key: str) -> str:
    return f"effect:{dedup_key}"


def tell_router(step: Step, outcome: Outcome) -> None:
    step.send("outcomes", keys.router_key(outcome.request_key), outcome)


class Courier:
    def __init__(self, step: Step, desk: Desk, tool: str) -> None:
        self._step = step
        self._desk = desk
        self._tool = desk.tools.get(tool)
        self._concurrency = self._tool.concurrency if self._tool else 1
        self.lane = step.get(f"lane:{tool}", Lane) or Lane(tool=tool)

    def accept(self, effect: Effect) -> None:
        delivery = Delivery(effect=effect)
        if self._tool is None or (self._has_room() and not self.lane.waiting):
            self.advance(delivery)
        elif self.lane.waiting >= self._tool.max_waiting:
            message = f"{self.lane.waiting} calls already wait for this tool. It was not sent."
            self.finish(delivery, "failed", Reason(code="tool_backlog_full", message=message))
        else:
            self._queue(delivery)

    def advance(self, delivery: Delivery) -> None:
        step, timing = self._step, self._desk.timing
        move = next_move(
            delivery, self._tool, paused=self.lane.paused, now=step.now, grace=timing.send_grace
        )
        if isinstance(move, Reason):
            self.finish(delivery, "failed", move)
        elif move == "queue":
            self._queue(delivery)
        elif move == "announce":
            self._announce(delivery)
        else:
            self._start(delivery, move)

    def on_report(self, delivery: Delivery, report: Report) -> None:
        """A report may be late, from a job that was given up as interrupted. It is still true."""
        if report.status == "succeeded":
            dropped = report.output is None and report.error
            reason = OUTPUT_DROPPED if dropped else None
            self.finish(delivery, "succeeded", reason, output=report.output)
            return
        cleared = report.action == "send" and report.status in ("failed", "unsent")
        if cleared and report.attempt in delivery.doubts:
            delivery.doubts.remove(report.attempt)
        elif delivery.job != (report.action, report.attempt):
            return
        if delivery.job not in (None, (report.action, report.attempt)):
            # A later job is running, and its report or timer will move the delivery on.
            self._save(delivery, self._job_due(delivery))
            return
        delivery.job = None
        if report.status != "not_found":
            delivery.last_error = (report.error or report.status)[:500]
        delivery.refused |= report.status == "failed"
        if report.action == "ask":
            self._on_answer(delivery, report)
        if self._tool is None or (not delivery.doubts and (delivery.refused or delivery.announced)):
            self.advance(delivery)
        else:
            self._save(delivery, self._step.now + backoff(delivery, self._tool.retry))

    def _on_answer(self, delivery: Delivery, report: Report) -> None:
        # A target that has forgotten the key says "not found" of a call that it did carry out.
        absent = report.status == "not_found" and delivery.is_remembered(self._step.now)
        if not (absent or report.status == "failed"):
            delivery.unanswered += 1
        elif delivery.has_settled(delivery.asked_at):
            delivery.doubts.clear()

    def _job_due(self, delivery: Delivery) -> datetime:
        timeout = self._tool.timeout if self._tool else timedelta(0)
        return self._step.now + self._desk.timing.send_grace + timeout + _REPORT_MARGIN

    def _start(self, delivery: Delivery, action: Literal["send", "ask"]) -> None:
        step, effect, tool = self._step, delivery.effect, self._tool
        assert tool is not None
        send_by = step.now + self._desk.timing.send_grace
        if action == "ask":
            attempt = delivery.asks = delivery.asks + 1
            delivery.asked_at = step.now
        else:
            attempt = delivery.sends = delivery.sends + 1
            send_by = min(send_by, effect.deadline or send_by)
            step.audit(DispatchEntry(**self._about(effect), attempt=attempt, send_by=send_by))
            if tool.adapter.kind == "event":
                topic = f"effects.{effect.tool}"
                step.send(topic, effect.dedup_key, effect, dedup_key=effect.dedup_key)
                self.finish(delivery, "succeeded")
                return
            if not tool.read_only:
                if not delivery.doubts:
                    delivery.first_sent_at = step.now
                    delivery.forgotten_at = step.now + tool.key_ttl
                    delivery.keyed = tool.promise == "honours_keys"
                delivery.doubts.append(attempt)
                ends = send_by + tool.timeout
                delivery.settles_at = max(ends, delivery.settles_at or ends)
            if not delivery.has_slot:
                delivery.has_slot = True
                self.lane.running += 1
        delivery.job = (action, attempt)
        step.jobs.append(Job(effect=effect, action=action, attempt=attempt, send_by=send_by))
        self._save(delivery, self._job_due(delivery))

    def _queue(self, delivery: Delivery) -> None:
        self._step_aside(delivery)
        delivery.position = self.lane.join(self._step, delivery.effect.dedup_key)
        self._save(delivery, delivery.effect.deadline)

    def _announce(self, delivery: Delivery) -> None:
        """Tell a person, but only once what they find at the target can no longer change."""
        self._step_aside(delivery)
        if not delivery.has_settled(self._step.now):
            self._save(delivery, delivery.settles_at)
            return
        if not delivery.announced:
            delivery.announced = True
            reason = Reason(code="outcome_unknown", message=delivery.last_error or "no answer")
            self.tell(delivery, "unknown", reason)
        tool = self._tool
        asks_again = tool and tool.can_be_asked and self._step.now + backoff(delivery, tool.retry)
        self._save(delivery, asks_again or None)

    def finish(
        self,
        delivery: Delivery,
        status: Literal["succeeded", "failed"],
        reason: Reason | None = None,
        *,
        output: Any = None,
        by_person: bool = False,
    ) -> None:
        self._step_aside(delivery)
        too_large = keys.json_size(output) > self._desk.limits.output_bytes
        if too_large or not keys.nests_within(output, _OUTPUT_LEVELS):
            output, reason = None, OUTPUT_DROPPED
        outcome = self.tell(delivery, status, reason, output=output, by_person=by_person)
        self._step.put(
            slot_key(outcome.dedup_key),
            Slot(tool=self.lane.tool, outcome=outcome.model_copy(update={"output": None})),
            self._step.now + self._desk.timing.dedup_window,
        )

    def tell(
        self,
        delivery: Delivery,
        status: Literal["succeeded", "failed", "unknown", "dispatched"],
        reason: Reason | None = None,
        *,
        output: Any = None,
        by_person: bool = False,
    ) -> Outcome:
        effect = delivery.effect
        outcome = Outcome(
            request_key=keys.request_key(effect.tenant, effect.principal_id, effect.request_id),
            dedup_key=effect.dedup_key,
            status=status,
            output=output,
            reason=reason,
            attempts=delivery.sends,
            sent_at=delivery.first_sent_at,
            by_person=by_person,
            trace=effect.traceparent,
        )
        self._step.trace = effect.traceparent
        tell_router(self._step, outcome)
        if status != "dispatched":
            self._step.audit(
                OutcomeEntry(
                    **self._about(effect),
                    outcome=status,
                    code=reason and reason.code,
                    attempts=delivery.sends,
                    by_person=by_person,
                )
            )
        return outcome

    def close(self, starts: int) -> None:
        """Start waiting effects in free slots, and store the lane. Its timer starts the rest."""
        step, lane, trace = self._step, self.lane, self._step.trace
        for _ in range(starts):
            if not (lane.waiting and self._has_room()):
                break
            dedup_key = lane.next(step)
            slot = step.get(slot_key(dedup_key), Slot) if dedup_key else None
            if slot and slot.delivery:
                step.trace = slot.delivery.effect.traceparent
                self._step_aside(slot.delivery)
                self.advance(slot.delivery)
        step.trace = trace
        step.put(f"lane:{lane.tool}", lane, step.now if lane.waiting and self._has_room() else None)

    def _has_room(self) -> bool:
        return not self.lane.paused and self.lane.running < self._concurrency

    def _step_aside(self, delivery: Delivery) -> None:
        """Give up the delivery's slot, or its place in the queue."""
        if delivery.has_slot:
            delivery.has_slot = False
            self.lane.running -= 1
        if delivery.position is not None:
            self.lane.leave(self._step, delivery.position)
            delivery.position = None

    def _save(self, delivery: Delivery, due: datetime | None) -> None:
        self._step.put(slot_key(delivery.effect.dedup_key), Slot(delivery=delivery), due)

    def _about(self, effect: Effect) -> dict[str, Any]:
        return {
            "at": self._step.now,
            "tenant": effect.tenant,
            "principal_id": effect.principal_id,
            "request_id": effect.request_id,
            "dedup_key": effect.dedup_key,
            "tool": effect.tool,
        }
