"""Reading topics with librdkafka."""

from operator import methodcaller
from typing import Any

from confluent_kafka import Message

from tidegate.events.codec import UnreadableError

# However long the backlog, a consumer holds a few megabytes of it.
BOUNDED_READS: dict[str, Any] = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "check.crcs": True,
    "queued.max.messages.kbytes": 16_384,
    "queued.min.messages": 4_000,
    "max.partition.fetch.bytes": 131_072,
    "fetch.max.bytes": 2_097_152,
    "fetch.queue.backoff.ms": 5,
    "fetch.error.backoff.ms": 100,
}

# For a header's name that is not UTF-8, confluent-kafka sets an exception and still returns a list
# that holds a NULL. Once the interpreter has specialised a plain call it no longer checks for that,
# and the process crashes on the list. A call made from C is always checked.
_headers_of = methodcaller("headers")


def read_headers(message: Message) -> dict[str, Any]:
    """Use this and never `message.headers()`, which can crash the process."""
    try:
        return dict(_headers_of(message) or ())
    except (UnicodeDecodeError, SystemError):  # The client wraps the one in the other.
        raise UnreadableError("invalid_header", "The name of a header is not UTF-8.") from None
