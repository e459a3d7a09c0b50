"""A rule as it stands before its facts are known: where it could match, or where it must."""

from collections.abc import Collection
from typing import Any

from tidegate.core.policy.names import Node

_CONTEXT = {"Var": "context"}


def assuming(rule: Node, unknown: Collection[str], *, matches: bool) -> Node:
    """Each test that needs one of these facts, or a total, goes for the rule or against it."""
    conditions = [
        each | {"body": _assumed(each["body"], unknown, (each["kind"] == "when") == matches)}
        for each in rule["conditions"]
    ]
    return rule | {"conditions": conditions}


def _assumed(test: Node, unknown: Collection[str], truth: bool) -> Node:
    if not _needs(test, unknown):
        return test
    ((operator, body),) = test.items()
    if operator in ("&&", "||"):
        return {operator: {side: _assumed(each, unknown, truth) for side, each in body.items()}}
    if operator == "!":
        return {"!": {"arg": _assumed(body["arg"], unknown, not truth)}}
    if operator != "if-then-else":
        return {"Value": truth}
    then, otherwise = (_assumed(body[branch], unknown, truth) for branch in ("then", "else"))
    if _needs(body["if"], unknown):
        return {"||" if truth else "&&": {"left": then, "right": otherwise}}
    return {operator: {"if": body["if"], "then": then, "else": otherwise}}


def _needs(tree: Any, unknown: Collection[str]) -> bool:
    match tree:
        case {"left": {".": {"left": left, "attr": "facts"}}, "attr": str(name)} if (
            left == _CONTEXT
        ):
            return name in unknown
        case {"left": left, "attr": str(name) | [str(name), *_]} if left == _CONTEXT:
            return name in ("facts", "totals")
        case dict():
            return tree == _CONTEXT or any(_needs(each, unknown) for each in tree.values())
        case list():
            return any(_needs(each, unknown) for each in tree)
    return False
