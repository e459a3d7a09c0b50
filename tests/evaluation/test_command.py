"""The command, on rows that the scripted decision model keeps from the chat model."""

import json

import pytest
from typer.testing import CliRunner

from tidegate.cli.eval import app
from tidegate.errors import InputError

ROWS = [{"text": "Where is 1842?", "label": "lookup"}, {"text": "Cancel it", "label": "draft"}]


def command(lab, *arguments):
    lab.write(ROWS, draft={"model": "unused", "base_url": "http://models.invalid/v1"})
    fixed = [lab.data, "--config", lab.config, "--out", lab.out, "--system", "described"]
    return CliRunner().invoke(app, [*map(str, fixed), *arguments], catch_exceptions=False)


def test_text_and_labels_are_enough(lab):
    done = command(lab, "--json", "--bound", "min_accuracy=0.5")
    results = json.loads(done.stdout)
    assert done.exit_code == 0
    assert results["systems"][0]["routing"]["accuracy"]["value"] == 0.5
    assert "4 of 4 trials" in done.stderr and "authorization was not measured" in done.stderr


def test_it_exits_1_past_a_bound(lab):
    done = command(lab, "--bound", "min_accuracy=0.9")
    assert done.exit_code == 1
    assert "FAILED described: accuracy is 0.5, and min_accuracy is 0.9." in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--bound", "max_wrong"], "max_wrong=0.05"),
        (["--bound", "max_wrong=5"], "max_wrong"),
        (["--bound", "max_rong=0.1"], "max_rong"),
        (["--bound", "min_agreement=1", "--repeats", "1"], "--repeats"),
        (["--system", "trained"], "questions.route"),
        (["--system", "other"], "chat, described"),
    ],
)
def test_bad_options_stop_it_before_it_runs(lab, arguments, message):
    with pytest.raises(InputError, match=message):
        command(lab, *arguments)
    assert not lab.out.exists()
