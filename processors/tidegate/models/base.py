"""What both workers do around a question: the deadline, the span, and never raising."""

import asyncio
import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tidegate.decisions import Decider, Provider, build_decider
from tidegate.events import Reason
from tidegate.events.models import Answer, Question
from tidegate.models.errand import Asker, Errand, FailedError, HeldError, Input
from tidegate.models.prices import Prices
from tidegate.settings import Settings
from tidegate.settings.decision import Outage
from tidegate.telemetry import names

Q = TypeVar("Q", bound=Question)
A = TypeVar("A", bound=Answer)
Clock = Callable[[], datetime]

log = logging.getLogger("tidegate.workers")
tracer = trace.get_tracer("tidegate.workers")
_TRACE_CONTEXT = TraceContextTextMapPropagator()


class Resource(Protocol):
    async def start(self) -> object: ...

    async def aclose(self) -> None: ...


def prices_of(settings: Settings) -> Prices:
    """The price table that both stages use."""
    return Prices((*settings.decision.prices, *settings.draft.prices))


def input_of(question: Question) -> Input:
    """A question's text as a decision model gets it."""
    if not question.history:
        return question.text
    return {"text": question.text, "history": [turn.model_dump() for turn in question.history]}


def fault(error: BaseException) -> str:
    """An unexpected exception by type and place, because its message may quote a customer."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}"


class Worker(ABC, Generic[Q, A]):
    """Answers any number of questions at once, on one event loop."""

    stage: str
    question_type: type[Q]
    _answer_type: type[A]

    def __init__(self, settings: Settings, outage: Outage, clock: Clock | None) -> None:
        self._prices = prices_of(settings)
        self._outage = outage
        self._clock = clock or (lambda: datetime.now(UTC))
        self._owned: list[Resource] = []

    async def start(self) -> None:
        """Load models now, so that no question pays for it and a missing one stops the start."""
        for resource in self._owned:
            await resource.start()

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            for resource in self._owned:
                stack.push_async_callback(resource.aclose)

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def answer(self, question: Q) -> A:
        """Whatever goes wrong comes back as `failure`, with what was spent up to then."""
        with tracer.start_as_current_span(
            self.stage,
            _TRACE_CONTEXT.extract({"traceparent": question.trace}, Context()),
            SpanKind.CONSUMER,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            # Not `-`, which raises for a time with no zone.
            seconds = question.answer_by.timestamp() - self._clock().timestamp()
            # The answer needs time to reach the router, or its timer would hide the cause.
            seconds -= min(2.0, seconds / 10)
            errand = Errand(seconds, question.budget_usd, self._prices, self._outage)
            fields = await self._outcome(question, errand)
            answer = self._answer_type(
                request_key=question.request_key,
                question_hash=question.question_hash,
                model=errand.model,
                usage=errand.usage,
                trace=question.trace,
                **fields,
            )
            if span.is_recording():
                _describe(span, answer)
            return answer

    @abstractmethod
    async def _work(self, question: Q, errand: Errand) -> dict[str, Any]:
        """The answer's own fields. It may raise `FailedError` or `HeldError` instead."""

    def _asker(self, settings: Settings, given: Decider | Provider | None) -> Asker:
        section = settings.decision
        if isinstance(given, Decider):
            return Asker(given, section.timeout_seconds)
        if given is None:
            decider = build_decider(section, settings.base_dir)
        else:
            decider = Decider(
                given,
                concurrency=section.concurrency,
                redact=section.redact,
                capture=section.capture,
            )
        self._owned.append(decider)
        return Asker(decider, section.timeout_seconds)

    async def _outcome(self, question: Q, errand: Errand) -> dict[str, Any]:
        if errand.seconds_left <= 0:
            message = "The question reached the model stage after its deadline."
            return {"failure": Reason(code="question_expired", message=message)}
        # Each call keeps the deadline itself, and counts what it spent. This is for the rest.
        last_resort = asyncio.timeout(errand.seconds_left * 1.005 + 0.1)
        try:
            async with last_resort:
                return await self._work(question, errand)
        except FailedError as error:
            return {"failure": error.reason}
        except HeldError as error:
            return {"held": error.reason}
        except Exception as error:
            if last_resort.expired():
                message = "The model stage did not finish in time."
                return {"failure": Reason(code="model_timeout", message=message)}
            message = f"The {self.stage} stage raised {fault(error)}."
            log.error("%s The question was answered with a failure.", message)
            return {"failure": Reason(code="stage_error", message=message)}


def _describe(span: trace.Span, answer: Answer) -> None:
    span.set_attribute(names.STAGE_DECISION_CALLS, answer.usage.decision_calls)
    span.set_attribute(names.STAGE_CHAT_CALLS, answer.usage.chat_calls)
    if answer.usage.cost_usd is not None:
        span.set_attribute(names.STAGE_COST, float(answer.usage.cost_usd))
    if answer.held:
        span.set_attribute(names.STAGE_HELD, answer.held.code)
    if answer.failure:
        span.set_attribute(names.ERROR_TYPE, answer.failure.code)
        span.set_status(StatusCode.ERROR)
