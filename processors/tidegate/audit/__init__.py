"""Reading the audit log, checking it, and trying another policy on it. It never writes to Kafka."""

from tidegate.audit.timeline import describe, in_order, printable

__all__ = ["describe", "in_order", "printable"]
