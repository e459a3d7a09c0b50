"""What to tell the author of a rule that names something which is not there."""

import json
from typing import Literal, NamedTuple

from tidegate.core.policy.shapes import Shape

_MOST_LISTED = 12
_REMEDIES: dict[tuple[str, ...], str] = {
    ("context", "args"): "declare it under the tool's 'arguments'",
    ("context", "facts"): "declare it under the tool's 'facts'",
    ("context", "totals"): "declare it under the tool's 'limits'",
    ("principal", "attributes"): "declare it under 'policy.attributes'",
    ("principal",): "declare it under 'policy.attributes' and read it from principal.attributes",
    ("context",): "change the rule's scope",
}


class Place(NamedTuple):
    """Something that a rule can read, such as ("context", "args", "order_id")."""

    path: tuple[str, ...]
    shape: Shape


class Use(NamedTuple):
    """For one action, the expression `node` looked for `wanted` in `place`."""

    node: int
    action: str
    kind: Literal["name", "value", "tag"]
    place: Place
    wanted: str | int
    found: bool


def first_problem(uses: list[Use]) -> str | None:
    by_expression: dict[tuple[int, str | int], list[Use]] = {}
    for use in uses:
        if use.kind == "name" and (why := use.place.shape.unreadable.get(str(use.wanted))):
            return (
                f"it uses {_name(use)}, which rules cannot read. "
                f"In the tool {use.action}, {use.wanted} {why}. Or read it through a fact: under "
                f"the tool's 'facts', write {use.place.shape.as_facts[str(use.wanted)]} and use "
                "it from context.facts"
            )
        by_expression.setdefault((use.node, use.wanted), []).append(use)
    for same in by_expression.values():
        if not any(use.found for use in same):
            return _missing(same)
    return None


def _missing(uses: list[Use]) -> str:
    use = uses[0]
    if use.kind == "tag":
        return (
            "it uses a tag, and nothing has tags. Declare an attribute under "
            "'policy.attributes', and read it from principal.attributes"
        )
    path = use.place.path
    actions = _listing([each.action for each in uses])
    where = f" for {actions}" if path[0] == "context" else ""
    if use.kind == "value":
        values = {_quoted(value) for each in uses for value in each.place.shape.values or ()}
        return (
            f"it compares {'.'.join(path)} with {_quoted(use.wanted)}, which it can never be"
            f"{where}. Use one of: {_listing(sorted(values))}"
        )
    shapes = [each.place.shape for each in uses]
    there = sorted({name for shape in shapes for name in (*shape.fields, *shape.unreadable)})
    remedy = _REMEDIES.get(path[:2], "take it out of the rule")
    if (*path, use.wanted) == ("context", "origin"):
        remedy = "read it in a rule with @ask, about a tool"
    declared = f" (declared: {_listing(there)})" if there else ""
    return f"it uses {_name(use)}, which is not declared{where}. Correct it{declared}, or {remedy}"


def _name(use: Use) -> str:
    path = use.place.path
    if path[0] in ("context", "principal"):
        return ".".join((*path, str(use.wanted)))
    return f"{use.wanted} of {path[0]}"


def _quoted(value: str | int) -> str:
    return json.dumps(value, ensure_ascii=False)


def _listing(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
