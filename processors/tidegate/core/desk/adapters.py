"""How a tool's target is reached. Secrets appear only as the names of environment variables."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tidegate.core.desk.base import Section
from tidegate.core.desk.urls import CALL_FIELDS, UrlTemplate

# The adapter or its HTTP client sets these.
_OWN_HEADERS = {"content-length", "transfer-encoding", "traceparent", "tidegate-deadline"}


def _url(template: str) -> str:
    UrlTemplate(template)
    return template


def _variable(name: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, and not its value")
    return name


def _header(name: str) -> str:
    if not re.fullmatch("[A-Za-z0-9_.-]+", name):
        raise ValueError("is not a header's name")
    if name.lower() in _OWN_HEADERS:
        raise ValueError("is a header that Tidegate sets itself")
    return name


def _one_meaning_each(listed: list[int]) -> None:
    if twice := sorted({status for status in listed if listed.count(status) > 1}):
        raise ValueError(f"status {twice[0]} has two meanings")


Url = Annotated[str, AfterValidator(_url)]
Variable = Annotated[str, AfterValidator(_variable)]
Header = Annotated[str, AfterValidator(_header)]
HeaderValue = Annotated[str, Field(pattern="^[ -~]*$")]
Status = Annotated[int, Field(ge=200, le=599)]


class Statuses(Section):
    """What a target means by each HTTP status. Any other status is an unknown outcome.

    `retry` says that the target did nothing and may be tried again.
    """

    succeeded: list[Status] = [200, 201, 204]
    failed: list[Status] = [400, 401, 403, 404, 405, 410, 413, 415, 422]
    retry: list[Status] = [429]

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        _one_meaning_each(self.succeeded + self.failed + self.retry)
        return self


class RestAsk(Section):
    """A GET that says what became of `{dedup_key}`."""

    url: Url
    succeeded: list[Status] = [200]
    not_found: list[Status] = [404]
    failed: list[Status] = []

    @model_validator(mode="after")
    def _is_about_one_call(self) -> Self:
        _one_meaning_each(self.succeeded + self.not_found + self.failed)
        if "dedup_key" not in UrlTemplate(self.url).placeholders:
            raise ValueError("url must use {dedup_key}, or the answer could be about another call")
        return self


class Rest(Section):
    """`url` may use `{ARGUMENT}`, `{principal_id}`, `{tenant}` and `{dedup_key}`."""

    kind: Literal["rest"]
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    url: Url
    headers: dict[Header, HeaderValue] = {}
    secret_headers: dict[Header, Variable] = {}
    key_header: Header = "Idempotency-Key"
    statuses: Statuses = Statuses()
    ask: RestAsk | None = None

    @model_validator(mode="after")
    def _each_header_once(self) -> Self:
        names = [name.lower() for name in (*self.headers, *self.secret_headers, self.key_header)]
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"the header {twice[0]} is set twice")
        return self

    def check_arguments(self, schema: dict[str, Any]) -> None:
        """Raise ValueError unless every call that fits the tool's schema can fill the URLs."""
        for url in [self.url, self.ask.url] if self.ask else [self.url]:
            used = UrlTemplate(url).placeholders
            if unknown := sorted(used - CALL_FIELDS - set(schema["required"])):
                raise ValueError(f"a url uses {{{unknown[0]}}}, which is not a required argument")
            if both := sorted(used & CALL_FIELDS & set(schema["properties"])):
                raise ValueError(f"a url uses {{{both[0]}}}, so no argument may have that name")


class Mcp(Section):
    """An MCP server at `url`, or one started as `command`. `tool` is its name there."""

    kind: Literal["mcp"]
    url: Url | None = None
    command: list[str] | None = None
    tool: str | None = None
    secret_headers: dict[Header, Variable] = {}
    secret_env: list[Variable] = []
    key_argument: str | None = None
    is_error: Literal["unknown", "failed"] = "unknown"

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either url or command")
        if self.url and UrlTemplate(self.url).placeholders:
            raise ValueError("url takes no placeholders: the principal and tenant are in _meta")
        if self.secret_env if self.url else self.secret_headers:
            raise ValueError("secret_headers goes with url, and secret_env with command")
        return self

    def check_arguments(self, schema: dict[str, Any]) -> None:
        """Raise ValueError if a caller could supply the argument that carries the key."""
        if self.key_argument in schema["properties"]:
            raise ValueError("key_argument is filled by Tidegate, so leave it out of arguments")


class EventTopic(Section):
    """The effect is published on `effects.TOOL`, in the dispatcher's own transaction."""

    kind: Literal["event"]


class Custom(Section):
    """A user's adapter, by its name in the `tidegate.adapters` entry point group."""

    kind: Literal["custom"]
    name: str
    options: dict[str, Any] = {}


AdapterSettings = Annotated[Rest | Mcp | EventTopic | Custom, Field(discriminator="kind")]
