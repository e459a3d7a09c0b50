"""The decision stage, and the decision providers that the draft stage uses too."""

from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator

from tidegate.core.desk.base import Duration, Section
from tidegate.settings.decider import DeciderSettings
from tidegate.settings.guards import Guards
from tidegate.settings.prices import Price
from tidegate.settings.questions import Scale

ROUTE = "route"
URGENCY = "urgency"


class Outage(Section):
    """How long to keep trying a provider that is down. The question's own timer cuts it short."""

    attempts: int = Field(6, ge=1, le=1000)
    backoff: Duration = timedelta(milliseconds=500)
    max_backoff: Duration = timedelta(seconds=15)


class Urgency(Section):
    """`on_failure` is the urgency, from 0 to 1, of a request that got no answer."""

    question: Scale = Scale(
        instructions="How soon does a person need to look at this message?",
        levels=(
            "It can wait: a question, thanks or small talk.",
            "Today: something has gone wrong for the customer.",
            "At once: safety, fraud, legal action or hardship.",
        ),
    )
    on_failure: float | None = Field(None, ge=0, le=1)


class DecisionSettings(DeciderSettings):
    guards: Guards = Field(default_factory=dict)
    urgency: Urgency | None = None
    outage: Outage = Outage()
    in_flight: int = Field(256, ge=1, le=10_000)
    prices: tuple[Price, ...] = ()

    @model_validator(mode="after")
    def _names_are_free(self) -> Self:
        if taken := {ROUTE, URGENCY} & set(self.guards):
            raise ValueError(f"a guard cannot be named {min(taken)}, which is another question")
        return self
