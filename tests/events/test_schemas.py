"""The committed contract. After changing an event or a topic, run:

python -m tests.events.keep_schemas
"""

import json
from datetime import UTC, datetime
from decimal import Decimal
from io import BytesIO
from pathlib import Path

import avro.io
import avro.schema
import pytest
import yaml
from typer.testing import CliRunner

from tidegate.cli.schemas import app
from tidegate.events import Call, Envelope, Result, Usage
from tidegate.events.codec import PUBLIC_EVENTS, Codec

SCHEMAS = Path(__file__).parents[2] / "schemas"
RESULT = Result(
    request_id="r-1",
    status="completed",
    final=True,
    calls=[Call(tool="t", arguments={"n": 1}, dedup_key="k", output=["é", None])],
    usage=Usage(cost_usd=Decimal("0.0000001")),
    at=datetime(2030, 1, 1, tzinfo=UTC),
)


def committed(event):
    return avro.schema.parse((SCHEMAS / f"{event.__name__}.avsc").read_text())


def test_the_committed_schemas_are_those_of_the_events(tmp_path):
    assert CliRunner().invoke(app, ["write", str(tmp_path)]).exit_code == 0
    fresh, kept = ({p.name: p.read_text() for p in d.glob("*.avsc")} for d in (tmp_path, SCHEMAS))
    assert kept == fresh
    assert len(kept) == len(PUBLIC_EVENTS)


def test_the_committed_asyncapi_document_is_that_of_the_topics():
    document = yaml.safe_load((SCHEMAS / "asyncapi.yaml").read_text())
    assert document == json.loads(CliRunner().invoke(app, ["asyncapi", "--json"]).stdout)
    assert document["channels"]["results"]["address"] == "tidegate.results"
    taken = {name for name, each in document["operations"].items() if each["action"] == "receive"}
    assert taken == {"receive-requests", "receive-commands"}


@pytest.mark.parametrize("event", PUBLIC_EVENTS)
def test_apache_avro_parses_each_schema(event):
    assert committed(event).fullname == f"tidegate.{event.__name__}"


def test_apache_avro_reads_a_result():
    value, _ = Codec().encode(RESULT, "results")
    assert value[:10] == b"\xc3\x01" + committed(Result).fingerprint()
    datum = avro.io.DatumReader(committed(Result)).read(avro.io.BinaryDecoder(BytesIO(value[10:])))
    assert (datum["at"], datum["usage"]["cost_usd"]) == ("2030-01-01T00:00:00Z", "0.0000001")
    assert json.loads(datum["calls"][0]["output"]) == ["é", None]


def test_an_envelope_that_apache_avro_wrote_is_read():
    buffer = BytesIO()
    operation = {"tool": "t", "arguments": '{"n": 1}', "proposed_by": "model"}
    datum = {"request_id": "r", "operation": operation, "history": [], "metadata": {}}
    avro.io.DatumWriter(committed(Envelope)).write(datum, avro.io.BinaryEncoder(buffer))
    value = b"\xc3\x01" + committed(Envelope).fingerprint() + buffer.getvalue()
    assert Codec().decode(Envelope, value).operation.arguments == {"n": 1}


@pytest.mark.parametrize("encoding", ["avro", "json"])
def test_a_result_survives_each_encoding(encoding):
    assert Codec().decode(Result, Codec(encoding).encode(RESULT, "results")[0]) == RESULT
