"""A request's audit entries as a timeline, in a person's words.

Staff get every step, with the audit log's own line beneath it. The requester gets the steps of
their own calls and of the request as a whole, with no rule, total, fact or name of staff.
"""

from typing import Any

from tidegate.audit.timeline import describe, in_order
from tidegate.console.trail import SPOT_CHECK, Trail, is_read_for_facts
from tidegate.console.viewer import Viewer
from tidegate.events import AuditRecord, audit
from tidegate.events.audit import AnyEntry, read_entry

_ROUTES = {
    "refuse": "Turned away on arrival",
    "operation": "Received as a direct call",
    "lookup": "Sent to a lookup",
    "draft": "Sent to the chat model",
    "review": "Sent to a person",
}
_RULINGS = {"ALLOW": "Policy allowed", "ASK": "Policy held", "DENY": "Policy denied"}
_OUTCOMES = {"succeeded": "succeeded", "failed": "failed", "unknown": "may or may not have run"}
_WAITS = {"tool_call": "approval", "review": "review", "unknown_outcome": "check of the outcome"}
_CHECKS = {
    "pending": "Picked for a spot check",
    "resolved": "The route was found right",
    "rejected": "The route was found wrong",
}


def steps(viewer: Viewer, trail: Trail) -> list[dict[str, Any]]:
    records = [
        AuditRecord(stage=stage, task=task, sequence=sequence, previous="", hash="", entry=entry)
        for (stage, task, sequence), entry in sorted(viewer.details(trail).records.items())
    ]
    entries = [entry for _, entry in in_order((record, read_entry(record)) for record in records)]
    for_staff = not viewer.owns(trail)
    if not for_staff:
        entries = _requesters(entries)
    return [
        {
            "kind": entry.kind,
            "at": entry.at,
            "after": (entry.at - trail.started_at).total_seconds(),
            "mark": _mark(entry),
            "sentence": _sentence(entry) + (_particulars(entry) if for_staff else ""),
            "record": describe(entry)
            if for_staff and not viewer.is_erased(trail, entry.at)
            else None,
        }
        for entry in entries
        if not isinstance(entry, audit.ApprovalEntry)
        or viewer.sight.sees(*trail.id[:2], entry.approval_kind, entry.tool)
    ]


def _requesters(entries: list[AnyEntry]) -> list[AnyEntry]:
    """A reviewer may make the very call that the requester made, so each verdict says whose."""
    shown: list[AnyEntry] = []
    is_own: dict[str, bool] = {}
    for entry in entries:
        match entry:
            case audit.VerdictEntry():
                is_own[entry.dedup_key] = not (entry.facts.proposer or is_read_for_facts(entry))
                shown += [entry] if is_own[entry.dedup_key] else []
            case audit.DispatchEntry() | audit.OutcomeEntry() if is_own.get(entry.dedup_key):
                shown.append(entry)
            case audit.ApprovalEntry() if entry.code != SPOT_CHECK:
                shown.append(entry)
            case audit.RouteEntry() | audit.ResultEntry():
                shown.append(entry)
    return shown


def _mark(entry: AnyEntry) -> str | None:
    marks = (getattr(entry, name, None) for name in ("ruling", "outcome", "state", "status"))
    return next(filter(None, marks), None)


def _sentence(entry: AnyEntry) -> str:
    match entry:
        case audit.RouteEntry():
            return _ROUTES[entry.route]
        case audit.VerdictEntry() if is_read_for_facts(entry):
            return f"Asked {entry.facts.tool} for facts"
        case audit.VerdictEntry():
            return f"{_RULINGS[entry.ruling]} {entry.facts.tool}"
        case audit.DispatchEntry():
            return f"Sent {entry.tool}" + (f", attempt {entry.attempt}" * (entry.attempt > 1))
        case audit.OutcomeEntry(code="late_success"):
            return f"{entry.tool} took effect after it was reported failed"
        case audit.OutcomeEntry():
            return f"{entry.tool} {_OUTCOMES[entry.outcome]}"
        case audit.ApprovalEntry() if entry.code == SPOT_CHECK:
            return _CHECKS.get(entry.state, "The spot check went unanswered")
        case audit.ApprovalEntry(state="pending"):
            return f"Waiting for a person's {_WAITS[entry.approval_kind]}"
        case audit.ApprovalEntry(state="approved" | "rejected"):
            return entry.state.capitalize()
        case audit.ApprovalEntry():
            return f"The {_WAITS[entry.approval_kind]} ended: {entry.state}"
        case audit.CommandEntry():
            sender = entry.sender.id if entry.sender else "Someone"
            return f"{sender} asked to {entry.type}" + ("" if entry.accepted else ", and could not")
        case audit.ResultEntry(final=True):
            return f"Ended as {entry.status}"
        case audit.ResultEntry():
            return "It was sent again, and nothing ran again"
        case audit.DraftEntry() if entry.code:
            return "The chat model gave nothing usable"
    return describe(entry)


def _particulars(entry: AnyEntry) -> str:
    if isinstance(entry, audit.VerdictEntry) and entry.ruling == "ASK" and entry.hold:
        return f", under {', '.join(rule.id for rule in entry.hold.rules)}"
    if isinstance(entry, audit.VerdictEntry) and entry.code == "forbidden" and entry.rules:
        return f", under {entry.rules[0]}"
    if isinstance(entry, audit.ApprovalEntry) and entry.decided_by:
        return f" by {entry.decided_by}"
    return ""
