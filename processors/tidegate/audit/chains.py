"""The hash chains: each on its own, and against heads that were saved elsewhere."""

from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple

from tidegate.audit.evidence import Finding, moment_of, parse, place
from tidegate.audit.log import Log
from tidegate.audit.report import Head, Report
from tidegate.events.audit import GENESIS, ClockEntry, link_hash
from tidegate.events.base import Event


class SavedHeads(Event):
    format: Literal[1]
    heads: list[Head]


class _Link(NamedTuple):
    stage: str
    task: int
    sequence: int
    id: int
    at: int | None
    previous: str
    hash: str
    entry: str


def check_chains(log: Log, saved: Iterable[Head], report: Report) -> None:
    log.database.execute("CREATE INDEX IF NOT EXISTS by_place ON records (stage, task, sequence)")
    rows = log.database.execute(
        f"SELECT {', '.join(_Link._fields)} FROM records ORDER BY stage, task, sequence, id"
    )
    before = report.faults.total()
    for (stage, task), chain in groupby(map(_Link._make, rows), key=lambda link: link[:2]):
        last = None
        for link in chain:
            report.checked["records"] += 1
            for code, message in _faults(log, last, link, report):
                where = place(stage, task, link.sequence)
                report.add(Finding(code=code, where=where, message=message))
            # A copy is a fault of its own, and does not put the next record out of order.
            last = link._replace(id=last.id) if last and last.sequence == link.sequence else link
        assert last is not None
        at = None if last.at is None else moment_of(last.at)
        report.heads.append(
            Head(stage=stage, task=task, sequence=last.sequence, hash=last.hash, at=at)
        )
        report.checked["chains"] += 1
    for head in saved:
        if fault := _against(log, head, report):
            where = place(head.stage, head.task, head.sequence)
            report.add(Finding(code=fault[0], where=where, message=fault[1]))
    report.chains_intact = report.faults.total() == before


def _faults(log: Log, last: _Link | None, link: _Link, report: Report) -> Iterable[tuple[str, str]]:
    if link_hash(link.stage, link.task, link.sequence, link.previous, link.entry) != link.hash:
        yield "edited", "Its content does not give its hash."
    if link.at is None:
        yield "unreadable", "Its entry is none that this release of Tidegate writes."
    if last is None:
        if link.sequence <= 1:
            if (link.sequence, link.previous) != (1, GENESIS):
                yield "broken_link", "A chain starts at 1, after a hash of zeros."
        elif log.scope.lacks_start(link.task):
            report.unchecked["chain_start"] += 1
        else:
            yield "removed", f"{_span(0, link)} missing, and retention has deleted nothing here."
        return
    if link.sequence == last.sequence:
        yield "repeated", "Two records have this sequence number."
        return
    if link.id < last.id:
        yield "reordered", f"It stands before record {last.sequence}."
    if link.sequence > last.sequence + 1:
        if not log.scope.filter.leaves_gaps:
            yield "removed", f"{_span(last.sequence, link)} missing."
    elif link.previous != last.hash:
        yield "broken_link", f"It does not follow from record {last.sequence} as that now stands."
    if last.at is not None and _goes_back(link, last.at):
        yield "time_reversed", f"It is dated before record {last.sequence}."


def _goes_back(link: _Link, since: int) -> bool:
    """Only an entry that says so may set a task's clock back."""
    if link.at is None or link.at >= since:
        return False
    entry = parse(link.entry)
    return not (isinstance(entry, ClockEntry) and entry.was >= moment_of(since))


def _span(after: int, link: _Link) -> str:
    first, last = after + 1, link.sequence - 1
    return f"Record {first} is" if first == last else f"Records {first} to {last} are"


def _against(log: Log, head: Head, report: Report) -> tuple[str, str] | None:
    """The record after a head also names its hash, which serves where the head itself is gone."""
    chain, scope = (head.stage, head.task), log.scope
    found = log.database.execute(
        "SELECT CASE sequence WHEN ?3 THEN hash ELSE previous END FROM records "
        "WHERE stage = ?1 AND task = ?2 AND sequence IN (?3, ?3 + 1) ORDER BY sequence",
        (*chain, head.sequence),
    ).fetchone()
    if found:
        report.checked["saved_heads"] += 1
        same = found[0] == head.hash
        return None if same else ("rewritten", "Its hash is not the one that was saved.")
    (first,) = log.database.execute(
        "SELECT min(sequence) FROM records WHERE stage = ? AND task = ?", chain
    ).fetchone()
    if not scope.filter:
        if not scope.is_trimmed(head.task) or (first is not None and first < head.sequence):
            return "cut", "The saved head is gone: the chain was cut, or this copy is older."
        age = (scope.taken_at - head.at).total_seconds() if head.at else None
        if age is not None and age < (scope.retention_seconds or float("inf")):
            return "cut", "The saved head was deleted before the audit topic's retention ran out."
    report.unchecked["saved_head"] += 1
    return None
