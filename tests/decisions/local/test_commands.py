import itertools
import json
import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from tidegate.cli import calibrate, check, decide, train
from tidegate.errors import InputError, TidegateError
from tidegate.settings import EXAMPLE_DESK

pytestmark = [pytest.mark.model, pytest.mark.usefixtures("shared_encoder")]

GOLDEN = Path(__file__).parent / "golden" / "format-1"


def run(command, *arguments, status=0):
    result = CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def lines(command, *arguments, status=0):
    return list(map(json.loads, run(command, *arguments, "--json", status=status).splitlines()))


@pytest.fixture
def labelled(jsonl):
    asks = ("Where is the {} I ordered?", "Has my {} shipped yet?", "When will my {} arrive?")
    things = ["parcel", "box", "item", "package", "purchase", "delivery", "shipment", "gift"]
    pairs = itertools.product(asks, things)
    return jsonl({"text": ask.format(thing), "label": "lookup"} for ask, thing in pairs)


def test_train_then_decide(topics, tmp_path, jsonl):
    out = tmp_path / "model"
    run(train, jsonl([{"text": "a", "label": 1}, {"text": "b", "label": 2}]), "--out", out)
    (report,) = lines(train, topics, "--out", out)
    assert (report["examples"], report["labels"]) == (8, ["food", "weather"])
    assert len(list(out.iterdir())) == 2
    assert not any(b"pasta" in file.read_bytes() for file in out.iterdir())

    file = jsonl({"text": text} for text in ["Will it snow?", "Bake a cake"] * 40)
    found = lines(decide, "--model", out, "--file", file)
    assert [line["choice"] for line in found] == ["weather", "food"] * 40
    assert sum(found[0]["probabilities"].values()) == pytest.approx(1)
    assert (found[0]["model"], "route" in found[0]) == (report["model"], False)


def test_train_does_not_replace_what_is_not_its_own(topics, tmp_path):
    (tmp_path / "model.json").write_text("{}")
    for out in (tmp_path, topics):
        with pytest.raises(InputError, match="--out"):
            run(train, topics, "--out", out)
    assert (tmp_path / "model.json").read_text() == "{}"


def test_decide_prints_a_line_for_every_row_even_those_that_fail(jsonl):
    history = [{"role": "user", "text": "Where is order 1842?"}]
    file = jsonl([{"text": "and 5521?", "history": history}, {"text": ""}, {"text": "x" * 40_000}])
    found = lines(decide, "--file", file, status=1)
    assert [line["route"] for line in found] == ["lookup", "review", "review"]
    assert [line["choice"] for line in found] == ["lookup", "review", None]


def test_decide_routes_with_a_model_folder():
    first, second = run(decide, "--model", GOLDEN, "Where is my order?", "yes").splitlines()
    assert (first.split()[0], second.split()[::3]) == ("lookup", ["review", "follow_up"])


def test_decide_refuses_bad_usage(jsonl, tmp_path):
    with pytest.raises(InputError, match="either --file or texts"):
        run(decide)
    with pytest.raises(InputError, match="line 1: `history`"):
        run(decide, "--file", jsonl([{"text": "a", "history": ["b"]}]))
    with pytest.raises(InputError, match="tidegate train"):
        run(decide, "--model", tmp_path, "hello")


def test_a_calibrated_margin_holds_only_for_its_model_and_rubric(labelled, tmp_path):
    saved = tmp_path / "margin.yaml"
    printed = run(calibrate, "--file", labelled, "--wrong-rate", 0.3, "--out", saved)
    assert saved.read_text() in printed

    def route(**changes):
        desk = yaml.safe_load(EXAMPLE_DESK.read_text())
        desk["base_dir"] = str(EXAMPLE_DESK.parent)
        desk["routing"] |= yaml.safe_load(saved.read_text())["routing"] | changes
        (tmp_path / "desk.yaml").write_text(yaml.safe_dump(desk, sort_keys=False))
        (line,) = lines(decide, "--config", tmp_path / "desk.yaml", "Where is order 1842?")
        return line["route"], line["reason"]

    assert route() == ("lookup", None)
    assert route(instructions="Pick a queue.") == ("review", "not_calibrated")


def test_calibrate_says_when_labels_are_too_few_and_ignores_repeats(labelled, tmp_path):
    (once,) = lines(calibrate, "--file", labelled, "--out", tmp_path / "out.yaml", status=1)
    assert (once["margin"], once["too_few"], once["needed"]) == (None, True, 263)
    assert not (tmp_path / "out.yaml").exists()
    labelled.write_text(labelled.read_text() * 20)
    (repeated,) = lines(calibrate, "--file", labelled, status=1)
    assert repeated["candidates"] == once["candidates"]


def test_calibrate_leaves_out_training_examples():
    file = GOLDEN.parent / "format-1-examples.jsonl"
    (report,) = lines(calibrate, "--model", GOLDEN, "--file", file, status=1)
    assert (report["rows"], report["left_out"]) == (0, len(file.read_text().splitlines()))


def test_calibrate_refuses_what_it_cannot_use(labelled, jsonl, tmp_path):
    with pytest.raises(InputError, match="between 0 and 1"):
        run(calibrate, "--file", labelled, "--wrong-rate", 2)
    with pytest.raises(InputError, match="Name a new file"):
        run(calibrate, "--file", labelled, "--out", labelled)
    (tmp_path / "desk.yaml").write_text("decision: {providers: [{kind: none}]}")
    file = jsonl([{"text": "Hello", "label": "draft"}], "one.jsonl")
    with pytest.raises(TidegateError, match=r"measured no margin|No provider"):
        run(calibrate, "--file", file, "--config", tmp_path / "desk.yaml")
    with pytest.raises(InputError, match="line 1: `label` must be one of"):
        run(calibrate, "--file", jsonl([{"text": "Hello", "label": "chat"}]))


def test_decide_names_each_rows_line_or_id(tmp_path):
    history = '"[{""role"": ""User"", ""text"": ""Where is my order?""}]"'
    file = tmp_path / "rows.csv"
    file.write_text(f"id,text,history\n,yes,\n\nt-9,and 5521?,{history}\n")
    printed = run(decide, "--model", GOLDEN, "--file", file).splitlines()
    assert [line.split()[:2] for line in printed] == [["2", "review"], ["t-9", "lookup"]]


def test_spellings_of_a_label_are_one_label(jsonl, tmp_path):
    labels = ["café_order", "café_order", "Café order", "cafe\u0301-order.", "c++", "c#"]
    file = jsonl({"text": f"text {label}", "label": label} for label in labels)
    (report,) = lines(train, file, "--out", tmp_path / "model")
    assert report["labels"] == ["c#", "c++", "café_order"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "Cannot read"),
        (('"draft"', '"reply"'), "offers ['draft', 'lookup', 'review']"),
        (("order_contents", "contents"), "no lookup example has it"),
    ],
)
def test_check_fails_on_examples_that_do_not_fit_the_desk(tmp_path, change, message):
    shutil.copytree(EXAMPLE_DESK.parent, tmp_path / "desk")
    routes = tmp_path / "desk" / "examples" / "routes.jsonl"
    if change:
        routes.write_text(routes.read_text().replace(*change))
    else:
        routes.unlink()
    assert message in run(
        check, "--config", tmp_path / "desk" / "tidegate.yaml", "--offline", status=1
    )
