"""What each `@observe` rule would have stopped."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from tidegate.audit.evidence import parse
from tidegate.events.audit import AuditRecord, VerdictEntry

__all__ = ["Observation", "observations"]


class Observation(NamedTuple):
    """`failed`: the rule could not be evaluated, which would have denied the call."""

    rule: str
    failed: bool
    entry: VerdictEntry


def observations(records: Iterable[AuditRecord], since: datetime | None) -> Iterator[Observation]:
    """A call that was denied anyway is left out, and a held one counts once for each rule.

    A rule may match only at the approval, when totals or facts have moved.
    """
    held: set[tuple[str, str | None]] = set()
    for record in records:
        entry = parse(record.entry) if '"observe' in record.entry else None
        if not isinstance(entry, VerdictEntry) or entry.ruling == "DENY":
            continue
        if since is not None and entry.at < since:
            continue
        for failed, rules in ((False, entry.observed), (True, entry.observe_errors)):
            for rule in rules or ():
                if (rule, entry.dedup_key) not in held:
                    yield Observation(rule, failed, entry)
                if entry.ruling == "ASK":
                    held.add((rule, entry.dedup_key))
