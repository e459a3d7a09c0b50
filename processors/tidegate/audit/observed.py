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
    """A call that was denied anyway is left out, and so is the second verdict on a held one."""
    for record in records:
        entry = parse(record.entry) if '"observe' in record.entry else None
        if not isinstance(entry, VerdictEntry) or entry.ruling == "DENY" or entry.facts.consent:
            continue
        if since is None or entry.at >= since:
            yield from (Observation(rule, False, entry) for rule in entry.observed or ())
            yield from (Observation(rule, True, entry) for rule in entry.observe_errors or ())
