import numpy as np
import pytest

from tidegate.decisions.local import examples, training
from tidegate.decisions.local.examples import Example, Examples, read_examples
from tidegate.errors import InputError


def rows(*labels):
    return [{"text": f"text {at}", "label": label} for at, label in enumerate(labels)]


def test_leave_one_out_scores_equal_those_of_really_leaving_one_out():
    points = np.random.default_rng(0).normal(size=(12, 5))
    kernel, targets = (points @ points.T).astype("f"), np.eye(3, dtype="f")[np.arange(12) % 3]
    _, left_out = training._solve(kernel.copy(), targets)
    for one in range(12):
        rest = np.arange(12) != one
        weights = np.linalg.solve(kernel[rest][:, rest] + 0.1 * np.eye(11), targets[rest])
        assert left_out[one] == pytest.approx(kernel[one, rest] @ weights, abs=1e-3)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (rows("a", "a"), "2 to 255 different labels, not 1"),
        (rows(*range(256)), "2 to 255 different labels, not 256"),
        (rows("a", " "), "line 2: `label` is missing"),
        (rows("a", "\x1b[2J"), "line 2: .*control character"),
        (rows("a", ["b"]), "line 2: `label` must be text"),
        ([{"text": "x" * 40_000, "label": "a"}], "line 1: `text` is over the limit"),
        ([{"text": "x", "label": n % 2, "intent": n} for n in range(513)], "513 intents"),
    ],
)
def test_bad_examples_are_refused_before_training(jsonl, given, message):
    with pytest.raises(InputError, match=message):
        read_examples(jsonl(given))


def test_true_and_false_are_yes_and_no(jsonl):
    assert read_examples(jsonl(rows("TRUE", False, "Yes"))).labels == ("no", "yes")


def test_the_fallback_is_found_or_chosen(jsonl):
    path = jsonl(rows("a", "oos", "review"))
    assert read_examples(path).fallback == "review"
    assert read_examples(path, "a").version("e") != read_examples(path).version("e")
    with pytest.raises(InputError, match="not the label of any example"):
        read_examples(path, "b")


def test_too_many_examples_thin_the_common_intents_and_say_so(monkeypatch):
    monkeypatch.setattr(examples, "MAX_EXAMPLES", 10)
    kept = Examples(Example(f"text {n}", "rare" if n < 3 else "common") for n in range(50))
    assert sorted(each.label for each in kept.rows) == ["common"] * 7 + ["rare"] * 3
    assert "10 of 50" in kept.warnings()[0]


@pytest.mark.model
async def test_without_a_fallback_unfamiliar_text_loses_its_margin(topics, ask_topic, cache):
    assert (await ask_topic(topics, "Will it snow today?")).margin > 0.5
    strange = await ask_topic(topics, "Quarterly derivatives litigation")
    assert (strange.margin < 0.1, strange.details["doubt"]) == (True, "unfamiliar")


@pytest.mark.model
async def test_the_smallest_training_set_works(jsonl, ask_topic, cache):
    path = jsonl([{"text": "rain", "label": "weather"}, {"text": "!!!", "label": "food"}])
    assert (await ask_topic(path, "rain")).value == "weather"
