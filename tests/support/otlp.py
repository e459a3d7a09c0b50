"""An OTLP/HTTP receiver on loopback, which keeps all that it is sent."""

import threading
from typing import NamedTuple

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.services import JsonService


class Span(NamedTuple):
    name: str
    service: str
    scope: str
    trace_id: str
    id: str
    parent: str
    attributes: dict
    raw: object

    @property
    def links(self):
        return [link.trace_id.hex() for link in self.raw.links]


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Receiver(JsonService):
    def __init__(self):
        super().__init__()
        self.bodies, self.spans, self.authorizations = [], [], set()
        self._points, self._lock = {}, threading.Lock()

    def answer(self, path, body, headers):
        self.bodies.append(body)
        self.authorizations.add(headers.get("Authorization"))
        with self._lock:
            {"/v1/traces": self._take_spans, "/v1/metrics": self._take_metrics}[path](body)
        return 200, b""

    def trace(self, trace_id):
        return [span for span in self.spans if span.trace_id == trace_id]

    def total(self, name, **labels):
        """The sum of each process's latest points, counting a histogram's samples. Or None."""
        found = [
            value
            for (_, metric), points in self._points.copy().items()
            if metric == name
            for attributes, value in points
            if labels.items() <= attributes.items()
        ]
        return sum(found) if found else None

    def _take_spans(self, body):
        for process in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = plain(process.resource.attributes)["service.name"]
            for scope in process.scope_spans:
                for span in scope.spans:
                    ids = (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex())
                    named = (span.name, service, scope.scope.name)
                    self.spans.append(Span(*named, *ids, plain(span.attributes), span))

    def _take_metrics(self, body):
        for process in ExportMetricsServiceRequest.FromString(body).resource_metrics:
            instance = plain(process.resource.attributes)["service.instance.id"]
            points = {key: old for key, old in self._points.items() if key[0] != instance}
            for metric in (each for scope in process.scope_metrics for each in scope.metrics):
                kind = metric.WhichOneof("data")
                points[instance, metric.name] = [
                    (plain(point.attributes), _value(kind, point))
                    for point in getattr(metric, kind).data_points
                ]
            self._points = points


def _value(kind, point):
    return point.count if kind == "histogram" else getattr(point, point.WhichOneof("value"))
