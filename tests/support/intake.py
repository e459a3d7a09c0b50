"""One record through intake."""

import json
from datetime import UTC, datetime

from tidegate.core.desk import Desk
from tidegate.core.intake import Intake
from tidegate.core.stage import Received
from tidegate.events.codec import Codec
from tidegate.events.requests import Source

AGENT = {"id": "agent-4", "roles": ["support"]}
BROKER_LIMIT = 1_000_000
SINGLE_OBJECT_PREFIX = 10


def envelope(**fields):
    return {"request_id": "r-1", "principal": AGENT, "text": "Where is order 1842?"} | fields


def operation(**arguments):
    return envelope(operation={"tool": "refund_order", "arguments": arguments})


def command(type, **fields):
    return {"command_id": "c-1", "type": type, "principal": AGENT} | fields


def take(value, intake=None, *, topic=None, headers=None, key=None, offset=7, at=None, **limits):
    """The one record that intake sends, which must fit the broker in either encoding."""
    if isinstance(value, dict):
        topic = topic or ("commands" if "command_id" in value else "requests")
        value = json.dumps(value, ensure_ascii=False).encode()
    at = at or datetime.now(UTC)
    source = Source(topic=topic or "requests", partition=2, offset=offset, at=at)
    intake = intake or Intake(Desk(limits=limits), Codec())
    step = intake.step(None, Received(source, key, value, headers or {}), at)
    (record,) = step.records
    assert not step.changes
    for encoding in ("avro", "json"):
        assert len(Codec(encoding).encode(record.event, record.topic)[0]) < BROKER_LIMIT
    return record


def avro_long(number):
    number = (number << 1) ^ (number >> 63)
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])
