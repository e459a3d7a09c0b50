"""Running limits, worked out again from verdicts and settlements. See `gateway.ledger`."""

import sqlite3
from collections.abc import Iterable
from datetime import datetime, timedelta

from tidegate.audit.evidence import micros
from tidegate.core.policy import Counter


class Totals:
    """It gives an amount back the moment its window ends. The gateway's timer may be later."""

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._run = database.execute
        self._held, self._sums = f"{name}_held", f"{name}_sums"
        # Amounts are text, because a total can pass 64 bits.
        database.executescript(f"""
            DROP TABLE IF EXISTS {self._held};
            DROP TABLE IF EXISTS {self._sums};
            CREATE TABLE {self._held} (dedup_key, counter, amount, span, ends_at);
            CREATE INDEX {name}_by_call ON {self._held} (dedup_key);
            CREATE INDEX {name}_by_end ON {self._held} (counter, ends_at);
            CREATE TABLE {self._sums} (counter PRIMARY KEY, total) WITHOUT ROWID;
        """)

    def total(self, counter: Counter, now: datetime) -> int:
        if total := self._sum(counter.key):
            ended = f"FROM {self._held} WHERE counter = ? AND ends_at <= ?"
            values = counter.key, micros(now)
            if freed := sum(int(row[0]) for row in self._run(f"SELECT amount {ended}", values)):
                self._run(f"DELETE {ended}", values)
                total -= freed
                self._set(counter.key, total)
        return total

    def reserve(self, dedup_key: str, counters: Iterable[Counter]) -> None:
        for _, key, amount, window in counters:
            span = window // timedelta(microseconds=1) if window else None
            row = dedup_key, key, str(amount), span
            self._run(f"INSERT INTO {self._held} VALUES (?, ?, ?, ?, NULL)", row)
            self._set(key, self._sum(key) + int(amount))

    def settle(self, dedup_key: str, outcome: str, now: datetime) -> None:
        """An amount with no span never ends, unless its call has failed."""
        self._run(
            f"UPDATE {self._held} SET ends_at = iif(?2, ?1 + span, ?1) "
            "WHERE dedup_key = ?3 AND ends_at IS NULL",
            (micros(now), outcome == "succeeded", dedup_key),
        )

    def _sum(self, key: str) -> int:
        row = self._run(f"SELECT total FROM {self._sums} WHERE counter = ?", (key,)).fetchone()
        return int(row[0]) if row else 0

    def _set(self, key: str, total: int) -> None:
        self._run(f"INSERT OR REPLACE INTO {self._sums} VALUES (?, ?)", (key, str(total)))
