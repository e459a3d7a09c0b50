"""How often, and for how long, a tool's call is tried."""

from datetime import timedelta

from pydantic import Field

from tidegate.core.desk.base import Duration, Section


class Retry(Section):
    attempts: int = Field(10, ge=1, le=1000)
    backoff: Duration = timedelta(milliseconds=250)
    max_backoff: Duration = timedelta(seconds=60)
