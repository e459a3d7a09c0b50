"""From an answer to what may be done with it. Confidence is not permission: this only routes."""

from enum import StrEnum
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tidegate.decisions.answers import Answer, Failure


class Tier(StrEnum):
    ACT = "act"
    CONFIRM = "confirm"
    ESCALATE = "escalate"


class Tiers(BaseModel):
    """The least probability, or margin, at which to act and at which to ask for confirmation."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    act: float = Field(default=0.9, ge=0, le=1)
    confirm: float = Field(default=0.6, ge=0, le=1)
    by: Literal["probability", "margin"] = "probability"

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.confirm > self.act:
            raise ValueError(f"confirm ({self.confirm}) must not be above act ({self.act})")
        return self

    def of(self, answer: Answer | Failure) -> Tier:
        """A failure or an unmeasured answer escalates, whatever the thresholds."""
        if isinstance(answer, Failure):
            return Tier.ESCALATE
        measure = answer.margin if self.by == "margin" else answer.top_probability
        if measure is None or measure < self.confirm:
            return Tier.ESCALATE
        return Tier.ACT if measure >= self.act else Tier.CONFIRM
