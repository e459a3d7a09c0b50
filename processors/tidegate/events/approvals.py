"""What waits for a person, what they send, and the answer."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tidegate.events.base import Event, Input, JsonObject, Name, Origin, Principal, Reason
from tidegate.events.requests import Call, Operation, Turn

Kind = Literal["tool_call", "review", "unknown_outcome"]
ApprovalState = Literal["pending", "approved", "rejected", "resolved", "expired", "cancelled"]
CommandType = Literal[
    "approve", "reject", "review", "resolve", "cancel", "pause", "resume", "erase"
]

# The reason code of a review that checks an automatic route, after its request was answered.
SPOT_CHECK = "spot_check"
# Notices and gauges keep spot checks apart from reviews, since no requester waits for one.
WaitKind = Literal[Kind, "spot_check"]

COMMANDS_TAKEN: dict[Kind, tuple[CommandType, ...]] = {
    "tool_call": ("approve", "reject"),
    "review": ("review", "reject"),
    "unknown_outcome": ("resolve",),
}

# For each type of command: the fields that it needs, and those that it may add.
_FIELDS: dict[CommandType, tuple[set[str], set[str]]] = {
    "approve": ({"approval_id"}, {"arguments"}),
    "reject": ({"approval_id"}, {"reply"}),
    "review": ({"approval_id"}, {"reply", "route", "operation"}),
    "resolve": ({"approval_id", "outcome"}, set()),
    "cancel": ({"request_id"}, {"requester_id"}),
    "pause": ({"tool"}, set()),
    "resume": ({"tool"}, set()),
    "erase": ({"requester_id"}, set()),
}
_TYPED_FIELDS = {name for needed, optional in _FIELDS.values() for name in needed | optional}


class Rule(Event):
    """A risk rule that holds a call. Its approver needs one of `roles`.

    `approvals` is how many different people must approve.
    """

    id: str
    message: str
    roles: list[str]
    self_approval: bool = False
    approvals: int = 1


class Approval(Event):
    """A full snapshot of one thing that waits, or waited, for a person.

    It is for staff. A requester may not see `note`, `facts`, `totals`, `calls` or `draft`.
    """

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

    facts: JsonObject = Field(default_factory=dict)
    totals: dict[str, int] = Field(default_factory=dict)
    approved_by: list[str] = Field(default_factory=list)
    # What an approver may change and how, what the decider changed, and for a call that is itself
    # an amendment, the values that it replaced.
    amendable: dict[str, str] = Field(default_factory=dict)
    amended_to: JsonObject | None = None
    amended_from: JsonObject | None = None
    # For a review: the calls so far, a reviewer's among them, and a reply that was held back.
    calls: list[Call] = Field(default_factory=list)
    draft: str | None = None
    reply: str | None = None


def wait_kind(approval: Approval) -> WaitKind:
    return "spot_check" if approval.reason.code == SPOT_CHECK else approval.kind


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
    arguments: JsonObject | None = None

    def problem(self) -> str | None:
        """Say how the fields do not fit the type. Such a command is answered, not dead."""
        needed, optional = _FIELDS[self.type]
        given = {name for name in _TYPED_FIELDS if getattr(self, name) is not None}
        if missing := needed - given:
            return f"'{self.type}' needs {', '.join(sorted(missing))}"
        if stray := given - needed - optional:
            return f"'{self.type}' does not take {', '.join(sorted(stray))}"
        choices = given & optional - ({"reply"} if self.operation else set())
        if self.type == "review" and len(choices) != 1:
            return "'review' needs one of reply, route and operation. An operation may have a reply"
        if self.reply is not None and not self.reply.strip():
            return "the reply is blank"
        return None


class CommandResult(Event):
    """The answer to a command. Version 1 of the events has `unrecognized` for `erase`."""

    command_id: str
    type: Literal[CommandType, "unrecognized"]
    principal_id: str | None = None
    tenant: str | None = None
    approval_id: str | None = None
    accepted: bool
    reason: Reason | None = None
    at: datetime
