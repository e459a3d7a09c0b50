"""The health port. Export over OTLP takes the standard `OTEL_*` variables instead."""

from datetime import timedelta

from pydantic import Field

from tidegate.core.desk.base import Duration, Section


class TelemetrySettings(Section):
    """With no `health_port`, nothing listens. A stage silent for `stuck_after` is stuck.

    `metrics` says whether the port serves `/metrics` too.
    """

    health_port: int | None = Field(None, ge=1, le=65535)
    health_host: str = Field("127.0.0.1", min_length=1)
    metrics: bool = True
    stuck_after: Duration = Field(timedelta(seconds=60), ge=timedelta(seconds=2))
