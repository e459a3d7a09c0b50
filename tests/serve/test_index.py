from datetime import UTC, datetime, timedelta

import pytest

from tidegate.client import Record
from tidegate.events import Identity, Result, keys
from tidegate.events.erasure import Erased
from tidegate.serve.index import Index

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
ANN = Identity(id="ann")


@pytest.fixture
def index():
    index = Index()
    yield index
    index.close()


def take(index, offset, status="completed", who="ann", request_id="r", at=NOON):
    final = status == "completed"
    result = Result(request_id=request_id, principal_id=who, status=status, final=final, at=at)
    result = result.model_copy(update={"reply": "Hello."})
    index.take_result(Record("results", 0, offset, at, request_id, {}, result), live=False)


def test_the_latest_result_wins_in_whatever_order_the_two_readers_bring_them(index):
    for offset, status in [(5, "completed"), (2, "pending_approval"), (5, "completed")]:
        take(index, offset, status)
    take(index, 7, "conflict")
    assert index.latest(ANN, "r").result.status == "completed"
    assert [change.offset for change in index.changes("results", ANN, {})] == [2, 5]
    assert index.latest(Identity(id="ann", tenant="other"), "r") is None


def test_a_status_takes_as_many_steps_among_thousands_of_results_as_among_a_few(index):
    def steps():
        counted = []
        index._db.set_progress_handler(lambda: counted.append(1), 1)
        assert index.latest(ANN, "r").result.status == "completed"
        index._db.set_progress_handler(None, 1)
        return len(counted)

    def add(offsets):
        """Others use this request's id, and its owner uses others."""
        for offset in offsets:
            take(index, offset, who=f"p{offset}")
            take(index, offset, request_id=f"r{offset}")

    take(index, 0)
    add(range(1, 5))
    steps()  # The first also prepares the statement.
    among_a_few = steps()
    add(range(5, 2000))
    assert steps() == among_a_few > 0


def test_an_erasure_covers_one_persons_earlier_results_whenever_they_are_read(index):
    take(index, 1, request_id="read before")
    take(index, 2, who="bob")
    take(index, 4, request_id="later", at=NOON + timedelta(seconds=1))
    for at in (NOON, NOON - timedelta(days=1)):
        mark = Erased(keys.requester_key(None, "ann"), at)
        index.take_erasure(mark)
    take(index, 3, request_id="read after")
    kept = [(c.event.status, c.event.reply) for c in index.changes("results", ANN, {})]
    assert kept == [("completed", None), ("completed", None), ("completed", "Hello.")]
    assert index.latest(Identity(id="bob"), "r").result.reply == "Hello."


def test_what_kafka_no_longer_keeps_is_forgotten(index):
    take(index, 1, request_id="old")
    index.take_receipt(ANN, "old", NOON)
    take(index, 2, request_id="new", at=NOON + timedelta(days=2))
    while index.forget(NOON + timedelta(days=1)):
        pass
    assert (index.latest(ANN, "old"), index.received(ANN, "old")) == (None, None)
    assert index.latest(ANN, "new")
