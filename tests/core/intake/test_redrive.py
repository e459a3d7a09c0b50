import json
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from tests.support.intake import command, envelope, take
from tidegate.cli.dead_letters import app
from tidegate.core.desk import Desk
from tidegate.core.intake.redrive import revived
from tidegate.errors import InputError
from tidegate.events import Command, Envelope
from tidegate.events.codec import Codec

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def revive(record, topic="requests", age=timedelta(0), **changes):
    letter = take(b"unreadable then", topic=topic, at=NOW - age).event
    letter = letter.model_copy(update={"value": json.dumps(record).encode()} | changes)
    return revived(letter, Desk(), Codec(), NOW)


def test_a_letter_that_can_now_be_read_gives_its_record():
    assert revive(envelope(), age=timedelta(days=6)) == Envelope(**envelope())
    pause = command("pause", tool="t")
    assert revive(pause, "commands") == Command(**pause)


def test_the_others_are_never_sent():
    assert "Only its stage" in revive(envelope(), "outbox")
    assert "was cut" in revive(envelope(), truncated=True)
    assert "dedup window" in revive(envelope(), age=timedelta(days=7))
    assert "still cannot be read" in revive(envelope(txet="a"))
    assert "no principal" in revive(envelope(principal=None))


@pytest.mark.parametrize("arguments", [[], ["0:1", "--all"]])
def test_redrive_must_be_told_which(arguments):
    with pytest.raises(InputError, match="ids, or give --all"):
        CliRunner().invoke(app, ["redrive", *arguments], catch_exceptions=False)
