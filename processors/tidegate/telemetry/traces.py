"""Where a request's trace begins, and how a span gets into it after the fact.

The `traceparent` that travels with a request names intake's span, and holds the sampler's decision.
Intake is pure, so that id is made from the record's position, and the span itself is written only
after the commit. A tracer cannot start a span with a given id, hence the finished `ReadableSpan`s.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    Link,
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from tidegate.core.intake.traces import carried_trace
from tidegate.core.stage import Received
from tidegate.telemetry import names

Attributes = Mapping[str, Any]
Times = tuple[int, int]

_SCOPE = InstrumentationScope("tidegate")
_NO_PARENT = Context()
_SAMPLED = frozenset("13579bdf")


def is_sampled(traceparent: str | None) -> bool:
    return traceparent is not None and traceparent[-1:] in _SAMPLED


def _context(traceparent: str, *, is_remote: bool = True) -> SpanContext:
    _, trace_id, span_id, flags = traceparent.split("-")
    return SpanContext(int(trace_id, 16), int(span_id, 16), is_remote, TraceFlags(int(flags, 16)))


class Traces:
    def __init__(self, sampler: Sampler, processor: SpanProcessor, resource: Resource) -> None:
        self._sampler = sampler
        self._processor = processor
        self._resource = resource
        self._ids = RandomIdGenerator()

    def begin(self, received: Received) -> str:
        """The `traceparent` of intake's span for this record, the same each time it is read."""
        source = received.source
        place = f"{source.topic} {source.partition} {source.offset} {source.at.timestamp()}"
        digits = hashlib.sha256(place.encode()).hexdigest()
        trace_id, flags, parent = digits[:32], 0, _NO_PARENT
        if carried := carried_trace(received):
            producer = _context(carried)
            trace_id, flags = carried[3:35], producer.trace_flags & TraceFlags.RANDOM_TRACE_ID
            parent = set_span_in_context(NonRecordingSpan(producer), _NO_PARENT)
        result = self._sampler.should_sample(parent, int(trace_id, 16), "process")
        if result.decision is Decision.RECORD_AND_SAMPLE:
            flags |= TraceFlags.SAMPLED
        return f"00-{trace_id}-{digits[32:48]}-{flags:02x}"

    def first_span(
        self, own: str, producer: str | None, name: str, times: Times, attributes: Attributes
    ) -> None:
        """Write the span that `begin` named: a root, or a child of the producer's."""
        parent = _context(producer) if producer else None
        context = _context(own, is_remote=False)
        self._write(name, context, parent, SpanKind.CONSUMER, times, attributes, ())

    def span(
        self, parent: str, name: str, times: Times, attributes: Attributes, link: str | None = None
    ) -> None:
        if is_sampled(parent):
            above, span_id = _context(parent), self._ids.generate_span_id()
            context = SpanContext(above.trace_id, span_id, False, above.trace_flags)
            links = [Link(_context(link))] if link else []
            self._write(name, context, above, SpanKind.INTERNAL, times, attributes, links)

    def _write(
        self,
        name: str,
        context: SpanContext,
        parent: SpanContext | None,
        kind: SpanKind,
        times: Times,
        attributes: Attributes,
        links: Sequence[Link],
    ) -> None:
        known = {key: value for key, value in attributes.items() if value is not None}
        span = ReadableSpan(
            name,
            context,
            parent,
            self._resource,
            known,
            links=links,
            kind=kind,
            status=Status(StatusCode.ERROR if names.ERROR_TYPE in known else StatusCode.UNSET),
            # A start can come from another machine's clock.
            start_time=min(times),
            end_time=times[1],
            instrumentation_scope=_SCOPE,
        )
        self._processor.on_end(span)
