"""Evidence in a scratch database on disk, so that memory does not grow with the log."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import TracebackType
from typing import Any, NamedTuple, Self

from tidegate.audit.evidence import (
    ENTRIES,
    Evidence,
    Filter,
    Finding,
    Scope,
    SeenEffect,
    micros,
    parse,
    place,
)
from tidegate.core.policy import Policy
from tidegate.errors import InputError, TidegateError
from tidegate.events import audit
from tidegate.events.audit import AnyEntry, AuditRecord, PolicyRecord

__all__ = ["ALLOWS", "Located", "Log", "headline", "scratch"]

_TABLES = """
CREATE TABLE records (
    id INTEGER PRIMARY KEY, stage, task, sequence, at, kind, headline,
    tenant, principal_id, request_id, tool, dedup_key, approval_id, actor, previous, hash, entry);
CREATE TABLE effects (id INTEGER PRIMARY KEY, at, tenant, principal_id, tool, effect, salt);
CREATE TABLE policies (hash, bundle, UNIQUE (hash, bundle));
CREATE TABLE unread (finding);
"""
# A late success, or a command that came too late, names its key or approval and not its request.
_INDEXES = """
CREATE INDEX by_key ON records (dedup_key) WHERE dedup_key IS NOT NULL;
CREATE INDEX by_approval ON records (approval_id) WHERE approval_id IS NOT NULL;
CREATE INDEX clocks ON records (stage, task, sequence) WHERE kind = 'clock';
UPDATE records SET (tenant, principal_id, request_id, tool) = (
    SELECT o.tenant, o.principal_id, o.request_id, o.tool FROM records o
    WHERE o.dedup_key = records.dedup_key AND o.request_id IS NOT NULL)
WHERE dedup_key IS NOT NULL AND request_id IS NULL;
UPDATE records SET (principal_id, request_id, tool) = (
    SELECT o.principal_id, o.request_id, o.tool FROM records o
    WHERE o.approval_id = records.approval_id AND o.kind = 'approval')
WHERE kind = 'command' AND approval_id IN (
    SELECT approval_id FROM records WHERE approval_id IS NOT NULL AND kind = 'approval');
"""
ALLOWS = "stage = 'gateway' AND kind = 'verdict' AND headline = 'ALLOW'"
_ALLOW = f"SELECT entry FROM records WHERE dedup_key = ? AND {ALLOWS}"


class Located(NamedTuple):
    """An entry and its place. `id` rises in the order that each partition holds its records."""

    id: int
    stage: str
    task: int
    sequence: int
    entry: AnyEntry

    @property
    def where(self) -> str:
        return place(self.stage, self.task, self.sequence)


def scratch() -> sqlite3.Connection:
    """SQLite deletes a database with no name as soon as it has opened it."""
    database = sqlite3.connect("")
    database.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; "
        "PRAGMA temp_store = FILE; PRAGMA cache_size = -32768;"
    )
    return database


def headline(entry: AnyEntry) -> str | None:
    """The one word that sums an entry up."""
    match entry:
        case audit.RouteEntry():
            return entry.route
        case audit.VerdictEntry():
            return entry.ruling
        case audit.SettlementEntry() | audit.OutcomeEntry():
            return entry.outcome
        case audit.ApprovalEntry():
            return entry.state
        case audit.CommandEntry():
            return f"{entry.type} {'accepted' if entry.accepted else 'refused'}"
        case audit.ResultEntry():
            return entry.status
    return None


def tool_of(entry: AnyEntry) -> str | None:
    return entry.facts.tool if entry.kind == "verdict" else entry.__dict__.get("tool")


def actor_of(entry: AnyEntry) -> str | None:
    """The person who decided, or sent the command."""
    match entry:
        case audit.VerdictEntry() if entry.facts.consent:
            return entry.facts.consent.approver.id
        case audit.CommandEntry() if entry.sender:
            return entry.sender.id
        case audit.ApprovalEntry():
            return entry.decided_by
    return None


class Log:
    """A copy of the evidence as it stood when it was read."""

    scope: Scope

    def __init__(self, evidence: Iterable[Evidence]) -> None:
        self.database = scratch()
        self.policy = lru_cache(maxsize=32)(self._policy)
        try:
            self.database.executescript(_TABLES)
            for item in evidence:
                self._add(item)
            self.database.executescript(_INDEXES)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.database.close()
        if isinstance(error, sqlite3.OperationalError):
            raise TidegateError(
                f"The scratch copy of the log failed: {error}. "
                "Set TMPDIR to a folder with room for twice the log."
            ) from error

    def _add(self, item: Evidence) -> None:
        run = self.database.execute
        match item:
            case AuditRecord() if max(abs(item.task), abs(item.sequence)) >= 2**63:
                message = "Its task or sequence number is out of range."
                self._add(Finding(code="unreadable", where=item.hash[:64], message=message))
            case AuditRecord():
                row = (item.stage, item.task, item.sequence, *_columns(parse(item.entry)))
                run(
                    "INSERT INTO records VALUES (NULL, ?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)",
                    (*row, item.previous, item.hash, item.entry),
                )
            case SeenEffect():
                about = micros(item.at), item.tenant, item.principal_id, item.tool
                seen = item.model_dump_json(), item.salt
                run("INSERT INTO effects VALUES (NULL, ?,?,?,?,?,?)", (*about, *seen))
            case PolicyRecord():
                run("INSERT OR IGNORE INTO policies VALUES (?, ?)", (item.hash, item.bundle))
            case Finding():
                run("INSERT INTO unread VALUES (?)", (item.model_dump_json(),))
            case Scope():
                self.scope = item

    def entries(self, where: str, *values: Any, order: str = "id") -> Iterator[Located]:
        """`where` and `order` are SQL over the columns of `records`."""
        rows = self.database.execute(
            "SELECT id, stage, task, sequence, entry FROM records "
            f"WHERE {where} AND kind IS NOT NULL ORDER BY {order}",
            values,
        )
        for number, stage, task, sequence, text in rows:
            yield Located(number, stage, task, sequence, ENTRIES.validate_json(text))

    def records(self, chosen: Filter) -> Iterator[AuditRecord]:
        # Another's ALLOW, without its settlement, would seem to count against limits for ever.
        theirs = "? IN (principal_id, CASE stage WHEN 'router' THEN actor END)"
        where, values = _clause(chosen, theirs)
        names = list(AuditRecord.model_fields)
        query = f"SELECT {', '.join(names)} FROM records WHERE {where} ORDER BY id"
        for row in self.database.execute(query, values):
            yield AuditRecord(**dict(zip(names, row, strict=True)))

    def effects(self, chosen: Filter) -> Iterator[SeenEffect]:
        where, values = _clause(chosen, "principal_id = ?")
        query = f"SELECT effect, salt FROM effects WHERE {where} ORDER BY id"
        for text, salt in self.database.execute(query, values):
            effect = SeenEffect.model_validate_json(text)
            allow = salt and self.database.execute(_ALLOW, (effect.dedup_key,)).fetchone()
            if allow:
                effect = effect.comparable_with(json.loads(allow[0])["facts"]["arguments"], salt)
            yield effect

    def policies(self) -> Iterator[PolicyRecord]:
        for claimed, bundle in self.database.execute("SELECT * FROM policies ORDER BY rowid"):
            yield PolicyRecord(hash=claimed, bundle=bundle)

    def unread(self) -> Iterator[Finding]:
        for (text,) in self.database.execute("SELECT finding FROM unread"):
            yield Finding.model_validate_json(text)

    def _policy(self, wanted: str) -> Policy | None:
        """The policy whose text really has this hash."""
        for (text,) in self.database.execute("SELECT bundle FROM policies WHERE hash=?", (wanted,)):
            try:
                policy = Policy(text)
            except (InputError, ValueError):
                continue
            if policy.hash == wanted:
                return policy
        return None


def _columns(entry: AnyEntry | None) -> tuple[Any, ...]:
    if entry is None:
        return (None,) * 10
    fields = entry.__dict__
    return (
        micros(entry.at),
        entry.kind,
        headline(entry),
        entry.tenant,
        entry.principal_id,
        entry.request_id,
        tool_of(entry),
        fields.get("dedup_key"),
        fields.get("approval_id"),
        actor_of(entry),
    )


def _clause(chosen: Filter, principal_test: str) -> tuple[str, list[Any]]:
    tests = {
        "at >= ?": chosen.since and micros(chosen.since),
        "at < ?": chosen.until and micros(chosen.until),
        "tenant = ?": chosen.tenant,
        principal_test: chosen.principal,
        "tool = ?": chosen.tool,
    }
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given) or "1", list(given.values())
