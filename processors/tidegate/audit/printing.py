"""The audit commands' reports, as lines of text or of JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime

from tidegate.audit.evidence import Scope
from tidegate.audit.exports import json_line
from tidegate.audit.observed import Observation
from tidegate.audit.replay import UNKNOWN, Change, Tally
from tidegate.audit.report import UNCHECKED, Report
from tidegate.audit.timeline import Link, describe, printable
from tidegate.events.audit import Entry

_SHOWN_FINDINGS = 50
_MEASURES = ("approvals", "reviews", "chat_calls", "denials")
_CHECKED = ("records", "chains", "policies", "verdicts", "effects", "approvals", "keys")


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items())


def timeline(
    request_id: str, tenant: str | None, requester: str | None, links: list[Link], as_json: bool
) -> Iterator[str]:
    if not as_json:
        who = "an unidentified sender" if requester is None else requester
        yield f"Request {request_id} from {who}" + (f" of tenant {tenant}" if tenant else "")
    for record, entry in links:
        if as_json:
            place = record.model_dump(include={"stage", "task", "sequence", "hash"})
            fields = entry.model_dump(mode="json", exclude_none=True)
            yield json_line(fields | place | {"description": describe(entry)})
        else:
            yield f"  {_time(entry.at)}  {record.stage:<10}  {describe(entry)}"


def observed(found: Iterable[Observation], as_json: bool) -> Iterator[str]:
    stopped, failed = Counter[str](), Counter[str]()
    for rule, has_failed, entry in found:
        (failed if has_failed else stopped)[rule] += 1
        if as_json:
            about = entry.model_dump(mode="json", include={*Entry.model_fields, "ruling"})
            yield json_line({"rule": rule, "failed": has_failed, "tool": entry.facts.tool} | about)
        else:
            verb = "could not judge" if has_failed else "would have stopped"
            call = f"{entry.facts.tool} in {entry.request_id} ({entry.principal_id})"
            yield printable(f"{_time(entry.at)}  {rule} {verb} {call}, which got {entry.ruling}")
    if not as_json:
        for rule in sorted(stopped | failed):
            yield printable(
                f"{rule}: would have stopped {stopped[rule]:,}, failed on {failed[rule]:,}."
            )
        if not (stopped or failed):
            yield "No @observe rule would have stopped a call."


def verification(report: Report, scope: Scope, compared: bool, as_json: bool) -> Iterator[str]:
    status = "failed" if report.faults else "partial" if scope.filter else "verified"
    checked = {name: report.checked[name] for name in (*_CHECKED, "dispatches", "saved_heads")}
    if as_json:
        yield json_line(
            {
                "status": status,
                "scope": scope.model_dump(mode="json", exclude_none=True),
                "checked": checked,
                "unchecked": dict(report.unchecked),
                "faults": dict(report.faults),
                "findings": [finding.model_dump() for finding in report.findings],
                "heads": [head.model_dump(mode="json") for head in report.heads],
            }
        )
        return
    for finding in report.findings[:_SHOWN_FINDINGS]:
        request = f" (request {finding.request_id})" if finding.request_id else ""
        yield f"{finding.code}: {finding.where}{request}: {finding.message}"
    yield f"Checked: {_counts(checked)}."
    if scope.trimmed:
        numbers = ", ".join(map(str, scope.trimmed))
        yield f"Older records are deleted from audit partitions {numbers}, as retention does."
    for name, count in report.unchecked.items():
        yield f"Not checked: {count:,} {UNCHECKED[name]}."
    if not compared:
        yield "Not checked: a full rewrite or a cut tail. Only --heads shows those."
    if report.faults:
        yield f"FAILED: {_counts(report.faults)}."
    elif scope.filter:
        yield f"PARTIAL: no fault in this export, which holds only {scope.filter}."
    else:
        yield "Verified." if checked["records"] else "Verified, but the log is empty."


def change(change: Change, as_json: bool) -> str:
    if as_json:
        return json_line({"type": "change"} | change.model_dump(mode="json"))
    subject = {"route": "route", "verdict": change.tool, "release": f"release of {change.tool}"}
    why = ", ".join(filter(None, [change.code, *change.rules]))
    return printable(
        f"{_time(change.at)}  {change.request_id} ({change.principal_id})  "
        f"{subject[change.what]}: {change.was} -> {change.now or 'cannot know'}"
        + (f" ({why})" if why else "")
        + "".join(f"; {name} at {total:,}" for name, total in change.totals.items())
    )


def summary(tally: Tally, scope: Scope, unlisted: int, as_json: bool) -> Iterator[str]:
    replayed = {name: tally.replayed[name] for name in ("routes", "verdicts")}
    measures = {name: (tally.before[name], tally.after[name]) for name in _MEASURES}
    if as_json:
        yield json_line(
            {"type": "summary", "scope": scope.model_dump(mode="json", exclude_none=True)}
            | {"replayed": replayed, "changes": dict(tally.changes), "unknown": dict(tally.unknown)}
            | {
                n: {"was": was, "now": now, "change": now - was}
                for n, (was, now) in measures.items()
            }
        )
        return
    if unlisted:
        yield f"... and {unlisted:,} more. Use --limit or --json."
    yield f"Replayed: {_counts(replayed)}." + (f" Only {scope.filter}." if scope.filter else "")
    yield f"Changed: {_counts(tally.changes) or 'nothing'}."
    yield f"{'':<12}{'was':>10}{'now':>10}{'change':>10}"
    for name, (was, now) in measures.items():
        yield f"{name.replace('_', ' '):<12}{was:>10,}{now:>10,}{now - was:>+10,}"
    for name, count in tally.unknown.items():
        yield f"Cannot know ({count:,}): {UNKNOWN[name]}."
