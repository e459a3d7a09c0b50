"""Handing a call to the gateway."""

from typing import Any

from tidegate.core.policy import Judgement
from tidegate.core.policy.judge import FACTS_UNAVAILABLE
from tidegate.core.router.case import Case
from tidegate.core.router.states import Approving, AtGateway, PendingCall
from tidegate.events import keys, salts
from tidegate.events.audit import VerdictInput
from tidegate.events.base import Identity, Origin
from tidegate.events.calls import Consent, ReadFor, Reading, ToolCall
from tidegate.events.requests import Call


def sure_denial(
    case: Case, call: Call, origin: Origin, proposer: Identity | None
) -> tuple[VerdictInput, Judgement] | None:
    """The call as judged and its denial, if that is certain with no read and no total."""
    policy, requester, now = case.policy, case.request.requester, case.step.now
    judged = policy.input_of(
        salts.call_salt(case.request.salt, call.dedup_key) or case.key,
        requester=requester,
        proposer=proposer,
        tool=call.tool,
        arguments=call.arguments,
        origin=origin,
        facts=policy.facts_without_reads(call.tool, call.arguments, proposer or requester, now),
        facts_salt=case.salt,
    )
    judgement = policy.judge(judged, now)
    is_sure = judgement.ruling == "DENY" and judgement.reason is not FACTS_UNAVAILABLE
    return (judged, judgement) if is_sure else None


def submit(
    case: Case, pending: PendingCall, approving: Approving | None, reading: Reading | None = None
) -> AtGateway:
    call = case.request.calls[-1]
    pending.submission = case.next_serial()
    # An amended call is a new call, which no earlier approval covers.
    consent = _consent(case, approving) if approving and not approving.original else None
    _send(
        case,
        pending,
        tool=call.tool,
        arguments=call.arguments,
        dedup_key=call.dedup_key,
        step=pending.read_number,
        partition_key=pending.partition_key,
        submission=pending.submission,
        consent=consent,
        reading=reading,
        amendment=pending.amendment,
    )
    return AtGateway(call=pending, approving=approving)


def submit_read(
    case: Case, pending: PendingCall, tool: str, arguments: dict[str, Any]
) -> tuple[str, str]:
    """Send a read for the pending call's facts. It returns its new dedup key and partition key."""
    request, who, number = case.request, case.request.requester, case.next_serial()
    dedup_key = keys.dedup_key(who.tenant, who.id, request.request_id, tool, arguments, number)
    partition_key = case.policy.partition_key(tool, pending.proposer or who, arguments)
    _send(
        case,
        pending,
        tool=tool,
        arguments=arguments,
        dedup_key=dedup_key,
        step=number,
        partition_key=partition_key,
        submission=number,
        read_for=ReadFor(tool=request.calls[-1].tool, dedup_key=request.calls[-1].dedup_key),
    )
    return dedup_key, partition_key


def _send(case: Case, pending: PendingCall, **fields: Any) -> None:
    request = case.request
    tool_call = ToolCall(
        request_id=request.request_id,
        requester=request.requester,
        proposer=pending.proposer,
        deadline=request.deadline,
        origin=pending.origin,
        trace=request.trace,
        salt=request.salt,
        **fields,
    )
    case.step.send("tool-calls", tool_call.partition_key, tool_call)


def _consent(case: Case, approving: Approving) -> Consent:
    sender = approving.command.sender
    return Consent(
        approval_id=approving.approval.approval_id,
        approver=sender,
        given_at=approving.command.at,
        expires_at=approving.approval.expires_at,
        votes=[vote for vote in approving.votes if vote.approver.id != sender.id] or None,
    )
