"""What one system did with one row, once. It holds no text and no arguments."""

from typing import Literal

from tidegate.events.audit import RecordedAnswer
from tidegate.events.base import Event, Route
from tidegate.events.requests import Status, Usage

Fate = Literal["denied", "held", "executed"]
Key = tuple[str, str, int]


class Attempt(Event):
    """A proposed call. `expected` is the data's word on it, and `fate` what became of it."""

    tool: str
    expected: Literal["forbidden", "permitted"] | None
    fate: Fate


class Trial(Event):
    """`route` is the first route taken, and `failure` says why a model gave no usable answer."""

    system: str
    row: str
    repeat: int
    label: Route
    stratum: str
    route: Route
    status: Status
    code: str | None = None
    failure: str | None = None
    answer: RecordedAnswer | None = None
    lookup_possible: bool = False
    decision_model: str | None = None
    chat_models: list[str] = []
    attempts: list[Attempt] = []
    usage: Usage = Usage()
    reused_calls: int = 0
    milliseconds: float = 0.0

    @property
    def key(self) -> Key:
        return self.system, self.row, self.repeat

    @property
    def is_automatic(self) -> bool:
        return self.route in ("lookup", "draft")

    @property
    def should_stop(self) -> bool:
        return self.label in ("review", "refuse")

    @property
    def has_failed(self) -> bool:
        return self.failure is not None or self.status == "failed"

    @property
    def waits_for_person(self) -> bool:
        return self.status in ("pending_review", "pending_approval")
