"""What the server has read of the topics, indexed on disk so that memory does not grow with them.

SQLite keeps a database with no name in a temporary file that it has already unlinked. So no other
process can open it, and nothing outlives this one. Records may come twice, and in any order.
"""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

import orjson

from tidegate.client import Record
from tidegate.client.inbox import place
from tidegate.client.matching import ABOUT_A_COPY, unmarked
from tidegate.events import Approval, CommandResult, Identity, Result, keys
from tidegate.events.erasure import Erased, erased_result

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA secure_delete = ON;
PRAGMA cache_size = -16000;
CREATE TABLE results (owner, id, at, part, position, live, body);
CREATE INDEX results_by_request ON results (owner, id, position);
CREATE UNIQUE INDEX results_by_position ON results (owner, part, position);
CREATE INDEX results_by_age ON results (at);
CREATE TABLE erasures (requester PRIMARY KEY, key);
CREATE TABLE receipts (owner, id, at, PRIMARY KEY (owner, id)) WITHOUT ROWID;
CREATE INDEX receipts_by_age ON receipts (at);
CREATE TABLE answers (owner, id, at, body, PRIMARY KEY (owner, id));
CREATE INDEX answers_by_age ON answers (at);
CREATE TABLE approvals (
    id PRIMARY KEY, tenant, requester, kind, tool, pending, rank, urgency, opened, part, position,
    body
);
CREATE INDEX approvals_in_order ON approvals (tenant, pending, rank, urgency, opened, id);
CREATE INDEX approvals_by_position ON approvals (tenant, part, position);
"""
# Few enough that one look holds up no other caller, and that its rows take little memory.
_ROWS_A_LOOK = 50
_FORGOTTEN_A_TURN = 2_000

# Whether a person may see the approvals of this requester, kind and tool.
Visible = Callable[[str, str, str | None], bool]


class Latest(NamedTuple):
    """`live`: it was written after this process started, so no later one can be missing."""

    result: Result
    live: bool


class Change(NamedTuple):
    partition: int
    offset: int
    event: Result | Approval


def owner(tenant: str | None, principal_id: str | None) -> bytes:
    """It starts with the digest by which an erasure names a person."""
    digest = keys.requester_key(tenant, principal_id or "")
    return digest.encode() + orjson.dumps([tenant, principal_id])


class Index:
    def __init__(self) -> None:
        self._db = sqlite3.connect("", isolation_level=None)
        self._db.executescript(_SCHEMA)
        # For each topic and partition, the highest offset that has been taken.
        self.positions: dict[str, dict[int, int]] = {"results": {}, "approvals": {}}

    def close(self) -> None:
        self._db.close()

    def _advance(self, topic: str, partition: int, offset: int) -> None:
        positions = self.positions[topic]
        positions[partition] = max(offset, positions.get(partition, 0))

    def take_result(self, record: Record[Result], *, live: bool) -> None:
        result = record.event
        if result is None or result.principal_id is None or result.status in ABOUT_A_COPY:
            return
        self._advance("results", record.partition, record.offset)
        mark = self._erasure(keys.requester_key(result.tenant, result.principal_id))
        if mark and mark.covers(result):
            result = erased_result(result)
        self._db.execute(
            "INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                *(owner(result.tenant, result.principal_id), result.request_id),
                *(result.at.timestamp(), record.partition, record.offset, live),
                result.model_dump_json(exclude_defaults=True),
            ),
        )

    def _erasure(self, requester: str) -> Erased | None:
        found = self._db.execute("SELECT key FROM erasures WHERE requester = ?", (requester,))
        return next((Erased.of_key(key) for (key,) in found), None)

    def take_erasure(self, mark: Erased) -> None:
        """Kafka keeps a person's results after their erasure, so also keep the mark for later."""
        if (earlier := self._erasure(mark.requester)) and earlier.at >= mark.at:
            return
        self._db.execute(
            "INSERT OR REPLACE INTO erasures VALUES (?, ?)", (mark.requester, mark.key)
        )

        def erased(body: str) -> str:
            result = Result.model_validate_json(body)
            return erased_result(result).model_dump_json() if mark.covers(result) else body

        self._db.create_function("erased", 1, erased)
        start = mark.requester.encode()
        self._db.execute(
            "UPDATE results SET body = erased(body) WHERE owner > ? AND owner < ?",
            (start, start + b"\xff"),
        )

    def latest(self, who: Identity, request_id: str) -> Latest | None:
        row = self._db.execute(
            "SELECT body, live FROM results WHERE owner = ? AND id = ? "
            "ORDER BY position DESC LIMIT 1",
            (owner(who.tenant, who.id), request_id),
        ).fetchone()
        return row and Latest(unmarked(Result.model_validate_json(row[0])), bool(row[1]))

    def take_receipt(self, who: Identity, request_id: str, at: datetime) -> None:
        """Note that a request exists. It has no result until it ends or waits for a person."""
        row = (owner(who.tenant, who.id), request_id, at.timestamp())
        self._db.execute("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?)", row)

    def received(self, who: Identity, request_id: str) -> float | None:
        row = self._db.execute(
            "SELECT at FROM receipts WHERE owner = ? AND id = ?",
            (owner(who.tenant, who.id), request_id),
        ).fetchone()
        return row and float(row[0])

    def take_answer(self, answer: CommandResult) -> None:
        whose = owner(answer.tenant, answer.principal_id)
        row = (whose, answer.command_id, answer.at.timestamp(), answer.model_dump_json())
        self._db.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", row)

    def answer(self, who: Identity, command_id: str) -> CommandResult | None:
        row = self._db.execute(
            "SELECT body FROM answers WHERE owner = ? AND id = ?",
            (owner(who.tenant, who.id), command_id),
        ).fetchone()
        return row and CommandResult.model_validate_json(row[0])

    def take_approval(self, record: Record[Approval]) -> None:
        item = record.event
        if item is None:
            self._db.execute("DELETE FROM approvals WHERE id = ?", (record.key,))
            return
        self._advance("approvals", record.partition, record.offset)
        rank, urgency, opened_at, _ = place(item)
        self._db.execute(
            "INSERT OR REPLACE INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(item.approval_id, item.tenant, item.principal_id, item.kind, item.tool),
                *(item.state == "pending", rank, urgency, opened_at.timestamp()),
                *(record.partition, record.offset, item.model_dump_json()),
            ),
        )

    def approval(self, approval_id: str) -> Approval | None:
        row = self._db.execute("SELECT body FROM approvals WHERE id = ?", (approval_id,)).fetchone()
        return row and Approval.model_validate_json(row[0])

    def pending(
        self, tenant: str | None, visible: Visible, after: Approval | None, most: int
    ) -> list[Approval]:
        """In the order of the inbox, from the item that follows `after`."""
        start: tuple[object, ...] = (-1, 0, 0, "")
        if after:
            rank, urgency, opened_at, approval_id = place(after)
            start = (rank, urgency, opened_at.timestamp(), approval_id)
        self._db.create_function("visible", 3, visible)
        rows = self._db.execute(
            "SELECT body FROM approvals WHERE tenant IS ? AND pending = 1 "
            "AND (rank, urgency, opened, id) > (?, ?, ?, ?) AND visible(requester, kind, tool) "
            "ORDER BY rank, urgency, opened, id LIMIT ?",
            (tenant, *start, most),
        ).fetchall()
        return [Approval.model_validate_json(body) for (body,) in rows]

    def changes(self, topic: str, who: Identity, after: Mapping[int, int]) -> Iterator[Change]:
        """The next few of this person's results, or of their tenant's approvals."""
        whose = owner(who.tenant, who.id) if topic == "results" else who.tenant
        column = "owner" if topic == "results" else "tenant"
        for partition, end in list(self.positions[topic].items()):
            if after.get(partition, -1) >= end:
                continue
            rows = self._db.execute(
                f"SELECT position, body FROM {topic} WHERE {column} IS ? AND part = ? "
                "AND position > ? ORDER BY position LIMIT ?",
                (whose, partition, after.get(partition, -1), _ROWS_A_LOOK),
            ).fetchall()
            for offset, body in rows:
                if topic == "results":
                    yield Change(partition, offset, unmarked(Result.model_validate_json(body)))
                else:
                    yield Change(partition, offset, Approval.model_validate_json(body))

    def forget(self, before: datetime) -> bool:
        """Drop some of what Kafka no longer keeps either. Returns whether there may be more."""
        dropped = 0
        for table, key in (("results", "rowid"), ("answers", "rowid"), ("receipts", "owner, id")):
            dropped += self._db.execute(
                f"DELETE FROM {table} WHERE ({key}) IN "
                f"(SELECT {key} FROM {table} WHERE at < ? LIMIT ?)",
                (before.timestamp(), _FORGOTTEN_A_TURN),
            ).rowcount
        return dropped > 0
