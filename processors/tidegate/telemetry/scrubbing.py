"""The last thing that a span passes before export.

Libraries record exceptions, and copy a server's error text into the status, and either can quote a
customer. Their attributes can hold URLs and queries, so only those known to be harmless are kept.
"""

from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import Link, Status

from tidegate.telemetry import names

_HARMLESS = frozenset(
    (
        names.ERROR_TYPE,
        names.GEN_AI_OPERATION,
        names.GEN_AI_TOOL,
        "http.request.method",
        "http.response.status_code",
        "jsonrpc.request.id",
        "mcp.method.name",
        "mcp.protocol.version",
        "rpc.response.status_code",
        "server.address",
        "server.port",
    )
)


class ScrubbingExporter(SpanExporter):
    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export([_scrubbed(span) for span in spans])

    def shutdown(self) -> None:
        self._exporter.shutdown()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self._exporter.force_flush(timeout_millis)


def _scrubbed(span: ReadableSpan) -> ReadableSpan:
    scope = span.instrumentation_scope
    is_ours = scope is not None and scope.name.partition(".")[0] == "tidegate"
    # A user's adapter runs inside one of our spans, and may record an exception on it.
    events = [event for event in span.events if is_ours and event.name == names.ANSWER_EVENT]
    if is_ours and len(events) == len(span.events) and not span.status.description:
        return span
    attributes = span.attributes or {}
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        {name: value for name, value in attributes.items() if is_ours or name in _HARMLESS},
        events,
        [Link(link.context) for link in span.links],
        span.kind,
        status=Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=scope,
    )
