"""How often, and for how long, a tool's call is tried."""

from datetime import timedelta

from pydantic import Field

from tidegate.core.desk.base import Duration, Section

_DEFAULT_ATTEMPTS = 10
_DEFAULT_WAIT = timedelta(days=1)


class Retry(Section):
    attempts: int | None = Field(None, ge=1, le=1000)
    max_wait: Duration | None = None
    backoff: Duration = timedelta(milliseconds=250)
    max_backoff: Duration = timedelta(seconds=60)

    @property
    def most_attempts(self) -> int:
        return self.attempts or _DEFAULT_ATTEMPTS

    @property
    def longest_wait(self) -> timedelta | None:
        """How long a write waits for its target. None if the desk counts every attempt instead."""
        return self.max_wait or (None if self.attempts else _DEFAULT_WAIT)

    @property
    def longest_pending(self) -> timedelta:
        """How long a target may say that it is still at work, before a person is told."""
        return self.max_wait or _DEFAULT_WAIT
