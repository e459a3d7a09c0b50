"""The front door: ask questions, and get exactly one answer or failure for each."""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from opentelemetry.trace import TracerProvider

from tidegate._support.startable import Startable
from tidegate.decisions.answers import Failure, Response
from tidegate.decisions.forms import Filled, Form, fill_in, questions_of
from tidegate.decisions.lane import Lane, Tally
from tidegate.decisions.preflight import obstacle
from tidegate.decisions.provider import Provider
from tidegate.decisions.redaction import Redactor
from tidegate.decisions.reporting import Reporter, log
from tidegate.decisions.request import Image, Input, Request
from tidegate.errors import InputError, TidegateError
from tidegate.settings.decider import DEFAULT_CONCURRENCY, DEFAULT_FALLBACK_ON, DEFAULT_TIMEOUT
from tidegate.settings.failures import FailureKind
from tidegate.settings.questions import Question
from tidegate.settings.redaction import DEFAULT_REDACTIONS, Redact


class Listener:
    """Override either method. They run on the event loop, and see the input unredacted."""

    def on_request(self, request: Request) -> None:
        """Called before any provider is."""

    def on_response(self, request: Request, response: Response) -> None:
        """Called once a request, whether it ended in answers or failures."""


class Decider(Startable):
    """Asks its providers in order, each for the questions that are still open.

    One decider serves any number of concurrent requests on one event loop, and owns its providers.
    """

    def __init__(
        self,
        providers: Provider | Sequence[Provider],
        *,
        timeout: float = DEFAULT_TIMEOUT,
        concurrency: int = DEFAULT_CONCURRENCY,
        fallback_on: Iterable[FailureKind] = DEFAULT_FALLBACK_ON,
        redact: Iterable[Redact] = DEFAULT_REDACTIONS,
        capture: bool = False,
        listeners: Iterable[Listener] = (),
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        self.providers = (providers,) if isinstance(providers, Provider) else tuple(providers)
        if not self.providers:
            raise InputError("A Decider needs at least one provider.")
        if concurrency < 1:
            raise InputError(f"concurrency must be at least 1, not {concurrency}.")
        self._timeout = _checked_timeout(timeout)
        self._fallback_on = frozenset(fallback_on) | {FailureKind.UNSUPPORTED}
        self._redactor = Redactor(redact)
        self._reporter = Reporter(tracer_provider, self._redactor, capture=capture)
        self._listeners = tuple(listeners)
        self._lanes = [Lane(each, concurrency, self._reporter) for each in self.providers]
        self.slots = [lane.slots for lane in self._lanes]
        self._closed = False

    async def start(self) -> None:
        """Load models and SDKs now, so that no request's deadline pays for it."""
        for lane in self._lanes:
            await asyncio.shield(lane.starting())

    async def aclose(self) -> None:
        if self._closed:
            return
        self._closed = True
        async with AsyncExitStack() as stack:
            for lane in self._lanes:
                # All stop before any is awaited, so a cancelled call cannot fall back to another.
                lane.stop()
                stack.push_async_callback(lane.aclose)

    def preflight(
        self, questions: Mapping[str, Question], input: Input = "", *, images: Iterable[Image] = ()
    ) -> None:
        """Raise `InputError`, with the remedy, unless some provider can take each question."""
        request = Request(input, questions, tuple(images))
        problems = []
        for name in questions:
            found = [obstacle(provider, request, name) for provider in self.providers]
            if all(found):
                reasons = " ".join(f"{each.cause} {each.remedy}" for each in found if each)
                problems.append(f"No provider can take question {name!r}. {reasons}")
        if problems:
            raise InputError("\n".join(problems))

    async def decide(
        self,
        input: Input,
        questions: Mapping[str, Question],
        *,
        images: Iterable[Image] = (),
        model: str | None = None,
        timeout: float | None = None,
    ) -> Response:
        """Answer the questions within `timeout` seconds. `model` applies to the first provider.

        A malformed request raises `InputError`. Whatever a provider does comes back as a value.
        """
        seconds = self._timeout if timeout is None else _checked_timeout(timeout)
        return await self._decide(Request(input, questions, tuple(images), model), seconds, Tally())

    async def decide_in_turn(
        self, input: Input, questions: Mapping[str, Question], timeout: float, tally: Tally
    ) -> Response:
        """`decide` for the model stages. The tally holds the calls even if this is cancelled."""
        return await self._decide(Request(input, questions), timeout, tally)

    async def _decide(self, request: Request, seconds: float, tally: Tally) -> Response:
        if self._closed:
            raise TidegateError("This Decider is closed. Make a new one.")
        loop = asyncio.get_running_loop()
        began, deadline = loop.time(), tally.now() + seconds
        with self._reporter.decision_span(request) as span:
            self._notify(lambda listener: listener.on_request(request))
            await self._gather(request, deadline, tally)
            response = Response(
                answers={name: tally.results[name] for name in request.questions},
                calls=tuple(tally.calls),
                unknown_answers=tally.unknown_answers,
                seconds=loop.time() - began,
            )
            self._reporter.decided(span, request, response)
            self._notify(lambda listener: listener.on_response(request, response))
        return response

    async def fill(
        self,
        input: Input,
        form: type[Form],
        *,
        images: Iterable[Image] = (),
        model: str | None = None,
        timeout: float | None = None,
    ) -> Filled[Form]:
        """Ask the questions that a pydantic model's fields stand for, and fill it in."""
        questions = questions_of(form)
        response = await self.decide(input, questions, images=images, model=model, timeout=timeout)
        return fill_in(form, response)

    async def _gather(self, request: Request, deadline: float, tally: Tally) -> None:
        # Kept apart, so that "cannot take it" never hides how an earlier provider really failed.
        obstacles: dict[str, Failure] = {}
        for position, lane in enumerate(self._lanes):
            still_open = [name for name in request.questions if self._is_open(name, tally)]
            if not still_open:
                break
            view = request if position == 0 else replace(request, model=None)
            until = self._share(position, view, still_open, tally.now(), deadline)
            not_ready = await lane.not_ready(until - tally.now())
            takes = []
            for name in still_open:
                if found := not_ready or obstacle(lane.provider, view, name):
                    found = replace(found, source=lane.source(view))
                    (tally.results if not_ready else obstacles)[name] = found
                else:
                    takes.append(name)
            if not_ready:
                self._reporter.failed(view, {name: tally.results[name] for name in still_open})
            elif takes:
                await self._ask(lane, view, takes, until, tally)
        untaken = {name: found for name, found in obstacles.items() if name not in tally.results}
        self._reporter.failed(request, untaken)
        tally.results.update(untaken)

    async def _ask(
        self, lane: Lane, request: Request, names: list[str], until: float, tally: Tally
    ) -> None:
        if len(names) < len(request.questions):
            request = replace(request, questions={name: request.questions[name] for name in names})
        if lane.provider.capabilities.hosted:
            try:
                request = self._redactor.request(request)
            except InputError as error:
                # A placeholder can be longer than the text that it replaces.
                cause = f"After redaction: {error}"
                failure = Failure(FailureKind.OVERLONG, cause, source=lane.source(request))
                failures = dict.fromkeys(names, failure)
                tally.results.update(failures)
                self._reporter.failed(request, failures)
                return
        await lane.ask(request, until, tally)

    def _is_open(self, name: str, tally: Tally) -> bool:
        result = tally.results.get(name)
        return result is None or (isinstance(result, Failure) and result.kind in self._fallback_on)

    def _share(
        self, position: int, request: Request, names: list[str], now: float, deadline: float
    ) -> float:
        """When this provider's turn ends. One that hangs must leave time for its fallback."""
        if (own := self.providers[position].timeout) is not None:
            return min(deadline, now + own)
        has_fallback = FailureKind.TIMEOUT in self._fallback_on and any(
            obstacle(later, request, name) is None
            for later in self.providers[position + 1 :]
            for name in names
        )
        return (now + deadline) / 2 if has_fallback else deadline

    def _notify(self, tell: Callable[[Listener], None]) -> None:
        for listener in self._listeners:
            try:
                tell(listener)
            except Exception as error:
                # By type alone, since a listener has the input and its message may quote it.
                log.error(
                    "Listener %s raised %s and was skipped. Handle errors inside the listener.",
                    type(listener).__name__,
                    type(error).__name__,
                )


def _checked_timeout(seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise InputError(f"timeout must be a number of seconds above 0, not {seconds}.")
    return seconds
