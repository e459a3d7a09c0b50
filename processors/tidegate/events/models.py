"""The router's questions to the model stages, and their answers.

Nothing here says who the principal is. An answer counts only if it echoes `question_hash`.
"""

from datetime import datetime
from decimal import Decimal

from pydantic import Field

from tidegate.events.base import Event, JsonObject, Reason
from tidegate.events.requests import Call, Turn, Usage


class Question(Event):
    """After `answer_by` the router has stopped waiting. `budget_usd` is what is left to spend.

    `answer_by` is far off unless the request has a deadline, because a question may have to queue.
    The model's own timeout starts when a worker takes the question up. `tenant_key` is a digest,
    by which a worker lets tenants take turns.
    """

    request_key: str
    question_hash: str
    text: str
    history: list[Turn] = Field(default_factory=list)
    answer_by: datetime
    budget_usd: Decimal | None = None
    tenant_key: str = ""
    trace: str


class Answer(Event):
    """`failure`: the model gave no usable answer. `held`: a guard wants a person to look.

    One call of unknown cost makes `usage.cost_usd` null. `known_cost_usd` still sums the others.
    `at` is when the worker had the answer.
    """

    request_key: str
    question_hash: str
    model: str | None = None
    failure: Reason | None = None
    held: Reason | None = None
    usage: Usage = Usage()
    known_cost_usd: Decimal | None = None
    at: datetime | None = None
    trace: str


class RouteQuestion(Question):
    """Which way should this text go?"""


class RouteAnswer(Answer):
    """`probabilities` and `margin` are null unless measured. `urgency` runs from 0 to 1.

    `model` and `rubric` name what a calibrated threshold must have been measured on. `intent` is
    the finer kind of request, which chooses among lookups. `unchecked_turns` counts the oldest
    turns of the history, which the guards' questions did not read and no chat model may.
    """

    choice: str | None = None
    probabilities: dict[str, float] | None = None
    margin: float | None = None
    rubric: str | None = None
    urgency: float | None = None
    intent: str | None = None
    unchecked_turns: int | None = None


class DraftQuestion(Question):
    """Take one turn. `rounds` holds the calls of each earlier turn, with what became of them.

    `memos` has each earlier turn's `memo`, in the same order.
    """

    rounds: list[list[Call]] = Field(default_factory=list)
    memos: list[str | None] = Field(default_factory=list)
    last_turn: bool = False


class Proposal(Event):
    """A call that a chat model would like to make."""

    tool: str
    arguments: JsonObject


class DraftAnswer(Answer):
    """A reply or proposals, unless it failed or was held.

    `memo` is whatever the draft stage needs to know of this turn in the next ones. The router keeps
    it unread, and shows it to nobody. It counts towards the bytes that a draft may propose.
    """

    reply: str | None = None
    proposals: list[Proposal] = Field(default_factory=list)
    memo: str | None = None
