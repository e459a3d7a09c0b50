"""Spans, events and log lines for decisions. Only a log line under capture holds content."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from tidegate.decisions.answers import Answer, Call, Failure, Response
from tidegate.decisions.provider import Provider
from tidegate.decisions.redaction import Redactor
from tidegate.decisions.request import Request
from tidegate.settings.failures import FailureKind
from tidegate.telemetry import names

log = logging.getLogger("tidegate.decisions")

CAPTURED_CHARACTERS = 4_000
# A model that knows when it does not know is working as it should.
_JUDGEMENTS = (FailureKind.NO_OPTION_FITS, FailureKind.INCONCLUSIVE)


class Reporter:
    def __init__(
        self, tracer_provider: TracerProvider | None, redactor: Redactor, *, capture: bool
    ) -> None:
        self._tracer = trace.get_tracer("tidegate.decisions", tracer_provider=tracer_provider)
        self._redactor = redactor
        self._capture = capture

    def decision_span(self, request: Request) -> AbstractContextManager[Span]:
        attributes = {names.DECISION_QUESTIONS: len(request.questions)}
        return self._span(names.DECISION_SPAN, SpanKind.INTERNAL, attributes)

    def call_span(self, provider: Provider, request: Request) -> AbstractContextManager[Span]:
        operation = names.OPERATION_CHAT if provider.capabilities.chat else names.OPERATION_DECISION
        model = request.model or provider.model
        attributes = {
            names.GEN_AI_OPERATION: operation,
            names.GEN_AI_PROVIDER: provider.name,
            names.GEN_AI_REQUEST_MODEL: model,
            names.DECISION_API: provider.api,
            names.DECISION_QUESTIONS: len(request.questions),
        }
        return self._span(f"{operation} {model or provider.name}", SpanKind.CLIENT, attributes)

    def called(self, span: Span, call: Call) -> None:
        if not span.is_recording():
            return
        attributes = {
            names.GEN_AI_RESPONSE_MODEL: None if call.failure else call.model,
            names.GEN_AI_INPUT_TOKENS: call.usage.input_tokens,
            names.GEN_AI_OUTPUT_TOKENS: call.usage.output_tokens,
            names.GEN_AI_CACHE_READ_TOKENS: call.usage.cache_read_tokens,
            names.GEN_AI_CACHE_WRITE_TOKENS: call.usage.cache_write_tokens,
        }
        span.set_attributes(_known(attributes))
        if call.failure:
            _fail(span, call.failure)

    def decided(self, span: Span, request: Request, response: Response) -> None:
        if not span.is_recording():
            return
        for name, answer in response.answers.items():
            asked = {names.ANSWER_QUESTION: name, names.ANSWER_KIND: request.questions[name].kind}
            span.add_event(names.ANSWER_EVENT, _known(asked | _describe(answer)))
        failures = response.failures.values()
        span.set_attribute(names.DECISION_FAILURES, len(failures))
        span.set_attribute(names.DECISION_UNKNOWN_ANSWERS, response.unknown_answers)
        if fault := next((each for each in failures if each.kind not in _JUDGEMENTS), None):
            _fail(span, fault.kind)

    def failed(
        self, request: Request, results: Mapping[str, Answer | Failure], content: str | None = None
    ) -> None:
        """Log one line for each distinct failure among the results."""
        questions = defaultdict(list)
        for name, result in results.items():
            if isinstance(result, Failure):
                questions[result].append(name)
        for failure, failed in questions.items():
            level = logging.INFO if failure.kind in _JUDGEMENTS else logging.WARNING
            if log.isEnabledFor(level):
                provider = failure.source.provider if failure.source else "any provider"
                captured = self._captured(request, content)
                log.log(level, "No answer to %s from %s: %s%s", failed, provider, failure, captured)

    def _captured(self, request: Request, content: str | None) -> str:
        if not self._capture:
            return ""
        # `!r` keeps line breaks and terminal escapes out of the log.
        return "".join(
            f" {label}={self._redactor.text(text)[:CAPTURED_CHARACTERS]!r}"
            for label, text in (("input", request.text), ("reply", content))
            if text is not None
        )

    def _span(
        self, name: str, kind: SpanKind, attributes: Mapping[str, Any]
    ) -> AbstractContextManager[Span]:
        # An exception's message can quote the input.
        return self._tracer.start_as_current_span(
            name,
            kind=kind,
            attributes=_known(attributes),
            record_exception=False,
            set_status_on_exception=False,
        )


def _describe(answer: Answer | Failure) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if answer.source:
        described[names.GEN_AI_PROVIDER] = answer.source.provider
        described[names.GEN_AI_RESPONSE_MODEL] = answer.source.model
    if isinstance(answer, Failure):
        return described | {names.ERROR_TYPE: answer.kind.value}
    value = answer.value
    return described | {
        # Always a string, since trace stores give each attribute one type.
        names.ANSWER_VALUE: ("yes" if value else "no") if isinstance(value, bool) else str(value),
        names.ANSWER_PROBABILITY: answer.top_probability,
        names.ANSWER_MARGIN: answer.margin,
        names.ANSWER_MEAN: getattr(answer, "mean", None),
    }


def _fail(span: Span, kind: FailureKind) -> None:
    span.set_attribute(names.ERROR_TYPE, kind.value)
    span.set_status(StatusCode.ERROR)


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
