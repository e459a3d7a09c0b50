"""What telemetry reads from the settings, which it does not import."""

from collections.abc import Collection
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from tidegate.core.desk import Timing


class HealthOptions(Protocol):
    @property
    def health_port(self) -> int | None: ...

    @property
    def health_host(self) -> str: ...

    @property
    def metrics(self) -> bool: ...

    @property
    def stuck_after(self) -> timedelta: ...


class Options(Protocol):
    @property
    def telemetry(self) -> HealthOptions: ...

    @property
    def state_dir(self) -> Path: ...

    @property
    def topic_prefix(self) -> str: ...

    @property
    def timing(self) -> Timing: ...

    @property
    def tools(self) -> Collection[str]: ...
