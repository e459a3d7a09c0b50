"""The approvers' web console. It reads topics and publishes commands, and has no authority."""

from tidegate.console.server import serve
from tidegate.serve.callers import DEMO_PRINCIPALS

__all__ = ["DEMO_PRINCIPALS", "serve"]
