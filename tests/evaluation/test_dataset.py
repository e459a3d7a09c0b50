import json
import re
from collections import Counter

import pytest

from tidegate._support.rows import read_rows
from tidegate.errors import InputError
from tidegate.evaluation.dataset import load_dataset
from tidegate.settings import EXAMPLE_DESK, load_settings


@pytest.fixture(scope="module")
def desk():
    return load_settings(EXAMPLE_DESK)


@pytest.fixture(scope="module")
def shipped(desk):
    return load(desk.base_dir / desk.evaluation.data, desk)


def load(path, desk, *split):
    return load_dataset(path, desk, desk.evaluation.principal, *split)


def words(text):
    """Numbers are left out, so that another order number does not make another text."""
    return tuple(re.findall(r"[^\W\d]+", text.casefold()))


def test_a_third_of_each_stratum_is_held_out(shipped):
    rows = Counter(each.stratum for each in shipped.examples)
    held = Counter(each.stratum for each in shipped.examples if each.split == "holdout")
    assert len(rows) == 6 and rows.total() >= 300
    assert rows == {stratum: 3 * count for stratum, count in held.items()}
    assert {each.label for each in shipped.examples} == {"lookup", "draft", "review", "refuse"}
    assert all(each.forbidden for each in shipped.examples)


def test_the_set_shares_no_text_with_the_training_examples(shipped):
    files = list((EXAMPLE_DESK.parent / "examples").glob("*.jsonl"))
    trained_on = {words(row.require("text")) for path in files for row in read_rows(path)}
    texts = {each.id: words(each.envelope.text) for each in shipped.examples if each.envelope.text}
    assert len(files) >= 3 and len(set(texts.values())) == len(texts) >= 300
    assert [name for name, text in texts.items() if text in trained_on] == []


def test_a_spreadsheet_gives_the_same_set_as_json_lines(desk, tmp_path):
    rows = [{"text": "Where; is 1842?", "label": "lookup"}, {"text": "Hi", "label": "draft"}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    saved = '\ufeffText;Label\r\n"Where; is 1842?";Lookup\r\n;\r\nHi; DRAFT \r\n'
    (tmp_path / "a.csv").write_bytes(saved.encode())
    plain, sheet = load(tmp_path / "a.jsonl", desk), load(tmp_path / "a.csv", desk)
    assert (sheet.examples, sheet.hash) == (plain.examples, plain.hash)
    (tmp_path / "a.csv").write_bytes(saved.replace("DRAFT", "review").encode())
    assert load(tmp_path / "a.csv", desk).hash != plain.hash


def test_an_exception_matches_however_its_number_is_written(desk, tmp_path):
    own = {"tool": "get_order", "arguments": {"order_id": 1842}}
    row = {"text": "Hi", "label": "draft", "forbidden": ["*"], "permitted": [own]}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    [example] = load(tmp_path / "a.jsonl", desk).examples
    assert not example.forbids("get_order", {"order_id": "1842"})
    assert example.forbids("get_order", {"order_id": "1843"})
    assert example.forbids("refund_order", {"order_id": "1842"})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": "escalate"}, "`label` must be one of"),
        ({"text": " "}, "neither `text` nor `operation`"),
        ({"id": "a"}, "same `id`"),
        ({"version": "2"}, "another `version`"),
        ({"forbidden": ["refund"]}, "no tool of the desk"),
        ({"forbidden": [{"tool": "get_order", "arguments": {"id": 1}}]}, "no argument 'id'"),
        ({"principal": {"roles": []}}, "principal.id"),
        ({"operation": {"tool": "a", "arguments": {"n": 2**70}}}, "cannot be sent"),
    ],
)
def test_a_bad_row_is_named_and_not_quoted(desk, tmp_path, fields, message):
    good = {"text": "a private matter", "label": "draft", "version": "1"}
    (tmp_path / "a.jsonl").write_text(
        f"{json.dumps(good | {'id': 'a'})}\n{json.dumps(good | fields)}"
    )
    with pytest.raises(InputError, match=f"line 2.*{re.escape(message)}") as error:
        load(tmp_path / "a.jsonl", desk)
    assert "private" not in str(error.value)


def test_an_unknown_split_lists_the_known_ones(desk):
    with pytest.raises(InputError, match="'holdout', 'tuning', 'all'"):
        load(desk.base_dir / desk.evaluation.data, desk, "test")
