"""The rules that pick a delivery's next move, and the time of it.

While any attempt is in doubt the effect cannot fail: only the target's word that it
failed, or a person's, ends that. It is sent again only if nothing is in doubt, or if the target
honours keys.
"""

from datetime import datetime, timedelta
from typing import Literal

from tidegate._support.backoff import backoff_seconds
from tidegate.core.desk.retry import Retry
from tidegate.core.desk.tools import Tool
from tidegate.core.dispatcher.delivery import Delivery
from tidegate.events.base import Reason

# Unanswered questions before a person is told. The dispatcher goes on asking after that.
_ASKS_BEFORE_A_PERSON = 3
# How often a waiting write is tried in the course of its wait, whatever becomes of the others.
_OWN_TRIES = 24
# The longest `Retry-After` that a question waits for, or a call that has no `max_wait`.
_LONGEST_PAUSE = timedelta(hours=1)
# A real-time timer that fires later than this was held up by an outage.
_ON_TIME = timedelta(seconds=1)

# An adapter's error starts so if it could not turn the arguments into a request.
UNWRITABLE = "The call could not be made, so its target never saw it"
# And so if the OAuth2 server refused, which is not the target.
NO_TOKEN = "token_url gave no token"
CANCELLED = Reason(code="cancelled", message="The call was cancelled before it was sent.")
_FACTS_EXPIRED = Reason(
    code="facts_expired", message="The call was not sent, because its facts had grown too old."
)

Move = Literal["send", "ask", "queue", "tell_unknown"]


def next_move(
    delivery: Delivery, tool: Tool | None, *, paused: bool, now: datetime, grace: timedelta
) -> Move | Reason:
    """What to do with an effect that has no job running. A `Reason` is a definite failure."""
    effect = delivery.effect
    late = effect.send_until is not None and now >= effect.send_until
    if delivery.attempts_in_doubt:
        if tool is None:
            return "tell_unknown"
        stopped = delivery.refused or delivery.cancelled or delivery.told_unknown
        if (
            delivery.keyed
            and tool.promise == "honours_keys"
            and delivery.is_remembered(now + grace + tool.timeout)
            and _has_tries_left(delivery, tool)
            and not (late or paused or stopped or (delivery.pending and tool.can_be_asked))
        ):
            return "send"
        patient = delivery.told_unknown or not _needs_a_person(delivery, tool.retry, now)
        return "ask" if tool.can_be_asked and patient else "tell_unknown"

    error = delivery.cause.removesuffix(".")
    if delivery.refused and error.startswith(UNWRITABLE):
        return Reason(code="tool_failed", message=f"{error}.")
    if delivery.refused and error.startswith(NO_TOKEN):
        return Reason(code="tool_failed", message=f"The call was not sent: {error}.")
    if delivery.refused:
        return Reason(code="tool_failed", message=f"The target refused the call: {error}.")
    if delivery.told_unknown:
        # A person may be resolving it as failed at this moment, so it is not sent again.
        return Reason(code="not_received", message="The target never received the call.")
    if delivery.cancelled:
        return CANCELLED
    if tool is None:
        return Reason(code="unknown_tool", message="The dispatcher's desk has no such tool.")
    if late and effect.send_until != effect.deadline:
        return _FACTS_EXPIRED
    if late:
        return Reason(code="deadline_passed", message="The deadline passed before the call ran.")
    if not _has_tries_left(delivery, tool):
        message = f"The call had no effect in {delivery.sends} attempts: {error}."
        return Reason(code="tool_unavailable", message=message)
    return "queue" if paused else "send"


def _needs_a_person(delivery: Delivery, retry: Retry, now: datetime) -> bool:
    if delivery.not_found or delivery.unanswered >= _ASKS_BEFORE_A_PERSON:
        return True
    return delivery.pending and now - (delivery.first_sent_at or now) >= retry.longest_pending


def _has_tries_left(delivery: Delivery, tool: Tool) -> bool:
    attempts, wait = delivery.sends - delivery.interrupted_sends, longest_wait(tool)
    if delivery.retry_after > (wait or _LONGEST_PAUSE):
        return False
    if wait is None:
        return attempts < tool.retry.most_attempts
    return attempts - delivery.unsent < tool.retry.most_attempts and delivery.waited < wait


def longest_wait(tool: Tool) -> timedelta | None:
    """Someone is waiting for a read's answer, and loses nothing by asking again later."""
    return None if tool.read_only else tool.retry.longest_wait


def own_try_interval(retry: Retry) -> timedelta:
    return max((retry.longest_wait or timedelta(0)) / _OWN_TRIES, retry.max_backoff)


def until_own_try(delivery: Delivery, retry: Retry) -> timedelta:
    """The last try is at the very end of the wait."""
    interval = own_try_interval(retry) * (1 - _spread(delivery) / 2)
    return min(interval, (retry.longest_wait or timedelta(0)) - delivery.waited)


def until_next_job(delivery: Delivery, retry: Retry) -> timedelta:
    return backoff(delivery.sends + delivery.asks, retry, _spread(delivery))


def until_welcome(delivery: Delivery, move: Move, now: datetime) -> timedelta:
    """What is left of the wait that the target asked for."""
    left = delivery.wait_left(now)
    return min(left, _LONGEST_PAUSE) if move == "ask" else left


def backoff(failures: int, retry: Retry, spread: float = 0) -> timedelta:
    first, longest = retry.backoff.total_seconds(), retry.max_backoff.total_seconds()
    return timedelta(seconds=backoff_seconds(failures, first, longest, spread))


def _spread(delivery: Delivery) -> float:
    """A step is pure, so the dedup key stands in for chance."""
    return sum(delivery.effect.dedup_key.encode()) % 64 / 64


def is_overdue(due: datetime | None, now: datetime) -> bool:
    return due is not None and now - due > _ON_TIME
