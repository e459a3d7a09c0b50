"""Private values go to a hosted model as placeholders, and are put back in what it writes.

1. A placeholder is a digest of its value and the request, so every turn and worker makes the same.
2. Only what this turn's prompt hid can be restored.
3. Text that already has a placeholder's form is hidden too, and comes back as it was written.
4. Any other placeholder in the model's text is its invention, and fails the turn.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

from tidegate.decisions.redaction import Redactor, Span
from tidegate.events import keys
from tidegate.events.models import DraftQuestion
from tidegate.models.guards import strings_in
from tidegate.models.question_context import FailedError
from tidegate.settings.redaction import Redact

Value = TypeVar("Value", str, dict[str, Any])

_LITERAL = "text"
_DIGITS = 8
_SHORTEST_SOUGHT = 7


class Placeholders(Redactor):
    """One turn's. With no redactions, it changes nothing in either direction."""

    def __init__(self, redactions: Sequence[Redact], question: DraftQuestion) -> None:
        super().__init__(redactions)
        # The provider never sees the request's key, so it cannot try values against a digest.
        self._salt = keys.digest(question.request_key, question.text)
        self._values: dict[str, str] = {}
        self._written: set[str] = set()
        self._by_context: dict[str, str] = {}
        self._sought: dict[str, str] = {}
        names = "|".join([_LITERAL, *(re.escape(each.name) for each in self._redactions)])
        # Models drop the brackets, change the case, and escape for Markdown.
        exact = rf"(?P<open>\\?\[)?(?:{names})\\?_(?P<tag>[0-9a-f]{{{_DIGITS}}})(?(open)\\?\]|\b)"
        similar = (
            rf"\[(?:{names})(?:\\?[_:#-]\w{{1,16}}| ?\d{{1,16}}| number| address|(?!\]\())\]"
            rf"|\[[a-z]{{1,20}}_(?:[0-9a-f]{{{_DIGITS}}}|\d\d?)\]"
        )
        self._pattern = re.compile(f"{exact}|{similar}", re.IGNORECASE)

    @property
    def are_used(self) -> bool:
        return bool(self._values)

    def stands_for(self, text: str) -> bool:
        return text in self._values.values()

    def hide(self, value: Value) -> Value:
        if not self._redactions:
            return value
        # A number that was known by the word before it can come back alone, in a call or a result.
        whole = "\n".join(strings_in(value)) + str(value)
        self._sought = {text: name for text, name in self._by_context.items() if text in whole}
        return cast(Value, self._value(value))

    def escape(self, text: str) -> str:
        """For the desk's own text, whose addresses and numbers are no customer's."""
        return self._replace(text, self._lookalikes(text)) if self._redactions else text

    def restore(self, value: Any) -> Any:
        match value:
            case str() if self._redactions:
                return self._pattern.sub(self._original, value)
            case list():
                return [self.restore(item) for item in value]
            case dict():
                return {self.restore(key): self.restore(item) for key, item in value.items()}
        return value

    def _original(self, match: re.Match[str]) -> str:
        if original := self._values.get((match["tag"] or "").lower()):
            return original
        if match[0] in self._written:
            return match[0]
        message = "The chat model wrote a placeholder that stands for nothing."
        raise FailedError("placeholder_unknown", message)

    def _spans(self, text: str) -> Iterator[Span]:
        yield from self._lookalikes(text)
        yield from super()._spans(text)
        for private, name in self._sought.items():
            if private in text:
                found = re.finditer(rf"(?<!\d){re.escape(private)}(?!\d)", text)
                yield from (Span(*match.span(), name) for match in found)

    def _lookalikes(self, text: str) -> Iterator[Span]:
        for match in self._pattern.finditer(text):
            self._written.add(match[0])
            if match["tag"]:
                yield Span(*match.span(), _LITERAL)

    def _placeholder(self, name: str, private: str) -> str:
        tag = keys.digest(self._salt, private)[:_DIGITS]
        while self._values.setdefault(tag, private) != private:
            tag = keys.digest(tag, private)[:_DIGITS]
        if name not in ("email", "card", _LITERAL) and len(private) >= _SHORTEST_SOUGHT:
            self._by_context[private] = name
        return f"[{name}_{tag}]"
