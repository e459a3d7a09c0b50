"""A Confluent Schema Registry, and the codec that the settings ask for.

Only the registry's own word that it lacks a schema makes a record unreadable. Any other failure
is an outage: work waits, and nothing becomes a dead letter.
"""

import base64
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote
from uuid import UUID

import orjson

from tidegate.errors import TidegateError
from tidegate.events.avro import parse_foreign
from tidegate.events.base import Event
from tidegate.events.codec import SCHEMA_ID_HEADER, Codec, Headers, UnreadableError
from tidegate.events.versions import NEWEST, schema_in
from tidegate.identity.endpoint import Endpoint, tls_context
from tidegate.settings import Settings
from tidegate.settings.registry import RegistrySettings

__all__ = ["SchemaRegistry", "build_codec"]

_BY_ID, _BY_GUID = b"\x00", b"\x01"
_MARK_BYTES = {_BY_ID: 5, _BY_GUID: 17}
_NO_SUBJECT, _NO_SCHEMA = 40401, 40403
_MOST_REFERENCES = 16


def build_codec(settings: Settings, version: int = NEWEST) -> Codec:
    """Nothing is fetched until a record needs it. Only a worker needs to give the `version`."""
    registry = SchemaRegistry(settings) if settings.registry else None
    return Codec(settings.encoding, registry, version)


def _unknown(message: str) -> UnreadableError:
    return UnreadableError("unknown_schema", message)


def _headers(registry: RegistrySettings, base_dir: Path) -> dict[str, str]:
    headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
    if registry.token:
        headers["Authorization"] = f"Bearer {registry.token.reveal(base_dir)}"
    elif registry.password:
        login = f"{registry.username}:{registry.password.reveal(base_dir)}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return headers


def _field(reply: Any, name: str) -> Any:
    return reply.get(name) if isinstance(reply, dict) else None


class SchemaRegistry:
    """Subjects are named after topics: `tidegate.results-value`."""

    def __init__(self, settings: Settings) -> None:
        registry = settings.registry
        if registry is None:
            raise ValueError("the settings have no registry section")
        self._settings = registry
        self._prefix = settings.topic_prefix
        files = registry.ca_file, registry.certificate_file, registry.key_file
        tls = tls_context("registry", settings.base_dir, *files)
        url = registry.url.rstrip("/")
        headers = partial(_headers, registry, settings.base_dir)
        headers()  # A missing secret stops start-up, rather than the first framed record.
        self._endpoint = Endpoint("Schema Registry", url, tls, headers)
        self._marks: dict[tuple[type[Event], int, str], bytes] = {}
        self._writer = lru_cache(maxsize=256)(self._fetch_writer)

    def subject(self, topic: str) -> str:
        return f"{self._prefix}{topic}-value"

    def register(self, event: type[Event], version: int, topic: str) -> int:
        """Add the event's schema to the topic's subject, unless it is there. Gives its id."""
        status, reply = self._post(event, version, topic, "/versions")
        if status in (409, 422):
            raise TidegateError(
                f"The registry refuses the {event.__name__} schema under {self.subject(topic)}: "
                f"{str(_field(reply, 'message'))[:500]!r}"
            )
        return self._id(status, reply)

    def frame(self, event: type[Event], version: int, topic: str) -> tuple[bytes, dict[str, bytes]]:
        mark = self._marks.get((event, version, topic))
        if mark is None:
            mark = self._marks[event, version, topic] = self._look_up(event, version, topic)
        return (b"", {SCHEMA_ID_HEADER: mark}) if self._in_header else (mark, {})

    def writer_schema(self, event: type[Event], value: bytes, headers: Headers) -> tuple[Any, int]:
        header = headers.get(SCHEMA_ID_HEADER)
        framed = header or value
        length = _MARK_BYTES.get(framed[:1])
        if length is None or len(framed) < length:
            raise _unknown("The record's schema id is malformed.")
        return self._writer(event, framed[:length]), 0 if header else length

    @property
    def _in_header(self) -> bool:
        return self._settings.schema_id == "header"

    def _look_up(self, event: type[Event], version: int, topic: str) -> bytes:
        status, reply = self._post(event, version, topic)
        if _field(reply, "error_code") in (_NO_SUBJECT, _NO_SCHEMA):
            if not self._settings.auto_register:
                remedy = "run `tidegate schemas register`"
                raise self._endpoint.unavailable(f"lacks {self.subject(topic)}: {remedy}")
            self.register(event, version, topic)
            status, reply = self._post(event, version, topic)
        schema_id, guid = self._id(status, reply), _field(reply, "guid")
        if self._in_header and guid:
            return _BY_GUID + UUID(guid).bytes
        return _BY_ID + schema_id.to_bytes(4)

    def _post(
        self, event: type[Event], version: int, topic: str, action: str = ""
    ) -> tuple[int, Any]:
        text = orjson.dumps(schema_in(event, version).document).decode()
        # Apicurio 2.3 takes a string's default of "{}" for an object, and refuses the schema.
        # With the brace escaped it is the same JSON, and passes.
        body = {"schema": text.replace('"default":"{}"', r'"default":"\u007b}"')}
        return self._endpoint.call(f"/subjects/{quote(self.subject(topic), safe='')}{action}", body)

    def _id(self, status: int, reply: Any) -> int:
        schema_id = _field(reply, "id")
        if status != 200 or not isinstance(schema_id, int):
            raise self._outage(status)
        return schema_id

    def _fetch_writer(self, event: type[Event], mark: bytes) -> Any:
        if mark.startswith(_BY_GUID):
            path = f"/schemas/guids/{UUID(bytes=mark[1:])}"
        else:
            path = f"/schemas/ids/{int.from_bytes(mark[1:])}"
        texts: dict[str, str] = {}
        self._gather(path, texts, set())
        try:
            return parse_foreign(event, list(texts.values()))
        except ValueError as error:
            raise _unknown(f"The record's schema {error}.") from None

    def _gather(self, path: str, texts: dict[str, str], seen: set[str]) -> None:
        """Collect a schema's text, after those of the schemas that it refers to."""
        if path in seen:
            return
        seen.add(path)
        if len(seen) > _MOST_REFERENCES + 1:
            raise _unknown(f"The record's schema refers to more than {_MOST_REFERENCES} others.")
        reply = self._get(path)
        if reply.get("schemaType", "AVRO") != "AVRO":
            raise _unknown("The record's schema is not Avro. Send JSON without registry framing.")
        for reference in reply.get("references") or []:
            subject, version = (quote(str(reference[n]), safe="") for n in ("subject", "version"))
            self._gather(f"/subjects/{subject}/versions/{version}", texts, seen)
        texts[path] = reply["schema"]

    def _get(self, path: str) -> Any:
        status, reply = self._endpoint.call(path)
        if status == 200 and isinstance(_field(reply, "schema"), str):
            return reply
        if status == 200 and self._is_up():
            raise _unknown("The record's schema is too large to read.")
        # A bare 404 comes from a wrong URL or a proxy, but also from a sound registry that is
        # asked for an id out of range, or is too old for GUIDs. One record must not stop work.
        if _field(reply, "error_code") == _NO_SCHEMA or (status in (400, 404) and self._is_up()):
            raise _unknown("The Schema Registry has no schema with the record's id.")
        raise self._outage(status)

    def _is_up(self) -> bool:
        status, reply = self._endpoint.call("/schemas/types")
        return status == 200 and isinstance(reply, list)

    def _outage(self, status: int) -> TidegateError:
        if status in (401, 403):
            return self._endpoint.unavailable(f"refuses the credentials (HTTP {status})")
        return self._endpoint.unavailable(f"gave no usable answer (HTTP {status})")
