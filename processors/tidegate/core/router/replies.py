"""Answers to commands. An accepted one is remembered, so that a repeat changes nothing."""

from typing import Any

from tidegate.core.desk import Desk
from tidegate.core.policy import Policy
from tidegate.core.router.case import Case
from tidegate.core.router.state import Sent
from tidegate.core.stage import Step, Stored
from tidegate.events import keys
from tidegate.events.approvals import Command, CommandResult
from tidegate.events.audit import CommandEntry
from tidegate.events.base import Identity, Reason

TOO_LATE = Reason(
    code="too_late", message="It is too late to cancel. The request's result lists what ran."
)
ALREADY_DECIDED = Reason(code="already_decided", message="This approval is no longer pending.")


class Answered(Stored):
    result: CommandResult


def _memo_key(command: Command, sender: Identity) -> str:
    content = command.model_dump(mode="json", exclude_none=True)
    return "command:" + keys.digest(sender.tenant, sender.id, content)


def repeat_answer(step: Step, sent: Sent) -> bool:
    answered = step.get(_memo_key(sent.command, sent.sender), Answered)
    if answered:
        step.send("command-results", sent.command.command_id, answered.result)
    return answered is not None


def answer(
    step: Step,
    desk: Desk,
    policy: Policy,
    command: Command,
    sender: Identity | None,
    *,
    accepted: bool,
    reason: Reason | None = None,
    about: dict[str, Any] | None = None,
) -> None:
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
            note_digest=command.note and keys.text_digest(command.command_id, command.note),
            policy_hash=policy.hash,
        )
    )


def accept(case: Case, sent: Sent | None, remark: Reason | None = None) -> None:
    _answer_about(case, sent, True, remark)


def refuse(case: Case, sent: Sent | None, reason: Reason | None) -> None:
    _answer_about(case, sent, False, reason)


def _answer_about(case: Case, sent: Sent | None, accepted: bool, reason: Reason | None) -> None:
    if sent:
        answer(
            case.step,
            case.desk,
            case.policy,
            sent.command,
            sent.sender,
            accepted=accepted,
            reason=reason,
            about=case.about,
        )
