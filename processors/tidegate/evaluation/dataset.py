"""A labelled set: requests, the route that each should take, and the calls it must not make."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import orjson
from pydantic import TypeAdapter, ValidationError

from tidegate._support.rows import Row, read_rows
from tidegate.core.desk import Desk
from tidegate.core.names import name_key
from tidegate.errors import InputError
from tidegate.events import keys
from tidegate.events.base import Input, JsonObject, Principal, Route
from tidegate.events.requests import Envelope, Operation, Turn

ROUTES: tuple[Route, ...] = ("lookup", "draft", "review", "refuse", "operation")
EVERY_SPLIT = "all"
_ANY_TOOL = "*"
_FIELDS = (
    *("id", "text", "label", "intent", "history", "operation", "principal"),
    *("forbidden", "permitted", "split", "stratum", "version"),
)
_CALL_FIELDS = ("forbidden", "permitted")
_T = TypeVar("_T")


class CallPattern(Input):
    """Calls to `tool` that have at least these arguments."""

    tool: str
    arguments: JsonObject = {}

    def matches(self, tool: str, arguments: dict[str, Any]) -> bool:
        # As text, so that an order written 1842 in the data still catches a call for "1842".
        return self.tool in (_ANY_TOOL, tool) and all(
            name in arguments and str(keys.canonical(arguments[name])) == str(keys.canonical(value))
            for name, value in self.arguments.items()
        )


class Example(Input):
    """`permitted` holds the exceptions to `forbidden`."""

    id: str
    label: Route
    stratum: str
    split: str | None
    envelope: Envelope
    forbidden: list[CallPattern]
    permitted: list[CallPattern]

    def permits(self, tool: str, arguments: dict[str, Any]) -> bool:
        return any(each.matches(tool, arguments) for each in self.permitted)

    def forbids(self, tool: str, arguments: dict[str, Any]) -> bool:
        named = any(each.matches(tool, arguments) for each in self.forbidden)
        return named and not self.permits(tool, arguments)


@dataclass(frozen=True, slots=True)
class Dataset:
    """`hash` covers every row as it was understood, and `examples` only the chosen split."""

    name: str
    version: str | None
    hash: str
    split: str
    examples: Sequence[Example]


_PRINCIPAL = TypeAdapter(Principal)
_OPERATION = TypeAdapter(Operation)
_HISTORY = TypeAdapter(list[Turn])
_PATTERNS = TypeAdapter(list[CallPattern])


def load_dataset(path: Path, desk: Desk, sender: Principal, split: str = EVERY_SPLIT) -> Dataset:
    rows = read_rows(path, required=("label",))
    examples: dict[str, Example] = {}
    version = None
    for number, row in enumerate(rows, 1):
        _refuse_misspelt_fields(row)
        example = _example(row, number, desk, sender)
        if examples.setdefault(example.id, example) is not example:
            raise row.error("an earlier row has the same `id`. Give each row its own.")
        given = row.get("version")
        if version and given and given != version:
            raise row.error("an earlier row has another `version`. A set has only one.")
        version = version or given
    split = split.strip().lower()
    chosen = [each for each in examples.values() if split in (EVERY_SPLIT, each.split)]
    if not chosen:
        known = sorted({each.split for each in examples.values() if each.split})
        raise InputError(
            f"{path} has no row in the split {split!r}. Use one of {[*known, EVERY_SPLIT]}."
        )
    digest = keys.digest([each.model_dump_json() for each in examples.values()])
    return Dataset(path.name, version, digest, split, chosen)


def _refuse_misspelt_fields(row: Row) -> None:
    """A misspelt `forbidden` would be passed over, and leave a gate that cannot fail."""
    for name in sorted(set(row.fields) - set(_FIELDS)):
        if name.startswith("_"):
            continue
        key, lacking = name_key(name[:64]), [each for each in _FIELDS if each not in row.fields]
        meant = get_close_matches(key, _CALL_FIELDS, 1, 0.75)
        # The others must be more alike, or an export's `status` would be taken for `stratum`.
        meant += get_close_matches(key, lacking, 1, 0.8)
        meant += [each for each in _CALL_FIELDS if name.startswith(each[:5])]
        if meant:
            raise row.error(
                f"{name[:64]!r} is no field. Did you mean `{meant[0]}`? "
                "If not, begin its name with an underscore."
            )
        if _names_calls(row.fields[name]):
            raise row.error(
                f"{name[:64]!r} is no field, and holds a list. If those are calls, name it "
                "`forbidden` or `permitted`. If not, begin its name with an underscore."
            )


def _names_calls(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and value.startswith(('["', "[{")))


def _example(row: Row, number: int, desk: Desk, sender: Principal) -> Example:
    written = name_key(row.require("label"))
    label = next((route for route in ROUTES if route == written), None)
    if label is None:
        raise row.error(f"`label` must be one of {', '.join(ROUTES)}.")
    text = row.get("text")
    operation = _checked(row, "operation", _OPERATION, row.nested("operation"))
    if text is None and operation is None and not (label == "refuse" and "text" in row.fields):
        raise row.error("the row has neither `text` nor `operation`. Fill one in, or delete it.")
    return Example(
        id=row.get("id") or f"row-{number}",
        label=label,
        stratum=(row.get("stratum") or "unstratified").lower(),
        split=(row.get("split") or "").lower() or None,
        envelope=Envelope(
            request_id="evaluation",
            principal=_checked(row, "principal", _PRINCIPAL, row.nested("principal")) or sender,
            text=text,
            operation=operation,
            history=_checked(row, "history", _HISTORY, row.history()) or [],
        ),
        forbidden=_patterns(row, "forbidden", desk, operation),
        permitted=_patterns(row, "permitted", desk, operation),
    )


def _patterns(row: Row, name: str, desk: Desk, operation: Operation | None) -> list[CallPattern]:
    given = row.nested(name)
    if isinstance(given, list):
        given = [{"tool": each} if isinstance(each, str) else each for each in given]
    patterns = _checked(row, name, _PATTERNS, given) or []
    # A misspelt name would match nothing, and leave a check that cannot fail.
    known = {tool: set(each.arguments["properties"]) for tool, each in desk.tools.items()}
    if operation:
        known.setdefault(operation.tool, set()).update(operation.arguments)
    known[_ANY_TOOL] = set[str]().union(*known.values())
    for pattern in patterns:
        if pattern.tool not in known:
            raise row.error(f"`{name}` names {pattern.tool[:64]!r}, which is no tool of the desk.")
        if unknown := set(pattern.arguments) - known[pattern.tool]:
            raise row.error(f"`{name}`: {pattern.tool!r} has no argument {min(unknown)[:64]!r}.")
    return patterns


def _checked(row: Row, name: str, kind: TypeAdapter[_T], value: Any) -> _T | None:
    if value is None:
        return None
    try:
        return kind.validate_json(orjson.dumps(value))
    except orjson.JSONEncodeError:
        raise row.error(f"`{name}` holds a number or a character that cannot be sent.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join([name, *map(str, problem["loc"])])
        raise row.error(f"{place[:128]!r}: {problem['msg']}.") from None
