"""The contract between an authority stage and whatever runs it.

A stage is a pure function: `step(state, event, now)` returns a `Step`. The runtime commits a
step's changes, records and the input's position in one transaction, and only then starts its
jobs. Workers, the in-memory driver and the evaluation all run the same functions.

State is bytes by key. A key has at most one timer, its `due`, which is stored with its value.
When it fires, the stage gets `Timer(key)` and must replace or delete the key. `timers.py` says
when that is. `now` never goes back within a task, except when a worker takes a task that a wrong
clock has left ahead.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict

from tidegate.core.migration import migrated
from tidegate.errors import TidegateError
from tidegate.events.audit import GENESIS, AuditRecord, Entry, chain_partition, link_hash
from tidegate.events.base import Event
from tidegate.events.calls import Job
from tidegate.events.requests import Source

STATE_FORMAT = 2
_TODAYS_FORMAT = b'{"format":%d,' % STATE_FORMAT
_CHAIN = "chain"
_TASK = "task"


class UnavailableError(TidegateError):
    """A service that a step depends on is down. The runtime waits and tries the input again."""


class TaskRefusedError(TidegateError):
    """This worker would corrupt the task's state. It stops."""


class PolicyBehindError(TaskRefusedError):
    """The task has run under policy `version`. The worker leaves it to others until it has that."""

    def __init__(self, message: str, version: int) -> None:
        super().__init__(message)
        self.version = version


class Stored(BaseModel):
    """A value in a task's state. Each read gives a fresh copy, so changing one is pure."""

    model_config = ConfigDict(hide_input_in_errors=True)


class Versioned(Stored):
    """A value whose shape differs between formats. One of an earlier format is migrated."""

    format: int = STATE_FORMAT


S = TypeVar("S", bound=Stored)


def read_stored(key: str, value: bytes, kind: type[S]) -> S:
    if not value.startswith(_TODAYS_FORMAT) and issubclass(kind, Versioned):
        value = migrated(key, value)
    return kind.model_validate_json(value, extra="ignore")


class Task(NamedTuple):
    """Partition `number` of all of a stage's inputs, which have `partitions` each."""

    stage: str
    number: int
    partitions: int


class State(Protocol):
    @property
    def task(self) -> Task: ...

    def get(self, key: str) -> bytes | None: ...

    def keys(self, prefix: str, after: str, most: int) -> list[str]:
        """The first keys, in order, that start with `prefix` and come after `after`."""


class Timer(NamedTuple):
    key: str


class Received(NamedTuple):
    """A user's record as intake gets it. `source.topic` has no prefix."""

    source: Source
    key: bytes | None
    value: bytes | None
    headers: Mapping[str, bytes | None]


class Change(NamedTuple):
    value: bytes
    due: datetime | None
    real_time: bool = False


class Record(NamedTuple):
    """`topic` has no prefix. No `event` is a tombstone; no `partition` leaves it to the key."""

    topic: str
    key: str
    event: Event | None
    headers: dict[str, str]
    partition: int | None


@dataclass(slots=True)
class Step:
    """What one event leads to. Reads see the step's own writes. A change of None deletes.

    `entries` repeats the audit entries unencoded, and `trace` is the request's W3C
    `traceparent`, for telemetry.
    """

    state: State
    now: datetime
    trace: str | None = None
    changes: dict[str, Change | None] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)

    def read(self, key: str) -> bytes | None:
        if key not in self.changes:
            return self.state.get(key)
        change = self.changes[key]
        return None if change is None else change.value

    def write(
        self, key: str, value: bytes, due: datetime | None = None, *, real_time: bool = False
    ) -> None:
        self.changes[key] = Change(value, due, real_time)

    def get(self, key: str, kind: type[S]) -> S | None:
        value = self.read(key)
        return None if value is None else read_stored(key, value, kind)

    def put(
        self, key: str, value: Stored, due: datetime | None = None, *, real_time: bool = False
    ) -> None:
        self.write(key, value.__pydantic_serializer__.to_json(value), due, real_time=real_time)

    def delete(self, key: str) -> None:
        self.changes[key] = None

    def send(
        self,
        topic: str,
        key: str,
        event: Event | None,
        *,
        partition: int | None = None,
        dedup_key: str | None = None,
    ) -> None:
        headers = {"traceparent": self.trace} if self.trace else {}
        if dedup_key:
            headers["dedup-key"] = dedup_key
        self.records.append(Record(topic, key, event, headers, partition))

    def audit(self, entry: Entry) -> None:
        """Append to the task's chain. One key a chain keeps it in order on one partition."""
        stage, task, _ = self.state.task
        head = self.read(_CHAIN)
        last, previous = head.decode().split() if head else ("0", GENESIS)
        sequence = int(last) + 1
        text = entry.model_dump_json(exclude_none=True)
        digest = link_hash(stage, task, sequence, previous, text)
        self.write(_CHAIN, f"{sequence} {digest}".encode())
        record = AuditRecord(
            stage=stage, task=task, sequence=sequence, previous=previous, hash=digest, entry=text
        )
        self.records.append(Record("audit", f"{stage}/{task}", record, {}, chain_partition(task)))
        self.entries.append(entry)


class Stage(Protocol):
    name: str

    def adopt(self, state: State, now: datetime) -> Step:
        """Run once a task is restored, before its events. May raise `TaskRefusedError`."""

    def step(self, state: State, event: Event | Received | Timer, now: datetime) -> Step: ...


class TaskTerms(Stored):
    """What a task's state was built under. `limits` gives the shape of each running limit.

    The first release kept no `rules_digest`, so the first worker after it is believed.
    """

    format: int = STATE_FORMAT
    partitions: int
    policy_version: int = 0
    policy_hash: str | None = None
    rules_digest: str | None = None
    limits: dict[str, str] = {}


def agree(step: Step, ours: TaskTerms) -> TaskTerms | None:
    """Record this worker's terms and return the earlier ones, or refuse the task."""
    theirs = step.get(_TASK, TaskTerms)
    if theirs is not None:
        stage, number, _ = step.state.task
        refusing = f"Refusing task {number} of the {stage}"
        if problem := _unfit_state(ours, theirs):
            raise TaskRefusedError(f"{refusing}: {problem}")
        if theirs.policy_version > ours.policy_version:
            raise PolicyBehindError(
                f"{refusing}: it has run under policy version {theirs.policy_version}, and this "
                f"worker holds {ours.policy_version}.",
                theirs.policy_version,
            )
        if problem := changed_limit(theirs.limits, ours.limits):
            raise TaskRefusedError(f"{refusing}: {problem}")
        same_rules = theirs.rules_digest in (None, ours.rules_digest)
        if theirs.policy_version == ours.policy_version and not same_rules:
            raise TaskRefusedError(f"{refusing}: {other_rules(ours.policy_version)}")
        # A dropped limit's totals linger for its window, so its name stays taken.
        ours.limits = theirs.limits | ours.limits
    if ours != theirs:
        step.put(_TASK, ours)
    return theirs


def _unfit_state(ours: TaskTerms, theirs: TaskTerms) -> str | None:
    if theirs.format > ours.format:
        return f"its state has format {theirs.format}, from a later release. Upgrade this worker."
    if theirs.partitions != ours.partitions:
        return (
            f"its state was keyed for {theirs.partitions} partitions, and the topics now have "
            f"{ours.partitions}. To change the count, start again under a new topic prefix."
        )
    return None


def other_rules(version: int) -> str:
    return (
        f"policy version {version} already stands for other rules. Raise policy.version, or put "
        "those rules back."
    )


def changed_limit(kept: Mapping[str, str], ours: Mapping[str, str]) -> str | None:
    """Why totals that were kept in these shapes would be wrong in ours, if they would."""
    for name, shape in ours.items():
        if kept.get(name, shape) != shape:
            return (
                f"the limit {name} was kept as '{kept[name]}', and this desk has "
                f"'{shape}'. Give the changed limit a new name; it then starts from zero."
            )
    return None
