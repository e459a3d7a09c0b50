import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tidegate.core.migration.gateway import ages_a_total
from tidegate.core.stage import Change, Task
from tidegate.runtime.changelog import pack, stamp
from tidegate.runtime.folder import StateFolder
from tidegate.runtime.store import Checkpoint, Store, TaskState

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
MARK = Checkpoint("id", 1, 0.0)


def at(seconds):
    return NOON + timedelta(seconds=seconds)


@pytest.fixture
def store(tmp_path):
    opened = Store(tmp_path / "db")
    yield opened
    opened.close()


def state_of(store, number=0):
    return TaskState(Task("router", number, 2), store)


def test_the_stored_format_is_the_documented_one():
    assert pack(b"x") == b"\x01\x00\x00\x00\x00\x00\x00\x00\x00x"
    assert pack(b"", datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)) == b"\x01" + (10**6).to_bytes(8)
    assert pack(b"x", NOON, real_time=True) == b"\x02" + stamp(NOON) + b"x"


def test_changes_are_seen_at_once_and_stored_only_when_saved(store):
    state = state_of(store)
    state.write({"a": Change(b"1", None), "passing": Change(b"1", None)})
    state.write({"passing": None})
    assert state.get("a") == b"1"
    assert state_of(store).get("a") is None
    assert [key for key, _ in state.changes()] == [b"a"]
    state.save(MARK)
    assert state_of(store).get("a") == b"1"
    assert store.checkpoint(0) == MARK


def test_scans_timers_and_wipes_keep_to_their_task_and_prefix(store):
    for number in (0, 1):
        values = {key: pack(b"%d" % number, at(1)) for key in (b"lane:a", b"lane:b", b"lanes")}
        store.load(number, values, MARK)
    assert list(state_of(store).scan("lane:")) == [("lane:a", b"0"), ("lane:b", b"0")]
    store.wipe(0)
    assert (list(state_of(store).scan("")), store.checkpoint(0)) == ([], None)
    assert state_of(store).due(at(2), at(2), 10) == []
    assert state_of(store, 1).due(at(2), at(2), 10) == ["lane:a", "lane:b", "lanes"]


def test_timers_come_oldest_first_and_again_until_their_change_is_saved(store):
    state = state_of(store)
    state.write({"c": Change(b"", at(3)), "b": Change(b"", at(1)), "a": Change(b"", at(2))})
    state.save(MARK)
    assert state.due(at(0), at(0), 10) == []
    assert state.due(at(2), at(2), 10) == state.due(at(9), at(9), 2) == ["b", "a"]
    state.write({"b": None, "a": Change(b"", at(60))})
    state.save(MARK)
    assert state.due(at(59), at(59), 10) == ["c"]


@pytest.mark.parametrize("restored", [False, True])
def test_only_real_time_timers_pass_the_watermark_however_many_wait(store, restored):
    changes = {f"wait{n:03}": Change(b"", at(1 + n / 1000)) for n in range(300)}
    changes["retry"] = Change(b"", at(2), real_time=True)
    state = state_of(store)
    if restored:
        store.load(0, {key.encode(): pack(*change) for key, change in changes.items()}, MARK)
    else:
        state.write(changes)
        state.save(MARK)
    assert state.due(at(3), at(0), 2) == ["retry"]
    state.write({"retry": None})
    state.save(MARK)
    assert state.due(at(3), at(0), 2) == []
    # The loop sleeps until `next_due`, so a held timer must not count.
    assert state.awaits_watermark
    assert state.next_due > stamp(at(3))
    assert state.due(at(3), at(1), 2) == ["wait000"]


def test_a_timer_that_changes_only_its_kind_fires_as_the_new_kind(store):
    state = state_of(store)
    state.write({"a": Change(b"", at(1), real_time=True), "b": Change(b"", at(1))})
    state.save(MARK)
    state.write({"a": Change(b"", at(1)), "b": Change(b"", at(1), real_time=True)})
    state.save(MARK)
    assert state.due(at(2), at(0), 10) == ["b"]
    assert state.due(at(2), at(2), 10) == ["b", "a"]


def test_a_timer_that_a_restore_replaced_does_not_fire(store):
    store.load(0, {b"moved": pack(b"", at(1)), b"gone": pack(b"", at(1))}, MARK)
    store.load(0, {b"moved": pack(b"", at(100)), b"gone": None}, MARK)
    state = state_of(store)
    assert state.due(at(99), at(99), 10) == []
    assert state.due(at(100), at(100), 10) == ["moved"]


def test_a_search_for_timers_stops_short_of_distant_ones(store):
    store.load(0, {b"far": pack(b"", at(86400))}, MARK)
    state = state_of(store)
    assert state.due(NOON, NOON, 10) == []
    assert stamp(NOON) < state.next_due < stamp(at(60))


def test_a_damaged_store_starts_empty(tmp_path):
    first = Store(tmp_path / "db")
    first.load(0, {b"a": pack(b"1")}, MARK)
    first.close()
    (tmp_path / "db" / "CURRENT").write_text("nonsense")
    second = Store(tmp_path / "db")
    assert second.checkpoint(0) is None
    second.close()


def test_a_worker_comes_back_under_its_id_and_no_two_share_one(tmp_path):
    first, second = StateFolder(tmp_path), StateFolder(tmp_path)
    assert first.worker_id != second.worker_id
    first.release()
    assert StateFolder(tmp_path).worker_id == first.worker_id


def test_a_crash_after_loading_keeps_the_state_that_a_later_checkpoint_covers(store, tmp_path):
    with store.loading():
        store.load(0, {b"loaded": pack(b"1")}, MARK)
    state = state_of(store)
    state.write({"saved": Change(b"2", None)})
    state.save(MARK._replace(offset=2))
    # The files of a store that is still open are what a kill would leave.
    crashed = Store(shutil.copytree(tmp_path / "db", tmp_path / "crashed"))
    assert crashed.checkpoint(0).offset == 2
    assert (state_of(crashed).get("loaded"), state_of(crashed).get("saved")) == (b"1", b"2")
    crashed.close()


def test_totals_that_format_1_stored_age_without_waiting_for_the_watermark(store):
    counted = b'{"reservations": [{"ends_at": "2030-01-01T12:00:01Z"}]}'
    values = {
        b"call:aged": pack(counted, at(1)),
        b"call:counted": pack(counted, at(3)),
        b"call:kept": pack(b'{"reservations": []}', at(1)),
    }
    store.load(0, values, MARK)
    state = state_of(store)
    state.mark_real_time(at(2), ages_a_total)
    assert state.due(at(2), at(0), 10) == ["call:aged"]
    assert state.get("call:aged") == counted
    state.write({"call:aged": None})
    state.save(MARK)
    assert state.due(at(4), at(4), 10) == ["call:kept", "call:counted"]


def test_a_page_of_keys_counts_what_the_transaction_has_changed(store):
    state = state_of(store)
    state.write(dict.fromkeys(("o:9", "p:1", "p:3", "p:5", "p:6", "q:1"), Change(b"", None)))
    state.save(MARK)
    state.write({"p:2": Change(b"", None), "p:3": None, "p:5": Change(b"new", None)})
    assert state.keys("p:", "", 3) == ["p:1", "p:2", "p:5"]
    assert state.keys("p:", "p:5", 3) == ["p:6"]
    assert state_of(store, 1).keys("p:", "", 3) == []
