"""The work on one question: its time, its budget, its retries, and every call made for it.

Two limits bound the time. The stage's timeout runs on the ticket's clock, which stands still while
the question queues. The question's `answer_by` runs in real time.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any

from tidegate._support.backoff import backoff_seconds
from tidegate._support.slots import Slots, Ticket
from tidegate.decisions import Call, Failure
from tidegate.events import Reason, Usage
from tidegate.models.prices import Prices
from tidegate.settings.decision import Outage

Input = str | Mapping[str, Any]

# Some servers answer 429 to one oversized request for ever, while they serve the others.
_MOST_TIMEOUTS_REFUSED = 10


class FailedError(Exception):
    """Ends a question with a `failure`. The message must hold no customer text."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.reason = Reason(code=code, message=message)


class HeldError(Exception):
    """Ends a question because a guard wants a person to look."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.message)
        self.reason = reason


def reason_for(failure: Failure, what: str) -> Reason:
    return Reason(code=f"model_{failure.kind}", message=f"{what}: {failure.cause}"[:1000])


def failed(failure: Failure, what: str) -> FailedError:
    reason = reason_for(failure, what)
    return FailedError(reason.code, reason.message)


class QuestionContext:
    def __init__(
        self,
        ticket: Ticket,
        *,
        timeout: float,
        seconds_to_answer: float,
        budget: Decimal | None,
        prices: Prices,
        outage: Outage,
    ) -> None:
        self.ticket = ticket
        self.timeout = timeout
        self.prices = prices
        self.outage = outage
        self.usage = Usage()
        self.known_cost = Decimal(0)
        """Kept apart from `usage`, where one call with no price makes the whole cost unknown."""
        self.model: str | None = None
        self._work_until = ticket.now() + timeout
        self._answer_by = _now() + seconds_to_answer
        self._budget = budget

    @property
    def seconds_left(self) -> float:
        return min(self._seconds_to_work, self.seconds_to_answer)

    @property
    def seconds_to_answer(self) -> float:
        return self._answer_by - _now()

    def is_hurried(self, timeout: float | None) -> bool:
        """Whether `answer_by` would end a call with this timeout before any other limit did."""
        return self.seconds_to_answer < min(timeout or self.timeout, self._seconds_to_work)

    @property
    def _seconds_to_work(self) -> float:
        return self._work_until - self.ticket.now()

    @asynccontextmanager
    async def time_limit(self) -> AsyncIterator[None]:
        """A last resort. Each call keeps to `seconds_left` itself, and can say what was slow."""

        def reschedule() -> None:
            if not limit.expired():
                left = self.seconds_to_answer if self.ticket.is_queueing else self.seconds_left
                limit.reschedule(_now() + left + 0.1)

        try:
            async with asyncio.timeout(None) as limit:
                self.ticket.on_change = reschedule
                reschedule()
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise FailedError("model_timeout", "The model stage did not finish in time.") from None
        finally:
            self.ticket.on_change = lambda: None

    def count(self, call: Call, *, decision: bool) -> None:
        cost = self.prices.cost(call)
        self.known_cost += cost or 0
        self.usage += Usage(
            decision_calls=int(decision),
            chat_calls=int(call.chat),
            input_tokens=call.usage.input_tokens or 0,
            output_tokens=call.usage.output_tokens or 0,
            cost_usd=cost,
        )

    def afford(self, estimate: Decimal = Decimal(0)) -> None:
        """Call this before spending."""
        if self._budget is None:
            return
        left = self._budget - self.known_cost
        if left <= 0 or estimate > left:
            message = "Another model call would take the request past its cost budget."
            raise FailedError("budget_exceeded", message)


class Retries:
    """The waits between the attempts at one call. Each is False if no attempt is to follow."""

    def __init__(self, context: QuestionContext) -> None:
        self._context = context
        self._failures = self._refusals = 0
        self._answers_seen = 0
        self._waited = self._waited_since_answer = 0.0

    async def after_failure(self, retry_after: float | None, attempts: int = 1) -> bool:
        context = self._context
        self._failures += attempts
        pause = self._pause(self._failures, retry_after)
        if self._failures >= context.outage.attempts or pause >= context.seconds_left:
            return False
        await asyncio.sleep(pause)
        return True

    async def after_rate_limit(self, retry_after: float | None, models: Sequence[Slots]) -> bool:
        """This is queueing, so it uses up neither an attempt nor the question's time.

        The question gives up once it has waited for a whole timeout in which the models have
        answered nobody.
        """
        context, answers = self._context, sum(slots.answers for slots in models)
        if answers != self._answers_seen:
            self._answers_seen, self._waited_since_answer = answers, 0
        self._refusals += 1
        # The limit is the model's, so other questions' refusals lengthen the pause too.
        refusals = max(self._refusals, *(slots.cuts_since_answer for slots in models))
        pause = self._pause(refusals, retry_after)
        self._waited += pause
        self._waited_since_answer += pause
        if (
            self._waited_since_answer > context.timeout
            or self._waited > context.timeout * _MOST_TIMEOUTS_REFUSED
            or pause >= context.seconds_to_answer
        ):
            return False
        with context.ticket.queueing():
            await asyncio.sleep(pause)
        return True

    def _pause(self, failures: int, at_least: float | None) -> float:
        outage = self._context.outage
        first, longest = outage.backoff.total_seconds(), outage.max_backoff.total_seconds()
        return max(backoff_seconds(failures, first, longest, random.random()), at_least or 0)


def _now() -> float:
    return asyncio.get_running_loop().time()
