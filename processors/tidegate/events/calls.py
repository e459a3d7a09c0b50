"""A tool call on its way from the router, through the gateway, to the dispatcher and back."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from tidegate.events import salts
from tidegate.events.approvals import Rule
from tidegate.events.base import Event, Identity, Json, JsonObject, Origin, Reason, Ruling

OUTPUT_DROPPED = Reason(
    code="output_dropped", message="The call succeeded. Its output was too large, or not JSON."
)
# With these two the gateway has not judged the call, and the router reads its facts again.
FACTS_STALE = Reason(code="facts_stale", message="The facts waited too long for the gateway.")
OTHER_POLICY = Reason(code="other_policy", message="The gateway has another policy.")
FACTS_CHANGED = Reason(
    code="facts_changed", message="The facts have changed, so the call waits for a new approval."
)


class Vote(Event):
    """One person's approval, and the ids of the rules that they were shown."""

    approver: Identity
    rules: list[str]


class Consent(Event):
    """A person's approval, for the gateway to judge.

    `given_at` is when the broker appended the command, and `expires_at` is the time that the
    approver was shown. Records of format 1 have neither. `votes` are the earlier approvals.
    """

    approval_id: str
    approver: Identity
    given_at: datetime | None = None
    expires_at: datetime | None = None
    votes: list[Vote] | None = None


class Reading(Event):
    """A call's facts, from reads that began `at`. No `facts`: a read could not be had.

    A gateway that has another policy, or gets them after `fresh_until`, has them read again.
    """

    facts: JsonObject | None
    policy_hash: str
    at: datetime
    fresh_until: datetime


class ReadFor(Event):
    """The call whose facts a read is for."""

    tool: str
    dedup_key: str


class Amendment(Event):
    """`by` changed these arguments of the call whose dedup key is `of`.

    Any change but a lowering needs another person. So `rules` go on holding the call, whatever the
    policy says of it, and the `authors` of such changes may not approve it.
    """

    of: str
    by: str
    changed: list[str]
    rules: list[Rule] = Field(default_factory=list)
    authors: list[str] = Field(default_factory=list)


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
    reading: Reading | None = None
    read_for: ReadFor | None = None
    amendment: Amendment | None = None
    trace: str
    salt: str | None = None


class Hold(Event):
    """An approval that the gateway waits for, and the rules that it covers.

    `facts` are those that the rules read or a limit sums. The approval is for these values only.
    """

    approval_id: str
    rules: list[Rule]
    expires_at: datetime
    facts: JsonObject | None = None


class Withdrawal(Event):
    """The approval that this submission of a call waited for has ended without a release."""

    dedup_key: str
    submission: int


class Verdict(Event):
    """The gateway's answer. A call allowed at once gets none: its outcome says as much.

    With a `hold` come the `facts` and `totals` to show to the approver.
    """

    request_key: str
    dedup_key: str
    submission: int
    ruling: Ruling
    reason: Reason | None = None
    hold: Hold | None = None
    facts: JsonObject = Field(default_factory=dict)
    totals: dict[str, int] = Field(default_factory=dict)
    trace: str


class Effect(Event):
    """An authorized call. `step` is set for reads only, and is part of their dedup key.

    `read_for` marks a read for another call's facts, with that call's dedup key. `salt` is the one
    with which the audit log hides this call's arguments.
    """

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
    read_for: str | None = None
    facts_expire_at: datetime | None = None
    salt: str | None = None

    @property
    def audit_key(self) -> str:
        return salts.audit_key(self.salt, self.dedup_key)

    @property
    def send_until(self) -> datetime | None:
        """No attempt starts from then on."""
        return min(filter(None, (self.deadline, self.facts_expire_at)), default=None)


class Outcome(Event):
    """What became of an effect. `dispatched` only answers a recall: it came too late.

    `absent`: the read failed because the target says that there is no such thing.
    """

    request_key: str
    dedup_key: str
    status: Literal["succeeded", "failed", "unknown", "dispatched"]
    output: Json = None
    reason: Reason | None = None
    attempts: int = 0
    sent_at: datetime | None = None
    by_person: bool = False
    absent: bool = False
    trace: str
    audit_key: str | None = None

    def for_keeping(self) -> "Outcome":
        """Less the target's output and words. Only the router keeps those, and it can erase."""
        reason = self.reason
        if reason and reason.code in ("tool_failed", "tool_unavailable"):
            reason = Reason(code=reason.code, message="The call had no effect when it was made.")
        return self.model_copy(update={"output": None, "reason": reason})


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


class Sweep(Event):
    """It changes nothing. A task that commits it writes to its changelog, as every commit does."""


class Job(Event):
    """One attempt to send an effect, or to ask what became of it.

    It starts only after its intent is committed, and must not start sending after `send_by`.
    A question has the `first_reply` that said `pending`, if there was one.
    """

    effect: Effect
    action: Literal["send", "ask"]
    attempt: int
    send_by: datetime
    first_reply: Json = None


class Report(Event):
    """How a job ended.

    | status    | of a send                                  | of an ask                  |
    | succeeded | the target did it                          | the target had done it     |
    | pending   | the target took it, and is not done        | it is still not done       |
    | failed    | the target refused this attempt            | it failed, under this key  |
    | unsent    | this attempt surely did nothing; try again | no answer                  |
    | unknown   | it may have done it                        | no answer                  |
    | not_found | of a read: there is no such thing          | the target lacks this key  |

    `error` is a short description that holds no customer text and no secret. With `succeeded`, it
    says why there is no output. `explanation` is the target's own words, and is never logged.
    """

    dedup_key: str
    action: Literal["send", "ask"]
    attempt: int
    status: Literal["succeeded", "pending", "failed", "unsent", "unknown", "not_found"]
    output: Json = None
    error: str | None = None
    explanation: str | None = Field(default=None, repr=False)
    retry_after: timedelta | None = None
