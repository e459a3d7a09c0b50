"""Health endpoints and prices."""

from tidegate.desk.base import Section


class TelemetrySettings(Section):
    pass
