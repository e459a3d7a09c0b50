import json

import pytest

from tests.support.intake import SINGLE_OBJECT_PREFIX, avro_long, envelope, take
from tidegate.events import Command, Envelope
from tidegate.events.codec import Codec

GOOD_JSON = json.dumps(envelope()).encode()
GOOD_AVRO, _ = Codec().encode(Envelope(**envelope()), "requests")
MARK = GOOD_AVRO[:SINGLE_OBJECT_PREFIX]
TOKEN = b"eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJhIn0.c2lnbmF0dXJl"

UNREADABLE = {
    "tombstone": (None, "empty_record"),
    "empty": (b"", "empty_record"),
    "prose": (b"hello", "invalid_json"),
    "cut-off JSON": (GOOD_JSON[:-9], "invalid_json"),
    "two records": (GOOD_JSON * 2, "invalid_json"),
    "NaN": (
        b'{"request_id": "r", "operation": {"tool": "t", "arguments": {"a": NaN}}}',
        "invalid_json",
    ),
    "infinity": (
        b'{"request_id": "r", "operation": {"tool": "t", "arguments": {"a": 1e999}}}',
        "invalid_json",
    ),
    "half a surrogate pair": (b'{"request_id": "r", "text": "\\ud83d"}', "invalid_json"),
    "runaway nesting": (b"[" * 400_000, "invalid_json"),
    "Latin-1": (b'{"request_id": "r", "text": "caf\xe9"}', "unreadable"),
    "UTF-16": (GOOD_JSON.decode().encode("utf-16"), "unreadable"),
    "a list": (b"[]", "invalid_record"),
    "no id": (b'{"text": "Hello"}', "invalid_record"),
    "a misspelt field": (
        b'{"request_id": "r", "dedline": "2030-01-01T00:00:00Z"}',
        "invalid_record",
    ),
    "a time with no zone": (
        b'{"request_id": "r", "deadline": "2030-01-01T00:00:00"}',
        "invalid_record",
    ),
    "a time out of range": (
        b'{"request_id": "r", "deadline": "9999-12-31T23:59:59-12:00"}',
        "invalid_record",
    ),
    "endless faults": (b'{"history": [' + b"{}," * 5000 + b"{}]}", "invalid_record"),
    "endless turns": (b'{"history": [' + b"{}," * 150_000 + b"{}]}", "too_large"),
    "cut-off Avro": (GOOD_AVRO[:-3], "invalid_avro"),
    "Avro and more": (GOOD_AVRO + b"\x00", "invalid_avro"),
    "a huge string length": (MARK + avro_long(2**62) + b"r", "invalid_avro"),
    "a negative string length": (MARK + avro_long(-5) + GOOD_AVRO[11:], "invalid_avro"),
    "a huge array length": (
        MARK + b"\x02r\x02\x02a\x00" + avro_long(2**62) + b"\x00" * 99,
        "invalid_avro",
    ),
    "an endless number": (MARK + b"\xff" * 100_000, "invalid_avro"),
    "another event": (
        Codec().encode(Command(command_id="c", type="pause"), "")[0],
        "unknown_schema",
    ),
    "framing with no registry": (b"\x00\x00\x00\x00\x01" + GOOD_AVRO[10:], "unknown_schema"),
}


@pytest.mark.parametrize(("value", "code"), UNREADABLE.values(), ids=UNREADABLE)
def test_what_cannot_be_read_is_kept_whole(value, code):
    record = take(value, key=b"k", headers={"x": b"\xff", "y": None})
    letter = record.event
    assert (record.topic, letter.reason.code) == ("dead-letters", code)
    assert (letter.value, letter.key, letter.headers) == (value, b"k", {"x": b"\xff"})
    assert (letter.origin.topic, letter.origin.offset, letter.truncated) == ("requests", 7, False)


def test_a_header_that_is_not_utf8_harms_no_request():
    headers = {"traceparent": b"\xff", "authorization": b"\xfe", "__value_schema_id": None}
    assert take(envelope(), headers=headers).event.refusal is None


def test_a_huge_record_is_not_parsed_and_its_letter_fits():
    value = json.dumps(envelope(text="a" * 5_000_000)).encode()
    headers = {f"{number}": b"\x01" * 9000 for number in range(500)}
    letter = take(value, key=b"k" * 900_000, headers=headers).event
    assert (letter.reason.code, letter.size, letter.truncated) == ("too_large", len(value), True)
    assert value.startswith(letter.value)


def test_a_letter_holds_no_token_wherever_it_was_put():
    headers = {"Authorization": b"Basic opaque", "x-api-key": b"opaque", "x-jwt": TOKEN}
    value = json.dumps(envelope(token=TOKEN.decode())).encode()
    letter = take(value, key=TOKEN, headers=headers).event
    assert letter.truncated
    assert letter.headers == {"x-jwt": b"[token]"}
    assert letter.key == b"[token]"
    assert letter.value == value.replace(TOKEN, b"[token]")


def test_a_reason_repeats_no_value():
    letter = take(envelope(text=["private"], deadline="private", history="private")).event
    assert "text" in letter.reason.message
    assert "private" not in letter.reason.message
