"""Amounts that a caller may set as high as they like."""

import re
from collections.abc import Iterator

from tidegate.core.desk.schemas import argument_schema
from tidegate.core.desk.tools import Signature
from tidegate.core.policy.judge import Policy
from tidegate.core.policy.names import may_cover, nodes

_MONEY = {"amount", "cents", "price", "cost", "total", "sum", "fee", "credit", "quantity"}
# Numbers that name or order something, and so do not get worse as they grow.
_LABELS = {"id", "number", "no", "index", "page", "year", "month", "day", "version", "priority"}


def unbounded_amounts(policy: Policy) -> Iterator[tuple[str, str]]:
    """Each write's amounts that no deciding rule reads, directly or through a fact or a total."""
    for name, tool in policy.bundle.tools.items():
        if not tool.read_only:
            unread = _amounts(tool) - _reached_by_rules(policy, name)
            yield from ((name, argument) for argument in sorted(unread))


def _amounts(tool: Signature) -> set[str]:
    """Those that are named like money or, if none is, every number that could be a quantity."""
    money, numbers = set(), set()
    for name in tool.arguments["properties"].keys() - {tool.partition_by}:
        schema = argument_schema(tool.arguments, name)
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)] or [""]
        if schema.keys() & {"maximum", "exclusiveMaximum", "enum"} or words[-1] in _LABELS:
            continue
        is_number = schema.get("type") in ("integer", "number")
        if (is_number and _MONEY.intersection(words)) or words[-1] in ("amount", "price"):
            money.add(name)
        elif is_number:
            numbers.add(name)
    return money or numbers


def _reached_by_rules(policy: Policy, name: str) -> set[str]:
    tool, rules = policy.bundle.tools[name], policy.rules
    deciding = [
        n for n, r in rules.parsed.items() if may_cover(r, name) and n not in rules.observed
    ]
    named = [node.get("attr") for rule in deciding for node in nodes(rules.parsed[rule])]
    summed = {limit.sum for total, limit in tool.limits.items() if limit.sum and total in named}
    facts = rules.facts_read(name, deciding) | (summed & tool.facts.keys())
    through_facts = {
        argument
        for argument in tool.arguments["properties"]
        if any(policy.plans[name].depends_on(fact, [argument]) for fact in facts)
    }
    return rules.decisive_reads[name] | summed | through_facts
