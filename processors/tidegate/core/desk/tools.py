"""A tool: its arguments, its running limits, and what its target promises."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import jsonschema_rs
from pydantic import (
    AfterValidator,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from tidegate.core.desk import schemas
from tidegate.core.desk.adapters import AdapterSettings, Custom, Mcp, Rest
from tidegate.core.desk.base import IDENTIFIER, Duration, Identifier, Section
from tidegate.core.desk.facts import MOST_FACTS, MOST_READS, Fact, Read, check_expressions, refuse
from tidegate.core.desk.retry import Retry

Promise = Literal["read_only", "honours_keys", "can_be_asked", "none"]
BUILT_IN_KEYS = ("principal", "tenant")


def _limit_name(name: str) -> str:
    parts = name.split(".")
    if len(parts) != 2 or not all(re.fullmatch(IDENTIFIER, part) for part in parts):
        raise ValueError("write TOOL.LIMIT, such as refund_order.refunded")
    return name


LimitName = Annotated[str, AfterValidator(_limit_name)]


def _window(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValueError:
        raise ValueError("write forever, or a duration up to 3650d, such as 24h or 30d") from None


class Limit(Section):
    """Counts calls, or sums an argument or a fact. `per` defaults to `partition_by`.

    Totals are stored under the tool's name and the limit's, or under the name that it `continues`.
    """

    window: Annotated[Duration | Literal["forever"], WrapValidator(_window)]
    sum: str | None = None
    per: str | None = None
    continues: LimitName | None = None


class Signature(Section):
    """The part of a tool that verdicts depend on, and so part of the policy's hash.

    Audit reads signatures from history. So a new check belongs on `Tool`, which only a desk has.
    """

    arguments: dict[str, Any]
    promise: Promise = "none"
    partition_by: str = "principal"
    limits: dict[Identifier, Limit] = {}
    reads: dict[Identifier, Read] = Field({}, max_length=MOST_READS)
    facts: dict[Identifier, Fact] = Field({}, max_length=MOST_FACTS)
    amendable: dict[str, Literal["lower", "any"]] = {}

    @property
    def read_only(self) -> bool:
        return self.promise == "read_only"

    @field_validator("arguments")
    @classmethod
    def _closed_object(cls, schema: dict[str, Any]) -> dict[str, Any]:
        """An argument that is not declared would reach the target unseen by policy."""
        defaults = {"type": "object", "properties": {}, "required": []}
        schema = defaults | {"additionalProperties": False} | schemas.with_top_inlined(schema)
        is_open = schema["additionalProperties"] is not False or "patternProperties" in schema
        if schema["type"] != "object" or is_open:
            raise ValueError("must be the JSON Schema of an object with no additional properties")
        try:
            jsonschema_rs.meta.validate(schema)
        except jsonschema_rs.ValidationError as error:
            raise ValueError(f"is not a JSON Schema: {error.message}") from None
        if stray := set(schema) - _TOP_LEVEL:
            raise ValueError(f"has {sorted(stray)} at its top: arguments go under 'properties'")
        if undeclared := set(schema["required"]) - set(schema["properties"]):
            raise ValueError(f"requires {sorted(undeclared)}, which 'properties' lacks")
        return schema

    @property
    def counted_by(self) -> set[str]:
        """The arguments that running limits sum or are kept by."""
        named = {limit.per or self.partition_by for limit in self.limits.values()}
        summed = {limit.sum for limit in self.limits.values() if limit.sum}
        return named - set(BUILT_IN_KEYS) | summed - self.summed_facts

    def stored_limits(self, tool_name: str) -> list[tuple[str, str, Limit]]:
        """Each limit's name, the name that its totals are stored under, and the limit."""
        return [(name, x.continues or f"{tool_name}.{name}", x) for name, x in self.limits.items()]

    @property
    def summed_facts(self) -> set[str]:
        return {name for name in self.facts if any(name == x.sum for x in self.limits.values())}


def _has_one_spelling(option: schemas.Schema) -> bool:
    pattern = option.get("pattern", "")
    fixed = "enum" in option or (pattern[:1] == "^" and pattern[-1:] == "$")
    return option.get("type") == "integer" or (option.get("type") == "string" and fixed)


def _is_an_amount(option: schemas.Schema) -> bool:
    if option.get("type") != "integer":
        return False
    bounds = [option.get("minimum", -1), option.get("exclusiveMinimum", -1)]
    # In draft 4, exclusiveMinimum is a flag and no bound.
    numbers = [bound for bound in bounds if not isinstance(bound, bool)]
    return bool(max(*numbers, min(option.get("enum", [-1]))) >= 0)


_TOP_LEVEL = {
    *("type", "properties", "required", "additionalProperties", "title", "description"),
    *("$schema", "$defs", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("dependentRequired", "dependentSchemas", "minProperties", "maxProperties", "examples"),
    "definitions",
}


class Tool(Signature):
    """`concurrency` and `max_waiting` hold for each dispatcher task."""

    description: str
    adapter: AdapterSettings
    timeout: Duration = timedelta(seconds=10)
    key_ttl: Duration = timedelta(hours=24)
    retry: Retry = Retry()
    concurrency: int = Field(64, ge=1, le=1024)
    max_waiting: int = Field(1_000_000, ge=0)

    @property
    def can_be_asked(self) -> bool:
        return self.promise == "can_be_asked" or (
            isinstance(self.adapter, Rest) and self.adapter.ask is not None
        )

    @field_validator("arguments")
    @classmethod
    def _can_be_applied(cls, schema: dict[str, Any]) -> dict[str, Any]:
        try:
            jsonschema_rs.validator_for(schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            problem = f"is not a JSON Schema: {str(error).splitlines()[0]}"
            raise ValueError(schemas.explain_references(schema) or problem) from None
        return schema

    @model_validator(mode="after")
    def _limits_are_exact(self) -> Self:
        self._check_key(self.partition_by, "partition_by")
        for name, limit in self.limits.items():
            if limit.per not in (None, self.partition_by):
                if self.partition_by != "tenant":
                    raise ValueError(
                        f"limits.{name}.per differs from partition_by, so no one task would see "
                        "all its calls: make them equal, or set partition_by: tenant"
                    )
                self._check_key(limit.per or "", f"limits.{name}.per")
            if limit.sum is not None and limit.sum in self.facts:
                self._check_summed_fact(limit.sum, ("limits", name, "sum"))
            elif limit.sum is not None:
                options = self._required(limit.sum, f"limits.{name}.sum")
                if not all(map(_is_an_amount, options)):
                    raise ValueError(
                        f"limits.{name}.sum must name an integer argument with a minimum of 0 or "
                        "more, so that no negative amount makes room under the limit, or an "
                        "integer fact"
                    )
        return self

    def _check_summed_fact(self, name: str, place: tuple[str, ...]) -> None:
        if name in self.arguments["properties"]:
            refuse(place, f"{name} is both an argument and a fact: rename the fact")
        if self.facts[name].type != "integer":
            refuse(place, f"the fact {name} must have the type integer")

    @model_validator(mode="after")
    def _expressions_compile(self) -> Self:
        check_expressions(self.reads, self.facts, self.arguments)
        return self

    @model_validator(mode="after")
    def _amendments_fit_arguments(self) -> Self:
        for name, how in self.amendable.items():
            if name not in self.arguments["properties"]:
                refuse(("amendable", name), "the tool has no such argument")
            kind = schemas.argument_schema(self.arguments, name).get("type")
            if how == "lower" and kind not in ("integer", "number"):
                refuse(("amendable", name), "only an integer or a number can be lowered")
        return self

    def _required(self, argument: str, place: str) -> list[schemas.Schema]:
        if argument not in self.arguments["required"]:
            raise ValueError(f"{place} must name a required argument")
        options = schemas.alternatives(self.arguments["properties"][argument], self.arguments)
        if any(map(schemas.is_null, options)):
            raise ValueError(
                f"{place} names {argument}, which may be null, so a call could leave it out and "
                "pass the limit: take null out of its schema"
            )
        return options

    def _check_key(self, key: str, place: str) -> None:
        if key in BUILT_IN_KEYS:
            return
        options = self._required(key, place)
        one_type = len({option.get("type") for option in options}) == 1
        if not (one_type and all(map(_has_one_spelling, options))):
            raise ValueError(
                f"{place} needs an argument with one spelling for each value: "
                "an integer, an enum of strings, or a string with a pattern from ^ to $"
            )

    @model_validator(mode="after")
    def _promise_fits_adapter(self) -> Self:
        if isinstance(self.adapter, Rest | Mcp):
            self.adapter.check_arguments(self.arguments)
        asks = isinstance(self.adapter, Rest) and self.adapter.ask is not None
        if self.promise == "can_be_asked" and not (asks or isinstance(self.adapter, Custom)):
            raise ValueError("can_be_asked needs a rest adapter with 'ask', or a custom adapter")
        if asks and self.promise not in ("can_be_asked", "honours_keys"):
            raise ValueError("adapter.ask needs the promise can_be_asked or honours_keys")
        if self.read_only and self.adapter.kind == "event":
            raise ValueError("an event tool cannot be read_only")
        return self
