"""The local copy of a stage's changelog, in RocksDB. It holds only what Kafka has committed.

A worker's tasks share one database, so memory does not grow with their number. Keys start with
the task's number, then:

    c               the checkpoint, written in the same batch as the changes that it covers
    r DUE KEY       the index of the real-time timers
    t DUE KEY       the index of the timers that wait for the watermark
    v KEY           a value, as the changelog has it
"""

import heapq
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from rocksdict import (
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    WriteBatch,
    WriteOptions,
)

from tidegate.core.stage import Change, Task
from tidegate.runtime.changelog import (
    BODY,
    DUE,
    FORMAT,
    NO_DUE,
    REAL_TIME_FORMAT,
    TIMER,
    pack,
    time_of,
)
from tidegate.runtime.disk import is_damage, is_disk_fault
from tidegate.runtime.timer_index import INDEXES, TimerIndex, between

log = logging.getLogger("tidegate.kafka")

_MB = 1024 * 1024
_AFTER_ALL = b"\xff"
_COMPACT_AT = "level0_file_num_compaction_trigger"
_FILES, _FILES_WHILE_LOADING = 8, 128


class Checkpoint(NamedTuple):
    """The store has the changelog up to `offset`, and no tombstone older than `at` is due to it."""

    changelog_id: str
    offset: int
    at: float


class Store:
    def __init__(self, path: Path) -> None:
        self._loads: Any = WriteOptions()  # Its stubs mistake the properties for methods.
        self._loads.memtable_insert_hint_per_batch = True
        self._path = path
        try:
            self.db: Any = Rdict(str(path), _options())
        except Exception as error:  # rocksdict has no error type of its own
            if is_disk_fault(error):
                raise
            log.warning("Discarding %s, which cannot be opened: %s", path, error)
            self._start_empty()

    def close(self) -> None:
        try:
            self.db.close()
        except Exception as error:
            # Closing flushes, which a damaged database refuses. The next start discards it.
            if not is_damage(error):
                raise

    def discard(self) -> None:
        """Drop every task's copy. No `TaskState` made before may be used again."""
        self.close()
        self._start_empty()

    def _start_empty(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)
        self.db = Rdict(str(self._path), _options())

    def checkpoint(self, number: int) -> Checkpoint | None:
        saved = self.db.get(_prefix(number) + b"c")
        return None if saved is None else Checkpoint(*orjson.loads(saved))

    def wipe(self, number: int) -> None:
        if self.checkpoint(number) is not None:
            self.db.delete_range(_prefix(number), _prefix(number + 1))

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Loads inside skip the write-ahead log, since Kafka has all that they write.

        A crash then loses the last of them, with their checkpoints. They are flushed on leaving,
        or a later checkpoint, which is logged, could outlive them. Compaction is put off too:
        it would rewrite the same records several times, and can run beside the tasks afterwards.
        """
        self._loads.disable_wal = True
        self.db.set_options({_COMPACT_AT: str(_FILES_WHILE_LOADING)})
        try:
            yield
        finally:
            self._loads.disable_wal = False
            self.db.flush()
            self.db.set_options({_COMPACT_AT: str(_FILES)})

    def load(
        self, number: int, values: Mapping[bytes, bytes | None], checkpoint: Checkpoint
    ) -> None:
        """Take in a stretch of the changelog. Timers that it replaces are weeded out when due."""
        prefix = _prefix(number)
        value_prefix = prefix + b"v"
        timer_prefixes = {byte[0]: prefix + index for byte, index in INDEXES.items()}
        batch = WriteBatch(raw_mode=True)
        put = batch.put
        for key, value in values.items():
            if value is None:
                batch.delete(value_prefix + key)
            else:
                put(value_prefix + key, value)
        # Timers come nearly in order, so on their own each is inserted where the last one was.
        for key, value in values.items():
            if value is not None and (due := value[DUE]) != NO_DUE:
                put(timer_prefixes[value[0]] + due + key, b"")
        put(prefix + b"c", orjson.dumps(tuple(checkpoint)))
        self.db.write(batch, self._loads)


class TaskState:
    """A task's `stage.State`: the store, under the changes of the transaction in the making."""

    def __init__(self, task: Task, store: Store | None) -> None:
        self.task = task
        self._db: Any = store.db if store else None
        self._prefix = _prefix(task.number)
        self._values = self._prefix + b"v"
        self._waiting = TimerIndex(self._db, self._prefix, FORMAT)
        self._real_time = TimerIndex(self._db, self._prefix, REAL_TIME_FORMAT)
        self._read: dict[bytes, bytes | None] = {}
        self._written: dict[bytes, bytes | None] = {}

    def get(self, key: str) -> bytes | None:
        name = key.encode()
        value = self._written[name] if name in self._written else self.committed(name)
        return None if value is None else value[BODY]

    def committed(self, key: bytes) -> bytes | None:
        if key not in self._read:
            self._read[key] = None if self._db is None else self._db.get(self._values + key)
        return self._read[key]

    def keys(self, prefix: str, after: str, most: int) -> list[str]:
        """Keys that this transaction has written count, and those that it has deleted do not."""
        start, last = prefix.encode(), after.encode()
        found = between(
            self._db, self._values + max(start, last), self._values + start + _AFTER_ALL
        )
        stored = (key.removeprefix(self._values) for key, _ in found)
        kept = (key for key in stored if key not in self._written)
        fresh = sorted(k for k, value in self._written.items() if value and k.startswith(start))
        later = (key.decode() for key in heapq.merge(kept, fresh) if key > last)
        return list(islice(later, most))

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        """The committed keys that start with `prefix`, in order, with their values."""
        start = self._values + prefix.encode()
        for key, value in between(self._db, start, start + _AFTER_ALL):
            if (name := key[len(self._values) :]) >= b"\x01":
                yield name.decode(), value[BODY]

    def write(self, changes: Mapping[str, Change | None]) -> int:
        """Returns the number of bytes written."""
        size = 0
        for key, change in changes.items():
            value = self._written[key.encode()] = None if change is None else pack(*change)
            size += len(value or b"")
        return size

    def write_own(self, key: bytes, body: bytes) -> bytes:
        value = self._written[key] = pack(body)
        return value

    def is_written(self, key: str) -> bool:
        return key.encode() in self._written

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        """Each key's last value in this transaction, if that is news."""
        return ((k, value) for k, value in self._written.items() if value != self.committed(k))

    def save(self, checkpoint: Checkpoint) -> None:
        """Kafka has committed the changes."""
        batch = WriteBatch(raw_mode=True)
        for key, value in self.changes():
            old = self._read[key]
            was, timer = _timer_of(old), _timer_of(value)
            if was and was != timer:
                batch.delete(self._index(was).entry(was[DUE], key))
            if timer and timer != was:
                index = self._index(timer)
                batch.put(index.entry(timer[DUE], key), b"")
                index.next_due = min(index.next_due, timer[DUE])
            if value is None:
                batch.delete(self._values + key)
            else:
                batch.put(self._values + key, value)
        batch.put(self._prefix + b"c", orjson.dumps(tuple(checkpoint)))
        self._db.write(batch)
        self._read.clear()
        self._written.clear()

    def due(self, now: datetime, watermark: datetime, limit: int) -> list[str]:
        """The keys whose committed timers may fire, until their changes are saved.

        Each kind of timer has the `limit` to itself, so that neither can starve the other.
        """
        found = self._real_time.due(now, watermark, limit)
        found |= self._waiting.due(now, watermark, limit)
        self._read |= found
        return [key.decode() for key in found]

    def timers_after(self, moment: datetime) -> Iterator[tuple[str, Change]]:
        """The committed values whose timers are due after `moment`."""
        for index in (self._real_time, self._waiting):
            for key, value in index.after(moment):
                change = Change(value[BODY], time_of(value[DUE]), index is self._real_time)
                yield key.decode(), change

    def mark_real_time(self, now: datetime, is_real_time: Callable[[str, bytes], bool]) -> None:
        """Mark overdue timers that format 1 could not. Only the copy changes, until they fire."""
        for key, value in self._waiting.before(now):
            if is_real_time(key.decode(), value[BODY]):
                batch = WriteBatch(raw_mode=True)
                batch.put(self._values + key, REAL_TIME_FORMAT + value[DUE] + value[BODY])
                batch.put(self._real_time.entry(value[DUE], key), b"")
                self._db.write(batch)
                self._read.pop(key, None)
                self._real_time.next_due = min(self._real_time.next_due, value[DUE])

    @property
    def awaits_watermark(self) -> bool:
        """The last search met a due timer that the watermark held back."""
        return self._waiting.is_held

    @property
    def has_overdue_real_time(self) -> bool:
        """The last search left some due real-time timers for the next."""
        return self._real_time.is_cut_short

    @property
    def next_due(self) -> bytes:
        """Time alone lets no timer fire before this stamp."""
        if self._waiting.is_held:
            return self._real_time.next_due
        return min(self._real_time.next_due, self._waiting.next_due)

    def _index(self, timer: bytes) -> TimerIndex:
        return self._real_time if timer.startswith(REAL_TIME_FORMAT) else self._waiting


def _timer_of(value: bytes | None) -> bytes | None:
    return value[TIMER] if value and value[DUE] != NO_DUE else None


def _prefix(number: int) -> bytes:
    return number.to_bytes(2)


def _options() -> Options:
    table = BlockBasedOptions()
    table.set_block_cache(Cache(48 * _MB))
    # Most reads ask whether a new request has been seen before.
    table.set_bloom_filter(10, False)
    table.set_block_size(16 * 1024)
    table.set_cache_index_and_filter_blocks(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_size(12 * _MB)
    options.set_max_write_buffer_number(4)
    options.set_allow_concurrent_memtable_write(False)
    options.set_level_zero_file_num_compaction_trigger(_FILES)
    options.set_level_zero_slowdown_writes_trigger(_FILES_WHILE_LOADING + 32)
    options.set_level_zero_stop_writes_trigger(_FILES_WHILE_LOADING + 64)
    # A compaction reads this far ahead in each of its files.
    options.set_compaction_readahead_size(128 * 1024)
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_compression_type(DBCompressionType.lz4())
    # A negative level is LZ4's acceleration. The other three are the defaults.
    options.set_compression_options(-14, -4, 0, 0)
    options.set_target_file_size_base(32 * _MB)
    options.set_max_background_jobs(2)
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(_MB)
    options.set_stats_dump_period_sec(0)
    return options
