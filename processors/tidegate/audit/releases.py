"""What ran: each effect has its ALLOW, each held call its approval, and each key one run."""

import heapq
from collections import defaultdict
from itertools import groupby, pairwise

from tidegate.audit.evidence import Filter, Finding, SeenEffect, micros
from tidegate.audit.log import ALLOWS, Located, Log
from tidegate.audit.report import Report
from tidegate.events.audit import (
    ApprovalEntry,
    CommandEntry,
    DispatchEntry,
    OutcomeEntry,
    SettlementEntry,
    VerdictEntry,
)

# The latest time of a deleted ALLOW. Another stage's clock may be a minute behind the gateway's.
_STARTS = """
SELECT task, coalesce(min(CASE stage WHEN 'gateway' THEN at END), min(at) + 60000000)
FROM records WHERE at IS NOT NULL GROUP BY task
"""
# The requests that released one tool under more than one salt, reads for facts aside.
_RESALTED = f"""
SELECT group_concat(id) FROM records
WHERE {ALLOWS} AND json_extract(entry, '$.facts.read_for') IS NULL
GROUP BY tenant, principal_id, request_id, tool
HAVING count(DISTINCT coalesce(json_extract(entry, '$.salt_id'), '')) > 1
"""


def check_effects(log: Log, report: Report) -> None:
    run = log.database.execute
    run("CREATE TABLE IF NOT EXISTS used (id INTEGER PRIMARY KEY)")
    run("DELETE FROM used")
    starts = dict(run(_STARTS))
    # A forger can backdate an effect, but cannot put it before those that are there already.
    vouched: set[int] = set()
    for effect in log.effects(Filter()):
        task, at = effect.partition, micros(effect.at)
        allows = list(log.entries(f"dedup_key = ? AND {ALLOWS}", effect.dedup_key))
        allow = next((each for each in allows if each.entry.at == effect.at), None)
        fault = None
        if effect.derived_key != effect.dedup_key:
            fault = "forged_effect", "Its content does not give its dedup key."
        elif allow is None:
            early = task not in vouched and at <= starts.get(task, at)
            if early and log.scope.is_trimmed(task):
                report.unchecked["effect_allow"] += 1
                continue
            fault = "forged_effect", f"No ALLOW released this call of {effect.tool}."
        elif differing := _differing(effect, allow):
            fault = "forged_effect", f"It differs from its ALLOW in {', '.join(differing)}."
        elif not run("INSERT OR IGNORE INTO used VALUES (?)", (allow.id,)).rowcount:
            fault = "repeated_effect", f"The ALLOW at {allow.where} has an effect already."
        else:
            vouched.add(task)
        report.checked["effects"] += 1
        if fault:
            where, request_id = f"outbox/{task} offset {effect.offset}", effect.request_id
            report.add(Finding(code=fault[0], where=where, message=fault[1], request_id=request_id))
    query = f"SELECT count(*) FROM records WHERE {ALLOWS} AND id NOT IN used"
    if unseen := run(query).fetchone()[0]:
        report.unchecked["allow_effect"] = unseen


def _differing(effect: SeenEffect, allow: Located) -> list[str]:
    entry = allow.entry
    assert isinstance(entry, VerdictEntry)
    facts, digests = entry.facts, effect.argument_digests
    allowed = {
        "tenant": facts.requester.tenant,
        "principal_id": facts.requester.id,
        "request_id": entry.request_id,
        "proposer_id": facts.proposer and facts.proposer.id,
        "tool": facts.tool,
        "deadline": facts.deadline,
        "approval_id": facts.consent and facts.consent.approval_id,
        "policy_hash": entry.policy_hash,
        "partition": allow.task,
    }
    differing = [name for name, value in allowed.items() if getattr(effect, name) != value]
    # The verdict holds free text as a digest already, and other arguments as they are.
    same = digests.keys() == facts.arguments.keys() and all(
        digests[name] == value or digests[name] == effect.public_digest(value)
        for name, value in facts.arguments.items()
    )
    return differing if same else [*differing, "arguments"]


def check_keys(log: Log, report: Report) -> None:
    entries = log.entries("dedup_key IS NOT NULL", order="dedup_key, id")
    for _, group in groupby(entries, key=lambda located: located.entry.__dict__["dedup_key"]):
        history = list(group)
        report.checked["keys"] += 1
        _check_releases(history, report)
        _check_runs(log, history, report)
        _check_settlements(log, history, report)
        for located in history:
            entry = located.entry
            if isinstance(entry, VerdictEntry) and entry.ruling == "ALLOW" and entry.facts.consent:
                _check_approval(log, located, entry, history, report)


def check_repeats(log: Log, report: Report) -> None:
    """A request that ran again has a new salt, so its keys do not show that a call is the same.

    The router takes an id again only a dedup window after its request has ended.
    """
    for (ids,) in log.database.execute(_RESALTED):
        allows = log.entries("id IN (SELECT value FROM json_each(?))", f"[{ids}]", order="at, id")
        for first, second in pairwise(allows):
            before, after = first.entry, second.entry
            assert isinstance(before, VerdictEntry) and isinstance(after, VerdictEntry)
            settlements = log.entries("dedup_key = ? AND kind = 'settlement'", before.dedup_key)
            windows = [
                (each.entry.remembered_until or each.entry.at) - each.entry.at
                for each in settlements
                if isinstance(each.entry, SettlementEntry)
            ]
            is_free = windows and after.at >= before.at + min(windows)
            if before.salt_id != after.salt_id and not is_free:
                message = f"Its request ran before, within the dedup window: {first.where}."
                report.flag("released_twice", second, message)


def _check_releases(history: list[Located], report: Report) -> None:
    """A key is free again only once it has settled, and the gateway's memory of it has run out."""
    last: Located | None = None
    # Each task keeps its own order, since its clock may have been set back.
    tasks: dict[int, list[Located]] = defaultdict(list)
    for located in sorted(history, key=lambda located: located.sequence):
        if located.stage == "gateway":
            tasks[located.task].append(located)
    for located in heapq.merge(*tasks.values(), key=lambda located: located.entry.at):
        entry = located.entry
        if isinstance(entry, SettlementEntry):
            last = located
        elif isinstance(entry, VerdictEntry) and entry.ruling == "ALLOW":
            if last and not (
                isinstance(last.entry, SettlementEntry)
                and entry.at >= (last.entry.remembered_until or last.entry.at)
            ):
                message = f"Its key was released before, within the dedup window: {last.where}."
                report.flag("released_twice", located, message)
            last = located


def _check_runs(log: Log, history: list[Located], report: Report) -> None:
    """A gateway task and its dispatcher task share a partition, so cause comes before effect.

    Further attempts under one key are one run: the target honours the key, or the earlier did
    nothing.
    """
    # By task: "allowed", "running" or "ended". Absent, nothing is known of the key.
    states: dict[int, str | None] = defaultdict(lambda: None)
    for located in history:
        entry, state = located.entry, states[located.task]
        match entry:
            case VerdictEntry(ruling="ALLOW") if located.stage == "gateway":
                states[located.task] = "allowed"
            case DispatchEntry():
                report.checked["dispatches"] += 1
                if state is None and log.scope.lacks_start(located.task):
                    report.unchecked["dispatch_allow"] += 1
                elif state is None:
                    message = f"{entry.tool} was dispatched with no ALLOW."
                    report.flag("ran_without_allow", located, message)
                elif state == "ended" or (state == "running" and entry.attempt == 1):
                    message = f"{entry.tool} was dispatched afresh under a key that had run."
                    report.flag("ran_twice", located, message)
                states[located.task] = "running"
            case OutcomeEntry(code="late_success"):
                named = (each.entry.request_id for each in history if each.entry.request_id)
                report.add(
                    Finding(
                        code="late_success",
                        where=located.where,
                        message=f"The call {entry.dedup_key} took effect after it was reported "
                        "failed. Check whether someone made it again.",
                        request_id=next(named, None),
                    )
                )
            case OutcomeEntry(outcome="succeeded" | "failed"):
                states[located.task] = "ended"


def _check_settlements(log: Log, history: list[Located], report: Report) -> None:
    """The gateway has an outcome on the router's word, and a false failure would free a limit."""
    # By task. None: the run's start is in the log, so retention cannot have taken its outcome.
    endings: dict[int, str | None] = {}
    for located in history:
        entry = located.entry
        if isinstance(entry, VerdictEntry) and entry.ruling == "ALLOW":
            # A dispatcher that still knows this key repeats its outcome, and writes no entry.
            endings.setdefault(located.task, None)
        elif isinstance(entry, DispatchEntry):
            endings[located.task] = None
        elif isinstance(entry, OutcomeEntry) and entry.code != "late_success":
            endings[located.task] = entry.outcome
        elif isinstance(entry, SettlementEntry):
            ending = endings.get(located.task)
            trimmed = located.task not in endings and log.scope.is_trimmed(located.task)
            if ending is None and (trimmed or log.scope.filter):
                report.unchecked["settlement_outcome"] += 1
            elif ending != entry.outcome:
                message = (
                    f"The gateway was told that {entry.tool} {entry.outcome}, and the dispatcher "
                    f"has {f'it as {ending}' if ending else 'no outcome'}."
                )
                report.flag("false_settlement", located, message)


def _check_approval(
    log: Log, located: Located, allow: VerdictEntry, history: list[Located], report: Report
) -> None:
    """`judge` has vouched for the approver. This asks if the hold and the consent were real."""
    consent = allow.facts.consent
    assert consent is not None
    report.checked["approvals"] += 1
    earlier = [
        each.entry
        for each in history
        if (each.stage, each.task) == (located.stage, located.task)
        and each.sequence < located.sequence
        and isinstance(each.entry, VerdictEntry)
    ]
    if not earlier and log.scope.lacks_start(located.task):
        report.unchecked["approval_ask"] += 1
    elif not earlier or earlier[-1].hold is None or earlier[-1].hold != allow.facts.hold:
        report.flag("invalid_approval", located, "No open ASK had the hold that it releases.")
    elif _call(earlier[-1]) != _call(allow):
        report.flag("invalid_approval", located, "It releases another call than the one held.")
    endings = [
        (entry.state, entry.decided_by)
        for entry in (each.entry for each in history if each.stage == "router")
        if isinstance(entry, ApprovalEntry)
        and entry.approval_id == consent.approval_id
        and entry.state != "pending"
    ]
    _check_votes(log, located, allow, report)
    # The router closes an approval only when it hears of the ALLOW.
    if not endings:
        report.unchecked["approval_router"] += 1
    elif endings != [("approved", consent.approver.id)]:
        state, by = endings[-1]
        message = (
            f"It names {consent.approver.id} as approver, and the router has the approval "
            f"{state} by {by or 'nobody'}."
        )
        report.flag("invalid_approval", located, message)


def _check_votes(log: Log, located: Located, allow: VerdictEntry, report: Report) -> None:
    """`judge` has counted the votes. Each earlier one must be a command that was accepted."""
    consent, amendment = allow.facts.consent, allow.facts.amendment
    assert consent is not None
    claimed = {vote.approver.id for vote in consent.votes or ()}
    if not claimed:
        return
    recorded = [each.entry for each in log.entries("approval_id = ?", consent.approval_id)]
    cast = {
        entry.sender.id
        for entry in recorded
        if isinstance(entry, CommandEntry) and entry.type == "approve"
        if entry.accepted and entry.sender
    }
    # Whoever lowered the call voted under the approval that it replaced.
    if not (missing := claimed - cast - ({amendment.by} if amendment else set())):
        return
    if any(isinstance(entry, ApprovalEntry) and entry.state == "pending" for entry in recorded):
        message = f"It counts a vote by {min(missing)}, of which the router has no command."
        report.flag("invalid_approval", located, message)
    else:
        report.unchecked["approval_router"] += 1


def _call(entry: VerdictEntry) -> tuple[object, ...]:
    """Arguments are left to the dedup key: a new policy may show more of them, or fewer."""
    facts = entry.facts
    proposer = facts.proposer and facts.proposer.id
    return facts.requester.tenant, facts.requester.id, proposer, facts.tool, facts.origin
