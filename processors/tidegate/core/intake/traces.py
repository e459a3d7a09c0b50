"""A request's W3C `traceparent`."""

import re
from collections.abc import Callable

from tidegate.core.stage import Received
from tidegate.events import keys

BeginTrace = Callable[[Received], str]

_TRACEPARENT = re.compile(rb"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def carried_trace(received: Received) -> str | None:
    """The producer's `traceparent`, if it is valid."""
    header = received.headers.get("traceparent")
    return header.decode() if header and _TRACEPARENT.fullmatch(header) else None


def default_trace(received: Received) -> str:
    """The producer's trace, or one that is the same each time the record is read."""
    if carried := carried_trace(received):
        return carried
    source = received.source
    digits = keys.digest("trace", source.topic, source.partition, source.offset, source.at)
    return f"00-{digits[:32]}-{digits[32:48]}-01"
