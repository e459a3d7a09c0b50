"""How a tool's target is reached."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from tidegate.core.desk.base import Section
from tidegate.core.desk.expressions import Expression
from tidegate.core.desk.outcome import Conditions, Fields, Value, of_request
from tidegate.core.desk.secrets import Auth, HeaderValue, Secret, Variable
from tidegate.core.desk.urls import CALL_FIELDS, Url, UrlTemplate

# `{first.id}` in a question's URL is the field `id` of the reply that said "pending".
FIRST_REPLY = "first."
# The adapter or its HTTP client sets these.
_OWN_HEADERS = {"content-length", "transfer-encoding", "traceparent", "tidegate-deadline"}
_REFUSALS = [400, 401, 402, 403, 404, 405, 410, 413, 415, 422]

_Placed = tuple[tuple[str, ...], Expression]


def _header(name: str) -> str:
    if not re.fullmatch("[A-Za-z0-9_.-]+", name):
        raise ValueError("is not a header's name")
    if name.lower() in _OWN_HEADERS:
        raise ValueError("is a header that Tidegate sets itself")
    return name


def _one_meaning_each(listed: list[int]) -> None:
    if twice := sorted({status for status in listed if listed.count(status) > 1}):
        raise ValueError(f"status {twice[0]} has two meanings")


def _each_header_once(headers: Iterable[str], auth: Auth | None) -> None:
    names = [name.lower() for name in headers] + (["authorization"] if auth else [])
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"the header {twice[0]} is set twice")


def _conditions(outcome: Conditions | None, *place: str) -> Iterator[_Placed]:
    for meaning, expression in outcome.expressions() if outcome else ():
        yield (*place, "outcome", meaning), expression


def _check_fields(placed: Iterable[_Placed], schema: dict[str, Any], *of_reply: str) -> None:
    """A misspelt field would otherwise show only once a call had failed, or been misjudged."""
    known = {"args": list(schema["properties"]), "principal": ["id", "tenant"], "reply": of_reply}
    for place, expression in placed:
        for variable, fields in known.items():
            if stray := sorted(expression.fields_of(variable) - set(fields)):
                cause = ValueError(
                    f"it uses {variable}.{stray[0]}, and {variable} has: "
                    + (", ".join(fields) or "nothing")
                )
                # With its place, the message gives the expression's line and not the tool's.
                where = ("adapter", *place)
                raise ValidationError.from_exception_data(
                    "Tool",
                    [{"type": "value_error", "loc": where, "input": "", "ctx": {"error": cause}}],
                )


Header = Annotated[str, AfterValidator(_header)]
Status = Annotated[int, Field(ge=200, le=599)]


class Statuses(Section):
    """What a target means by each HTTP status. Otherwise 202 is pending, and the rest unknown.

    `retry` says that the target did nothing and may be tried again.
    """

    succeeded: list[Status] = [200, 201, 204]
    failed: list[Status] = _REFUSALS
    retry: list[Status] = [429]

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        # Targets differ on 402, so a desk can give it another meaning without listing the rest.
        failed = [code for code in self.failed if code != 402 or self.failed != _REFUSALS]
        _one_meaning_each(self.succeeded + failed + self.retry)
        return self


class RestAsk(Section):
    """A GET that says what became of one call."""

    url: Url
    query: Fields | None = None
    outcome: Conditions | None = None
    succeeded: list[Status] = [200]
    not_found: list[Status] = [404]
    failed: list[Status] = []

    @model_validator(mode="after")
    def _is_about_one_call(self) -> Self:
        _one_meaning_each(self.succeeded + self.not_found + self.failed)
        url = UrlTemplate(self.url)
        ids = {n for n in url.placeholders if n == "dedup_key" or n.startswith(FIRST_REPLY)}
        expressions = [each for _, each in self.expressions()]
        if not (ids or any("key" in each.uses for each in expressions)):
            raise ValueError(
                "url must use {dedup_key} or a field of the first reply, such as {first.id}, "
                "or the answer could be about another call"
            )
        if not (self.outcome or (ids and not ids & url.in_query)):
            raise ValueError(
                "a search answers 200 even when it finds nothing, so an ask with the key in its "
                "query needs an outcome, such as {succeeded: size(reply.body.data) > 0}"
            )
        return self

    def expressions(self) -> Iterator[_Placed]:
        if self.query:
            yield ("ask", "query"), of_request(self.query)
        yield from _conditions(self.outcome, "ask")


class Rest(Section):
    """`url` may use `{ARGUMENT}`, `{principal_id}`, `{tenant}` and `{dedup_key}`."""

    kind: Literal["rest"]
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    url: Url
    query: Fields | None = None
    body: Value | None = None
    encoding: Literal["json", "form"] = "json"
    lists: Literal["indexed", "repeated"] | None = None
    headers: dict[Header, HeaderValue] = {}
    argument_headers: dict[Header, str] = {}
    secret_headers: dict[Header, Secret] = {}
    auth: Auth | None = None
    key_header: Header = "Idempotency-Key"
    # 24 hexadecimal digits are 96 bits, which is still too many for two calls to share.
    key_length: int | None = Field(None, ge=24)
    outcome: Conditions | None = None
    statuses: Statuses = Statuses()
    ask: RestAsk | None = None

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        named = (*self.headers, *self.argument_headers, *self.secret_headers, self.key_header)
        _each_header_once(named, self.auth)
        if self.body and self.method == "GET":
            raise ValueError("a GET has no body: use query, or another method")
        kind = of_request(self.body).type_name if self.body else "MAP"
        if self.encoding == "form" and not kind.startswith(("MAP", "DYN")):
            raise ValueError("the body of a form must be a map")
        if (
            self.ask
            and f"{{{FIRST_REPLY}" in self.ask.url
            and not (self.outcome or self.ask.outcome)
        ):
            raise ValueError(
                "a target answers 200 about a call that is pending or has failed, so an ask that "
                "uses the first reply needs an outcome, such as "
                '{succeeded: reply.body.status == "done"}'
            )
        return self

    def check_arguments(self, schema: dict[str, Any]) -> None:
        """Raise ValueError unless the URLs, headers and expressions fit the tool's schema."""
        in_urls = set(UrlTemplate(self.url).placeholders)
        if self.ask:
            asked = UrlTemplate(self.ask.url).placeholders
            in_urls |= {name for name in asked if not name.startswith(FIRST_REPLY)}
        if unknown := sorted(in_urls - CALL_FIELDS - set(schema["required"])):
            raise ValueError(f"a url uses {{{unknown[0]}}}, which is not a required argument")
        if both := sorted(in_urls & CALL_FIELDS & set(schema["properties"])):
            raise ValueError(f"a url uses {{{both[0]}}}, so no argument may have that name")
        if stray := sorted(set(self.argument_headers.values()) - set(schema["properties"])):
            raise ValueError(f"argument_headers names {stray[0]}, which is not an argument")
        _check_fields(self._expressions(), schema, "status", "body")

    def _expressions(self) -> Iterator[_Placed]:
        for name, text in (("query", self.query), ("body", self.body)):
            if text:
                yield (name,), of_request(text)
        yield from _conditions(self.outcome)
        yield from self.ask.expressions() if self.ask else ()


class Mcp(Section):
    """An MCP server at `url`, or one started as `command`. `tool` is its name there."""

    kind: Literal["mcp"]
    url: Url | None = None
    command: list[str] | None = None
    tool: str | None = None
    secret_headers: dict[Header, Secret] = {}
    auth: Auth | None = None
    secret_env: list[Variable] = []
    key_argument: str | None = None
    outcome: Conditions | None = None
    is_error: Literal["unknown", "failed"] = "unknown"

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either url or command")
        if self.url and UrlTemplate(self.url).placeholders:
            raise ValueError("url takes no placeholders: the principal and tenant are in _meta")
        if self.secret_env if self.url else (self.secret_headers or self.auth):
            raise ValueError("secret_headers and auth go with url, and secret_env with command")
        _each_header_once(self.secret_headers, self.auth)
        return self

    @property
    def server_id(self) -> str:
        """The same for tools that reach one server with the same credentials."""
        reach = self.model_dump_json(include={"url", "command", "secret_headers", "auth"})
        return f"{reach} {sorted(self.secret_env)}"

    def check_arguments(self, schema: dict[str, Any]) -> None:
        """Raise ValueError if a caller could supply the key, or a condition has a stray field."""
        if self.key_argument in schema["properties"]:
            raise ValueError("key_argument is filled by Tidegate, so leave it out of arguments")
        _check_fields(_conditions(self.outcome), schema, "is_error", "body")


class EventTopic(Section):
    """The effect is published on `effects.TOOL`, in the dispatcher's own transaction."""

    kind: Literal["event"]


class Custom(Section):
    """A user's adapter, by its name in the `tidegate.adapters` entry point group."""

    kind: Literal["custom"]
    name: str
    options: dict[str, Any] = {}


AdapterSettings = Annotated[Rest | Mcp | EventTopic | Custom, Field(discriminator="kind")]
