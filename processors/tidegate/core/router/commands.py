"""People's commands: finding what one is about, and whether its sender may send it.

Each gets one answer, and that answer is what really happened. The time at which the broker appended
a command decides whether it was in time, however much later the router reads it.
"""

from tidegate.core.router import cancels, erasing, machine, replies, spot_checks
from tidegate.core.router.case import Case, Requests
from tidegate.core.router.states import (
    AuthenticatedCommand,
    AwaitingApproval,
    KeptCancel,
    OpenState,
    Past,
    owed_decision,
    shown_approval,
)
from tidegate.events import keys
from tidegate.events.admitted import AdmittedCommand
from tidegate.events.approvals import COMMANDS_TAKEN, Approval
from tidegate.events.base import Reason
from tidegate.events.calls import Switch

_UNKNOWN_APPROVAL = Reason(code="unknown_approval", message="There is no such approval.")
_UNKNOWN_TOOL = Reason(code="unknown_tool", message="There is no such tool.")
_KEPT = Reason(
    code="cancel_kept", message="The request has not arrived. It will be cancelled if it does."
)


def cancel_key(request_key: str) -> str:
    return f"cancel:{request_key}"


def handle(requests: Requests, admitted: AdmittedCommand) -> None:
    command, sender, refusal = admitted.command, admitted.sender, admitted.refusal
    if sender is None or refusal:
        replies.answer(requests, admitted, accepted=False, reason=refusal)
        return
    sent = AuthenticatedCommand(
        command=command, sender=sender, at=admitted.source.at, salt=admitted.salt
    )
    if replies.repeat_answer(requests.step, sent):
        return
    if command.type in ("pause", "resume"):
        _switch(requests, sent)
    elif command.type == "cancel":
        _cancel(requests, sent)
    elif command.type == "erase":
        erasing.begin(requests, sent)
    else:
        _decide(requests, sent)


def _answer(
    requests: Requests, sent: AuthenticatedCommand, reason: Reason | None, *, accepted: bool = False
) -> None:
    """Answer a command that has reached no open request."""
    command, sender = sent.command, sent.sender
    about = {"at": requests.step.now, "tenant": sender.tenant}
    if command.request_id:
        about["request_id"] = command.request_id
        about["principal_id"] = command.requester_id or sender.id
    replies.answer(requests, sent, accepted=accepted, reason=reason, about=about)


def _switch(requests: Requests, sent: AuthenticatedCommand) -> None:
    step, desk, policy = requests
    command, tool = sent.command, sent.command.tool or ""
    if not policy.may(sent.sender, command.type, tool=tool):
        _answer(requests, sent, replies.NOT_PERMITTED)
    # A tool that left the desk while paused must still be resumable, or its calls would wait for
    # ever.
    elif tool not in desk.tools and not step.read(f"paused:{tool}"):
        _answer(requests, sent, _UNKNOWN_TOOL)
    else:
        switch = Switch(tool=tool, paused=command.type == "pause")
        if switch.paused:
            step.write(f"paused:{tool}", b"1")
        else:
            step.delete(f"paused:{tool}")
        for partition in range(step.state.task.partitions):
            step.send("controls", tool, switch, partition=partition)
        _answer(requests, sent, None, accepted=True)


def _cancel(requests: Requests, sent: AuthenticatedCommand) -> None:
    command, sender = sent.command, sent.sender
    requester_id = command.requester_id or sender.id
    key = keys.request_key(sender.tenant, requester_id, command.request_id or "")
    if not requests.policy.may(sender, "cancel", own=requester_id == sender.id):
        _answer(requests, sent, replies.NOT_PERMITTED)
    elif (record := requests.load(key)) is None:
        until = sent.at + requests.desk.timing.dedup_window
        requests.step.put(cancel_key(key), KeptCancel(until=until), until)
        _answer(requests, sent, _KEPT, accepted=True)
    elif (opened := Case.open(requests, key, record)) is None or cancels.comes_after_the_end(
        *opened, sent
    ):
        _answer(requests, sent, replies.TOO_LATE)
    else:
        machine.fire(*opened, "cancel", sent)


def _decide(requests: Requests, sent: AuthenticatedCommand) -> None:
    approval_id = sent.command.approval_id or ""
    key = keys.request_key_of(approval_id) or ""
    record = requests.load(key)
    # Another tenant learns nothing, not even that the approval exists.
    if not (
        record and record.tenant == sent.sender.tenant and approval_id in record.past.approvals
    ):
        _answer(requests, sent, _UNKNOWN_APPROVAL)
    elif opened := Case.open(requests, key, record):
        _decide_open(*opened, sent)
    elif (check := spot_checks.pending(requests, key, record)) and check[
        1
    ].approval_id == approval_id:
        spot_checks.decide(*check, record, sent)
    else:
        _answer(requests, sent, _closed(record.past, sent))


def _decide_open(case: Case, state: OpenState, sent: AuthenticatedCommand) -> None:
    approval, step = shown_approval(state), case.request.review
    if step and step.is_open and step.approval.approval_id == sent.command.approval_id:
        replies.refuse(case, sent, replies.IN_PROGRESS)
    elif approval is None or approval.approval_id != sent.command.approval_id:
        replies.refuse(case, sent, _closed(case.past, sent))
    elif owed := owed_decision(state):
        if not sent.repeats(owed):
            replies.refuse(case, sent, replies.IN_PROGRESS)
    elif refusal := _refusal(case, state, approval, sent):
        replies.refuse(case, sent, refusal)
    else:
        machine.fire(case, state, sent.command.type, sent)


def _closed(past: Past, sent: AuthenticatedCommand) -> Reason:
    return replies.EXPIRED if sent.command.approval_id in past.expired else replies.ALREADY_DECIDED


def _refusal(
    case: Case, state: OpenState, approval: Approval, sent: AuthenticatedCommand
) -> Reason | None:
    requester, kind = case.request.requester, sent.command.type
    # Only the timer ends the wait, because a command that came in time may still be unread.
    if approval.expires_at and sent.at >= approval.expires_at:
        return replies.EXPIRED
    if not machine.accepts(state, kind):
        taken = " or ".join(COMMANDS_TAKEN[approval.kind])
        return Reason(code="wrong_command", message=f"A {approval.kind} takes {taken}.")
    if isinstance(state, AwaitingApproval):
        # The gateway decides. Asking first keeps a hopeless approval from blocking a good one.
        return case.policy.refuse_approver(
            sent.sender,
            requester,
            state.call.proposer,
            approval.tool or "",
            approval.rules,
            kind,
            authors=state.call.authors,
        )
    own = sent.sender.is_same_person(requester)
    may = case.policy.may(sent.sender, kind, kind=approval.kind, tool=approval.tool, own=own)
    return None if may else replies.NOT_PERMITTED
