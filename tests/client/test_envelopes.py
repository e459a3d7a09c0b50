import json

import pytest

from tidegate.cli.envelopes import FILE_BYTES, read_envelopes
from tidegate.errors import InputError

ROWS = [{"request_id": "a", "text": "Où est\u2028ma commande?"}, {"request_id": "b", "text": "Hi"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n",
        "".join(f"\ufeff{line}\n" for line in LINES),
        json.dumps(ROWS, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
    ],
)
def test_every_usual_layout_reads_alike(tmp_path, text):
    (path := tmp_path / "requests").write_bytes(text.encode())
    assert [each.model_dump(exclude_defaults=True) for each in read_envelopes(path)] == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n", "no envelope"),
        (b'{"request_id": "a"}\n\n{"text": "Hi"}', "line 3: .*request_id: Field required"),
        (b'[{"request_id": "a"}, 7]', "item 2"),
        (b'{"request_id": "a"}\n{"request_id": }', "line 2, column 16"),
        (b'{"request_id": "a", "text": "x", "text": "y"}', "'text' twice"),
        (b'{"request_id": "a", "\\u001b[2J": 1}', r"\\x1b\[2J"),
        ('{"request_id": "a"}'.encode("utf-16"), "not UTF-8"),
        pytest.param(b"[" * 200_000, "too deep", id="deep"),
        pytest.param(b'{"request_id": "a", "text": "%s"}' % (b"x" * 2**20), "larger", id="large"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, data, message):
    (path := tmp_path / "requests").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_envelopes(path)


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (path := tmp_path / "requests").open("wb") as file:
        file.truncate(FILE_BYTES + 1)
    with pytest.raises(InputError, match="in parts"):
        read_envelopes(path)
