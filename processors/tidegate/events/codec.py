"""Events as bytes.

Users' topics carry Avro or JSON, told apart by the format's own marker. Topics between stages
carry JSON, with the event's name and format version in a header.

Every version of an event is read. Tidegate's own events are written in the deployment's version.
Clients may not read which that is, so what they send goes in the oldest version that holds it.
"""

from collections.abc import Mapping
from io import BytesIO
from typing import Any, Literal, Protocol, TypeVar

import fastavro
import orjson
from pydantic import ValidationError
from pydantic_core import to_json

from tidegate.events import admitted, calls, models, versions
from tidegate.events.approvals import Approval, Command, CommandResult
from tidegate.events.audit import AuditRecord, PolicyRecord
from tidegate.events.avro import from_avro, to_avro, without_unknown_nulls
from tidegate.events.base import Event, Input
from tidegate.events.requests import DeadLetter, Envelope, Result

Encoding = Literal["avro", "json", "confluent"]
Headers = Mapping[str, bytes | None]
E = TypeVar("E", bound=Event)

EVENT_HEADER = "tidegate-event"
SCHEMA_ID_HEADER = "__value_schema_id"
# Version 1 has no field for a salt, without which nobody could match audit's digests and keys.
SALT_HEADER = "tidegate-salt"
_SALTED = (calls.Effect, Result)

PUBLIC_EVENTS: tuple[type[Event], ...] = (
    Envelope,
    Command,
    Result,
    Approval,
    CommandResult,
    calls.Effect,
    AuditRecord,
    PolicyRecord,
    DeadLetter,
)
STAGE_EVENTS: dict[bytes, type[Event]] = {
    b"admitted-request/1": admitted.AdmittedRequest,
    b"admitted-command/1": admitted.AdmittedCommand,
    b"route-question/1": models.RouteQuestion,
    b"route-answer/1": models.RouteAnswer,
    b"draft-question/1": models.DraftQuestion,
    b"draft-answer/1": models.DraftAnswer,
    b"tool-call/1": calls.ToolCall,
    b"withdrawal/1": calls.Withdrawal,
    b"verdict/1": calls.Verdict,
    b"outcome/1": calls.Outcome,
    b"recall/1": calls.Recall,
    b"resolution/1": calls.Resolution,
    b"switch/1": calls.Switch,
    b"sweep/1": calls.Sweep,
}
_STAGE_EVENT_NAMES = {event: name for name, event in STAGE_EVENTS.items()}
_SINGLE_OBJECT = b"\xc3\x01"
_AFTER_FINGERPRINT = len(_SINGLE_OBJECT) + 8
_CONFLUENT = (b"\x00", b"\x01")  # before an id, and before a GUID
_MOST_PROBLEMS = 1000
# More turns than fit in the largest envelope. A megabyte of them takes seconds to check.
_MOST_TURNS = 11_000


class UnreadableError(Exception):
    """The bytes are not the event. The message holds none of their content."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Registry(Protocol):
    """A Confluent Schema Registry. An outage raises `stage.UnavailableError`."""

    def frame(self, event: type[Event], version: int, topic: str) -> tuple[bytes, dict[str, bytes]]:
        """The prefix or the header that names the event's schema; `topic` has no prefix."""

    def writer_schema(self, event: type[Event], value: bytes, headers: Headers) -> tuple[Any, int]:
        """A framed record's parsed schema, and where its Avro body starts."""


def _json(event: Event) -> bytes:
    return event.__pydantic_serializer__.to_json(event)


def _kept_schema(event: type[Event], value: bytes) -> versions.Schema:
    mark = value[len(_SINGLE_OBJECT) : _AFTER_FINGERPRINT]
    if schema := versions.schemas_by_fingerprint(event).get(mark):
        return schema
    raise UnreadableError(
        "unknown_schema",
        f"The Avro fingerprint is not that of any {event.__name__} schema of this release of "
        "Tidegate, and a fingerprint does not tell how to read a record. Write with a schema from "
        "`tidegate schemas write`, or send JSON, or put your own in a Schema Registry.",
    )


def _is_framed(value: bytes, headers: Headers) -> bool:
    return bool(headers.get(SCHEMA_ID_HEADER)) or value.startswith(_CONFLUENT)


def _validated(event: type[E], document: Any) -> E:
    history = document.get("history") if type(document) is dict else None
    if type(history) is list and len(history) > _MOST_TURNS:
        raise UnreadableError("too_large", f"The history has more than {_MOST_TURNS:,} turns.")
    if issubclass(event, Input):
        document = without_unknown_nulls(event, document)
    return event.model_validate(document)


def _describe(error: ValidationError) -> str:
    # Listing them all to show five would cost seconds.
    if error.error_count() > _MOST_PROBLEMS:
        return f"it has more than {_MOST_PROBLEMS} faults"
    problems = error.errors(include_input=False, include_url=False)
    return "; ".join(
        f"{'.'.join(str(part)[:40] for part in problem['loc'][:6]) or 'record'}: {problem['msg']}"
        for problem in problems[:5]
    )


class Codec:
    """`version` is the one that the deployment writes."""

    def __init__(
        self,
        encoding: Encoding = "avro",
        registry: Registry | None = None,
        version: int = versions.NEWEST,
    ) -> None:
        if encoding == "confluent" and registry is None:
            raise ValueError("the confluent encoding needs a schema registry")
        self._encoding = encoding
        self._registry = registry
        self.version = version

    @property
    def needs_registry(self) -> bool:
        """Whether `encode` can raise `UnavailableError`."""
        return self._encoding == "confluent"

    def encode(self, event: Event, topic: str) -> tuple[bytes, dict[str, bytes]]:
        """The record's value, and the headers that it needs to be read."""
        kind = type(event)
        if name := _STAGE_EVENT_NAMES.get(kind):
            return _json(event), {EVENT_HEADER: name}
        version = versions.oldest_version_for(event) if isinstance(event, Input) else self.version
        has_grown = versions.has_grown(kind, version)
        headers: dict[str, bytes] = {}
        if version == 1 and isinstance(event, _SALTED) and event.salt:
            headers[SALT_HEADER] = event.salt.encode()
        if self._encoding == "json":
            if has_grown:
                fields = versions.narrowed(kind, event.model_dump(mode="json"), version)
                return to_json(fields), headers
            return _json(event), {}
        schema = versions.schema_in(kind, version)
        datum = versions.narrowed(kind, to_avro(event), version) if has_grown else to_avro(event)
        prefix = _SINGLE_OBJECT + schema.fingerprint
        if self._encoding == "confluent" and self._registry:
            prefix, framing = self._registry.frame(kind, version, topic)
            headers |= framing
        buffer = BytesIO()
        buffer.write(prefix)
        fastavro.schemaless_writer(buffer, schema.parsed, datum)
        return buffer.getvalue(), headers

    def decode(self, event: type[E], value: bytes | None, headers: Headers | None = None) -> E:
        """Read a record of a users' topic, in whichever encoding it has."""
        if not value:
            raise UnreadableError("empty_record", "The record has no value.")
        headers = headers or {}
        try:
            if _is_framed(value, headers) or value.startswith(_SINGLE_OBJECT):
                document = self._avro_datum(event, value, headers)
            else:
                # orjson refuses NaN, lone surrogates and runaway nesting.
                document = orjson.loads(value.decode("utf-8-sig"))
            if SALT_HEADER in headers and event in _SALTED and type(document) is dict:
                document["salt"] = headers[SALT_HEADER]
            return _validated(event, document)
        except UnicodeDecodeError:
            raise UnreadableError("unreadable", "The record is neither Avro nor UTF-8.") from None
        except orjson.JSONDecodeError as error:
            message = f"The JSON is broken at character {error.pos}: {error.msg}."
            message = message if error.pos else "The record is neither Avro nor JSON."
            raise UnreadableError("invalid_json", message) from None
        except ValidationError as error:
            message = f"The record is not a valid {event.__name__}: {_describe(error)}"
            raise UnreadableError("invalid_record", message) from None

    def _avro_datum(self, event: type[Event], value: bytes, headers: Headers) -> Any:
        reader = None
        if _is_framed(value, headers):
            if self._registry is None:
                message = "The record has Schema Registry framing, and no registry is set."
                raise UnreadableError("unknown_schema", message)
            # Resolving a producer's schema against ours would drop a misspelt field in silence.
            writer, start = self._registry.writer_schema(event, value, headers)
        else:
            kept, todays = _kept_schema(event, value), versions.schema_in(event, versions.NEWEST)
            writer, start = kept.parsed, _AFTER_FINGERPRINT
            reader = None if kept is todays else todays.parsed
        buffer = BytesIO(value)
        buffer.seek(start)
        try:
            datum = fastavro.schemaless_reader(buffer, writer, reader)
        except Exception:  # fastavro has no error type of its own for bad data
            raise UnreadableError("invalid_avro", "The Avro data is cut off or corrupt.") from None
        if buffer.tell() != len(value):
            raise UnreadableError("invalid_avro", "Bytes follow the Avro data.")
        try:
            return from_avro(event, datum)
        except orjson.JSONDecodeError:
            message = "A free-form field of the Avro data does not hold JSON text."
            raise UnreadableError("invalid_json", message) from None


def decode_stage_event(value: bytes | None, headers: Headers) -> Event:
    """Read a record of a topic between stages."""
    event = STAGE_EVENTS.get(headers.get(EVENT_HEADER) or b"")
    if event is None:
        raise UnreadableError("unknown_event", f"The {EVENT_HEADER} header is missing or unknown.")
    try:
        # Intake has checked what the user wrote. A field that is new to us is a later release's.
        return event.model_validate_json(value or b"", extra="ignore")
    except ValidationError as error:
        raise UnreadableError("invalid_record", _describe(error)) from None
