"""The OpenTelemetry SDK of one stage's process."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.metrics import Meter
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBased

from tidegate.errors import InputError
from tidegate.telemetry import names
from tidegate.telemetry.scrubbing import ScrubbingExporter
from tidegate.telemetry.traces import Traces

log = logging.getLogger("tidegate.telemetry")

# One commit can end more spans than the SDK's default queue of 2,048 holds.
_QUEUED_SPANS = 16_384
_FLUSH_SECONDS = 5.0


class Export:
    def __init__(self, stage: str) -> None:
        self._resource = _resource(stage)
        self._shutdowns: list[Callable[[], object]] = []

    def traces(self) -> Traces:
        """This also sets the global provider, which model calls and tool calls use."""
        queue = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS
        try:
            processor = BatchSpanProcessor(ScrubbingExporter(OTLPSpanExporter()), queue)
            provider = TracerProvider(resource=self._resource, shutdown_on_exit=False)
        except (ValueError, OSError) as error:
            raise InputError(f"The OTEL_* settings for traces cannot be used: {error}") from None
        # The configured sampler decides once, at intake. Every later span follows its parent.
        sampler = provider.sampler
        provider.sampler = ParentBased(sampler)
        provider.add_span_processor(processor)
        trace.set_tracer_provider(provider)
        self._shutdowns.append(provider.shutdown)
        return Traces(sampler, processor, self._resource)

    def meter(self, scraped: MetricReader | None, *, over_otlp: bool) -> Meter:
        readers = [scraped] if scraped else []
        try:
            if over_otlp:
                readers.append(PeriodicExportingMetricReader(OTLPMetricExporter()))
        except (ValueError, OSError) as error:
            raise InputError(f"The OTEL_* settings for metrics cannot be used: {error}") from None
        provider = MeterProvider(
            readers, self._resource, AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        self._shutdowns.append(provider.shutdown)
        return provider.get_meter("tidegate")

    def close(self) -> None:
        """Send what is left. The SDK would wait far longer for a collector that is away."""
        threads = [threading.Thread(target=end, daemon=True) for end in self._shutdowns]
        for thread in threads:
            thread.start()
        give_up = time.monotonic() + _FLUSH_SECONDS
        for thread in threads:
            thread.join(max(0, give_up - time.monotonic()))
        if any(thread.is_alive() for thread in threads):
            log.warning("The last telemetry was not exported within %g s.", _FLUSH_SECONDS)


def _resource(stage: str) -> Resource:
    """What the environment says wins, but for the stage."""
    ours = {
        "service.namespace": "tidegate",
        "service.version": version("tidegate"),
        "service.instance.id": str(uuid.uuid4()),
    }
    resource = Resource(ours).merge(Resource.create({names.STAGE: stage}))
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        return resource.merge(Resource({"service.name": f"tidegate-{stage}"}))
    return resource
