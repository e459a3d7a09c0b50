"""The records of a changelog, which the local store holds byte for byte.

A value is a format byte, the key's `due` in microseconds since 1970 (eight bytes, big-endian,
zero for none), then the stage's bytes. The format byte also says whether the timer is a real-time
one. One key of each task is the runtime's own: `PROGRESS`.
"""

from datetime import UTC, datetime, timedelta

from tidegate.core.stage import Stored, TaskRefusedError

PROGRESS = b"\x00progress"
FORMAT = b"\x01"
REAL_TIME_FORMAT = b"\x02"
FORMATS = frozenset(FORMAT + REAL_TIME_FORMAT)
NO_DUE = bytes(8)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DUE = slice(1, 9)
TIMER = slice(0, 9)
BODY = slice(9, None)
_MICROSECOND = timedelta(microseconds=1)


class Progress(Stored):
    """A task's clock, and the next offset of each input with Kafka's id of that topic."""

    now: datetime
    positions: dict[str, int]
    topic_ids: dict[str, str]


def stamp(moment: datetime) -> bytes:
    """Stamps sort as their times do."""
    return max(1, (moment - EPOCH) // _MICROSECOND).to_bytes(8)


def moment_of(due: bytes) -> float:
    return int.from_bytes(due) / 1e6


def time_of(due: bytes) -> datetime:
    return EPOCH + int.from_bytes(due) * _MICROSECOND


def pack(body: bytes, due: datetime | None = None, real_time: bool = False) -> bytes:
    if due is None:
        return FORMAT + NO_DUE + body
    return (REAL_TIME_FORMAT if real_time else FORMAT) + stamp(due) + body


def later_format(topic: str) -> TaskRefusedError:
    return TaskRefusedError(
        f"{topic} holds state that this release cannot read. If a later release wrote it, "
        "upgrade this worker."
    )
