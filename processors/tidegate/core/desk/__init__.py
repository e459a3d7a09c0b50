"""A desk: the tools, policy and rules of one deployment, as data."""

from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tidegate.core.desk.base import Duration, Identifier, Section, ValueType
from tidegate.core.desk.facts import refuse
from tidegate.core.desk.lookups import Lookup, Lookups, check_lookups
from tidegate.core.desk.tools import LimitName, Tool

ModelRoute = Literal["lookup", "draft", "review"]


class PolicySettings(Section):
    """`attributes` are the principal's attributes that rules may read.

    Operations from a principal with one of `model_roles` count as proposed by a model.
    """

    directory: str = "policy"
    version: int = Field(1, ge=1)
    attributes: dict[Identifier, ValueType] = {}
    model_roles: list[str] = []
    forget_totals: dict[LimitName, int] = {}


class CalibratedFor(Section):
    model: str
    rubric: str


class Routing(Section):
    """The one closed question, and the margin that an automatic route needs.

    `spot_check` is the share of automatic routes that a person also sees, once they are answered.
    """

    instructions: str = "How should this request be handled?"
    options: dict[ModelRoute, str] = Field(
        {
            "draft": "A written reply will do.",
            "review": "It needs a person, or it is unclear.",
        },
        min_length=2,
    )
    margin: float = Field(0.2, ge=0, le=1)
    calibrated_for: CalibratedFor | None = None
    spot_check: float = Field(0, ge=0, le=1)


class Timing(Section):
    """A model's timeout runs while a worker has the question. `queue_timeout` bounds the wait."""

    dedup_window: Duration = timedelta(days=7)
    approval_ttl: Duration = timedelta(hours=24)
    review_ttl: Duration = timedelta(days=3)
    decision_timeout: Duration = timedelta(minutes=2)
    draft_timeout: Duration = timedelta(minutes=5)
    queue_timeout: Duration = timedelta(hours=12)
    facts_ttl: Duration = timedelta(hours=1)
    send_grace: Duration = timedelta(seconds=5)


class Limits(Section):
    """Sizes are bytes of JSON. At their highest, every record still fits Kafka's default 1 MB."""

    envelope_bytes: int = Field(262_144, gt=0, le=262_144)
    text_characters: int = Field(32_768, gt=0)
    history_turns: int = Field(100, ge=0)
    nesting: int = Field(16, ge=2, le=32)
    principal_bytes: int = Field(32_768, gt=0, le=32_768)
    metadata_bytes: int = Field(16_384, ge=2, le=32_768)
    arguments_bytes: int = Field(65_536, ge=2, le=65_536)
    output_bytes: int = Field(65_536, gt=0, le=131_072)
    reply_bytes: int = Field(65_536, gt=0, le=65_536)
    note_bytes: int = Field(8_192, gt=0, le=8_192)
    requests_per_minute: int = Field(60_000, gt=0)
    reads_per_call: int = Field(100, ge=1, le=256)
    read_bytes: int = Field(1_048_576, gt=0, le=4_194_304)
    draft_turns: int = Field(4, ge=1, le=16)
    calls_per_turn: int = Field(4, ge=1, le=8)
    cost_usd: Annotated[Decimal, Field(gt=0)] | None = Decimal("0.50")


class Desk(Section):
    tools: dict[Identifier, Tool] = {}
    policy: PolicySettings = PolicySettings()
    routing: Routing = Routing()
    lookup: Lookups | None = None
    timing: Timing = Timing()
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _facts_come_from_reads(self) -> Self:
        for name, tool in self.tools.items():
            for variable, read in tool.reads.items():
                place, source = ("tools", name, "reads", variable), self.tools.get(read.tool)
                if source is None or not source.read_only:
                    refuse((*place, "tool"), "it must name a tool whose promise is read_only")
                taken = source.arguments["properties"]
                if stray := set(read.arguments) - set(taken):
                    message = f"{read.tool} has no such argument. It has: {', '.join(taken)}"
                    refuse((*place, "arguments", min(stray)), message)
                if missing := set(source.arguments["required"]) - set(read.arguments):
                    refuse(place, f"{read.tool} needs the argument {min(missing)}")
        return self

    @model_validator(mode="after")
    def _limits_keep_their_own_totals(self) -> Self:
        owners: dict[str, str] = {}
        for tool_name, tool in self.tools.items():
            for name, stored, _ in tool.stored_limits(tool_name):
                if stored in owners:
                    message = f"{owners[stored]} already keeps the totals of {stored}"
                    refuse(("tools", tool_name, "limits", name), message)
                owners[stored] = f"{tool_name}.{name}"
        return self

    @property
    def lookups(self) -> tuple[Lookup, ...]:
        return (self.lookup,) if isinstance(self.lookup, Lookup) else self.lookup or ()

    @property
    def has_models(self) -> bool:
        """Without models, no model stage runs and all text goes to review."""
        return bool({"routing", "decision", "draft"} & self.model_fields_set)

    @model_validator(mode="after")
    def _lookup_is_a_read(self) -> Self:
        if "lookup" in self.routing.options and not self.lookups:
            raise ValueError("routing.options offers lookup, and there is no lookup section")
        check_lookups(self.lookups, self.tools)
        return self
