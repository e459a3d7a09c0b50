"""Answers to commands. An accepted one is remembered, so that a repeat changes nothing."""

from typing import Any

from tidegate.core.router.case import Case, Requests
from tidegate.core.router.states import AuthenticatedCommand
from tidegate.core.stage import Step, Stored
from tidegate.events import keys
from tidegate.events.admitted import AdmittedCommand
from tidegate.events.approvals import Command, CommandResult
from tidegate.events.audit import CommandEntry
from tidegate.events.base import Identity, Reason

TOO_LATE = Reason(
    code="too_late", message="It is too late to cancel. The request's result lists what ran."
)
ALREADY_DECIDED = Reason(code="already_decided", message="This approval is no longer pending.")
EXPIRED = Reason(code="approval_expired", message="Nobody decided in time.")
NOT_PERMITTED = Reason(code="not_permitted", message="Policy does not let you send this command.")
IN_PROGRESS = Reason(code="in_progress", message="An earlier command is being carried out.")


class Answered(Stored):
    result: CommandResult


def _memo_key(command: Command, sender: Identity) -> str:
    content = command.model_dump(mode="json", exclude_none=True)
    return "command:" + keys.digest(sender.tenant, sender.id, content)


def repeat_answer(step: Step, sent: AuthenticatedCommand) -> bool:
    answered = step.get(_memo_key(sent.command, sent.sender), Answered)
    if answered:
        step.send("command-results", sent.command.command_id, answered.result)
    return answered is not None


def answer(
    requests: Requests,
    sent: AuthenticatedCommand | AdmittedCommand,
    *,
    accepted: bool,
    reason: Reason | None = None,
    about: dict[str, Any] | None = None,
    salt: str | None = None,
) -> None:
    """`salt` is the request's, where there is one. Nobody is given the command's own."""
    step, desk, policy = requests
    command, sender = sent.command, sent.sender
    salt = salt or sent.salt or command.command_id
    result = CommandResult(
        command_id=command.command_id,
        type=command.type,
        principal_id=sender and sender.id,
        tenant=sender and sender.tenant,
        approval_id=command.approval_id,
        accepted=accepted,
        reason=reason,
        at=step.now,
    )
    step.send("command-results", command.command_id, result)
    if accepted and sender:
        until = step.now + desk.timing.dedup_window
        step.put(_memo_key(command, sender), Answered(result=result), until)
    step.audit(
        CommandEntry(
            **(about or {"at": step.now, "tenant": result.tenant}),
            command_id=command.command_id,
            type=command.type,
            sender=sender and policy.visible(sender),
            approval_id=command.approval_id,
            tool=command.tool,
            accepted=accepted,
            code=reason and reason.code,
            note_digest=command.note and keys.text_digest(salt, command.note),
            policy_hash=policy.hash,
        )
    )


def accept(case: Case, sent: AuthenticatedCommand, remark: Reason | None = None) -> None:
    _answer_about(case, sent, remark, accepted=True)


def refuse(case: Case, sent: AuthenticatedCommand, why: Reason | None) -> None:
    _answer_about(case, sent, why, accepted=False)


def _answer_about(
    case: Case, sent: AuthenticatedCommand, reason: Reason | None, *, accepted: bool
) -> None:
    """An erasure is about many requests, so `erasing.py` gives it one answer for them all."""
    if sent.command.type != "erase":
        salt = case.request.salt
        answer(case.requests, sent, accepted=accepted, reason=reason, about=case.about, salt=salt)
