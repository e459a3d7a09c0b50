"""The calls to one provider: start-up, the concurrency bound, retries and the deadline.

Each call runs in a task of its own, which is cancelled and left behind at the deadline. So the
deadline holds for a provider that swallows cancellation, and because such a call keeps its slot
until it really ends, the concurrency bound holds as well.
"""

import asyncio
import itertools
import math
import random
import traceback
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from tidegate._support.backoff import backoff_seconds
from tidegate._support.slots import Slots, Ticket
from tidegate._support.turns import Owner
from tidegate.decisions.answers import Answer, Call, Failure, Source
from tidegate.decisions.checking import check_reply
from tidegate.decisions.provider import Provider, ProviderError, Reply
from tidegate.decisions.reporting import Reporter
from tidegate.decisions.request import Request
from tidegate.errors import TidegateError
from tidegate.settings.failures import FailureKind

T = TypeVar("T")

FIRST_BACKOFF_SECONDS = 0.2
RESTART_SECONDS = 5.0
CLOSE_SECONDS = 1.0

_CLOSED = Failure(FailureKind.UNAVAILABLE, "The decider was closed.", "Ask a new one.")


@dataclass
class Tally:
    """What one request has gathered so far.

    A model stage's request has a `ticket`. It waits its turn for a slot with its deadline held,
    where any other request's deadline runs on. `is_hurried`: its requester's deadline leaves it
    less than the usual time.
    """

    ticket: Ticket | None = None
    most_retries: float = math.inf
    is_hurried: bool = False
    results: dict[str, Answer | Failure] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    unknown_answers: int = 0
    attempts: int = 1
    """The most that any one call took."""
    rate_limited: set[str] = field(default_factory=set)
    retry_after: float | None = None

    def now(self) -> float:
        """The time that the request's deadlines are set in."""
        return self.ticket.now() if self.ticket else _now()


class Lane:
    def __init__(self, provider: Provider, concurrency: int, reporter: Reporter) -> None:
        self.provider = provider
        self.slots = Slots(provider.capabilities.concurrency or concurrency)
        self._reporter = reporter
        self._tasks: set[asyncio.Task[Any]] = set()
        self._starting: asyncio.Task[None] | None = None
        self._restart_at = 0.0
        self._closed = False

    def starting(self) -> asyncio.Task[None]:
        """The provider's start-up. Requests share it, and it outlives any one deadline."""
        task = self._starting
        if task is None or (task.done() and _error_of(task) and _now() >= self._restart_at):
            task = self._starting = self._keep(asyncio.create_task(self.provider.start()))
            self._restart_at = _now() + RESTART_SECONDS
        return task

    async def not_ready(self, seconds: float) -> Failure | None:
        if self._closed:
            return _CLOSED
        task = self.starting()
        if not task.done():
            await asyncio.wait([task], timeout=seconds)
        if not task.done():
            return Failure(
                FailureKind.TIMEOUT,
                "The provider was still starting at the deadline.",
                "Await Decider.start() before the first request.",
            )
        error = _error_of(task)
        if isinstance(error, TidegateError):
            # Raised before any input was seen, so its message cannot quote one.
            return Failure(FailureKind.UNAVAILABLE, str(error))
        return _as_provider_error(error).failure if error else None

    async def ask(self, request: Request, deadline: float, tally: Tally) -> None:
        """Put an answer or a failure in the tally for every question of the request."""
        size, questions = self.provider.capabilities.questions_per_call, request.questions
        if len(questions) <= size:
            await self._with_retries(request, deadline, tally)
            return
        pairs = list(questions.items())
        async with asyncio.TaskGroup() as group:
            for first in range(0, len(pairs), size):
                part = replace(request, questions=dict(pairs[first : first + size]))
                group.create_task(self._with_retries(part, deadline, tally))

    def source(self, request: Request) -> Source:
        return Source(self.provider.name, request.model or self.provider.model)

    def stop(self) -> None:
        """Cancel the calls in flight and make no more."""
        self._closed = True
        for task in self._tasks:
            task.cancel()

    async def aclose(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CLOSE_SECONDS)
        await self.provider.aclose()

    async def _with_retries(self, request: Request, deadline: float, tally: Tally) -> None:
        retries = min(self.provider.retries, tally.most_retries)
        for attempt in itertools.count(1):
            tally.attempts = max(tally.attempts, attempt)
            try:
                await self._call(request, deadline, tally)
                return
            except ProviderError as error:
                failure = replace(error.failure, source=self.source(request))
                failures = dict.fromkeys(request.questions, failure)
                tally.results.update(failures)
                self._reporter.failed(request, failures, error.content)
                backoff = backoff_seconds(attempt, FIRST_BACKOFF_SECONDS, math.inf, random.random())
                pause = max(backoff, error.retry_after or 0)
                if attempt > retries or tally.now() + pause >= deadline or not error.transient:
                    if is_rate_limit(error):
                        tally.rate_limited.update(request.questions)
                    tally.retry_after = max(tally.retry_after or 0, error.retry_after or 0)
                    return
            await asyncio.sleep(pause)

    async def _call(self, request: Request, deadline: float, tally: Tally) -> None:
        await self._take_slot(deadline, tally)
        provider, source, began = self.provider, self.source(request), _now()
        reply, failure = Reply(()), None
        with self._reporter.call_span(provider, request) as span:
            try:
                seconds = deadline - tally.now()
                reply = await self._reply(request, seconds)
                self.slots.answered(_now() - began, seconds)
                source = Source(provider.name, reply.model or source.model)
                results, unknown = check_reply(request.questions, reply, source)
            except Exception as error:
                failed = _as_provider_error(error)
                failure = failed.failure.kind
                if tally.ticket:
                    note_overload(self.slots, failed, began, is_hurried=tally.is_hurried)
                raise failed from None
            finally:
                call = Call(
                    provider=provider.name,
                    api=provider.api,
                    model=source.model,
                    chat=provider.capabilities.chat,
                    hosted=provider.capabilities.hosted,
                    questions=tuple(request.questions),
                    usage=reply.usage,
                    seconds=_now() - began,
                    failure=failure,
                )
                tally.calls.append(call)
                self._reporter.called(span, call)
        tally.results.update(results)
        tally.unknown_answers += unknown
        self._reporter.failed(request, results, reply.content)

    async def _take_slot(self, deadline: float, tally: Tally) -> None:
        if tally.now() >= deadline:
            raise ProviderError(
                FailureKind.TIMEOUT,
                "No time was left to call this provider.",
                "Raise timeout_seconds, or lower that of the providers before it.",
            )
        try:
            async with asyncio.timeout_at(None if tally.ticket else deadline):
                await self.slots.acquire(tally.ticket or Ticket(Owner()))
        except TimeoutError:
            raise ProviderError(
                FailureKind.CAPACITY,
                f"All {self.slots.most} slots for calls stayed busy until the deadline.",
                "Raise concurrency, or run more workers.",
            ) from None
        if self._closed:
            self.slots.release()
            raise ProviderError(_CLOSED.kind, _CLOSED.cause, _CLOSED.remedy)

    async def _reply(self, request: Request, seconds: float) -> Reply:
        """Spend the slot just taken on one call."""
        task = self._keep(asyncio.create_task(self._answer(request)))
        task.add_done_callback(lambda _: self.slots.release())
        try:
            done, _ = await asyncio.wait([task], timeout=seconds)
        finally:
            task.cancel()
        if not done:
            raise ProviderError(
                FailureKind.TIMEOUT,
                "The provider did not answer in time.",
                "Raise timeout_seconds, or use a faster model.",
            )
        if task.cancelled():
            raise ProviderError(FailureKind.UNAVAILABLE, "The call was cancelled.", "Ask again.")
        return task.result()

    async def _answer(self, request: Request) -> Reply:
        reply: object = await self.provider.answer(request)
        if not isinstance(reply, Reply):
            raise ProviderError(
                FailureKind.UNPARSEABLE,
                f"The provider returned a {type(reply).__name__}.",
                "Its `answer` must return a Reply.",
            )
        return reply

    def _keep(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        # Left unread, an abandoned call's exception is logged by asyncio, message and all.
        task.add_done_callback(_error_of)
        return task


def is_rate_limit(error: ProviderError) -> bool:
    return error.transient and error.failure.kind == FailureKind.CAPACITY


def note_overload(slots: Slots, error: ProviderError, began: float, *, is_hurried: bool) -> None:
    """Shrink the slots, if fewer calls at once might have prevented this error.

    A call that its requester's deadline cut short says nothing about the model. Otherwise one
    impatient requester could slow every tenant.
    """
    if is_rate_limit(error):
        slots.rate_limited(began)
    elif error.failure.kind == FailureKind.TIMEOUT and not is_hurried:
        slots.timed_out(began)


def _now() -> float:
    return asyncio.get_running_loop().time()


def _error_of(task: asyncio.Task[Any]) -> BaseException | None:
    return asyncio.CancelledError() if task.cancelled() else task.exception()


def _as_provider_error(error: BaseException) -> ProviderError:
    """Name an unexpected exception by type and place, because its message may quote the input."""
    if isinstance(error, ProviderError):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return ProviderError(
        FailureKind.UNAVAILABLE,
        f"The provider raised {type(error).__name__}{place}.",
        "Switch on capture to log its message.",
        content=str(error),
    )
