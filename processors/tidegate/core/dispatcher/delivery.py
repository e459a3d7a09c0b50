"""One effect's delivery, and the rule that picks its next move.

An attempt is in doubt from the commit of its intent until its own report says that it did nothing.
While any attempt is in doubt the effect cannot fail: only an answer about its key, or a person,
ends that. It is sent again only if nothing is in doubt, or if the target honours keys.
"""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from tidegate.core.desk.retry import Retry
from tidegate.core.desk.tools import Tool
from tidegate.core.stage import Stored
from tidegate.events.base import Reason
from tidegate.events.calls import Effect, Outcome

# Unanswered questions before a person is told. The dispatcher goes on asking after that.
_ASKS_BEFORE_A_PERSON = 3

Move = Literal["send", "ask", "queue", "announce"]


class Delivery(Stored):
    """`position` is its place in the tool's queue; `job`, the attempt that has not reported.

    After `settles_at`, no attempt so far can still reach the target. After `forgotten_at`, the
    target may no longer know the key. `keyed`: it honoured keys when the doubt began.
    """

    effect: Effect
    position: int | None = None
    has_slot: bool = False
    job: tuple[Literal["send", "ask"], int] | None = None
    sends: int = 0
    asks: int = 0
    unanswered: int = 0
    doubts: list[int] = Field(default_factory=list)
    first_sent_at: datetime | None = None
    settles_at: datetime | None = None
    forgotten_at: datetime | None = None
    keyed: bool = False
    asked_at: datetime | None = None
    refused: bool = False
    announced: bool = False
    last_error: str | None = None

    def has_settled(self, moment: datetime | None) -> bool:
        return self.settles_at is None or (moment is not None and moment >= self.settles_at)

    def is_remembered(self, moment: datetime) -> bool:
        return self.forgotten_at is not None and moment < self.forgotten_at


class Slot(Stored):
    """What is kept under a dedup key. An empty one is a recall that overtook its effect."""

    delivery: Delivery | None = None
    tool: str = ""
    outcome: Outcome | None = None


def next_move(
    delivery: Delivery, tool: Tool | None, *, paused: bool, now: datetime, grace: timedelta
) -> Move | Reason:
    """What to do with an effect that has no job running. A `Reason` is a definite failure."""
    deadline = delivery.effect.deadline
    late = deadline is not None and now >= deadline
    if delivery.doubts:
        if tool is None:
            return "announce"
        if (
            delivery.keyed
            and tool.promise == "honours_keys"
            and delivery.is_remembered(now + grace + tool.timeout)
            and delivery.sends < tool.retry.attempts
            and not (late or paused or delivery.refused or delivery.announced)
        ):
            return "send"
        patient = delivery.announced or delivery.unanswered < _ASKS_BEFORE_A_PERSON
        return "ask" if tool.can_be_asked and patient else "announce"

    error = delivery.last_error or "no answer"
    if delivery.refused:
        return Reason(code="tool_failed", message=f"The target refused the call: {error}.")
    if delivery.announced:
        # A person may be resolving it as failed at this moment, so it is not sent again.
        return Reason(code="not_received", message="The target never received the call.")
    if tool is None:
        return Reason(code="unknown_tool", message="The dispatcher's desk has no such tool.")
    if late:
        return Reason(code="deadline_passed", message="The deadline passed before the call ran.")
    if delivery.sends >= tool.retry.attempts:
        message = f"The call had no effect in {delivery.sends} attempts: {error}."
        return Reason(code="tool_unavailable", message=message)
    return "queue" if paused else "send"


def backoff(delivery: Delivery, retry: Retry) -> timedelta:
    """Doubling waits. The dedup key spreads them out, where others would use chance."""
    doublings = min(delivery.sends + delivery.asks - 1, 30)
    seconds = min(retry.backoff.total_seconds() * 2**doublings, retry.max_backoff.total_seconds())
    spread = sum(delivery.effect.dedup_key.encode()) % 64 / 128
    return timedelta(seconds=seconds * (1 - spread))
