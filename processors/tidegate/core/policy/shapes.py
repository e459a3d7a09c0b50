"""The type of a value as rules see it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Shape:
    """`kind` is Cedar's name for the type. `values` are all that there can be, if that is known.

    A record's `unreadable` fields are declared, and hidden from rules. Each has its reason, and
    some an entry in `as_facts`: the fact through which a rule can reach it.
    """

    kind: Literal["String", "Long", "Boolean", "Set", "Record"]
    values: frozenset[Any] | None = None
    element: "Shape | None" = None
    fields: Mapping[str, "Shape"] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    unreadable: Mapping[str, str] = field(default_factory=dict)
    as_facts: Mapping[str, str] = field(default_factory=dict)

    @property
    def may_hold_text(self) -> bool:
        """Whether it has a string that the caller writes, and does not pick from a list."""
        inner = [self.element] if self.element else self.fields.values()
        written = self.kind == "String" and self.values is None
        return written or any(shape.may_hold_text for shape in inner)

    def cedar(self) -> dict[str, Any]:
        if self.element:
            return {"type": "Set", "element": self.element.cedar()}
        if self.kind != "Record":
            return {"type": self.kind}
        attributes = {
            name: shape.cedar() | {"required": name in self.required}
            for name, shape in self.fields.items()
        }
        return {"type": "Record", "attributes": attributes}


STRING, LONG, BOOLEAN = Shape("String"), Shape("Long"), Shape("Boolean")


def one_of(values: Iterable[str]) -> Shape:
    return Shape("String", frozenset(values))


def record(fields: Mapping[str, Shape], required: Iterable[str] | None = None) -> Shape:
    """With no `required`, every field is."""
    names = fields if required is None else required
    return Shape("Record", fields=fields, required=frozenset(names))
