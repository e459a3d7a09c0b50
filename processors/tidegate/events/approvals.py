"""What waits for a person, what they send, and the answer."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tidegate.events.base import Event, Input, JsonObject, Name, Origin, Principal, Reason
from tidegate.events.requests import Operation, Turn

Kind = Literal["tool_call", "review", "unknown_outcome"]
ApprovalState = Literal["pending", "approved", "rejected", "resolved", "expired", "cancelled"]
CommandType = Literal["approve", "reject", "review", "resolve", "cancel", "pause", "resume"]

COMMANDS_TAKEN: dict[Kind, tuple[CommandType, ...]] = {
    "tool_call": ("approve", "reject"),
    "review": ("review", "reject"),
    "unknown_outcome": ("resolve",),
}

# For each type of command: the fields that it needs, and those that it may add.
_FIELDS: dict[CommandType, tuple[set[str], set[str]]] = {
    "approve": ({"approval_id"}, set()),
    "reject": ({"approval_id"}, set()),
    "review": ({"approval_id"}, {"reply", "route", "operation"}),
    "resolve": ({"approval_id", "outcome"}, set()),
    "cancel": ({"request_id"}, {"requester_id"}),
    "pause": ({"tool"}, set()),
    "resume": ({"tool"}, set()),
}
_TYPED_FIELDS = {name for needed, optional in _FIELDS.values() for name in needed | optional}


class Rule(Event):
    """A risk rule that holds a call. Its approver needs one of `roles`."""

    id: str
    message: str
    roles: list[str]
    self_approval: bool = False


class Approval(Event):
    """A full snapshot of one thing that waits, or waited, for a person."""

    approval_id: str
    kind: Kind
    state: ApprovalState
    request_id: str
    principal_id: str
    tenant: str | None = None
    text: str | None = None
    history: list[Turn] = Field(default_factory=list)
    metadata: dict[str, str] = Field(default_factory=dict)
    reason: Reason
    urgency: float | None = None

    tool: str | None = None
    arguments: JsonObject | None = None
    dedup_key: str | None = None
    origin: Origin | None = None
    proposer_id: str | None = None

    rules: list[Rule] = Field(default_factory=list)
    roles: list[str] = Field(default_factory=list)

    attempts: int | None = None
    sent_at: datetime | None = None
    last_error: str | None = None

    opened_at: datetime
    expires_at: datetime | None = None
    decided_at: datetime | None = None
    decided_by: str | None = None
    decided_via: str | None = None
    decision: Literal["reply", "lookup", "draft", "operation", "succeeded", "failed"] | None = None
    note: str | None = None
    trace_id: str | None = None


class Command(Input):
    """A person's or an operator's decision."""

    command_id: Name
    type: CommandType
    principal: Principal | None = None
    approval_id: Name | None = None
    note: str | None = None
    reply: str | None = None
    route: Literal["lookup", "draft"] | None = None
    operation: Operation | None = None
    outcome: Literal["succeeded", "failed"] | None = None
    request_id: Name | None = None
    requester_id: Name | None = None
    tool: Name | None = None

    def problem(self) -> str | None:
        """Say how the fields do not fit the type. Such a command is answered, not dead."""
        needed, optional = _FIELDS[self.type]
        given = {name for name in _TYPED_FIELDS if getattr(self, name) is not None}
        if missing := needed - given:
            return f"'{self.type}' needs {', '.join(sorted(missing))}"
        # An approval with edited arguments must not release the unedited ones.
        if stray := given - needed - optional:
            return f"'{self.type}' does not take {', '.join(sorted(stray))}"
        if self.type == "review" and len(given & optional) != 1:
            return "'review' needs exactly one of reply, route and operation"
        if self.reply is not None and not self.reply.strip():
            return "the reply is blank"
        return None


class CommandResult(Event):
    """The answer to a command."""

    command_id: str
    type: CommandType
    principal_id: str | None = None
    tenant: str | None = None
    approval_id: str | None = None
    accepted: bool
    reason: Reason | None = None
    at: datetime
