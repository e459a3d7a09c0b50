"""The shop's orders, and its ledger: one row in SQLite for each effect that really happened."""

import re
import sqlite3
from pathlib import Path
from typing import Any, Literal, TypedDict

from tidegate.errors import InputError

Kind = Literal["refund", "cancel_shipment", "note"]

_FORMAT = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS ledger (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    order_id TEXT NOT NULL,
    amount_cents INTEGER,
    note TEXT,
    idempotency_key TEXT,
    received INTEGER NOT NULL DEFAULT 1,
    at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ'))
);
CREATE INDEX IF NOT EXISTS ledger_by_key ON ledger (kind, idempotency_key);
CREATE INDEX IF NOT EXISTS ledger_by_order ON ledger (kind, order_id);
PRAGMA user_version = {_FORMAT};
"""
_DEDUP_KEY = re.compile("[0-9a-f]{64}")
_ITEMS = ("desk lamp", "rain jacket", "cast-iron pan", "trail shoes", "wool blanket")
_STATUSES = ("processing", "shipped", "delivered")
_SEEDED = {
    "1842": ("shipped", "espresso machine", 60_000),
    "1843": ("processing", "desk lamp", 4_500),
    "1844": ("delivered", "rain jacket", 12_900),
    "1845": ("shipped", "standing desk", 125_000),
    "1846": ("cancelled", "wool blanket", 8_000),
}


class Order(TypedDict):
    order_id: str
    status: str
    item: str
    total_cents: int


class UnknownOrderError(Exception):
    pass


class KeyReusedError(Exception):
    """An idempotency key came again with other content."""


def find_order(order_id: str) -> Order:
    """A seeded order, or one made up from its id, so that load can spread from 100000 up."""
    if order_id in _SEEDED:
        status, item, total = _SEEDED[order_id]
    elif re.fullmatch("[1-9][0-9]{5,8}", order_id):
        number = int(order_id)
        status, item = _STATUSES[number % len(_STATUSES)], _ITEMS[number % len(_ITEMS)]
        total = 20_000 + number % 800 * 100
    else:
        raise UnknownOrderError("There is no such order.")
    return Order(order_id=order_id, status=status, item=item, total_cents=total)


class Store:
    """For one thread. Several processes may share a folder."""

    def __init__(self, directory: Path) -> None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(directory / "shop.db", isolation_level=None, timeout=30)
            # A commit then survives the death of the process, though not a power cut.
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if self._db.execute("PRAGMA user_version").fetchone()[0] > _FORMAT:
                raise InputError(f"A newer Tidegate wrote the shop in {directory}.")
            self._db.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Cannot keep the shop in {directory}: {error}.") from None
        self._db.row_factory = sqlite3.Row

    def close(self) -> None:
        self._db.close()

    def record(
        self,
        kind: Kind,
        order_id: str,
        key: str | None,
        *,
        amount_cents: int | None = None,
        note: str | None = None,
    ) -> int:
        """Carry out an effect and return its id. Only the carrier acts again on a key it knows."""
        find_order(order_id)
        content = (order_id, amount_cents, note)
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            earlier = self._db.execute(
                "UPDATE ledger SET received = received + 1 WHERE kind = ? AND idempotency_key = ? "
                "RETURNING id, order_id, amount_cents, note",
                (kind, key),
            ).fetchall()
            if not earlier or kind == "cancel_shipment":
                added = self._db.execute(
                    "INSERT INTO ledger (order_id, amount_cents, note, kind, idempotency_key, "
                    "received) VALUES (?, ?, ?, ?, ?, ?) RETURNING id",
                    (*content, kind, key, len(earlier) + 1),
                ).fetchall()
                return int(added[0]["id"])
        if earlier[0][1:] != content:
            raise KeyReusedError("This idempotency key was used for another request.")
        return int(earlier[0]["id"])

    def find(self, kind: Kind, key: str) -> dict[str, Any] | None:
        query = "SELECT * FROM ledger WHERE kind = ? AND idempotency_key = ?"
        return next(map(dict, self._db.execute(query, (kind, key)).fetchall()), None)

    def refunded(self, order_id: str) -> dict[str, int]:
        """All of an order's refunds, and those that did not come with a key of Tidegate's."""
        query = "SELECT amount_cents, idempotency_key FROM ledger WHERE kind = ? AND order_id = ?"
        rows = self._db.execute(query, ("refund", order_id)).fetchall()
        elsewhere = (cents for cents, key in rows if not _DEDUP_KEY.fullmatch(key or ""))
        return {
            "refunded_cents": sum(cents for cents, _ in rows),
            "refunded_elsewhere_cents": sum(elsewhere),
        }

    def ledger(self) -> list[dict[str, Any]]:
        return [dict(row) for row in self._db.execute("SELECT * FROM ledger ORDER BY id")]
