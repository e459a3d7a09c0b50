"""What both workers do around a question: the deadline, the span, and never raising."""

import logging
import traceback
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tidegate._support.slots import Slots, Ticket
from tidegate._support.startable import Startable
from tidegate._support.turns import Owner
from tidegate.decisions import Decider, Provider, build_decider
from tidegate.events import Reason, keys
from tidegate.events.models import Answer, Question
from tidegate.models.asking import Asker
from tidegate.models.prices import Prices
from tidegate.models.question_context import FailedError, HeldError, Input, QuestionContext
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


def owner_of(question: Question) -> Owner:
    return Owner(question.tenant_key, keys.router_key(question.request_key))


def fault(error: BaseException) -> str:
    """An unexpected exception by type and place, because its message may quote a customer."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}"


class Worker(Startable, Generic[Q, A]):
    """Answers any number of questions at once, on one event loop."""

    stage: str
    question_type: type[Q]
    capacity: int
    """How many questions it can work on at once. Any more would only queue for its models."""
    _answer_type: type[A]

    def __init__(self, settings: Settings, outage: Outage, clock: Clock | None) -> None:
        self._prices = prices_of(settings)
        self._outage = outage
        self._timeout = getattr(settings.timing, f"{self.stage}_timeout").total_seconds()
        self._clock = clock or (lambda: datetime.now(UTC))
        self._slots: list[Slots] = []
        self._owned: list[Resource] = []

    @property
    def calls_ended(self) -> int:
        """It rises within every timeout, for as long as a healthy worker has questions."""
        return sum(slots.released for slots in self._slots)

    async def start(self) -> None:
        """Load models now, so that no question pays for it and a missing one stops the start."""
        for resource in self._owned:
            await resource.start()

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            for resource in self._owned:
                stack.push_async_callback(resource.aclose)

    async def answer(
        self, question: Q, ticket: Ticket | None = None, clock: Clock | None = None
    ) -> A:
        """Whatever goes wrong comes back as `failure`, with what was spent up to then.

        A caller that passes the `ticket` can see when the question is only queueing. `clock`
        replaces the worker's own.
        """
        clock = clock or self._clock
        with tracer.start_as_current_span(
            self.stage,
            _TRACE_CONTEXT.extract({"traceparent": question.trace}, Context()),
            SpanKind.CONSUMER,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            # Not `-`, which raises for a time with no zone.
            seconds = question.answer_by.timestamp() - clock().timestamp()
            # The answer needs time to reach the router, or its timer would hide the cause.
            seconds -= min(2.0, seconds / 10)
            context = QuestionContext(
                ticket or Ticket(owner_of(question)),
                timeout=self._timeout,
                seconds_to_answer=seconds,
                budget=question.budget_usd,
                prices=self._prices,
                outage=self._outage,
            )
            fields = await self._outcome(question, context)
            answer = self._answer_type(
                request_key=question.request_key,
                question_hash=question.question_hash,
                model=context.model,
                usage=context.usage,
                known_cost_usd=context.known_cost,
                at=clock(),
                trace=question.trace,
                **fields,
            )
            if span.is_recording():
                _describe(span, answer)
            return answer

    @abstractmethod
    async def _work(self, question: Q, context: QuestionContext) -> dict[str, Any]:
        """The answer's own fields. It may raise `FailedError` or `HeldError` instead."""

    def _asker(self, settings: Settings, given: Decider | Provider | None) -> Asker:
        section = settings.decision
        if isinstance(given, Decider):
            decider = given
        elif given is None:
            decider = build_decider(section, settings.base_dir)
        else:
            decider = Decider(
                given,
                concurrency=section.concurrency,
                redact=section.redact,
                capture=section.capture,
            )
        if decider is not given:
            self._owned.append(decider)
        self._slots += decider.slots
        return Asker(decider, section.timeout_seconds)

    async def _outcome(self, question: Q, context: QuestionContext) -> dict[str, Any]:
        if context.seconds_to_answer <= 0:
            message = "The question reached the model stage after its deadline."
            return {"failure": Reason(code="question_expired", message=message)}
        try:
            async with context.time_limit():
                return await self._work(question, context)
        except FailedError as error:
            return {"failure": error.reason}
        except HeldError as error:
            return {"held": error.reason}
        except Exception as error:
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
