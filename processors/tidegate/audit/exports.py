"""Evidence as a file, and back: JSON Lines, or CSV that carries the same lines in a column."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TextIO

import orjson

from tidegate.audit.evidence import Evidence, Filter, Finding, Scope, SeenEffect, parse
from tidegate.audit.log import Log, actor_of, headline, tool_of
from tidegate.audit.timeline import printable
from tidegate.errors import InputError
from tidegate.events.audit import AuditRecord, PolicyRecord
from tidegate.events.base import Event

__all__ = ["Format", "cell", "json_line", "read_export", "write_export"]

Format = Literal["jsonl", "csv"]


class End(Event):
    """The last line, which counts those before it."""

    lines: int


_TYPES: dict[str, type[Evidence | End]] = {
    "scope": Scope,
    "policy": PolicyRecord,
    "record": AuditRecord,
    "effect": SeenEffect,
    "finding": Finding,
    "end": End,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}
_COLUMNS = [
    *("type", "at", "stage", "task", "sequence", "kind", "tenant", "principal_id", "request_id"),
    *("tool", "result", "code", "actor", "arguments", "rules", "policy_version", "dedup_key"),
    "line",
]
# Where the list separator is a semicolon, a spreadsheet starts a cell after each, quoted or not.
_FORMULA = re.compile(r"""(^|[;\n])(?=[\s"]*[=+\-@＝＋－＠])""")
_LONGEST_LINE = 16 * 2**20


def json_line(value: Any) -> str:
    """ASCII, so that no character in it can steer a terminal."""
    return json.dumps(value, separators=(",", ":"))


def cell(value: object) -> str:
    """Text that a spreadsheet does not take for a formula."""
    if value is None:
        return ""
    text = "\n".join(map(printable, str(value).replace("\r\n", "\n").split("\n")))
    return _FORMULA.sub(r"\1'", text)


def write_export(log: Log, chosen: Filter, form: Format, out: TextIO) -> int:
    """Returns the number of audit records. Every policy goes along, whatever the filter."""
    if chosen and log.scope.filter:
        raise InputError(f"This export is filtered already ({log.scope.filter}). Use a full one.")
    scope = log.scope.model_copy(update={"filter": chosen or log.scope.filter})
    table = csv.writer(out)
    if form == "csv":
        table.writerow(_COLUMNS)

    def write(item: Evidence | End) -> None:
        line = json_line({"type": _NAMES[type(item)]} | item.model_dump(mode="json"))
        if form == "csv":
            table.writerow([*_readable(item), line.replace(";", "\\u003b")])
        else:
            out.write(line + "\n")

    lines = records = 0
    items: Iterable[Evidence] = chain(
        [scope], log.policies(), log.records(chosen), log.effects(chosen), log.unread()
    )
    for item in items:
        write(item)
        lines += 1
        records += isinstance(item, AuditRecord)
    write(End(lines=lines))
    return records


def _readable(item: Evidence | End) -> list[str]:
    values: dict[str, Any] = {}
    if isinstance(item, SeenEffect):
        values |= item.__dict__
    elif isinstance(item, AuditRecord):
        values |= item.__dict__
        if entry := parse(item.entry):
            values |= entry.__dict__
            values |= {"tool": tool_of(entry), "result": headline(entry), "actor": actor_of(entry)}
            if entry.kind == "verdict":
                values["arguments"] = json_line(entry.facts.arguments)
                values["rules"] = " ".join(entry.rules)
    values |= {
        "type": _NAMES[type(item)],
        "at": ("at" in values and values["at"].isoformat()) or None,
    }
    return [cell(values.get(name)) for name in _COLUMNS[:-1]]


def read_export(path: Path) -> Iterator[Evidence]:
    """A file that is no export is an `InputError`. A damaged line of one is a `Finding`."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from _counted(path, _items(path, file))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Use the file as it was exported.") from None


def _counted(path: Path, items: Iterator[Evidence | End]) -> Iterator[Evidence]:
    scope = next(items, None)
    if not isinstance(scope, Scope):
        raise InputError(
            f"{path} does not start as an audit export does. Use the file as `tidegate audit "
            "export` wrote it: not sorted, and not saved again by a spreadsheet."
        )
    if scope.format > 1:
        raise InputError(f"{path} has format {scope.format}. Upgrade Tidegate to read it.")
    yield scope
    lines, end = 1, None
    for item in items:
        if isinstance(item, Scope):
            raise InputError(f"{path} holds more than one export. Check each by itself.")
        if isinstance(item, End):
            end = item
        else:
            lines += not (isinstance(item, Finding) and item.code == "edited_row")
            yield item
    if end is None:
        message = "It has no end line, so it was cut short."
        yield Finding(code="export_incomplete", where=path.name, message=message)
    elif end.lines != lines:
        message = f"It was written with {end.lines} lines, and has {lines}."
        yield Finding(code="export_incomplete", where=path.name, message=message)


def _items(path: Path, file: TextIO) -> Iterator[Evidence | End]:
    def lines() -> Iterator[str]:
        while line := file.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise InputError(f"{path} has a line of over 16 MiB, which no export has.")
            yield line

    numbered = ((number, line) for number, line in enumerate(lines(), 1) if line.strip())
    source = lines()
    skipped, first = next(numbered, (0, ""))
    if first.lstrip().startswith("{"):
        for number, line in chain([(skipped, first)], numbered):
            yield _item(line, f"{path.name}, line {number}")
        return
    csv.field_size_limit(_LONGEST_LINE)
    table = csv.reader(chain([first], source))
    try:
        if next(table, None) != _COLUMNS:
            return
        for row in filter(any, table):
            where = f"{path.name}, line {skipped + table.line_num - 1}"
            yield (item := _item(row[-1], where))
            if not isinstance(item, Finding) and _readable(item) != row[:-1]:
                message = "Its columns do not say what its `line` says."
                yield Finding(code="edited_row", where=where, message=message)
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + table.line_num - 1}: {error}.") from None


def _item(line: str, where: str) -> Evidence | End:
    try:
        fields = orjson.loads(line)
        return _TYPES[fields["type"]].model_validate(fields)
    except (ValueError, KeyError, TypeError):
        return Finding(code="unreadable", where=where, message="It is no line of an export.")
