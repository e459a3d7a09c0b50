"""Carries one tool's effects forward for the length of one step."""

from datetime import datetime, timedelta
from typing import Any, Literal

from tidegate.core.desk import Desk
from tidegate.core.desk.retry import Retry
from tidegate.core.dispatcher import moves
from tidegate.core.dispatcher.delivery import INTERRUPTED, Delivery, EffectRecord, record_key
from tidegate.core.dispatcher.outcomes import entry_fields, tell_outcome
from tidegate.core.dispatcher.output import fit
from tidegate.core.dispatcher.queues import LANES, Lane
from tidegate.core.dispatcher.retries import Retries
from tidegate.core.stage import Step
from tidegate.events.audit import DispatchEntry
from tidegate.events.base import Reason
from tidegate.events.calls import OUTPUT_DROPPED, Effect, Job, Report

# Time for a job's report to come back, after which the job counts as interrupted.
_REPORT_MARGIN = timedelta(seconds=2)
# Unsent attempts at a write, before its target counts as down and it joins a retry queue.
_QUICK_TRIES = 3


class Courier:
    """Call `close` last, which stores the lane."""

    def __init__(self, step: Step, desk: Desk, tool: str) -> None:
        self._step = step
        self._desk = desk
        self._tool = desk.tools.get(tool)
        self._retry = self._tool.retry if self._tool else Retry()
        timeout = self._tool.timeout if self._tool else timedelta(0)
        self._longest_job = desk.timing.send_grace + timeout + _REPORT_MARGIN
        self._lane = lane = step.get(LANES + tool, Lane) or Lane(tool=tool)
        self._retries = Retries(step, lane, self._retry)
        if moves.is_overdue(lane.due, step.now):
            lane.catch_up_to = step.now

    def on_effect(self, effect: Effect) -> None:
        delivery, tool, lane = Delivery(effect=effect), self._tool, self._lane
        waiting = lane.waiting + lane.retrying
        if tool and waiting >= tool.max_waiting and (waiting or not self._has_room()):
            message = f"{waiting} calls already wait for this tool. It was not sent."
            self.finish(delivery, "failed", Reason(code="tool_backlog_full", message=message))
        else:
            self._advance(delivery)

    def on_switch(self, *, paused: bool) -> None:
        if self._lane.paused and not paused and self._lane.waiting:
            # A resume can overtake an earlier cancel, which another router task may hold.
            self._lane.catch_up_to = self._step.now
        self._lane.paused = paused

    def on_lane_timer(self) -> None:
        if self._lane.due is None:
            self._lane.catch_up_to = None

    def on_retry_timer(self, key: str) -> None:
        for delivery in self._retries.on_timer(key):
            self._give_turn(delivery)

    def check_clock(self, delivery: Delivery) -> None:
        delivery.undo_clock_ahead(self._step.now, self._step.now + self._longest_job)

    def on_timer(self, delivery: Delivery) -> None:
        if moves.is_overdue(delivery.due, self._step.now):
            self._save(delivery, self._step.now, real_time=False)
        elif delivery.job:
            key, (action, attempt) = delivery.effect.dedup_key, delivery.job
            lost = Report(
                dedup_key=key, action=action, attempt=attempt, status="unknown", error=INTERRUPTED
            )
            self.on_report(delivery, lost)
        else:
            self._advance(delivery)

    def on_recall(self, delivery: Delivery) -> None:
        if not (delivery.job or delivery.attempts_in_doubt):
            self.finish(delivery, "failed", moves.CANCELLED)
            return
        tell_outcome(self._step, delivery, "dispatched")
        if not (delivery.cancelled or delivery.told_unknown):
            delivery.cancelled = True
            self._plan(delivery)

    def on_report(self, delivery: Delivery, report: Report) -> None:
        """A report may be late, from a job that was given up as interrupted. It is still true."""
        if report.status == "succeeded":
            self._let_others_follow(delivery)
            output = fit(report.output, self._desk.limits.output_bytes)
            dropped = output is None and (report.output is not None or report.error)
            self.finish(delivery, "succeeded", OUTPUT_DROPPED if dropped else None, output=output)
            return
        is_send, is_awaited = (
            report.action == "send",
            delivery.job == (report.action, report.attempt),
        )
        if is_send and report.status == "not_found":
            # Only a read can end so. It is a refusal, of which facts make a null.
            delivery.absent = self._tool is not None and self._tool.read_only
            report = report.model_copy(
                update={"status": "failed" if delivery.absent else "unknown"}
            )
        did_nothing = is_send and report.status in ("failed", "unsent")
        if did_nothing and report.attempt in delivery.attempts_in_doubt:
            delivery.attempts_in_doubt.remove(report.attempt)
        elif is_send and report.status == "pending" and delivery.attempts_in_doubt:
            delivery.pending = True
            if delivery.first_reply is None:
                delivery.first_reply = fit(report.output, self._desk.limits.output_bytes)
            self._let_others_follow(delivery)
        elif not is_awaited:
            return
        excused = delivery.excuse(report)
        unsent = is_send and report.status == "unsent" and not excused
        if unsent:
            longest_gap = moves.own_try_interval(self._retry) + self._longest_job
            delivery.count_unsent(self._step.now, longest_gap + delivery.retry_after)
        if is_awaited or delivery.job is None:
            delivery.job = None
            delivery.take_reply(report, self._step.now)
            if report.status == "failed":
                delivery.refused = True
                self._let_others_follow(delivery)
            if not (is_send or excused):
                delivery.take_answer(report)
        self._plan(delivery, unsent=unsent)

    def finish(
        self,
        delivery: Delivery,
        status: Literal["succeeded", "failed"],
        reason: Reason | None = None,
        *,
        output: Any = None,
        by_person: bool = False,
    ) -> None:
        step = self._step
        self._leave_lane(delivery)
        self._retries.leave(delivery)
        outcome = tell_outcome(step, delivery, status, reason, output=output, by_person=by_person)
        step.put(
            record_key(outcome.dedup_key),
            EffectRecord(tool=self._lane.tool, outcome=outcome.for_keeping()),
            step.now + self._desk.timing.dedup_window,
        )

    def close(self, starts: int) -> None:
        """Start waiting effects if there is room, and store the lane. Its timer starts the rest."""
        step, lane, trace = self._step, self._lane, self._step.trace
        for _ in range(starts):
            if not (lane.waiting and self._has_room()):
                break
            if (record := lane.next(step)) and (delivery := record.delivery):
                step.trace = delivery.effect.traceparent
                self._leave_lane(delivery)
                self._advance(delivery, its_turn=True)
        step.trace = trace
        lane.due = step.now if lane.waiting and self._has_room() else None
        step.put(LANES + lane.tool, lane, lane.due or lane.catch_up_to, real_time=bool(lane.due))

    def _next_move(self, delivery: Delivery) -> moves.Move | Reason:
        now, grace = self._step.now, self._desk.timing.send_grace
        return moves.next_move(delivery, self._tool, paused=self._lane.paused, now=now, grace=grace)

    def _advance(self, delivery: Delivery, *, its_turn: bool = False) -> None:
        """Make the next move now."""
        move = self._next_move(delivery)
        if isinstance(move, Reason):
            self.finish(delivery, "failed", move)
        elif move == "tell_unknown":
            self._tell_unknown(delivery)
        elif move == "ask":
            self._ask(delivery)
        elif move == "send" and (its_turn or delivery.is_running or self._is_free()):
            self._send(delivery)
        else:
            self._queue(delivery)

    def _plan(self, delivery: Delivery, *, unsent: bool = False) -> None:
        """An outcome is told at once. Only another job waits."""
        now, tool = self._step.now, self._tool
        if delivery.job:
            ends = now + self._longest_job
            self._save(delivery, min(delivery.due or ends, ends))
            return
        move = self._next_move(delivery)
        if tool is None or isinstance(move, Reason) or move == "tell_unknown":
            self._advance(delivery)
            return
        wait = moves.until_welcome(delivery, move, now)
        if wait > tool.retry.max_backoff or (delivery.pending and move == "ask"):
            self._leave_lane(delivery)  # It may take days, and must not hold up other calls.
        is_down = unsent and delivery.unsent >= _QUICK_TRIES and move != "ask"
        if is_down and moves.longest_wait(tool):
            self._leave_lane(delivery)
            self._retries.join(delivery)
            pause = moves.until_own_try(delivery, tool.retry)
        else:
            self._leave_queue(delivery)
            self._retries.leave(delivery)
            pause = moves.until_next_job(delivery, tool.retry)
        self._save(delivery, self._by_deadline(delivery, now + max(pause, wait)))

    def _send(self, delivery: Delivery) -> None:
        step, effect, tool = self._step, delivery.effect, self._tool
        assert tool is not None
        delivery.sends += 1
        send_by = self._by_deadline(delivery, step.now + self._desk.timing.send_grace)
        intent = DispatchEntry(
            **entry_fields(step, effect), attempt=delivery.sends, send_by=send_by
        )
        step.audit(intent)
        if tool.adapter.kind == "event":
            step.send(
                f"effects.{effect.tool}", effect.dedup_key, effect, dedup_key=effect.dedup_key
            )
            self.finish(delivery, "succeeded")
            return
        if not tool.read_only:
            delivery.begin_doubt(tool, step.now, send_by)
        if not delivery.is_running:
            delivery.is_running = True
            self._lane.running += 1
        self._start(
            delivery, Job(effect=effect, action="send", attempt=delivery.sends, send_by=send_by)
        )

    def _ask(self, delivery: Delivery) -> None:
        effect, now = delivery.effect, self._step.now
        self._leave_queue(delivery)
        self._retries.leave(delivery)
        delivery.asks += 1
        delivery.asked_at = now
        send_by = now + self._desk.timing.send_grace
        job = Job(
            effect=effect,
            action="ask",
            attempt=delivery.asks,
            send_by=send_by,
            first_reply=delivery.first_reply,
        )
        self._start(delivery, job)

    def _start(self, delivery: Delivery, job: Job) -> None:
        delivery.job = (job.action, job.attempt)
        self._step.jobs.append(job)
        self._save(delivery, self._step.now + self._longest_job)

    def _queue(self, delivery: Delivery) -> None:
        if delivery.position is None:
            self._leave_lane(delivery)
            delivery.position = self._lane.join(self._step, delivery.effect)
        due = delivery.effect.send_until
        if delivery.attempts_in_doubt:
            # A pause must not keep it in the queue, and its doubt from a person.
            due = self._by_deadline(delivery, self._step.now + self._retry.max_backoff)
        self._save(delivery, due)

    def _tell_unknown(self, delivery: Delivery) -> None:
        """Tell a person, but only once what they find at the target can no longer change."""
        step, tool = self._step, self._tool
        self._leave_lane(delivery)
        self._retries.leave(delivery)
        if not delivery.has_settled(step.now):
            self._save(delivery, delivery.settles_at)
            return
        if not delivery.told_unknown:
            delivery.told_unknown = True
            reason = Reason(code="outcome_unknown", message=delivery.cause)
            tell_outcome(step, delivery, "unknown", reason)
        wait = moves.until_welcome(delivery, "ask", step.now)
        next_ask = step.now + max(moves.until_next_job(delivery, self._retry), wait)
        self._save(delivery, next_ask if tool and tool.can_be_asked else None)

    def _let_others_follow(self, delivery: Delivery) -> None:
        for other in self._retries.on_target_reached(delivery):
            self._give_turn(other)

    def _give_turn(self, delivery: Delivery) -> None:
        if wait := delivery.wait_left(self._step.now):
            self._save(delivery, self._by_deadline(delivery, self._step.now + wait))
        else:
            self._queue(delivery)

    def _has_room(self) -> bool:
        lane, most = self._lane, self._tool.concurrency if self._tool else 1
        return not (lane.paused or lane.catch_up_to) and lane.running < most

    def _is_free(self) -> bool:
        return self._has_room() and not self._lane.waiting

    def _leave_lane(self, delivery: Delivery) -> None:
        self._leave_queue(delivery)
        if delivery.is_running:
            delivery.is_running = False
            self._lane.running -= 1

    def _leave_queue(self, delivery: Delivery) -> None:
        if delivery.position is not None:
            self._lane.leave(self._step, delivery.position)
            delivery.position = None

    def _by_deadline(self, delivery: Delivery, moment: datetime) -> datetime:
        deadline = delivery.effect.send_until
        return min(moment, deadline) if deadline and deadline > self._step.now else moment

    def _save(self, delivery: Delivery, due: datetime | None, *, real_time: bool = True) -> None:
        delivery.due = due if real_time else None
        key = record_key(delivery.effect.dedup_key)
        self._step.put(key, EffectRecord(delivery=delivery), due, real_time=real_time)
