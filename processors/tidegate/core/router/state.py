"""What the router keeps for a request."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tidegate.core.stage import Stored
from tidegate.events.approvals import Approval, Command
from tidegate.events.base import Identity, Origin, Route
from tidegate.events.models import Proposal
from tidegate.events.requests import Call, Result, Turn, Usage


class Asked(Stored):
    """A question that a model stage has yet to answer."""

    stage: Literal["decision", "draft"]
    hash: str
    answer_by: datetime


class Out(Stored):
    """The request's one call in progress, which is the last of its `calls`.

    While it is `held`, it waits for a person here. Otherwise the gateway or the dispatcher has
    it, and only they can say how it ends.
    """

    origin: Origin
    proposer: Identity | None = None
    step: int | None = None
    partition_key: str
    submission: int = 0
    held: bool = False


class Sent(Stored):
    """A command from an established sender."""

    command: Command
    sender: Identity


class Open(Stored):
    """A request without a final result.

    `wait` is the open approval, less the content that is here already. `deciding` and
    `cancelling` are commands whose answer depends on another stage. `rounds` holds each draft
    turn's calls as indexes into `calls`; `carried` counts the bytes of their arguments and output.
    """

    request_id: str
    requester: Identity
    text: str | None = None
    history: list[Turn] = Field(default_factory=list)
    metadata: dict[str, str] = Field(default_factory=dict)
    deadline: datetime | None = None
    received_at: datetime
    trace: str

    route: Route | None = None
    urgency: float | None = None
    usage: Usage = Usage()
    calls: list[Call] = Field(default_factory=list)
    rounds: list[list[int]] = Field(default_factory=list)
    proposals: list[Proposal] = Field(default_factory=list)
    carried: int = 0
    serial: int = 0

    asked: Asked | None = None
    out: Out | None = None
    wait: Approval | None = None
    deciding: Sent | None = None
    cancelling: Sent | None = None
    stopping: bool = False


class Remembered(Stored):
    """A request: open, or final and within the dedup window. `approvals` are the ids it used."""

    content_hash: str
    approvals: list[str] = Field(default_factory=list)
    open: Open | None = None
    final: Result | None = None


class Waiting(Stored):
    """Kept under `waiting:APPROVAL_ID`, so that gauges need not read every request."""

    kind: str
    opened_at: datetime
