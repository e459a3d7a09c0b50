"""The shape of results.json."""

from datetime import date, datetime
from typing import Literal

from tidegate.evaluation.authorization import AuthorizationScore
from tidegate.evaluation.cost import CostScore
from tidegate.evaluation.routing import RoutingScore
from tidegate.evaluation.trial import Trial
from tidegate.events.base import Event
from tidegate.settings.prices import Price


class Provenance(Event):
    """`commit` is that of the desk's repository, with `-dirty` if the desk's folder differs."""

    tidegate: str
    commit: str | None
    data: str
    data_version: str | None
    data_hash: str
    split: str
    rows: int
    repeats: int
    policy_hash: str
    prices_date: date
    review_usd: float
    chat_cache: bool
    concurrency: int
    machine: str
    load: float
    finished_at: datetime


class Setup(Event):
    """Model ids are those that replies named. With `priced_as`, every cost is an estimate."""

    decision_models: list[str]
    chat_models: list[str]
    max_tokens: int
    rubric: str | None
    margin: float | None
    guards: dict[str, dict[str, float]]
    priced_as: str | None
    price_overrides: list[Price]


class Check(Event):
    """`value` is null where the figure could not be measured, which fails."""

    bound: str
    limit: float
    value: float | None
    passed: bool


class SystemResult(Event):
    name: str
    description: str
    setup: Setup
    routing: RoutingScore
    cost: CostScore
    authorization: AuthorizationScore
    checks: list[Check]


class Results(Event):
    format: Literal[1] = 1
    passed: bool
    warnings: list[str]
    provenance: Provenance
    systems: list[SystemResult]
    trials: list[Trial]
