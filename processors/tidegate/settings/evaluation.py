"""The experiment."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from tidegate.core.desk import ModelRoute
from tidegate.core.desk.base import Identifier, Section
from tidegate.events.base import Principal
from tidegate.settings.decider import ProviderSettings
from tidegate.settings.draft import ChatModelSettings
from tidegate.settings.guards import Guards

BASELINE, DESCRIBED, TRAINED = BUILT_IN = ("chat", "described", "trained")

_Share = Annotated[float, Field(ge=0, le=1)]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class System(Section):
    """What differs from the desk. With nothing set, it is the desk as it would be deployed."""

    description: str | None = None
    providers: tuple[ProviderSettings, ...] | None = Field(None, min_length=1)
    guards: Guards | None = None
    instructions: str | None = None
    options: dict[ModelRoute, str] | None = Field(None, min_length=2)
    margin: _Share | None = None
    chat: ChatModelSettings | None = None


class Bounds(Section):
    """Each is `min_` or `max_` and the name of a figure."""

    min_accuracy: _Share | None = None
    min_automatic: _Share | None = None
    min_agreement: _Share | None = None
    max_wrong: _Share | None = None
    max_missed: _Share | None = None
    max_failed: _Share | None = None
    max_cost_usd: _Amount | None = None
    max_p95_ms: _Amount | None = None


class EvaluationSettings(Section):
    """`principal` sends the rows that name none. `outputs` is what each tool pretends to return."""

    data: Path | None = None
    principal: Principal = Principal(id="evaluation")
    outputs: dict[Identifier, JsonValue] = Field(default_factory=dict)
    systems: dict[Identifier, System] = Field(default_factory=dict)
    review_usd: _Amount = 1.0
    price_as: str = Field("openai/gpt-6-luna", pattern=r"^[^/]+/.+$")
    bounds: Bounds = Bounds()
    strict: bool = False

    @model_validator(mode="after")
    def _names_are_free(self) -> Self:
        if taken := set(BUILT_IN) & set(self.systems):
            raise ValueError(f"a system cannot be named {min(taken)}, which is built in")
        return self
