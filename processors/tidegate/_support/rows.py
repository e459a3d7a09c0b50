"""The one reader of users' data files: JSON Lines, a JSON array, CSV, or Rasa's `nlu.yml`.

An error names the file, the line and the remedy, and never quotes a row: it is customer text.
"""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tidegate._support.rasa import rasa_examples
from tidegate.errors import InputError

__all__ = ["Row", "read_rows"]

MAX_FILE_BYTES = 256 * 2**20
_DELIMITERS = ",;\t|"
_TABLE_SUFFIXES = (".csv", ".tsv")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_YAML_SUFFIXES = (".yml", ".yaml")
_SPACE = re.compile(r"\s*")


@dataclass(frozen=True, slots=True)
class Row:
    """One record. Field names are lower case, and a CSV row's values are all text."""

    path: Path
    line: int
    fields: Mapping[str, Any] = field(repr=False)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")

    def get(self, name: str) -> str | None:
        """A field as trimmed text, or None if blank. JSON's true and false are "yes" and "no"."""
        match self.fields.get(name):
            case None:
                return None
            case bool(value):
                return "yes" if value else "no"
            case float(value) if not math.isfinite(value):  # Data frames write blanks as NaN.
                return None
            case float(value) if value.is_integer():
                return str(int(value))
            case str(value) | int(value) | float(value):
                # JSON can spell half a surrogate pair, which cannot be printed or tokenized.
                return str(value).encode(errors="replace").decode().strip() or None
        raise self.error(f"`{name}` must be text or a number, not a list or an object.")

    def require(self, name: str) -> str:
        value = self.get(name)
        if value is None:
            raise self.error(f"`{name}` is missing or blank. Fill it in, or delete the row.")
        return value

    def history(self) -> list[dict[str, str]]:
        """The earlier turns, with their roles in lower case."""
        turns = self.nested("history") or []
        if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
            raise self.error("`history` must be a list of objects with `role` and `text`.")
        found = []
        for turn in turns:
            named = {_name(name): value for name, value in turn.items()}
            role, text = named.get("role"), named.get("text")
            if not (isinstance(role, str) and isinstance(text, str)):
                raise self.error("`history` must be a list of objects with `role` and `text`.")
            if _name(role) not in ("user", "assistant"):
                raise self.error("each `role` in `history` must be user or assistant.")
            found.append({"role": _name(role), "text": text})
        return found

    def nested(self, name: str) -> Any:
        """A list or an object, which a CSV cell holds as JSON. None if blank."""
        value = self.fields.get(name)
        if not isinstance(value, str):
            return value
        try:
            return json.loads(value) if value.strip() else None
        except (ValueError, RecursionError):
            raise self.error(f"`{name}` must be a JSON list or object.") from None


def read_rows(path: Path, required: Sequence[str] = ("text",)) -> list[Row]:
    """Every row that is not empty, in order. Each has all the `required` fields, perhaps blank."""
    content = _read(path)
    suffix = path.suffix.lower()
    start = content.lstrip()[:1]
    if suffix in _YAML_SUFFIXES:
        rows = [Row(path, line, fields) for line, fields in rasa_examples(path, content)]
    elif suffix not in _TABLE_SUFFIXES and start == "[":
        rows = list(_array_rows(path, re.sub(r"\r\n?", "\n", content)))
    elif suffix in _JSON_SUFFIXES or (suffix not in _TABLE_SUFFIXES and start == "{"):
        rows = list(_json_rows(path, content))
    else:
        rows = list(_table_rows(path, content, required))
    if not rows:
        raise InputError(f"{path} has no rows. Each needs {_listed(required)}.")
    for row in rows:
        if missing := [name for name in required if name not in row.fields]:
            raise row.error(f"the row has no {_listed(missing)}.")
    return rows


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it.")
    remedy = 'Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").'
    try:
        content = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. {remedy}") from None
    if "\0" in content:
        raise InputError(f"{path} is not UTF-8 text. {remedy}")
    return content


def _json_rows(path: Path, content: str) -> Iterator[Row]:
    # Not splitlines, which also breaks at characters that a JSON string may hold.
    for line, source in enumerate(io.StringIO(content, newline=None), 1):
        if not source.strip():
            continue
        where, remedy = f"{path}, line {line}", "Write one JSON object on each line."
        try:
            record = json.loads(source)
        except json.JSONDecodeError as error:
            raise InputError(f"{where}, column {error.pos + 1}: {error.msg}. {remedy}") from None
        except (ValueError, RecursionError):
            raise InputError(f"{where}: a value is too long or too deeply nested.") from None
        if not isinstance(record, dict):
            raise InputError(f"{where}: this is not an object. {remedy}")
        yield _row(path, line, list(record), list(record.values()))


def _array_rows(path: Path, content: str) -> Iterator[Row]:
    remedy = "Write one array of objects, or one object on each line."
    try:
        count = len(json.loads(content))
    except json.JSONDecodeError as error:
        where = f"{path}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{where}: {error.msg}. {remedy}") from None
    except (ValueError, RecursionError):
        raise InputError(
            f"{path}, from line 1: a value is too long or too deeply nested."
        ) from None
    # Read again, an item at a time, to learn the line on which each begins.
    decoder, line, counted, mark = json.JSONDecoder(), 1, 0, content.index("[")
    for _ in range(count):
        start = _after_space(content, mark + 1)
        record, end = decoder.raw_decode(content, start)
        line += content.count("\n", counted, start)
        counted, mark = start, _after_space(content, end)
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {line}: this is not an object. {remedy}")
        yield _row(path, line, list(record), list(record.values()))


def _after_space(content: str, at: int) -> int:
    space = _SPACE.match(content, at)
    return space.end() if space else at


def _table_rows(path: Path, content: str, required: Sequence[str]) -> Iterator[Row]:
    if not content.strip():
        return
    csv.field_size_limit(MAX_FILE_BYTES)
    skipped, delimiter = _find_header(path, content, required)
    source = io.StringIO(content, newline=None)
    for _ in range(skipped):
        source.readline()
    reader = csv.reader(source, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = skipped + 1
    try:
        header = next(reader)
        line = skipped + reader.line_num + 1
        for cells in reader:
            # Joined exports repeat their header.
            if any(cell.strip() for cell in cells) and cells != header:
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise InputError(
                        f"{path}, line {line}: the row has {len(cells)} cells and the header has "
                        f"{len(header)}. Put double quotes around text that holds {delimiter!r}."
                    )
                yield _row(path, line, header, cells + [""] * (len(header) - len(cells)))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. Close each quote, and double any quote inside one."
        ) from None


def _find_header(path: Path, content: str, required: Sequence[str]) -> tuple[int, str]:
    """How many lines stand above the header, such as a title, and what separates its names."""
    for skipped, source in zip(range(20), io.StringIO(content, newline=None), strict=False):
        splits = {
            delimiter: next(csv.reader([source], delimiter=delimiter, skipinitialspace=True), [])
            for delimiter in _DELIMITERS
        }
        for delimiter, names in splits.items():
            if set(required) <= set(map(_name, names)) and any(map(_name, names)):
                return skipped, delimiter
    raise InputError(
        f"{path}, line 1: there is no header that names {_listed(required)}. "
        "Add one, or write one JSON object on each line."
    )


def _row(path: Path, line: int, names: Sequence[str], values: Sequence[Any]) -> Row:
    named = [(_name(name), value) for name, value in zip(names, values, strict=False)]
    named = [(name, value) for name, value in named if name]
    row = Row(path, line, dict(named))
    if len(row.fields) != len(named):
        raise row.error("two fields have the same name. Rename or delete one.")
    return row


def _name(name: str) -> str:
    return name.strip().lower()


def _listed(names: Sequence[str]) -> str:
    return " and ".join(f"`{name}`" for name in names) or "a field"
