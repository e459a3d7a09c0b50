"""A state folder that is damaged or full, and input that retention took."""

import resource
import shutil
import sys

import psutil
import pytest

from tests.support.pipeline import refund
from tests.support.topics import expire
from tidegate.core.stage import Change, Task
from tidegate.events.codec import Codec
from tidegate.runtime.disk import is_damage
from tidegate.runtime.folder import StateFolder
from tidegate.runtime.store import Checkpoint, Store, TaskState
from tidegate.runtime.wiring import build_stage
from tidegate.telemetry.steps import dead_letter_code

VALUES = {f"key-{n:05}": b"%d" % (n * 7919) for n in range(3000)}


def overwrite(path, fraction):
    with path.open("r+b") as file:
        file.seek(int(path.stat().st_size * fraction))
        file.write(b"\xff" * 16)


@pytest.mark.parametrize("fraction", [0, 0.3, 0.6, 0.95])
def test_damage_to_any_file_is_noticed_and_never_read_as_less_state(tmp_path, fraction):
    store = Store(tmp_path / "sound")
    state = TaskState(Task("router", 0, 1), store)
    state.write({key: Change(value, None) for key, value in VALUES.items()})
    state.save(Checkpoint("id", 1, 0.0))
    store.close()
    for file in (tmp_path / "sound").iterdir():
        copy = shutil.copytree(tmp_path / "sound", tmp_path / f"bad-{file.name}")
        overwrite(copy / file.name, fraction)
        store = Store(copy)
        try:
            found = dict(TaskState(Task("router", 0, 1), store).scan(""))
            expected = VALUES if store.checkpoint(0) else {}
        except Exception as error:
            if not is_damage(error):
                raise
        else:
            assert found == expected, file.name
        store.close()


def test_a_damaged_worker_id_is_replaced(tmp_path):
    folder = StateFolder(tmp_path)
    folder.release()
    overwrite(folder.path / "worker-id", 0)
    assert len(bytes.fromhex(StateFolder(tmp_path).worker_id)) == 16


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_a_damaged_copy_is_discarded_and_restored(bench, caplog, fraction):
    worker = bench.run()
    bench.order(*(f"count {key}" for key in VALUES))
    bench.until(lambda: len(bench.answers()) == len(VALUES))
    worker.stop()
    overwrite(max(bench.state_dir.rglob("*.sst"), key=lambda path: path.stat().st_size), fraction)
    bench.run(wait=False)
    bench.order(*(f"count {key}" for key in VALUES))
    bench.until(lambda: len(bench.answers()) >= 2 * len(VALUES))
    assert bench.all_answers() == [f"{key}={count}" for count in (1, 2) for key in VALUES]
    assert caplog.text.count("Discarding") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="It limits another process's files.")
def test_a_disk_that_takes_no_more_gives_one_line_and_loses_nothing(pipeline, shop):
    pipeline.start("intake", "gateway", "dispatcher", wait=False)
    router = pipeline.start("router")
    psutil.Process(router.pid).rlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    pipeline.send(*(refund(f"r-{n}", 1, str(100_000 + n)) for n in range(10)))
    status, output = pipeline.ended(router)
    line = output.partition("ready\n")[2]
    assert (status, len(line.splitlines())) == (1, 1), output
    assert line.startswith(f"error: Cannot keep state in {pipeline.state_dir}: File too large.")
    pipeline.start("router")
    assert [result.status for result in pipeline.finals(10)] == ["completed"] * 10
    assert [row["received"] for row in shop.ledger()] == [1] * 10


def test_requests_that_retention_took_unread_become_one_dead_letter(bench):
    def admit(request_id, count):
        intake = bench.run(build_stage(bench.settings, "intake", Codec()))
        bench.send(refund(request_id, 1))
        bench.until(lambda: len(bench.events("admitted")) == count)
        intake.stop()
        return [code for taken in intake.diary.steps if (code := dead_letter_code(taken.step))]

    assert admit("read", 1) == []
    bench.send(*(refund(f"lost-{n}", 1) for n in range(3)))
    expire(bench, "requests")
    assert admit("next", 2) == ["deleted_unread"]  # What the metric of dead letters counts.
    assert admit("last", 3) == []
    (letter,) = bench.settled("dead-letters")
    assert letter.reason.message.startswith(
        "Offsets 1 to 3 of partition 0 of requests were deleted"
    )
