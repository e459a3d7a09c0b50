"""How a tool's target is reached. Secrets appear only as the names of environment variables."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tidegate.desk.base import Section


class Statuses(Section):
    """What a target means by each HTTP status. Any other status is an unknown outcome.

    `retry` says that the target did nothing and may be tried again.
    """

    succeeded: list[int] = [200, 201, 204]
    failed: list[int] = [400, 401, 403, 404, 405, 410, 413, 415, 422]
    retry: list[int] = [429]

    @model_validator(mode="after")
    def _one_meaning_each(self) -> Self:
        listed = self.succeeded + self.failed + self.retry
        if twice := sorted({status for status in listed if listed.count(status) > 1}):
            raise ValueError(f"status {twice[0]} has two meanings")
        return self


class RestAsk(Section):
    """A GET that says what became of `{dedup_key}`."""

    url: str
    succeeded: list[int] = [200]
    not_found: list[int] = [404]
    failed: list[int] = []


class Rest(Section):
    """`url` may use `{ARGUMENT}`, `{principal_id}`, `{tenant}` and `{dedup_key}`."""

    kind: Literal["rest"]
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    url: str
    headers: dict[str, str] = {}
    secret_headers: dict[str, str] = {}
    key_header: str = "Idempotency-Key"
    statuses: Statuses = Statuses()
    ask: RestAsk | None = None


class Mcp(Section):
    """An MCP server at `url`, or one started as `command`. `tool` is its name there."""

    kind: Literal["mcp"]
    url: str | None = None
    command: list[str] | None = None
    tool: str | None = None
    secret_headers: dict[str, str] = {}
    secret_env: list[str] = []
    key_argument: str | None = None
    is_error: Literal["unknown", "failed"] = "unknown"

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either url or command")
        return self


class EventTopic(Section):
    """The effect is published on `effects.TOOL`, in the dispatcher's own transaction."""

    kind: Literal["event"]


class Custom(Section):
    """A user's adapter, by its name in the `tidegate.adapters` entry point group."""

    kind: Literal["custom"]
    name: str
    options: dict[str, Any] = {}


AdapterSettings = Annotated[Rest | Mcp | EventTopic | Custom, Field(discriminator="kind")]
