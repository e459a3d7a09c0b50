"""What a set of rules can tell about a call, so that Cedar's answer can be used again.

Two calls have the same footprint only if each value that the rules read is the same in both. A
number that the rules only compare with constants counts by where it lies among those constants.
Nothing here decides: a footprint that is too fine costs time, and changes no answer.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any

import orjson

from tidegate.core.policy.names import Node

Path = tuple[str, ...]

_COMPARISONS = {"==", "!=", "<", "<=", ">", ">="}
_LONG = range(-(2**63), 2**63)


class Footprint:
    def __init__(self, rules: Iterable[Node]) -> None:
        self._exact: set[Path] = set()
        self._constants: dict[Path, set[int]] = {}
        for rule in rules:
            if rule["principal"]["op"] != "All":
                self._exact.add(("principal", "id"))
            self._visit(rule["conditions"])
        self._reads = [
            (path, None if path in self._exact else sorted(self._constants[path]))
            for path in self._exact | self._constants.keys()
        ]

    def of(self, principal: dict[str, Any], context: dict[str, Any]) -> bytes | None:
        """None if Cedar might refuse a value, which it does even where no rule reads it."""
        variables = {"principal": principal, "context": context}
        if not _is_plain(variables):
            return None
        try:
            return orjson.dumps([_seen(variables, path, known) for path, known in self._reads])
        except orjson.JSONEncodeError:
            return None

    def _visit(self, tree: Any) -> None:
        if path := _path(tree):
            self._exact.add(path)
        elif compared := _compared(tree):
            self._constants.setdefault(compared[0], set()).update(compared[1])
        elif isinstance(tree, dict | list):
            if isinstance(tree, dict) and tree.get("type") == "User":
                # A user who is named in a rule has attributes only while they are the caller.
                self._exact.add(("principal",))
            for child in tree.values() if isinstance(tree, dict) else tree:
                self._visit(child)


def _path(tree: Any) -> Path | None:
    """For an expression such as `context.args.amount`."""
    match tree:
        case {"Var": "principal" | "context" as variable}:
            return (variable,)
        case {".": {"left": left, "attr": str(name)}} if path := _path(left):
            return (*path, name)
    return None


def _compared(tree: Any) -> tuple[Path, list[int]] | None:
    """For a path that is compared with a whole number, or tested with `has`."""
    match tree:
        case {"has": {"left": left, "attr": str(name)}} if path := _path(left):
            return (*path, name), []
        case dict() if len(tree) == 1 and (operator := next(iter(tree))) in _COMPARISONS:
            sides = tree[operator].get("left"), tree[operator].get("right")
            for one, other in (sides, sides[::-1]):
                if (path := _path(one)) and other and type(other.get("Value")) is int:
                    return path, [other["Value"]]
    return None


def _seen(value: Any, path: Path, constants: list[int] | None) -> Any:
    for depth, name in enumerate(path):
        if type(value) is not dict or name not in value:
            return "missing", depth, type(value) is dict
        value = value[name]
    if constants is not None and type(value) is int:
        return bisect_left(constants, value) + bisect_right(constants, value)
    return (value,)


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        # Cedar's JSON gives names such as `__entity` a meaning of their own.
        for name, item in value.items():
            if name[:2] == "__" or not (type(item) is str or _is_plain(item)):
                return False
        return True
    if kind is list:
        return all(map(_is_plain, value))
    return kind is str or kind is bool or (kind is int and value in _LONG)
