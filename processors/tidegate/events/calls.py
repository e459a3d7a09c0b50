"""A tool call on its way from the router, through the gateway, to the dispatcher and back."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tidegate.events.approvals import Rule
from tidegate.events.base import Event, Identity, Json, JsonObject, Origin, Reason, Ruling

OUTPUT_DROPPED = Reason(
    code="output_dropped", message="The call succeeded. Its output was too large, or not JSON."
)


class Consent(Event):
    """A person's approval, for the gateway to judge.

    `given_at` is when the broker appended the command, and `expires_at` is the time that the
    approver was shown. Records of format 1 have neither.
    """

    approval_id: str
    approver: Identity
    given_at: datetime | None = None
    expires_at: datetime | None = None


class ToolCall(Event):
    """The gateway's whole input. It has no place for a probability, a route or a prompt.

    `submission` rises each time the router sends a call, so a stale copy is told from a new try.
    """

    request_id: str
    requester: Identity
    proposer: Identity | None = None
    tool: str
    arguments: JsonObject
    dedup_key: str
    step: int | None = None
    partition_key: str
    submission: int
    deadline: datetime | None = None
    origin: Origin
    consent: Consent | None = None
    trace: str


class Hold(Event):
    """An approval that the gateway waits for, and the rules that it covers."""

    approval_id: str
    rules: list[Rule]
    expires_at: datetime


class Withdrawal(Event):
    """The approval that this submission of a call waited for has ended without a release."""

    dedup_key: str
    submission: int


class Verdict(Event):
    """The gateway's answer. A call allowed at once gets none: its outcome says as much."""

    request_key: str
    dedup_key: str
    submission: int
    ruling: Ruling
    reason: Reason | None = None
    hold: Hold | None = None
    trace: str


class Effect(Event):
    """An authorized call. `step` is set for reads only, and is part of their dedup key."""

    dedup_key: str
    request_id: str
    principal_id: str
    tenant: str | None = None
    proposer_id: str | None = None
    tool: str
    arguments: JsonObject = Field(default_factory=dict)
    step: int | None = None
    deadline: datetime | None = None
    approval_id: str | None = None
    policy_hash: str
    traceparent: str
    at: datetime


class Outcome(Event):
    """What became of an effect. `dispatched` only answers a recall: it came too late."""

    request_key: str
    dedup_key: str
    status: Literal["succeeded", "failed", "unknown", "dispatched"]
    output: Json = None
    reason: Reason | None = None
    attempts: int = 0
    sent_at: datetime | None = None
    by_person: bool = False
    trace: str


class Recall(Event):
    """Stop an effect that has not been dispatched. It can overtake the effect."""

    dedup_key: str


class Resolution(Event):
    """A person's word on an unknown outcome."""

    dedup_key: str
    outcome: Literal["succeeded", "failed"]


class Switch(Event):
    """Pause or resume a tool. Every dispatcher task gets one."""

    tool: str
    paused: bool


class Job(Event):
    """One attempt to send an effect, or to ask what became of it.

    It starts only after its intent is committed, and must not start sending after `send_by`.
    """

    effect: Effect
    action: Literal["send", "ask"]
    attempt: int
    send_by: datetime


class Report(Event):
    """How a job ended.

    | status    | of a send                                  | of an ask                  |
    | succeeded | the target did it                          | the target had done it     |
    | failed    | the target refused this attempt            | it failed, under this key  |
    | unsent    | this attempt surely did nothing; try again | no answer                  |
    | unknown   | it may have done it                        | no answer                  |
    | not_found |                                            | the target lacks this key  |

    `error` is a short description that holds no customer text and no secret. With `succeeded`, it
    says why there is no output.
    """

    dedup_key: str
    action: Literal["send", "ask"]
    attempt: int
    status: Literal["succeeded", "failed", "unsent", "unknown", "not_found"]
    output: Json = None
    error: str | None = None
