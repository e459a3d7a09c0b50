"""What the records of the `layout` topic say together."""

import pytest

from tidegate.errors import TidegateError
from tidegate.events.versions import NEWEST
from tidegate.kafka.layout import Recorded, layout_record, read_layout

RELEASED = b'{"format":1,"partitions":4}'


def test_a_late_apply_cannot_undo_a_move_even_after_compaction():
    written = [(b"layout", RELEASED), layout_record(4, NEWEST), layout_record(4, 1)]
    assert read_layout([value for _, value in written], "t") == Recorded(4, NEWEST, 2, 1)
    assert read_layout(list(dict(written).values()), "t") == Recorded(4, NEWEST, 2, 2)


def test_the_first_salt_of_a_new_deployment_outlasts_a_rival_and_compaction():
    written = [layout_record(4, NEWEST, is_new=True) for _ in range(2)]
    first, rival = (read_layout([value], "t").id_salt for _, value in written)
    assert read_layout(list(dict(written).values()), "t").id_salt == first != rival


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b'{"format":3}', "a later release"),
        (layout_record(4, NEWEST + 1)[1], "a later release"),
        (b'{"format":2,"version":"x"}', "did not write"),
        (b"[]", "did not write"),
        (None, "did not write"),
    ],
)
def test_a_record_that_this_release_cannot_follow_stops_it(value, cause):
    with pytest.raises(TidegateError, match=cause):
        read_layout([value], "t")
