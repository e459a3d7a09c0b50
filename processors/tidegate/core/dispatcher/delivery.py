"""What the dispatcher stores about one effect, and what a job's report adds to it.

An attempt is in doubt from the commit of its intent until its own report says that it did nothing.
"""

from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import Field

from tidegate.core.desk.tools import Tool
from tidegate.core.stage import Stored, Versioned
from tidegate.events.calls import Effect, Outcome, Report

# The errors of jobs that failed through Tidegate's fault, and say nothing about the target.
INTERRUPTED = "the worker was interrupted during the call"
NEVER_STARTED = "the worker was too late to start the call"
# Past this many such jobs, the call itself may be what stops the worker.
_MOST_INTERRUPTIONS = 10
# An attempt may have begun under a longer `timeout` than today's, but not this much longer.
_MORE_THAN_A_TIMEOUT = timedelta(minutes=15)


class Delivery(Stored):
    """An effect that has no final outcome yet."""

    effect: Effect
    # When its real-time timer is due. None if it has no timer, or one that waits for the watermark.
    due: datetime | None = None
    # Its places in its tool's `Lane`, and in a `RetryQueue`.
    position: int | None = None
    retry_position: int | None = None
    # Whether it counts towards the tool's `concurrency`.
    is_running: bool = False
    # The job that has not reported yet.
    job: tuple[Literal["send", "ask"], int] | None = None

    sends: int = 0
    # Sends that the target did not take, the time of the last, and how long that has gone on.
    unsent: int = 0
    unsent_at: datetime | None = None
    waited: timedelta = timedelta(0)
    # Jobs that were lost through Tidegate's fault, and how many of those were sends.
    interruptions: int = 0
    interrupted_sends: int = 0
    asks: int = 0
    asked_at: datetime | None = None
    unanswered: int = 0
    last_error: str | None = None
    # The target's own words, which may quote a customer: for the outcome's reason alone.
    explanation: str | None = None
    # Whether the target did not find the call, when asked after every attempt had timed out.
    not_found: bool = False
    # Whether the target has said that it is at work on the call, and the reply that first said so.
    pending: bool = False
    first_reply: Any = None
    # How long the target's last reply said to wait, and when that is over.
    retry_after: timedelta = timedelta(0)
    not_before: datetime | None = None

    attempts_in_doubt: list[int] = Field(default_factory=list)
    first_sent_at: datetime | None = None
    # After this, no attempt so far can still reach the target.
    settles_at: datetime | None = None
    # After this, the target may no longer know the key.
    forgotten_at: datetime | None = None
    # Whether the target honoured keys when the doubt began.
    keyed: bool = False

    refused: bool = False
    # Whether a read was refused because there is no such thing.
    absent: bool = False
    cancelled: bool = False
    # Whether the router has the outcome `unknown`, so that a person may be resolving it.
    told_unknown: bool = False

    @property
    def cause(self) -> str:
        cause = ": ".join(filter(None, (self.last_error or "no answer", self.explanation)))
        return (
            f"{cause}; asked since, the target did not find the call" if self.not_found else cause
        )

    def wait_left(self, now: datetime) -> timedelta:
        """Of `retry_after`. It is never more, even if a worker's clock ran ahead."""
        return max(min((self.not_before or now) - now, self.retry_after), timedelta(0))

    def has_settled(self, moment: datetime | None) -> bool:
        return self.settles_at is None or (moment is not None and moment >= self.settles_at)

    def is_remembered(self, moment: datetime) -> bool:
        return self.forgotten_at is not None and moment < self.forgotten_at

    def begin_doubt(self, tool: Tool, now: datetime, send_by: datetime) -> None:
        """The latest send may land at any time from now until it has timed out."""
        if not self.attempts_in_doubt:
            self.first_sent_at = now
            self.forgotten_at = now + tool.key_ttl
            self.keyed = tool.promise == "honours_keys"
        self.attempts_in_doubt.append(self.sends)
        ends = send_by + tool.timeout
        self.settles_at = max(ends, self.settles_at or ends)

    def undo_clock_ahead(self, now: datetime, latest_end: datetime) -> None:
        """Correct the times that a worker stored while its clock ran ahead.

        `latest_end` is when an attempt that began now would be over.
        """
        if self.first_sent_at and self.forgotten_at and self.first_sent_at > now:
            # The true time is lost. The earliest that it can be keeps a resend within `key_ttl`.
            ahead = self.first_sent_at - min(self.effect.at, now)
            self.first_sent_at -= ahead
            self.forgotten_at -= ahead
        elif not self.settles_at or self.settles_at < latest_end + _MORE_THAN_A_TIMEOUT:
            return
        self.settles_at, self.asked_at = latest_end, None

    def excuse(self, report: Report) -> bool:
        """Count a job that Tidegate itself lost, so that it uses up no attempt. True if it did."""
        may_have_landed = report.action == "send" and report.attempt in self.attempts_in_doubt
        lost = report.error == NEVER_STARTED or (
            report.error == INTERRUPTED and not may_have_landed
        )
        if not lost or self.interruptions >= _MOST_INTERRUPTIONS:
            return False
        self.interruptions += 1
        self.interrupted_sends += report.action == "send"
        return True

    def count_unsent(self, now: datetime, longest_gap: timedelta) -> None:
        """A longer gap between two attempts is an outage or a pause, and not the target's doing."""
        self.unsent += 1
        self.waited += min(now - min(self.unsent_at or now, now), longest_gap)
        self.unsent_at = now

    def take_reply(self, report: Report, now: datetime) -> None:
        if report.action == "send" or report.retry_after:
            self.retry_after = report.retry_after or timedelta(0)
            self.not_before = now + self.retry_after if self.retry_after else None
        # A question that got no answer must not hide what the target said of the call itself.
        says_more = report.action == "send" or report.status in ("failed", "pending")
        if says_more or not (self.explanation or report.status == "not_found"):
            self.last_error = (report.error or report.status)[:500]
            self.explanation = report.explanation

    def take_answer(self, report: Report) -> None:
        """Only "it failed" ends the doubt. A slow target, or a wrong URL, says "not found" too."""
        if report.status == "pending":
            self.pending, self.not_found, self.unanswered = True, False, 0
        elif report.status not in ("not_found", "failed"):
            self.unanswered += 1
        elif self.has_settled(self.asked_at):
            self.not_found = report.status == "not_found"
            if report.status == "failed":
                self.attempts_in_doubt.clear()


class EffectRecord(Versioned):
    """What is kept under a dedup key. An empty one is a recall that overtook its effect."""

    delivery: Delivery | None = None
    tool: str = ""
    outcome: Outcome | None = None


def record_key(dedup_key: str) -> str:
    return f"effect:{dedup_key}"
