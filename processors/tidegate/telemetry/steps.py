"""What spans and metrics both read from a committed step."""

from tidegate.core.stage import Received, Step, Timer
from tidegate.events.approvals import Approval
from tidegate.events.audit import ApprovalEntry
from tidegate.events.base import Event
from tidegate.events.requests import DeadLetter

# The event, its step, and when that began and ended in nanoseconds since 1970.
Taken = tuple[Event | Received | Timer | None, Step, int, int]


def dead_letter_code(step: Step) -> str | None:
    event = step.records[0].event if step.records else None
    return event.reason.code if type(event) is DeadLetter else None


def seconds_waited(step: Step, entry: ApprovalEntry) -> float:
    for record in step.records:
        if record.key == entry.approval_id and isinstance(record.event, Approval):
            return max(0, (entry.at - record.event.opened_at).total_seconds())
    return 0
