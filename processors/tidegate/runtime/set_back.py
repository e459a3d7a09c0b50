"""Setting back the clock of a task that a wrong worker left in the future.

Holding the task's clock until real time caught up would freeze its timers. Letting it run on from
there would refuse requests whose deadlines are fine, and stretch every `send_by`.

Only the timers of calls under way come forward with the clock. Any other may have been set under
the right time, and to end a wait or forget a key early would change an answer.
"""

import logging
from datetime import datetime, timedelta

import orjson

from tidegate.core.stage import Change, Step
from tidegate.events.audit import ClockEntry
from tidegate.runtime.tasks import HeldTask

log = logging.getLogger("tidegate.kafka")


def is_ahead(task: HeldTask, now: datetime, tolerance: timedelta) -> bool:
    """Two workers that both pass the clock check can be twice the tolerance apart."""
    return task.now - now > 2 * tolerance


def set_back(task: HeldTask, now: datetime) -> Step:
    """The step that goes before the task's `adopt`."""
    stage, was = task.state.task.stage, task.now
    log.warning(
        "The clock of task %d of the %s was left %s ahead, by a worker whose own was wrong. "
        "Setting it back. Waits, limits and dedup keys may have ended early under that clock.",
        *(task.number, stage, timedelta(seconds=round((was - now).total_seconds()))),
    )
    task.now = now
    step = Step(task.state, now)
    step.audit(ClockEntry(at=now, was=was))
    if stage == "dispatcher":
        for key, change in task.state.timers_after(now):
            if change.due and _is_under_way(key, change):
                step.changes[key] = change._replace(due=now + max(change.due - was, timedelta()))
    return step


def _is_under_way(key: str, change: Change) -> bool:
    """State of format 1 marks no timer as a real-time one, so there the value has to tell."""
    if change.real_time or not key.startswith("effect:"):
        return True
    delivery = orjson.loads(change.value).get("delivery")
    # The timer of a call that waits in its tool's queue is the request's own deadline.
    return delivery is not None and delivery.get("position") is None
