"""A request's entries, in order and in words."""

import heapq
import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from tidegate.audit.evidence import parse
from tidegate.events import audit
from tidegate.events.audit import AnyEntry, AuditRecord
from tidegate.events.base import Identity

__all__ = ["Link", "describe", "in_order", "printable", "timelines"]

_PHASES = ("route", "draft", "verdict", "approval", "command", "dispatch", "outcome", "settlement")
_WAITS = {"tool_call": "Approval", "review": "Review", "unknown_outcome": "Unknown outcome"}


class Link(NamedTuple):
    record: AuditRecord
    entry: AnyEntry


def printable(text: str) -> str:
    """One line that cannot steer a terminal. It is still plain text: a page must escape it."""
    if text.isprintable():
        return text
    return "".join(char if _is_harmless(char) else ascii(char)[1:-1] for char in text)


def _is_harmless(char: str) -> bool:
    """Persian, Indic scripts and emoji need the two joiners."""
    return char.isprintable() or char in "\u200c\u200d" or unicodedata.category(char) == "Zs"


def timelines(
    records: Iterable[AuditRecord], request_id: str
) -> dict[tuple[str | None, str | None], list[Link]]:
    """The entries of each request with this id, by tenant and requester."""
    found: dict[tuple[str | None, str | None], list[Link]] = defaultdict(list)
    # A late success, or a command that came too late, names only a key or an approval.
    owners: dict[str, tuple[str | None, str | None]] = {}
    quoted = json.dumps(request_id, ensure_ascii=False)
    for record in records:
        if quoted not in record.entry and '"request_id":' in record.entry:
            continue
        if (entry := parse(record.entry)) is None:
            continue
        names = [name for f in ("dedup_key", "approval_id") if (name := getattr(entry, f, None))]
        if entry.request_id == request_id:
            owners |= dict.fromkeys(names, (entry.tenant, entry.principal_id))
            found[entry.tenant, entry.principal_id].append(Link(record, entry))
        elif entry.request_id is None and names and names[0] in owners:
            found[owners[names[0]]].append(Link(record, entry))
    return {owner: in_order(links) for owner, links in found.items()}


def in_order(links: Iterable[tuple[AuditRecord, AnyEntry]]) -> list[Link]:
    """Merge chains by time. Each keeps its own order, and a tie goes to cause before effect."""
    chains: dict[tuple[str, int], list[Link]] = defaultdict(list)
    for record, entry in sorted(links, key=lambda link: link[0].sequence):
        chains[record.stage, record.task].append(Link(record, entry))
    return list(heapq.merge(*chains.values(), key=_place))


def _place(link: Link) -> tuple[datetime, float]:
    entry = link.entry
    if isinstance(entry, audit.VerdictEntry) and entry.facts.consent:
        return entry.at, _PHASES.index("approval") + 0.25
    if isinstance(entry, audit.ApprovalEntry) and entry.approval_kind == "unknown_outcome":
        return entry.at, _PHASES.index("outcome") + 0.25
    if isinstance(entry, audit.ApprovalEntry) and entry.state != "pending":
        return entry.at, _PHASES.index("approval") + 0.5
    if isinstance(entry, audit.OutcomeEntry) and entry.by_person:
        return entry.at, _PHASES.index("outcome") + 0.5
    return entry.at, _PHASES.index(entry.kind) if entry.kind in _PHASES else len(_PHASES)


def describe(entry: AnyEntry) -> str:
    """What an entry says, as one line of plain text."""
    return printable(_words(entry))


def _words(entry: AnyEntry) -> str:
    why = f" ({code})" if (code := getattr(entry, "code", None)) else ""
    match entry:
        case audit.RouteEntry():
            return _route(entry, why)
        case audit.VerdictEntry():
            return _verdict(entry, why)
        case audit.SettlementEntry():
            return f"The gateway recorded that {entry.tool} {entry.outcome}"
        case audit.DispatchEntry():
            return f"Dispatched {entry.tool}, attempt {entry.attempt}"
        case audit.OutcomeEntry(code="late_success"):
            return "The call took effect after it was reported failed (late_success)"
        case audit.OutcomeEntry():
            ended = "has an unknown outcome" if entry.outcome == "unknown" else entry.outcome
            told = ", on a person's word" if entry.by_person else ""
            return f"{entry.tool} {ended} after {_count(entry.attempts, 'attempt')}{told}{why}"
        case audit.ApprovalEntry():
            what = _WAITS[entry.approval_kind] + (f" of {entry.tool}" if entry.tool else "")
            if entry.state == "pending":
                return f"{what} waits for a person{why}"
            by = f" by {_via(entry.decided_by, entry.decided_via)}" if entry.decided_by else ""
            if entry.amended:
                return f"{what} replaced{by}, who changed {', '.join(entry.amended)}"
            if entry.state == "approved" and len(entry.approved_by or ()) > 1:
                by = f" by {', '.join((entry.approved_by or [])[:-1])} and{by.removeprefix(' by')}"
            return f"{what} {entry.state}{by}" + (f": {entry.decision}" if entry.decision else "")
        case audit.CommandEntry():
            sender = _person(entry.sender) if entry.sender else "an unidentified sender"
            command = f"{entry.type} {entry.tool}" if entry.tool else entry.type
            if entry.type == "erase" and entry.principal_id:
                command = f"erase {entry.principal_id}"
            answer = "accepted" if entry.accepted else "refused"
            return f"Command {command} from {sender} {answer}{why}"
        case audit.DraftEntry():
            did = f"proposed {_count(entry.proposals, 'call')}" if entry.proposals else "replied"
            model = f"Chat model {entry.model}" if entry.model else "The chat model"
            return f"{model} gave no usable turn{why}" if why else f"{model} {did}"
        case audit.ClockEntry():
            return f"The task's clock was set back from {entry.was:%Y-%m-%d %H:%M:%S} UTC"
        case audit.ResultEntry():
            usage = entry.usage
            cost = "cost unknown" if usage.cost_usd is None else f"${usage.cost_usd:f}"
            calls = _count(usage.decision_calls, "decision call")
            spent = f"; {calls}, {_count(usage.chat_calls, 'chat call')}, {cost}"
            return f"Result: {entry.status}{why}{spent if entry.final else ''}"


def _route(entry: audit.RouteEntry, why: str) -> str:
    by, answer = f"a {entry.by}", entry.answer
    if answer and answer.model:
        by = f"model {answer.model}"
    words = f"Routed to {entry.route} by {by}{why}"
    if answer and answer.choice:
        words += f"; it chose {answer.choice}"
        if answer.margin is not None and entry.threshold is not None:
            words += f" with margin {answer.margin:.3f}, against {entry.threshold:g} needed"
    return words + (f"; sent via {entry.delegate}" if entry.delegate else "")


def _verdict(entry: audit.VerdictEntry, why: str) -> str:
    facts = entry.facts
    arguments = _values(facts.arguments)
    parts = [
        f"{entry.ruling} {facts.tool}({arguments}) for {_person(facts.requester)}{why}",
        f"origin {facts.origin}",
    ]
    if facts.proposer:
        parts.append(f"proposed by {_person(facts.proposer)}")
    if facts.read_for:
        parts.append(f"a read for the facts of {facts.read_for.tool}")
    if facts.amendment:
        parts.append(f"{', '.join(facts.amendment.changed)} changed by {facts.amendment.by}")
    if facts.consent:
        approvers = [*(vote.approver for vote in facts.consent.votes or ()), facts.consent.approver]
        parts += [f"approver {_person(approver)}" for approver in approvers]
    if facts.facts:
        parts.append(f"facts {_values(facts.facts)}")
    parts += [f"{name} was {total}" for name, total in facts.totals.items()]
    if entry.rules:
        parts.append(f"rule{'s' * (len(entry.rules) > 1)} {', '.join(entry.rules)}")
    if entry.observed:
        parts.append(f"would have been stopped by {', '.join(entry.observed)} (observed)")
    if entry.observe_errors:
        parts.append(f"could not observe {', '.join(entry.observe_errors)}")
    parts.append(f"policy version {entry.policy_version} ({entry.policy_hash[:12]})")
    return "; ".join(parts)


def _values(values: dict[str, object]) -> str:
    return ", ".join(
        f"{name}=<text>"
        if str(value).startswith("sha256:")
        else f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in values.items()
        if name != "*"
    )


def _person(who: Identity) -> str:
    return _via(f"{who.id} [{', '.join(who.roles)}]" if who.roles else who.id, who.delegate)


def _via(name: str, delegate: str | None) -> str:
    return f"{name} via {delegate}" if delegate else name


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
