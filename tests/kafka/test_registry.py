"""Registry framing, against confluent-kafka's own serializers and a stand-in registry."""

import base64
import json
from datetime import UTC, datetime
from io import BytesIO

import fastavro
import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext
from typer.testing import CliRunner

from tests.events import grown
from tests.support.intake import avro_long, envelope, take
from tests.support.services import RegistryStandIn
from tidegate.cli.schemas import app
from tidegate.core.intake import Intake
from tidegate.core.stage import UnavailableError
from tidegate.errors import InputError, TidegateError
from tidegate.events import Envelope, Result
from tidegate.events.avro import schema_of
from tidegate.events.versions import KEPT_SCHEMAS, NEWEST
from tidegate.kafka.registry import SchemaRegistry, build_codec
from tidegate.settings import Settings

AT = datetime(2030, 1, 1, tzinfo=UTC)
FIRST = Result(request_id="r-1", status="completed", final=True, reply="Done", at=AT)
RESULT = Result(request_id="r-1", status="duplicate", final=False, original=FIRST, at=AT)
TOPIC_NAMES = {"subject.name.strategy": confluent.topic_subject_name_strategy}


@pytest.fixture
def registry():
    with RegistryStandIn() as running:
        yield running


@pytest.fixture
def client(registry):
    with confluent.SchemaRegistryClient({"url": registry.url}) as connected:
        yield connected


def settings_for(registry, **more):
    return Settings(encoding="confluent", registry={"url": registry.url + "/"} | more)


def intake_for(registry):
    settings = settings_for(registry)
    return Intake(settings, build_codec(settings))


def record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


def framed(entry, body):
    return b"\x00" + entry["id"].to_bytes(4) + body


def written(schema, datum):
    buffer = BytesIO()
    fastavro.schemaless_writer(buffer, schema, datum)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "place", [confluent.prefix_schema_id_serializer, confluent.header_schema_id_serializer]
)
def test_intake_reads_what_confluents_serializer_writes(registry, client, place):
    conf = TOPIC_NAMES | {"schema.id.serializer": place}
    serialize = AvroSerializer(client, json.dumps(schema_of(Envelope)), conf=conf)
    context = SerializationContext("tidegate.requests", "value", [])
    operation = {"tool": "get_order", "arguments": '{"order_id": "1842"}'}
    value = serialize(envelope(operation=operation), context)
    intake = intake_for(registry)
    registry.calls.clear()
    for _ in range(2):
        admitted = take(value, intake, headers=dict(context.headers)).event
        assert admitted.envelope.operation.arguments == {"order_id": "1842"}
        assert admitted.requester.roles == ["support"]
    assert len(registry.calls) == 1


@pytest.mark.parametrize("place", ["prefix", "header"])
def test_confluents_deserializer_reads_what_tidegate_writes(registry, client, place):
    codec = build_codec(settings_for(registry, schema_id=place))
    value, headers = codec.encode(RESULT, "results")
    assert bool(headers) == (place == "header")
    context = SerializationContext("tidegate.results", "value", list(headers.items()))
    datum = AvroDeserializer(client, conf=TOPIC_NAMES)(value, context)
    assert (datum["status"], datum["original"]["reply"]) == ("duplicate", "Done")
    assert codec.decode(Result, value, headers) == RESULT
    assert list(registry.subjects) == ["tidegate.results-value"]


def test_a_producers_own_schema_with_references_and_logical_types(registry):
    principal = record("Who", id="string")
    registry.add(principal, "common/who")
    fields = {
        "request_id": {"type": "string", "logicalType": "uuid"},
        "deadline": ["null", {"type": "long", "logicalType": "timestamp-millis"}],
    }
    references = [{"name": "Who", "subject": "common/who", "version": 1}]
    entry = registry.add(record("Ask", **fields, principal="Who"), references=references)
    datum = {"request_id": entry["guid"], "deadline": AT, "principal": {"id": "a"}}
    body = written(record("Ask", **fields, principal=principal), datum)
    admitted = take(framed(entry, body), intake_for(registry)).event
    assert admitted.envelope == Envelope(request_id=entry["guid"], deadline=AT)
    assert admitted.requester.id == "a"


@pytest.mark.parametrize(("kind", "item"), [("double", float("nan")), ("bytes", b"\xff")])
def test_avro_values_that_json_lacks_are_refused(registry, kind, item):
    call = record("Call", tool="string", arguments={"type": "map", "values": kind})
    schema = record(
        "Ask", request_id="string", principal=record("Who", id="string"), operation=call
    )
    datum = {
        "request_id": "r",
        "principal": {"id": "a"},
        "operation": {"tool": "t", "arguments": {"a": item}},
    }
    value = framed(registry.add(schema), written(schema, datum))
    assert take(value, intake_for(registry)).event.refusal.code == "invalid_value"


def doubling(depth):
    inner = doubling(depth - 1) if depth else record("R", a="int")
    return record(f"R{depth}", a=inner, b=inner["name"], c=inner["name"])


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (record("A", a={"type": "array", "items": "null"}), "takes no bytes"),
        (record("A", a={"type": "array", "items": record("B")}), "takes no bytes"),
        (
            record("A", a={"type": "array", "items": {"type": "fixed", "name": "F", "size": 0}}),
            "takes no bytes",
        ),
        (record("A", a="A"), "is recursive"),
        (record("A", a=["null", "A"]), "is recursive"),
        (doubling(8), "more than 2000 types"),
        (record("A", a="Missing"), "not valid Avro"),
        ('"string"', "not that of a record"),
    ],
)
def test_a_schema_that_could_stand_for_endless_data_is_never_used(registry, schema, cause):
    letter = take(framed(registry.add(schema), avro_long(2**62)), intake_for(registry)).event
    assert letter.reason.code == "unknown_schema"
    assert cause in letter.reason.message


@pytest.mark.parametrize(
    ("value", "headers"),
    [
        (b"\x00\x00\x00\x00\x63body", {}),
        (b"\x00\xff\xff\xff\xffbody", {}),
        (b"\x00\x00", {}),
        (b"\x01" + b"g" * 20, {}),
        (b"body", {"__value_schema_id": b"\x07"}),
        (b"\x00\x00\x00\x00\x01{}", {}),
    ],
)
def test_an_id_that_names_no_avro_schema_is_a_dead_letter(registry, value, headers):
    registry.add({"type": "object"}, schemaType="JSON")
    assert take(value, intake_for(registry), headers=headers).event.reason.code == "unknown_schema"


@pytest.mark.parametrize(
    "outage", ["hang up", (500, {}), (401, {}), (429, {}), (404, b"<html>"), (200, b"<html>")]
)
def test_an_outage_pauses_reading_and_writing(registry, outage):
    value, _ = build_codec(settings_for(registry)).encode(Envelope(**envelope()), "requests")
    intake, codec = intake_for(registry), build_codec(settings_for(registry))
    registry.outage = outage
    with pytest.raises(UnavailableError):
        take(value, intake)
    with pytest.raises(UnavailableError):
        codec.encode(RESULT, "results")
    registry.outage = None
    assert take(value, intake).topic == "admitted"
    assert codec.encode(RESULT, "results")[0].startswith(b"\x00\x00\x00\x00\x02")


def test_logins(registry, tmp_path, monkeypatch):
    basic = settings_for(registry, username="desk", password={"env": "REGISTRY_SECRET"})
    with pytest.raises(InputError, match="REGISTRY_SECRET"):
        build_codec(basic)
    monkeypatch.setenv("REGISTRY_SECRET", "sésame")
    registry.authorization = "Basic " + base64.b64encode("desk:sésame".encode()).decode()
    assert SchemaRegistry(basic).register(Result, 1, "results") == 1

    (tmp_path / "token").write_text("old\n")
    bearer = SchemaRegistry(settings_for(registry, token={"file": tmp_path / "token"}))
    registry.authorization = "Bearer new"
    with pytest.raises(UnavailableError, match="refuses the credentials"):
        bearer.register(Result, 1, "results")
    (tmp_path / "token").write_text("new\r\n")
    assert bearer.register(Result, 1, "results") == 1


def test_without_auto_register_work_waits_for_schemas_register(registry):
    codec = build_codec(settings_for(registry, auto_register=False))
    with pytest.raises(UnavailableError, match="schemas register"):
        codec.encode(RESULT, "results")
    env = {"TIDEGATE_REGISTRY__URL": registry.url}
    first, again = (CliRunner().invoke(app, ["register", "--json"], env=env) for _ in range(2))
    assert first.stdout == again.stdout
    ids = {row["subject"]: row["id"] for row in map(json.loads, first.stdout.splitlines())}
    assert ids["tidegate.outbox-value"] == ids["tidegate.effects.send_email-value"]
    assert codec.encode(RESULT, "results")[0][1:5] == ids["tidegate.results-value"].to_bytes(4)


def test_an_incompatible_subject_is_named(registry):
    registry.outage = 409, {"error_code": 409, "message": "incompatible with an earlier schema"}
    with pytest.raises(TidegateError, match=r"tidegate\.results-value: 'incompatible"):
        SchemaRegistry(settings_for(registry)).register(Result, 1, "results")


@pytest.mark.parametrize("place", ["Envelope", "Principal", "Turn"])
def test_a_producers_schema_may_have_an_optional_field_more(registry, client, place):
    text = json.dumps(schema_of(Envelope))
    start = text.index('"fields": [', text.index(f'"name": "{place}"')) + len('"fields": [')
    added = '{"name": "channel", "type": ["null", "string"], "default": null}, '
    serialize = AvroSerializer(client, text[:start] + added + text[start:], conf=TOPIC_NAMES)

    def sent(**more):
        parts = {"Principal": {"id": "a"}, "Turn": {"role": "user", "text": "Hi"}, "Envelope": {}}
        parts[place] |= more
        datum = envelope(principal=parts["Principal"], history=[parts["Turn"]], **parts["Envelope"])
        value = serialize(datum, SerializationContext("tidegate.requests", "value"))
        return take(value, intake_for(registry))

    admitted = sent().event
    assert (admitted.requester.id, admitted.envelope.history[0].text) == ("a", "Hi")
    letter = sent(channel="web")
    assert (letter.topic, letter.event.reason.code) == ("dead-letters", "invalid_record")
    assert "channel: Extra inputs" in letter.event.reason.message


def test_the_registry_gets_only_the_version_that_is_written(registry):
    result = grown.Result(**FIRST.model_dump(), colour="red")
    value, _ = build_codec(settings_for(registry), 1).encode(result, "results")
    (entry,) = registry.schemas
    assert json.loads(entry["schema"]) == json.loads((KEPT_SCHEMAS / "1/Result.avsc").read_text())

    moved_on = build_codec(settings_for(registry), NEWEST)
    assert moved_on.decode(grown.Result, value) == grown.Result(**FIRST.model_dump())
    assert moved_on.decode(grown.Result, moved_on.encode(result, "results")[0]) == result
    assert len(registry.subjects["tidegate.results-value"]) == 2
