"""From a call's arguments, its principal, the clock and its reads, to typed facts."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple

from tidegate.core.desk.expressions import Expression, ExpressionError
from tidegate.core.desk.facts import GIVEN, ITEM, Read
from tidegate.core.desk.tools import Signature
from tidegate.core.policy.schema import has_type
from tidegate.events import keys
from tidegate.events.base import Identity

# The variables of an expression. A read that has no value is left out, and so fails what needs it.
Scope = dict[str, Any]
# One fact, and all of a call's, as JSON. They go into the audit log and the approver's snapshot.
_FACT_BYTES, _ALL_FACTS_BYTES = 8_192, 32_768
_READ_BYTES, _READ_LEVELS = 65_536, 32


def scope_of(arguments: dict[str, Any], who: Identity, now: datetime) -> Scope:
    principal = {"id": who.id, "tenant": who.tenant or "", "roles": who.roles}
    return {"args": arguments, "principal": principal | {"attributes": who.attributes}, "now": now}


class PlannedRead(NamedTuple):
    """`uses` has the variables of its expressions, so the reads among them must come first."""

    tool: str
    arguments: dict[str, Expression]
    for_each: Expression | None
    uses: frozenset[str]

    def calls(self, scope: Scope, most: int) -> list[dict[str, Any]]:
        """The arguments of each call, or of `most` + 1 if there are more. May raise."""
        if self.for_each is None:
            return [self._arguments(scope)]
        items = self.for_each.evaluate(scope)
        if not isinstance(items, list):
            raise ExpressionError
        return [self._arguments(scope | {ITEM: item}) for item in items[: most + 1]]

    def _arguments(self, scope: Scope) -> dict[str, Any]:
        values = {name: each.evaluate(scope) for name, each in self.arguments.items()}
        # They come from a target's reply, and must fit in a record as a caller's arguments do.
        if not keys.nests_within(values, _READ_LEVELS) or keys.json_size(values) > _READ_BYTES:
            raise ExpressionError
        return {name: keys.canonical(value) for name, value in values.items() if value is not None}


class FactPlan:
    """One tool's reads and facts, compiled.

    `observed_only` are the facts that only `@observe` rules read. Neither they nor the reads that
    only they need may change a verdict, so their failure is no failure of the call.
    """

    def __init__(self, tool: Signature, observed_only: Collection[str]) -> None:
        variables = [*GIVEN, *tool.reads]
        self._types = {name: fact.type for name, fact in tool.facts.items()}
        self._facts = {name: Expression(fact.value, variables) for name, fact in tool.facts.items()}
        self.reads = {name: _planned(read, variables) for name, read in tool.reads.items()}
        self.required = tool.facts.keys() - set(observed_only)
        self.optional_reads = (self._uses(observed_only) - self._uses(self.required)) - set(GIVEN)
        self.needs_reads = bool(self.reads.keys() - self.optional_reads)
        # Whether the verdict could be another an hour later.
        self.ages = self.needs_reads or "now" in self._uses(self.required)

    def compute(self, scope: Scope) -> dict[str, Any]:
        """The facts that have a value of their type. The others are left out."""
        facts, room = {}, _ALL_FACTS_BYTES
        # The required ones first, so that an observed one cannot take their room.
        for name in sorted(self._facts, key=lambda name: name not in self.required):
            try:
                value = keys.canonical(self._facts[name].evaluate(scope))
            except ExpressionError:
                continue
            if not has_type(value, self._types[name]) or (type(value) is int and value >= 2**63):
                continue
            if (size := keys.json_size(value)) <= min(_FACT_BYTES, room):
                facts[name], room = value, room - size
        return facts

    def depends_on(self, fact: str, arguments: Collection[str]) -> bool:
        """Whether the fact's own expression names one of these arguments."""
        return fact in self._facts and not self._facts[fact].fields_of("args").isdisjoint(arguments)

    def reads_for(self, fact: str) -> set[str]:
        return self._uses([fact]) & self.reads.keys()

    def _uses(self, facts: Iterable[str]) -> set[str]:
        """The variables that these facts need, directly or through their reads."""
        used = {variable for name in facts for variable in self._facts[name].uses}
        for name, read in reversed(self.reads.items()):
            if name in used:
                used |= read.uses - {ITEM}
        return used


def _planned(read: Read, variables: list[str]) -> PlannedRead:
    arguments = {
        name: Expression(text, [*variables, ITEM]) for name, text in read.arguments.items()
    }
    for_each = Expression(read.for_each, variables) if read.for_each else None
    expressions = [*arguments.values(), *filter(None, [for_each])]
    return PlannedRead(
        read.tool, arguments, for_each, frozenset(v for each in expressions for v in each.uses)
    )
