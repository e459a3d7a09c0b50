"""Events grow, and what was written or built for an earlier version goes on working."""

import json
from datetime import UTC, datetime
from io import BytesIO
from typing import Literal, get_args, get_origin

import avro.schema
import fastavro
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from pydantic import BaseModel

from tests.events import grown
from tests.events.keep_schemas import RELEASED, digest, run, schema_files
from tidegate import events
from tidegate.client.payloads import checked
from tidegate.errors import InputError
from tidegate.events.avro import UNRECOGNIZED, schema_of
from tidegate.events.base import Input
from tidegate.events.codec import PUBLIC_EVENTS, Codec, UnreadableError
from tidegate.events.versions import KEPT_SCHEMAS, NEWEST, VERSIONS, schema_in

AT = datetime(2030, 1, 1, tzinfo=UTC)
CALL = {"tool": "t", "arguments": {"colour": None}, "dedup_key": "k"}
PLAIN = {"request_id": "r", "status": "completed", "final": True, "at": AT, "calls": [CALL]}
FULL = PLAIN | {
    "colour": "red",
    "extras": {"a": 1},
    "calls": [CALL | {"receipts": [{"number": "7"}]}],
}
ENCODINGS = pytest.mark.parametrize("encoding", ["avro", "json"])


def released(name):
    return (KEPT_SCHEMAS / "1" / f"{name}.avsc").read_text()


def read_as_released(name, value):
    """As a program does that has only the schema of version 1."""
    assert value[:10] == b"\xc3\x01" + avro.schema.parse(released(name)).fingerprint()
    buffer = BytesIO(value[10:])
    datum = fastavro.schemaless_reader(buffer, json.loads(released(name)), None)
    assert not buffer.read()
    return datum


def test_the_newest_kept_schemas_are_those_of_the_events(tmp_path):
    run("write", tmp_path)
    kept = schema_files(KEPT_SCHEMAS / str(NEWEST))
    assert kept == schema_files(tmp_path), "Run `python -m tests.events.keep_schemas`."


def test_released_schemas_never_change():
    assert {version: digest(version) for version in RELEASED} == RELEASED
    assert set(VERSIONS) - set(RELEASED) <= {NEWEST}


def test_schemas_write_gives_an_earlier_version(tmp_path):
    run("write", tmp_path, "--version", 1)
    assert schema_files(tmp_path) == schema_files(KEPT_SCHEMAS / "1")


@pytest.mark.parametrize("event", [*PUBLIC_EVENTS, grown.Result, grown.Command])
@pytest.mark.parametrize("version", RELEASED)
def test_each_released_schema_and_todays_read_each_other(event, version):
    old, new = (
        avro.schema.parse(json.dumps(each))
        for each in (schema_in(event, version).document, schema_of(event))
    )
    for reader, writer in ((old, new), (new, old)):
        found = ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)
        assert found.compatibility is SchemaCompatibilityType.compatible, found.messages
    # Avro would let an optional field or a symbol go. Writing the earlier version needs them.
    assert parts(schema_in(event, version)) <= parts(schema_in(event, NEWEST))


def parts(schema):
    return {
        (name, part)
        for name, kind in schema.named.items()
        for part in kind.get("symbols") or [field["name"] for field in kind["fields"]]
    }


def enums(model, seen):
    """The Avro name and the symbols of each enum in a model."""
    seen.add(model)
    for name, field in model.model_fields.items():
        pending = [field.annotation]
        while pending:
            kind = pending.pop()
            if get_origin(kind) is Literal:
                yield f"tidegate.{model.__name__}{name.title().replace('_', '')}", get_args(kind)
            elif isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from () if kind in seen else enums(kind, seen)
            else:
                pending += get_args(kind)


@pytest.mark.parametrize(
    "event", [*(e for e in PUBLIC_EVENTS if not issubclass(e, Input)), grown.CommandResult]
)
def test_an_enum_that_has_grown_takes_unrecognized(event):
    """An earlier version is written with that word for a later symbol, and must be read back."""
    for name, symbols in enums(event, set()):
        if (old := schema_in(event, 1).named.get(name)) and set(symbols) - set(old["symbols"]):
            assert UNRECOGNIZED in symbols, f"Add {UNRECOGNIZED!r} to the Literal of {name}."


@ENCODINGS
def test_a_stored_record_is_read_after_its_event_has_grown(encoding):
    fields = PLAIN | {"original": PLAIN}
    value, _ = Codec(encoding, version=1).encode(events.Result(**fields), "results")
    assert Codec().decode(grown.Result, value) == grown.Result(**fields)


@ENCODINGS
def test_a_deployment_writes_the_version_that_it_is_at(encoding):
    result = grown.Result(**FULL, original=FULL)
    before, _ = Codec(encoding, version=1).encode(result, "results")
    as_it_was = events.Result(**PLAIN, original=PLAIN)
    assert before == Codec(encoding, version=1).encode(as_it_was, "results")[0]
    datum = json.loads(before) if encoding == "json" else read_as_released("Result", before)
    known = [field["name"] for field in json.loads(released("Result"))["fields"]]
    assert list(datum) == list(datum["original"]) == known
    assert datum["original"]["calls"][0]["dedup_key"] == "k"

    after, _ = Codec(encoding, version=NEWEST).encode(result, "results")
    assert Codec(version=1).decode(grown.Result, after) == result


@ENCODINGS
def test_a_later_symbol_is_written_as_unrecognized(encoding):
    answer = grown.CommandResult(command_id="c", type="snooze", accepted=False, at=AT)
    value, _ = Codec(encoding, version=1).encode(answer, "command-results")
    datum = json.loads(value) if encoding == "json" else read_as_released("CommandResult", value)
    assert datum["type"] == Codec().decode(grown.CommandResult, value).type == UNRECOGNIZED


@ENCODINGS
def test_a_client_writes_the_oldest_version_that_holds_its_command(encoding):
    fields = {"command_id": "c", "type": "review", "operation": {"tool": "t"}}
    value, _ = Codec(encoding).encode(grown.Command(**fields), "commands")
    datum = json.loads(value) if encoding == "json" else read_as_released("Command", value)
    assert list(datum) == [field["name"] for field in json.loads(released("Command"))["fields"]]
    assert list(datum["operation"]) == ["tool", "arguments", "proposed_by"]


@ENCODINGS
@pytest.mark.parametrize(
    "later", [{"minutes": 0}, {"type": "snooze"}, {"operation": {"tool": "t", "dry_run": True}}]
)
def test_nothing_is_ever_left_out_of_a_command(encoding, later):
    command = grown.Command(**{"command_id": "c", "type": "review"} | later)
    value, _ = Codec(encoding, version=1).encode(command, "commands")
    assert Codec().decode(grown.Command, value) == command


def test_a_fingerprint_that_no_version_has_gets_the_remedy():
    value, _ = Codec().encode(grown.Command(command_id="c", type="pause", minutes=5), "commands")
    with pytest.raises(UnreadableError, match="`tidegate schemas write`, or send JSON") as caught:
        Codec().decode(events.Command, value)
    assert caught.value.code == "unknown_schema"


def envelope(unknown):
    return {
        "request_id": "r",
        "principal": {"id": "a", "attributes": {"kept": None}} | unknown.get("principal", {}),
        "operation": {"tool": "t", "arguments": {"kept": None}} | unknown.get("operation", {}),
        "history": [{"role": "user", "text": "Hi"} | unknown.get("turn", {})],
    } | unknown.get("top", {})


@pytest.mark.parametrize("place", ["top", "principal", "operation", "turn"])
def test_an_unknown_field_passes_only_if_it_is_null(place):
    clean = events.Envelope(**envelope({}))
    assert clean.operation.arguments == clean.principal.attributes == {"kept": None}
    null = envelope({place: {"dedline": None}})
    assert Codec().decode(events.Envelope, json.dumps(null).encode()) == clean
    assert checked(events.Envelope, null) == clean
    for value in ("2030-01-01T00:00:00Z", "", 0, False, [], {}):
        given = envelope({place: {"dedline": value}})
        with pytest.raises(UnreadableError, match="dedline: Extra inputs"):
            Codec().decode(events.Envelope, json.dumps(given).encode())
        with pytest.raises(InputError, match="dedline: Extra inputs"):
            checked(events.Envelope, given)


def test_runaway_lists_where_a_record_belongs_are_refused():
    value = b'{"request_id": "r", "history": ' + b"[" * 1000 + b"]" * 1000 + b"}"
    with pytest.raises(UnreadableError, match="not a valid Envelope"):
        Codec().decode(events.Envelope, value)
