"""Turn a call into the HTTP request that its tool declares. Nothing here does I/O."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import orjson

from tidegate.adapters.protocol import Call
from tidegate.adapters.replies import variables
from tidegate.core.desk.adapters import FIRST_REPLY, Rest, RestAsk
from tidegate.core.desk.expressions import ExpressionError
from tidegate.core.desk.outcome import of_request
from tidegate.core.desk.urls import UnfitValueError, UrlTemplate, quoted

_TYPES = {"json": "application/json", "form": "application/x-www-form-urlencoded"}


class Request(NamedTuple):
    """`url` is quoted, and must be sent as it is."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None = None


class Requests:
    """A call that cannot be written raises `UnfitValueError`."""

    def __init__(self, settings: Rest) -> None:
        self._settings = settings
        self._url = UrlTemplate(settings.url)
        self._is_form = settings.encoding == "form"
        self._indexes = settings.lists == "indexed" if settings.lists else self._is_form
        self._placed = self._url.placeholders | set(settings.argument_headers.values())
        if settings.query:
            self._placed |= of_request(settings.query).fields_of("args")
        self._has_type = any(name.lower() == "content-type" for name in settings.headers)

    def key(self, call: Call) -> str:
        return call.dedup_key[: self._settings.key_length]

    def to_send(self, call: Call) -> Request:
        settings = self._settings
        url = self._url.fill(self._url_values(call))
        headers = self._headers(call) | {settings.key_header: self.key(call)}
        if call.deadline:
            headers["Tidegate-Deadline"] = call.deadline.isoformat()
        rest = {name: value for name, value in call.arguments.items() if name not in self._placed}
        has_body = settings.method not in ("GET", "DELETE")
        if settings.query:
            url = _with_query(url, self._form(self._value("query", settings.query, call)))
        elif not (has_body or settings.body):
            nests = self._is_form or settings.lists
            url = _with_query(url, self._form(rest) if nests else _flat_query(rest))
        body = rest if has_body else None
        if settings.body:
            body = self._value("body", settings.body, call)
        if body is None:
            return Request(settings.method, url, headers)
        if not self._has_type:
            headers["Content-Type"] = _TYPES[settings.encoding]
        encoded = self._form(body).encode() if self._is_form else orjson.dumps(body)
        return Request(settings.method, url, headers, encoded)

    def to_ask(self, ask: RestAsk, call: Call) -> Request:
        template, values = UrlTemplate(ask.url), self._url_values(call)
        for name in template.placeholders:
            if name.startswith(FIRST_REPLY):
                values[name] = _field(call.first_reply, name.removeprefix(FIRST_REPLY))
        url = template.fill(values)
        if ask.query:
            url = _with_query(url, self._form(self._value("ask.query", ask.query, call)))
        return Request("GET", url, self._headers(call))

    def _url_values(self, call: Call) -> dict[str, Any]:
        who = {"principal_id": call.principal_id, "tenant": call.tenant}
        return call.arguments | who | {"dedup_key": self.key(call)}

    def _headers(self, call: Call) -> dict[str, str]:
        headers = self._settings.headers | {"traceparent": call.traceparent}
        for header, argument in self._settings.argument_headers.items():
            if (value := call.arguments.get(argument)) is not None:
                text = headers[header] = (
                    value if isinstance(value, str) else orjson.dumps(value).decode()
                )
                if not (text.isascii() and text.isprintable()):
                    raise UnfitValueError(f"{argument} goes in a header, so must be plain ASCII")
        return headers

    def _value(self, place: str, text: str, call: Call) -> Any:
        try:
            return of_request(text).evaluate(variables(call, self.key(call)))
        except ExpressionError:
            raise UnfitValueError(
                f"adapter.{place} cannot be computed from these arguments, so nothing was sent"
            ) from None

    def _form(self, fields: Any) -> str:
        if not isinstance(fields, dict):
            raise UnfitValueError("a query or a form must be a map, so nothing was sent")
        pairs = (pair for name, value in fields.items() for pair in self._pairs(name, value))
        return "&".join(f"{quoted(name)}={quoted(value)}" for name, value in pairs)

    def _pairs(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        """Nesting is written `a[b][0]`, as Stripe, Rails and PHP read it. Null is left out."""
        if isinstance(value, dict):
            for field, inner in value.items():
                if "[" in field or "]" in field:
                    raise UnfitValueError("a bracket in a field's name would change its place")
                yield from self._pairs(f"{name}[{field}]", inner)
        elif isinstance(value, list):
            for number, item in enumerate(value):
                indexed = (self._indexes and name[-2:] != "[]") or isinstance(item, dict | list)
                yield from self._pairs(f"{name}[{number}]" if indexed else name, item)
        elif value is not None:
            yield name, value


def _flat_query(arguments: Mapping[str, Any]) -> str:
    return "&".join(
        f"{quoted(name)}={quoted(item)}"
        for name, value in arguments.items()
        for item in (value if isinstance(value, list) else [value])
    )


def _with_query(url: str, query: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def _field(value: Any, path: str) -> Any:
    for name in path.split("."):
        if isinstance(value, list):
            value = {str(number): item for number, item in enumerate(value)}
        value = value.get(name) if isinstance(value, dict) else None
    return value
