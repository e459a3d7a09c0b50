"""The work on one question: its deadline, its budget, and every call that was made for it."""

import asyncio
import random
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from tidegate import decisions
from tidegate.decisions import Call, Decider, Failure, FailureKind
from tidegate.errors import InputError
from tidegate.events import Reason, Usage
from tidegate.models.prices import Prices
from tidegate.settings.decision import Outage

Input = str | Mapping[str, Any]
Answers = dict[str, decisions.Answer | Failure]

_OUTAGES = (FailureKind.TIMEOUT, FailureKind.CAPACITY, FailureKind.UNAVAILABLE)


class FailedError(Exception):
    """Ends an errand with a `failure`. The message must hold no customer text."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.reason = Reason(code=code, message=message)


class HeldError(Exception):
    """Ends an errand because a guard wants a person to look."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.message)
        self.reason = reason


def reason_for(failure: Failure, what: str) -> Reason:
    return Reason(code=f"model_{failure.kind}", message=f"{what}: {failure.cause}"[:1000])


def failed(failure: Failure, what: str) -> FailedError:
    reason = reason_for(failure, what)
    return FailedError(reason.code, reason.message)


class Errand:
    def __init__(
        self, seconds: float, budget: Decimal | None, prices: Prices, outage: Outage
    ) -> None:
        self.prices = prices
        self.usage = Usage()
        self.model: str | None = None
        self._deadline = asyncio.get_running_loop().time() + seconds
        self._budget = budget
        self._outage = outage
        # Kept apart from `usage`, where one call with no price makes the whole cost unknown.
        self._known_cost = Decimal(0)

    @property
    def seconds_left(self) -> float:
        return self._deadline - asyncio.get_running_loop().time()

    def count(self, call: Call, *, decision: bool) -> None:
        cost = self.prices.cost(call)
        self._known_cost += cost or 0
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
        left = self._budget - self._known_cost
        if left <= 0 or estimate > left:
            message = "Another model call would take the request past its cost budget."
            raise FailedError("budget_exceeded", message)

    async def back_off(self, attempt: int, at_least: float | None = None) -> bool:
        """Wait after a failed attempt, counted from 1. False if there is to be no other."""
        outage = self._outage
        longest = outage.backoff.total_seconds() * 2 ** min(attempt - 1, 30)
        pause = min(longest, outage.max_backoff.total_seconds()) * random.uniform(0.5, 1)
        pause = max(pause, at_least or 0)
        if attempt >= outage.attempts or pause >= self.seconds_left:
            return False
        await asyncio.sleep(pause)
        return True


class Asker:
    """Puts an errand's questions to the decider."""

    def __init__(self, decider: Decider, timeout: float) -> None:
        self.decider = decider
        self._timeout = timeout

    async def ask(
        self,
        errand: Errand,
        input: Input,
        questions: Mapping[str, decisions.Question],
        needed: Collection[str] = (),
    ) -> Answers:
        """One ask. It is repeated, for what is still open, while an outage hits a needed one."""
        answers: Answers = {}
        attempt = 0
        while questions:
            errand.afford()
            attempt += 1
            timeout = max(0.001, min(self._timeout, errand.seconds_left))
            try:
                response = await self.decider.decide(input, questions, timeout=timeout)
            except InputError as error:
                return answers | dict.fromkeys(questions, Failure(FailureKind.OVERLONG, str(error)))
            for call in response.calls:
                errand.count(call, decision=True)
            answers |= response.answers
            # A provider that is switched off is unavailable too, and waiting will not mend that.
            called = {name for call in response.calls if call.failure for name in call.questions}
            questions = {
                name: questions[name]
                for name, failure in response.failures.items()
                if failure.kind in _OUTAGES
                and (name in called or failure.kind != FailureKind.UNAVAILABLE)
            }
            if questions.keys().isdisjoint(needed) or not await errand.back_off(attempt):
                break
        return answers
