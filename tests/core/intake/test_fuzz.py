"""Whatever comes in, one record goes out: it fits, and its reader can read it."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.intake import AGENT, command, envelope, operation, take
from tidegate.events import Command, DeadLetter, Envelope, keys
from tidegate.events.codec import Codec, decode_stage_event

SEEDS = [
    operation(order_id="1842", more=[1.5, {"a": None}])
    | {"history": [{"role": "user", "text": "Hé"}], "deadline": "2030-01-01T00:00:00Z"},
    envelope(
        principal=AGENT | {"tenant": "a", "attributes": {"orders": ["1842"]}}, metadata={"a": "b"}
    ),
    command("review", approval_id="a" * 48 + "-" + "b" * 16, operation={"tool": "t"}, note="n"),
    command("cancel", request_id="r-1", requester_id="a"),
]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)
headers = st.dictionaries(
    st.sampled_from(["traceparent", "authorization", "__value_schema_id", "x"]),
    st.none() | st.binary(max_size=20),
    max_size=2,
)


def topic_of(seed):
    return "commands" if "command_id" in seed else "requests"


def check(record):
    value, stamped = Codec().encode(record.event, record.topic)
    if record.topic == "dead-letters":
        assert Codec().decode(DeadLetter, value) == record.event
    else:
        assert decode_stage_event(value, stamped) == record.event
        assert keys.digest(record.event.model_dump())
    assert record.key.isalnum()


def replace_somewhere(data, value):
    if isinstance(value, dict) and value and data.draw(st.integers(0, 5)):
        name = data.draw(st.sampled_from(sorted(value)))
        return value | {name: replace_somewhere(data, value[name])}
    return data.draw(values)


@given(st.none() | st.binary(), headers, st.sampled_from(["requests", "commands"]))
def test_any_bytes(value, headers, topic):
    check(take(value, headers=headers, key=value, topic=topic))


@settings(max_examples=400)
@given(st.sampled_from(SEEDS), st.data())
def test_any_value_in_any_field(seed, data):
    check(take(json.dumps(replace_somewhere(data, seed)).encode(), topic=topic_of(seed)))


@settings(max_examples=500)
@given(st.sampled_from(SEEDS), st.sampled_from(["avro", "json"]), st.data())
def test_damaged_records(seed, encoding, data):
    event = (Command if "command_id" in seed else Envelope)(**seed)
    value = bytearray(Codec(encoding).encode(event, "")[0])
    start = data.draw(st.integers(10, len(value)))
    value[start : start + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=4))
    check(take(bytes(value), topic=topic_of(seed)))
