"""Reviewers' routing decisions, as rows for `tidegate train`."""

import csv
from collections.abc import Iterable
from contextlib import closing
from typing import TextIO

import orjson

from tidegate.audit.evidence import Filter, micros
from tidegate.audit.exports import Format, cell, json_line
from tidegate.audit.log import scratch
from tidegate.events.approvals import SPOT_CHECK, Approval

__all__ = ["write_training"]

_COLUMNS = ["text", "label", "decision", "held_for", "request_id", "decided_at"]
# A reviewer who answered or acted in person found that it needed one.
_LABELS = {"lookup": "lookup", "draft": "draft", "reply": "review", "operation": "review"}


def write_training(
    snapshots: Iterable[tuple[str, Approval | None]], chosen: Filter, form: Format, out: TextIO
) -> int:
    """Only a review's last snapshot counts, so text that a tombstone has erased stays erased."""
    with closing(scratch()) as database:
        database.execute("CREATE TABLE reviews (id PRIMARY KEY, at, row)")
        for key, review in snapshots:
            if review and review.decided_at and (row := _row(review, chosen)):
                values = key, micros(review.decided_at), orjson.dumps(row)
                database.execute("INSERT OR REPLACE INTO reviews VALUES (?, ?, ?)", values)
            else:
                database.execute("DELETE FROM reviews WHERE id = ?", (key,))
        table, count = csv.writer(out), 0
        if form == "csv":
            table.writerow(_COLUMNS)
        for (stored,) in database.execute("SELECT row FROM reviews ORDER BY at, id"):
            if form == "csv":
                table.writerow(map(cell, orjson.loads(stored)))
            else:
                out.write(json_line(dict(zip(_COLUMNS, orjson.loads(stored), strict=True))) + "\n")
            count += 1
        return count


def _row(review: Approval, chosen: Filter) -> list[str] | None:
    text, decision, at = review.text, review.decision, review.decided_at
    if review.kind != "review" or decision not in _LABELS or not (at and text and text.strip()):
        return None
    # A spot check's `decision` is the model's route, which is a label only if a person agreed.
    if review.reason.code == SPOT_CHECK and review.state != "resolved":
        return None
    wanted = (
        (chosen.since is None or at >= chosen.since)
        and (chosen.until is None or at < chosen.until)
        and chosen.tenant in (None, review.tenant)
        and chosen.principal in (None, review.principal_id, review.decided_by)
    )
    row = [text, _LABELS[decision], decision, review.reason.code, review.request_id, at.isoformat()]
    return row if wanted else None
