"""A request as users publish it, and what they read back."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from tidegate.events.base import (
    Event,
    Input,
    Json,
    JsonObject,
    Moment,
    Name,
    NullIsEmptyList,
    NullIsEmptyMap,
    Principal,
    Reason,
    Route,
    Ruling,
)

FinalStatus = Literal[
    "completed", "refused", "denied", "rejected", "expired", "cancelled", "failed"
]
Status = Literal[
    "accepted",
    "pending_review",
    "pending_approval",
    "unknown",
    "duplicate",
    "conflict",
    FinalStatus,
]


class Operation(Input):
    """A tool call that a client spells out, so that no model is needed."""

    tool: Name
    arguments: Annotated[JsonObject, NullIsEmptyMap] = Field(default_factory=dict)
    proposed_by: Literal["client", "model"] | None = None


class Turn(Input):
    """An earlier turn of the conversation."""

    role: Literal["user", "assistant"]
    text: str


class Envelope(Input):
    """A request: text, an operation, or both."""

    request_id: Name
    principal: Principal | None = None
    text: str | None = None
    operation: Operation | None = None
    deadline: Moment | None = None
    history: Annotated[list[Turn], NullIsEmptyList] = Field(default_factory=list)
    metadata: Annotated[dict[str, str], NullIsEmptyMap] = Field(default_factory=dict)


class Call(Event):
    """One tool call of a request. `outcome` is null unless the call was released.

    `amended_from` has the earlier values of the arguments that an approver changed.
    """

    tool: str
    arguments: JsonObject
    dedup_key: str
    verdict: Ruling | None = None
    outcome: Literal["succeeded", "failed", "unknown"] | None = None
    output: Json = None
    reason: Reason | None = None
    amended_from: JsonObject | None = None


class Usage(Event):
    """What a request spent on models. `cost_usd` is null where a price is not known."""

    decision_calls: int = 0
    chat_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: Decimal | None = Decimal(0)

    def __add__(self, other: "Usage") -> "Usage":
        ours, theirs = self.cost_usd, other.cost_usd
        return Usage(
            decision_calls=self.decision_calls + other.decision_calls,
            chat_calls=self.chat_calls + other.chat_calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=None if ours is None or theirs is None else ours + theirs,
        )


class Result(Event):
    """A change in a request's status. Exactly one has `final: true`.

    `accepted` (work is under way) appears only under `original`. Whoever keeps `salt` can prove
    what the request's digests in the audit log stand for.
    """

    request_id: str
    principal_id: str | None = None
    tenant: str | None = None
    status: Status
    final: bool
    route: Route | None = None
    reply: str | None = None
    reason: Reason | None = None
    calls: list[Call] = Field(default_factory=list)
    usage: Usage = Usage()
    approval_id: str | None = None
    metadata: dict[str, str] = Field(default_factory=dict)
    original: "Result | None" = None
    trace_id: str | None = None
    at: datetime
    salt: str | None = None


class Source(Event):
    """Where a user's record lies, and when the broker appended it."""

    topic: str
    partition: int
    offset: int
    at: datetime


class DeadLetter(Event):
    """A record that could not be read. In JSON its bytes are URL-safe base64."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    origin: Source
    reason: Reason
    key: bytes | None = None
    value: bytes | None = None
    headers: dict[str, bytes] = Field(default_factory=dict)
    size: int
    truncated: bool = False
    at: datetime
