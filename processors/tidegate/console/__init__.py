"""The approvers' web console. It reads topics and publishes commands, and has no authority."""

from tidegate.console.people import DEMO_PRINCIPALS
from tidegate.console.server import serve

__all__ = ["DEMO_PRINCIPALS", "serve"]
