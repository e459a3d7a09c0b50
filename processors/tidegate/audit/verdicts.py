"""Every verdict, derived again by the gateway's own function under the policy that it names."""

import hashlib

from tidegate.audit.evidence import Finding
from tidegate.audit.log import Located, Log
from tidegate.audit.report import Report
from tidegate.audit.totals import Totals
from tidegate.core.policy import Policy
from tidegate.events.audit import SettlementEntry, VerdictEntry

CALLS = "(kind = 'verdict' OR (kind = 'settlement' AND stage = 'gateway'))"
# An entry that a wrong clock dated ahead counts as of when its task's clock was set back.
BY_TIME = """min(at, coalesce((
    SELECT min(clock.at) FROM records AS clock
    WHERE clock.kind = 'clock' AND clock.stage = records.stage AND clock.task = records.task
        AND clock.sequence > records.sequence
), at)), stage, task, sequence"""


def check_policies(log: Log, report: Report) -> None:
    for record in log.policies():
        report.checked["policies"] += 1
        if hashlib.sha256(record.bundle.encode()).hexdigest() != record.hash:
            message = "Its text does not give its hash."
            report.add(Finding(code="edited", where=f"policy {record.hash[:12]}", message=message))


def check_verdicts(log: Log, report: Report) -> None:
    totals = Totals(log.database, "verified")
    versions: dict[tuple[str, int], int] = {}
    for located in log.entries(CALLS, order=BY_TIME):
        entry = located.entry
        if isinstance(entry, SettlementEntry):
            totals.settle(entry.dedup_key, entry.outcome, entry.at)
            continue
        assert isinstance(entry, VerdictEntry)
        if (policy := log.policy(entry.policy_hash)) is None:
            message = f"No readable policy has the hash {entry.policy_hash[:12]}."
            report.flag("policy_missing", located, message)
            continue
        chain = located.stage, located.task
        if policy.version < versions.get(chain, 0):
            message = f"It uses policy version {policy.version}, after {versions[chain]}."
            report.flag("policy_reversed", located, message)
        versions[chain] = policy.version
        report.checked["verdicts"] += 1
        try:
            if problem := _difference(located.stage, entry, policy):
                report.flag("wrong_verdict", located, problem)
            if located.stage == "gateway":
                _check_totals(located, entry, policy, totals, report)
        except (KeyError, TypeError, ValueError):
            report.flag("wrong_verdict", located, "Its facts do not fit the tool's arguments.")


def _difference(stage: str, entry: VerdictEntry, policy: Policy) -> str | None:
    if stage != "gateway" and entry.ruling != "DENY":
        return f"Only the gateway may rule {entry.ruling}."
    if entry.policy_version != policy.version:
        return f"It names policy version {entry.policy_version}, which is {policy.version}."
    judgement = policy.judge(entry.facts, entry.at)
    code = judgement.reason.code if judgement.reason else None
    derived = judgement.ruling, code, list(judgement.rules)
    if derived != (entry.ruling, entry.code, entry.rules):
        return (
            f"It says {_words(entry.ruling, entry.code, entry.rules)}, "
            f"and policy version {policy.version} gives {_words(*derived)}."
        )
    if policy.observe(entry.facts) != (entry.observed or [], entry.observe_errors or []):
        return "Its observed rules are not those that the policy gives."
    if judgement.still_held:
        same = entry.hold == entry.facts.hold
    else:
        watched = policy.watched_facts(entry.facts, judgement.risks) if judgement.risks else {}
        held = (entry.hold.rules, entry.hold.facts or {}) if entry.hold else ([], {})
        same = held == (list(judgement.risks), watched)
    return None if same else "Its hold does not have the rules and facts that the policy gives."


def _words(ruling: str, code: str | None, rules: list[str]) -> str:
    return ruling + (f" ({code})" if code else "") + (f" by {', '.join(rules)}" if rules else "")


def _check_totals(
    located: Located, entry: VerdictEntry, policy: Policy, totals: Totals, report: Report
) -> None:
    """Records that are not in hand, and a late timer, can only make the recorded total higher."""
    counters = policy.counters(entry.facts)
    for counter in counters:
        least, seen = totals.total(counter, entry.at), entry.facts.totals.get(counter.limit, 0)
        if seen < least:
            message = f"It saw {counter.limit} at {seen}, and earlier ALLOWs add up to {least}."
            report.flag("total_too_low", located, message)
    if entry.ruling == "ALLOW":
        totals.reserve(entry.dedup_key, counters)
