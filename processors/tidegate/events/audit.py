"""The audit log: chained records, each holding one entry as the very text that was hashed.

Entries hold the full input of their decision. Free text appears only as a salted digest, and each
`dedup_key` in an entry holds the call's audit key: `salts.py` makes both.
"""

import hashlib
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer, TypeAdapter

from tidegate.events.approvals import ApprovalState, CommandType, Kind
from tidegate.events.base import Event, Identity, JsonObject, Origin, Reason, Route, Ruling
from tidegate.events.calls import Amendment, Consent, Hold, ReadFor
from tidegate.events.requests import Source, Status, Usage

GENESIS = "0" * 64

# Entries are written without their nulls, and a cost that is left out would read as zero.
WholeUsage = Annotated[Usage, PlainSerializer(lambda usage: usage.__dict__)]


class AuditRecord(Event):
    """One link of the chain of a stage's task. `sequence` starts at 1."""

    stage: str
    task: int
    sequence: int
    previous: str
    hash: str
    entry: str


def chain_partition(task: int) -> int:
    """Where the chains of every stage's task of this number lie.

    A worker holds neighbouring tasks, and its transaction pays for each partition that it writes.
    """
    return task // 4


def link_hash(stage: str, task: int, sequence: int, previous: str, entry: str) -> str:
    return hashlib.sha256(f"{stage}\n{task}\n{sequence}\n{previous}\n{entry}".encode()).hexdigest()


class Entry(Event):
    """`at` is the task's `now`. `principal_id` is the requester, where there is a request."""

    at: datetime
    tenant: str | None = None
    principal_id: str | None = None
    request_id: str | None = None


class RouteEntry(Entry):
    """The router chose a way. For `by: model`, `answer` is the model's recorded answer."""

    kind: Literal["route"] = "route"
    route: Route
    by: Literal["rule", "model", "reviewer"]
    code: str | None = None
    delegate: str | None = None
    source: Source | None = None
    text_digest: str | None = None
    answer: "RecordedAnswer | None" = None
    threshold: float | None = None
    lookup_possible: bool | None = None


class RecordedAnswer(Event):
    """What the routing rule reads of a decision model's answer. `failure` and `held` are codes."""

    model: str | None = None
    rubric: str | None = None
    choice: str | None = None
    probabilities: dict[str, float] | None = None
    margin: float | None = None
    failure: str | None = None
    held: str | None = None
    intent: str | None = None


class VerdictInput(Event):
    """All that a verdict depends on, besides the policy and the time.

    Free-text arguments are digests; policy cannot read them. If the arguments did not fit the
    tool's schema, `invalid` says how and all of them are digests. `totals` are the running
    limits' totals before this call. `hold` is the approval that the gateway had on record.

    `facts` lacks those that failed, and is null if a tool's reads were not made or not had. A text
    that no rule reads is a digest.
    """

    requester: Identity
    proposer: Identity | None = None
    tool: str
    arguments: JsonObject
    invalid: Reason | None = None
    origin: Origin
    deadline: datetime | None = None
    totals: dict[str, int] = Field(default_factory=dict)
    hold: Hold | None = None
    consent: Consent | None = None
    facts: JsonObject | None = None
    read_for: ReadFor | None = None
    amendment: Amendment | None = None


class VerdictEntry(Entry):
    """A verdict of the gateway, or the router's early denial. `hold` is set for an ASK.

    `observed` are the `@observe` rules that matched, and `observe_errors` those that could not be
    evaluated. An ALLOW has the `salt_id` of its request.
    """

    kind: Literal["verdict"] = "verdict"
    dedup_key: str
    facts: VerdictInput
    policy_hash: str
    policy_version: int
    ruling: Ruling
    code: str | None = None
    rules: list[str] = Field(default_factory=list)
    hold: Hold | None = None
    observed: list[str] | None = None
    observe_errors: list[str] | None = None
    salt_id: str | None = None


class SettlementEntry(Entry):
    """The gateway learnt a call's definite outcome: its reservations age, or are given back.

    The key is not released again before `remembered_until`.
    """

    kind: Literal["settlement"] = "settlement"
    dedup_key: str
    tool: str
    outcome: Literal["succeeded", "failed"]
    remembered_until: datetime | None = None


class DispatchEntry(Entry):
    """The dispatcher committed its intent to send."""

    kind: Literal["dispatch"] = "dispatch"
    dedup_key: str
    tool: str
    attempt: int
    send_by: datetime


class OutcomeEntry(Entry):
    kind: Literal["outcome"] = "outcome"
    dedup_key: str
    tool: str
    outcome: Literal["succeeded", "failed", "unknown"]
    code: str | None = None
    attempts: int
    by_person: bool = False


class ApprovalEntry(Entry):
    """Something began or ceased to wait for a person."""

    kind: Literal["approval"] = "approval"
    approval_id: str
    approval_kind: Kind
    state: ApprovalState
    code: str
    tool: str | None = None
    dedup_key: str | None = None
    decided_by: str | None = None
    decided_via: str | None = None
    decision: str | None = None
    approved_by: list[str] | None = None
    amended: list[str] | None = None


class CommandEntry(Entry):
    kind: Literal["command"] = "command"
    command_id: str
    type: CommandType
    sender: Identity | None = None
    approval_id: str | None = None
    tool: str | None = None
    accepted: bool
    code: str | None = None
    note_digest: str | None = None
    policy_hash: str


class DraftEntry(Entry):
    """A turn of the chat model that the router took."""

    kind: Literal["draft"] = "draft"
    model: str | None = None
    proposals: int
    code: str | None = None
    usage: WholeUsage


class ResultEntry(Entry):
    """A final result, or the answer to a duplicate or a conflict."""

    kind: Literal["result"] = "result"
    status: Status
    final: bool
    route: Route | None = None
    code: str | None = None
    reply_digest: str | None = None
    usage: WholeUsage
    received_at: datetime
    trace_id: str | None = None


class ClockEntry(Entry):
    """The task's clock, which a wrong worker had left at `was`, was set back to `at`."""

    kind: Literal["clock"] = "clock"
    was: datetime


AnyEntry = Annotated[
    RouteEntry
    | VerdictEntry
    | SettlementEntry
    | DispatchEntry
    | OutcomeEntry
    | ApprovalEntry
    | CommandEntry
    | DraftEntry
    | ResultEntry
    | ClockEntry,
    Field(discriminator="kind"),
]
_ENTRIES: TypeAdapter[AnyEntry] = TypeAdapter(AnyEntry)


def read_entry(record: AuditRecord) -> AnyEntry:
    return _ENTRIES.validate_json(record.entry)


class PolicyRecord(Event):
    """A policy as the text whose SHA-256 is `hash`: the JSON of a `policy.Bundle`."""

    hash: str
    bundle: str
