import json

import pytest

from tidegate._support import rows
from tidegate._support.rows import read_rows
from tidegate.errors import InputError

WANTED = [("Where is it, café?", "lookup"), ("Refund it", "review")]
JSON = (
    '{"text": "Where is it, café?", "label": "lookup"}\n{"text": "Refund it", "label": "review"}\n'
)


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(tmp_path / name, ("text", "label"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSON),
        ("a.jsonl", "\ufeff\r\n" + JSON.replace("\n", "\r\n\r\n")),
        ("a.txt", JSON),
        ("a.csv", 'text,label\n"Where is it, café?",lookup\nRefund it,review'),
        ("a.csv", "\ufeffText; Label\r\nWhere is it, café?;lookup \r\n;\r\nRefund it;review\r\n"),
        ("a.tsv", "label\ttext\rlookup\tWhere is it, café?\rreview\tRefund it\r"),
        ("a.csv", 'Export\n\ntext,label,\n"Where is it, café?",lookup,\nRefund it,review,\n'),
        ("a.csv", 'text,label\n"Where is it, café?",lookup\ntext,label\nRefund it,review\n'),
    ],
)
def test_files_as_people_save_them_read_the_same(tmp_path, name, content):
    found = read(tmp_path, name, content)
    assert [(row.get("text"), row.get("label")) for row in found] == WANTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSON + '\n{"text": "secret\n', "line 4"),
        ("a.jsonl", JSON + '["secret"]\n', "line 3: this is not an object"),
        ("a.jsonl", JSON + '{"text": "secret"}\n', "line 3: the row has no `label`"),
        ("a.jsonl", "[" * 100_000, "line 1: a value is too long or too deeply nested"),
        ("a.csv", 'text,label\n"two\nlines",a\nsecret, more,b\n', "line 4: the row has 3 cells"),
        ("a.csv", 'text,label\na,b\n"secret,b\nc,d\n', "line 3: .*Close each quote"),
        ("a.csv", "secret,lookup\n", "no header that names `text` and `label`"),
        ("a.csv", "text,label,Text\nsecret,a,b\n", "same name"),
        ("a.csv", "text,label\nsecreté,a\n".encode("cp1252"), "line 2: this is not UTF-8"),
        ("a.csv", "text,label\n".encode("utf-16-le"), "not UTF-8"),
        ("a.csv", "text,label\n", "has no rows"),
        ("a.csv", "", "has no rows"),
    ],
)
def test_a_mistake_is_named_by_line_and_never_quoted(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as raised:
        read(tmp_path, name, content)
    assert "secret" not in str(raised.value).replace(str(tmp_path), "")


def test_json_values_become_labels(tmp_path):
    labels = (True, False, 0, 2.0, " x ", float("nan"))
    path = tmp_path / "rows.jsonl"
    path.write_text("\n".join(json.dumps({"text": "a\u2028b", "label": each}) for each in labels))
    assert [row.get("label") for row in read_rows(path)] == ["yes", "no", "0", "2", "x", None]


def test_a_csv_cell_can_hold_json(tmp_path):
    good, bad = read(tmp_path, "a.csv", 'text,label,history\na,b,"[{""role"": ""user""}]"\na,b,[\n')
    assert good.nested("history") == [{"role": "user"}]
    with pytest.raises(InputError, match="line 3: `history`"):
        bad.nested("history")


def test_a_missing_or_huge_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Cannot read"):
        read_rows(tmp_path / "absent.csv")
    monkeypatch.setattr(rows, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="over the limit"):
        read(tmp_path, "a.jsonl", JSON)


def found(rows):
    return [(row.line, row.get("text"), row.get("label"), row.get("intent")) for row in rows]


def test_an_array_gives_each_row_the_line_that_it_begins_on(tmp_path):
    content = '[\r\n {"text": "a]", "label": "x"},\r\n\r\n {"Text": "b",\r\n "label": "y"}\r\n]'
    assert found(read(tmp_path, "a.json", content)) == [(2, "a]", "x", None), (4, "b", "y", None)]


NLU = """version: "3.1"
nlu:
- intent: no
  examples: |
    - not [today](date)

    - not in [Rome]{"entity": "city"}
- synonym: parcel
  examples: |
    - package
- intent: track
  metadata: {label: lookup}
  examples:
  - text: |
      where is it?
"""


def test_rasas_intents_are_labels_and_its_entities_plain_text(tmp_path):
    assert found(read(tmp_path, "nlu.yml", NLU)) == [
        (5, "not today", "no", None),
        (7, "not in Rome", "no", None),
        (14, "where is it?", "lookup", "track"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[{"text": "a", "label": "b"},\n"secret"]', "line 2: this is not an object"),
        ("a.json", '[{"text": "a", "label": "b"}\n{"text": "secret"}]', "line 2, column 1"),
        ("a.yml", "stories: [secret]", "no list under `nlu`"),
        ("a.yml", "nlu:\n- intnet: a\n  examples: |\n    - secret", "line 2: an item needs"),
        ("a.yml", "nlu:\n- intent: a\n  examples: |\n    secret", "line 4: .* with a dash"),
        ("a.yml", "nlu:\n- intent: a\n examples: secret", "line 3: this is not valid YAML"),
    ],
)
def test_a_mistake_in_an_array_or_a_rasa_file_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as raised:
        read(tmp_path, name, content)
    assert "secret" not in str(raised.value)
