"""What the draft stage tells its later turns about this one, since it keeps nothing itself."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from tidegate.events.keys import json_size
from tidegate.events.models import DraftQuestion, Proposal

# The router allows a draft this much in arguments and memos together.
_DRAFT_BYTES = 262_144
_REASONING_KEPT = 1000


class CallMemo(BaseModel):
    id: str | None = None
    echo: dict[str, Any] = Field(default_factory=dict)
    times: int = 1


class Memo(BaseModel):
    """`choice` is the model's name in the desk, and `author` says which model that then was."""

    choice: str = ""
    author: str = ""
    echo: dict[str, Any] = Field(default_factory=dict)
    calls: list[CallMemo] = Field(default_factory=list)

    def call(self, index: int) -> CallMemo:
        return self.calls[index] if index < len(self.calls) else CallMemo()

    def for_model(self, author: str) -> "Memo":
        """Another model would refuse the echo, and reasoning may hold what is hidden from it."""
        if author == self.author:
            return self
        return Memo(calls=[CallMemo(times=call.times) for call in self.calls])


def memo_of(question: DraftQuestion, number: int) -> Memo:
    """A turn that an earlier release took has none."""
    text = question.memos[number] if number < len(question.memos) else None
    try:
        return Memo.model_validate_json(text or "{}")
    except ValidationError:
        return Memo()


def encodable(value: Any) -> Any:
    """The same JSON value with no half of a surrogate pair, which could not be sent on."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def written(memo: Memo, question: DraftQuestion, proposals: Sequence[Proposal]) -> str:
    """It takes at most half of the room that the draft has left, unless signatures need more."""
    arguments = [call.arguments for calls in question.rounds for call in calls]
    arguments += [proposal.arguments for proposal in proposals]
    room = (_DRAFT_BYTES - json_size([arguments, question.memos])) // 2
    # Plain reasoning has only to be there, so its end will do. What is signed cannot be cut.
    reasoning = memo.echo.get("reasoning_content")
    short = (
        {"reasoning_content": reasoning[-_REASONING_KEPT:]} if isinstance(reasoning, str) else {}
    )
    for echo in (memo.echo, memo.echo | short, short):
        text = memo.model_copy(update={"echo": echo}).model_dump_json(exclude_defaults=True)
        if json_size(text) <= room:
            break
    return text
