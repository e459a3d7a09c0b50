"""People's commands. Each gets one answer, and that answer is what really happened."""

from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.core.router import calls, questions, replies, waits
from tidegate.core.router.case import DEADLINE_PASSED, Case, state_key
from tidegate.core.router.lookup import find_arguments
from tidegate.core.router.state import Remembered, Sent
from tidegate.core.stage import Step
from tidegate.events import keys
from tidegate.events.admitted import AdmittedCommand
from tidegate.events.approvals import COMMANDS_TAKEN, Approval
from tidegate.events.base import Reason
from tidegate.events.calls import Consent, Recall, Resolution, Switch
from tidegate.events.requests import Operation

_NOT_PERMITTED = Reason(code="not_permitted", message="Policy does not let you send this command.")
_UNKNOWN_APPROVAL = Reason(code="unknown_approval", message="There is no such approval.")
_IN_PROGRESS = Reason(code="in_progress", message="An earlier command is being carried out.")
_KEPT = Reason(
    code="cancel_kept", message="The request has not arrived. It will be cancelled if it does."
)
_EXPIRED = Reason(code="approval_expired", message="Nobody decided in time.")


def cancel_key(request_key: str) -> str:
    return f"cancel:{request_key}"


def expire(case: Case) -> None:
    waits.close(case, "expired")
    case.finish("expired", DEADLINE_PASSED if case.is_late else _EXPIRED)


class Commands:
    def __init__(self, desk: Desk, policy: Policy) -> None:
        self._desk = desk
        self._policy = policy

    def handle(self, step: Step, admitted: AdmittedCommand) -> None:
        command, sender, refusal = admitted.command, admitted.sender, admitted.refusal
        if sender is None or refusal:
            replies.answer(
                step, self._desk, self._policy, command, sender, accepted=False, reason=refusal
            )
            return
        sent = Sent(command=command, sender=sender)
        if replies.repeat_answer(step, sent):
            return
        if command.type in ("pause", "resume"):
            self._switch(step, sent)
        elif command.type == "cancel":
            self._cancel(step, sent)
        else:
            self._decide(step, sent)

    def _answer(
        self, step: Step, sent: Sent, reason: Reason | None, *, accepted: bool = False
    ) -> None:
        command, sender = sent.command, sent.sender
        about = {"at": step.now, "tenant": sender.tenant}
        if command.request_id:
            about["request_id"] = command.request_id
            about["principal_id"] = command.requester_id or sender.id
        replies.answer(
            step,
            self._desk,
            self._policy,
            command,
            sender,
            accepted=accepted,
            reason=reason,
            about=about,
        )

    def _switch(self, step: Step, sent: Sent) -> None:
        command, tool = sent.command, sent.command.tool or ""
        if not self._policy.may(sent.sender, command.type, tool=tool):
            self._answer(step, sent, _NOT_PERMITTED)
        # A tool that left the desk while paused must still be resumable, or its calls would wait
        # for ever.
        elif tool not in self._desk.tools and not step.read(f"paused:{tool}"):
            self._answer(step, sent, Reason(code="unknown_tool", message="There is no such tool."))
        else:
            switch = Switch(tool=tool, paused=command.type == "pause")
            if switch.paused:
                step.write(f"paused:{tool}", b"1")
            else:
                step.delete(f"paused:{tool}")
            for partition in range(step.state.task.partitions):
                step.send("controls", tool, switch, partition=partition)
            self._answer(step, sent, None, accepted=True)

    def _cancel(self, step: Step, sent: Sent) -> None:
        command, sender = sent.command, sent.sender
        requester_id = command.requester_id or sender.id
        key = keys.request_key(sender.tenant, requester_id, command.request_id or "")
        if not self._policy.may(sender, "cancel", own=requester_id == sender.id):
            self._answer(step, sent, _NOT_PERMITTED)
        elif case := Case.load(step, self._desk, self._policy, key):
            _cancel_open(case, sent)
            case.save()
        elif step.read(state_key(key)):
            self._answer(step, sent, replies.TOO_LATE)
        else:
            step.write(cancel_key(key), b"1", step.now + self._desk.timing.dedup_window)
            self._answer(step, sent, _KEPT, accepted=True)

    def _decide(self, step: Step, sent: Sent) -> None:
        approval_id = sent.command.approval_id or ""
        key = keys.request_key_of(approval_id) or ""
        known = step.get(state_key(key), Remembered)
        tenant = known and (known.open.requester if known.open else known.final)
        # Another tenant learns nothing, not even that the approval exists.
        if not (known and tenant and tenant.tenant == sent.sender.tenant) or (
            approval_id not in known.approvals
        ):
            self._answer(step, sent, _UNKNOWN_APPROVAL)
        elif known.open is None:
            self._answer(step, sent, replies.ALREADY_DECIDED)
        else:
            case = Case(step, self._desk, self._policy, key, known, known.open)
            _decide_open(case, sent)
            case.save()


def _cancel_open(case: Case, sent: Sent) -> None:
    request = case.request
    if request.out is None or request.out.held:
        waits.close(case, "cancelled", sent)
        replies.accept(case, sent)
        case.finish_cancelled()
        return
    # Only the call's holder knows whether it has gone. Nothing further starts in any case.
    request.stopping = True
    if request.calls[-1].outcome == "unknown":
        replies.refuse(case, sent, replies.TOO_LATE)
    elif request.cancelling is None:
        request.cancelling = sent
        recall = Recall(dedup_key=request.calls[-1].dedup_key)
        case.step.send("controls", request.out.partition_key, recall)
    elif request.cancelling != sent:
        replies.refuse(case, sent, _IN_PROGRESS)


def _decide_open(case: Case, sent: Sent) -> None:
    request, command = case.request, sent.command
    wait = request.wait
    if wait is None or wait.approval_id != command.approval_id:
        replies.refuse(case, sent, replies.ALREADY_DECIDED)
    elif request.deciding:
        if request.deciding != sent:
            replies.refuse(case, sent, _IN_PROGRESS)
    elif wait.expires_at and case.step.now >= wait.expires_at:
        replies.refuse(case, sent, _EXPIRED)
        expire(case)
    elif refusal := _refusal(case, wait, sent):
        replies.refuse(case, sent, refusal)
    elif command.type == "approve":
        request.deciding = sent
        calls.submit(case, Consent(approval_id=wait.approval_id, approver=sent.sender))
    elif command.outcome and request.out:
        request.deciding = sent
        resolution = Resolution(dedup_key=request.calls[-1].dedup_key, outcome=command.outcome)
        case.step.send("controls", request.out.partition_key, resolution)
    elif command.type == "reject":
        waits.close(case, "rejected", sent)
        replies.accept(case, sent)
        case.finish("rejected", Reason(code="rejected", message="A person rejected the request."))
    else:
        _review(case, sent)


def _refusal(case: Case, wait: Approval, sent: Sent) -> Reason | None:
    request, kind = case.request, sent.command.type
    if kind not in (taken := COMMANDS_TAKEN[wait.kind]):
        return Reason(code="wrong_command", message=f"A {wait.kind} takes {' or '.join(taken)}.")
    if wait.kind == "tool_call" and request.out:
        # The gateway decides. Asking first keeps a hopeless approval from blocking a good one.
        return case.policy.refuse_approver(
            sent.sender, request.requester, request.out.proposer, wait.tool or "", wait.rules, kind
        )
    own = sent.sender.is_same_person(request.requester)
    may = case.policy.may(sent.sender, kind, kind=wait.kind, tool=wait.tool, own=own)
    return None if may else _NOT_PERMITTED


def _review(case: Case, sent: Sent) -> None:
    """A decision that cannot be carried out is refused, and the review stays open."""
    command = sent.command
    if command.operation:
        _run_for_reviewer(case, sent, command.operation)
    elif command.route == "lookup":
        arguments = find_arguments(case.desk, case.request.text)
        if isinstance(arguments, Reason):
            replies.refuse(case, sent, arguments)
            return
        _resolve_review(case, sent, "lookup")
        case.take_route("lookup", "reviewer", None)
        questions.start_lookup(case, arguments)
    elif command.route == "draft":
        _resolve_review(case, sent, "draft")
        case.take_route("draft", "reviewer", None)
        questions.ask_draft(case)
    else:
        _resolve_review(case, sent, "reply")
        case.finish("completed", reply=command.reply)


def _resolve_review(case: Case, sent: Sent, decision: str) -> None:
    waits.close(case, "resolved", sent, decision)
    replies.accept(case, sent)


def _run_for_reviewer(case: Case, sent: Sent, operation: Operation) -> None:
    origin = calls.origin_of(case, operation, sent.sender, "reviewer")
    call, step = calls.identify(case, operation.tool, operation.arguments)
    if denied := calls.forbidden(case, operation, origin, sent.sender):
        replies.refuse(case, sent, denied.reason)
    elif calls.earlier_run(case, call) is not None:
        message = "This request has made that very call already."
        replies.refuse(case, sent, Reason(code="already_ran", message=message))
    else:
        _resolve_review(case, sent, "operation")
        calls.start(case, call, step, origin, sent.sender)
