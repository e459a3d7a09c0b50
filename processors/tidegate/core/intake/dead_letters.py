"""A record that could not be read, as a dead letter that fits the broker and holds no token."""

import re
from datetime import datetime

from tidegate.core.stage import Received
from tidegate.events.base import Reason
from tidegate.events.requests import DeadLetter

# In base64, with the rest, these stay well under Kafka's default limit of 1 MB.
VALUE_BYTES = 524_288
KEY_BYTES = 4_096
HEADER_BYTES = 16_384
HEADER_COUNT = 64

_CREDENTIAL_HEADER = re.compile(r"authorization|cookie|token|secret|password|api.?key", re.I)
# Every JWT starts with the base64 of '{"'. The match never fails, so the scan is linear.
_MAYBE_JWT = re.compile(rb"eyJ[\w.-]*")


def _without_tokens(data: bytes) -> bytes:
    return _MAYBE_JWT.sub(lambda m: b"[token]" if m[0].count(b".") >= 2 else m[0], data)


def _kept_headers(received: Received) -> dict[str, bytes]:
    kept: dict[str, bytes] = {}
    room = HEADER_BYTES
    for name, value in received.headers.items():
        if value is None or len(name) + len(value) > room or _CREDENTIAL_HEADER.search(name):
            continue
        room -= len(name) + len(value)
        kept[_without_tokens(name.encode(errors="replace")).decode()] = _without_tokens(value)
        if len(kept) == HEADER_COUNT:
            break
    return kept


def dead_letter(received: Received, reason: Reason, now: datetime) -> DeadLetter:
    """`truncated` says that the value is not the original: it was cut, or held a token."""
    key, value = received.key, received.value
    kept = value and _without_tokens(value[:VALUE_BYTES])[:VALUE_BYTES]
    return DeadLetter(
        origin=received.source,
        reason=reason,
        key=key and _without_tokens(key[:KEY_BYTES]),
        value=kept,
        headers=_kept_headers(received),
        size=len(value or b""),
        truncated=kept != value,
        at=now,
    )
