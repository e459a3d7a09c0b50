"""What the router keeps for a request, and the states that a request can be in.

Each state holds what the request waits for, its timer (`due`), and any command that it owes an
answer to. `machine.py` has the table of what moves a request from one state to the next.
"""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field

from tidegate.core.stage import Stored, Versioned
from tidegate.events.approvals import Approval, Command
from tidegate.events.base import Identity, Origin, Route
from tidegate.events.calls import Amendment, Vote
from tidegate.events.models import Proposal
from tidegate.events.requests import Call, Result, Turn, Usage

ModelStage = Literal["decision", "draft"]
Continuation = Literal["finish", "render_lookup", "continue_draft", "return_to_review"]
ERASURE = "erasure:"


class AuthenticatedCommand(Stored):
    """A command whose sender intake has established. `at` is when the broker appended it."""

    command: Command
    sender: Identity
    at: datetime
    salt: str | None = None

    def repeats(self, other: "AuthenticatedCommand") -> bool:
        return (self.command, self.sender) == (other.command, other.sender)


class PendingCall(Stored):
    """The call in progress, which is the last of the request's `calls`, and what follows it.

    `read_number` tells a read from an identical earlier one. A write has none, so it runs once.
    `readings` counts how often its facts grew old before the gateway had them, and `mismatches` how
    often the gateway had another policy. `stopping`: someone has cancelled
    the request, so nothing follows this call.
    """

    origin: Origin
    proposer: Identity | None = None
    read_number: int | None = None
    partition_key: str
    submission: int = 0
    then: Continuation
    amendment: Amendment | None = None
    readings: int = 0
    mismatches: int = 0
    stopping: bool = False

    @property
    def authors(self) -> list[str]:
        """Those who have changed it in a way that they may not approve themselves."""
        return self.amendment.authors if self.amendment else []


class AwaitingModel(Stored):
    """`may_ask_again` marks a question of format 1, which expires after minutes in the queue."""

    name: Literal["awaiting_model"] = "awaiting_model"
    stage: ModelStage
    question_hash: str
    answer_by: datetime
    may_ask_again: bool = False

    @property
    def due(self) -> datetime:
        return self.answer_by


class _AwaitingPerson(Stored):
    """`approval` is the open snapshot, less the content that the request holds already."""

    approval: Approval

    @property
    def due(self) -> datetime | None:
        return self.approval.expires_at


class AwaitingReview(_AwaitingPerson):
    name: Literal["awaiting_review"] = "awaiting_review"


class AwaitingApproval(_AwaitingPerson):
    name: Literal["awaiting_approval"] = "awaiting_approval"
    call: PendingCall
    votes: list[Vote] = Field(default_factory=list)


class AwaitingResolution(_AwaitingPerson):
    """The call's outcome is unknown. A person's `resolve` is answered once the dispatcher has."""

    name: Literal["awaiting_resolution"] = "awaiting_resolution"
    call: PendingCall
    resolve: AuthenticatedCommand | None = None


class _HeldElsewhere(Stored):
    """Only the stage that holds the call can say how it ends, or whether a `cancel` was in time."""

    call: PendingCall
    cancel: AuthenticatedCommand | None = None

    @property
    def due(self) -> None:
        return None


class Approving(Stored):
    """An approval that stays open until the gateway has judged the person's `command`.

    `votes` are the earlier ones. If the command amends the call, `original` is the call as it was
    held, and the pending call is the amended one. `original_facts` are then those that the latest
    reads give for the original's arguments.
    """

    approval: Approval
    command: AuthenticatedCommand
    votes: list[Vote] = Field(default_factory=list)
    original: PendingCall | None = None
    original_facts: dict[str, Any] | None = None


class ReadingFacts(Stored):
    """The reads for the pending call's facts are under way, and their outputs are kept beside it.

    `reads` has the dedup keys of each read that has begun, or None if it can have no value.
    `unanswered` has the name of the read for each key that is still out, and `partition_keys` where
    to recall it. With no `began_at`, the reading waits until `due` for the gateway and the router
    to have one policy again.
    """

    name: Literal["reading_facts"] = "reading_facts"
    call: PendingCall
    approving: Approving | None = None
    policy_hash: str
    began_at: datetime | None = None
    due: datetime | None = None
    reads: dict[str, list[str] | None] = Field(default_factory=dict)
    unanswered: dict[str, str] = Field(default_factory=dict)
    partition_keys: dict[str, str] = Field(default_factory=dict)
    kept: list[str] = Field(default_factory=list)
    size: int = 0


class AtGateway(_HeldElsewhere):
    """A call that is allowed at once gets no verdict, so it stays here until its outcome comes."""

    name: Literal["at_gateway"] = "at_gateway"
    approving: Approving | None = None


class AtDispatcher(_HeldElsewhere):
    name: Literal["at_dispatcher"] = "at_dispatcher"


class Final(Stored):
    """It is remembered for the dedup window, so that a repeat runs nothing."""

    name: Literal["final"] = "final"
    result: Result


OpenState = (
    AwaitingModel
    | AwaitingReview
    | ReadingFacts
    | AtGateway
    | AwaitingApproval
    | AtDispatcher
    | AwaitingResolution
)
RequestState = OpenState | Final


def shown_approval(state: RequestState) -> Approval | None:
    """The snapshot that is pending on `approvals`, if any."""
    if isinstance(state, AtGateway | ReadingFacts):
        return state.approving.approval if state.approving else None
    return state.approval if isinstance(state, _AwaitingPerson) else None


def owed_decision(state: RequestState) -> AuthenticatedCommand | None:
    """A decision on that snapshot which another stage is carrying out."""
    if isinstance(state, AtGateway | ReadingFacts):
        return state.approving.command if state.approving else None
    return state.resolve if isinstance(state, AwaitingResolution) else None


class ReviewStep(Stored):
    """A reviewer's call is under way, and the request may return to this review after it.

    The review stays open meanwhile, unless the call itself comes to wait for a person.
    """

    approval: Approval
    command: AuthenticatedCommand
    is_open: bool = True


class OpenRequest(Stored):
    """A request's content, and what it has done and spent so far.

    `known_cost` sums the model calls whose price is known, where `usage` gives up at the first
    that is not. `rounds` holds each draft turn's calls as indexes into `calls`, and `proposals` the
    rest of the present turn. `carried` counts the bytes of the calls' arguments and output.
    `memos` has the draft stage's note on each round. `staff_calls` are the indexes of reviewers'
    calls, whose content the requester may not see. `intent` chooses the lookup. `spot_check` is the
    automatic route, if it was drawn for a person to check. `unchecked_turns` counts the oldest
    turns of `history`, which the guards did not read and so no draft gets.
    """

    request_id: str
    requester: Identity
    text: str | None = None
    history: list[Turn] = Field(default_factory=list)
    metadata: dict[str, str] = Field(default_factory=dict)
    deadline: datetime | None = None
    received_at: datetime
    trace: str
    salt: str | None = None

    route: Route | None = None
    urgency: float | None = None
    usage: Usage = Usage()
    known_cost: Decimal = Decimal(0)
    calls: list[Call] = Field(default_factory=list)
    rounds: list[list[int]] = Field(default_factory=list)
    proposals: list[Proposal] = Field(default_factory=list)
    memos: list[str | None] = Field(default_factory=list)
    staff_calls: list[int] = Field(default_factory=list)
    review: ReviewStep | None = None
    intent: str | None = None
    unchecked_turns: int = 0
    spot_check: Literal["lookup", "draft"] | None = None
    carried: int = 0
    serial: int = 0


class Past(Stored):
    """What outlasts a request's content, so that whatever comes late gets the right treatment.

    `approvals` are the ids that the request has used, and `expired` those that ran out of time.
    `abandoned` are the hashes of questions that the router stopped waiting for. An `erased` request
    keeps no content once it has ended.
    """

    content_hash: str
    approvals: list[str] = Field(default_factory=list)
    expired: list[str] = Field(default_factory=list)
    abandoned: list[str] = Field(default_factory=list)
    erased: bool = False


class RequestRecord(Versioned):
    """Kept under `request:REQUEST_KEY`. `request` is dropped when the state is `Final`."""

    state: Annotated[RequestState, Field(discriminator="name")]
    request: OpenRequest | None = None
    past: Past

    @property
    def requester(self) -> tuple[str | None, str | None]:
        """Their tenant and id."""
        if isinstance(self.state, Final):
            return self.state.result.tenant, self.state.result.principal_id
        assert self.request is not None
        return self.request.requester.tenant, self.request.requester.id

    @property
    def tenant(self) -> str | None:
        return self.requester[0]


class SpotCheck(Stored):
    """Kept under `spot_check:REQUEST_KEY`, while a person may check a request that has ended."""

    approval: Approval
    request: OpenRequest


class KeptCancel(Versioned):
    """Kept under `cancel:REQUEST_KEY`. It cancels a request that is appended before `until`."""

    until: datetime | None = None


class Erasure(Stored):
    """Kept under `erasure:REQUESTER_KEY` until `sent` is answered. `after` is the last key done."""

    sent: AuthenticatedCommand
    phase: Literal["checking", "ending", "settling"] = "checking"
    after: str = ""
    erased: int = 0


class Waiting(Stored):
    """Kept under `waiting:APPROVAL_ID`, so that gauges need not read every request."""

    kind: str
    opened_at: datetime
