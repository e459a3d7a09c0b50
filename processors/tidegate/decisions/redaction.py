"""Take declared patterns out of an input before it goes to a hosted provider."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tidegate.decisions.request import Request
from tidegate.errors import InputError
from tidegate.settings.redaction import Redact, Redaction

_GAP = r"[\s.\u2010-\u2015-]{1,3}"
_BUILT_IN = {
    # The look-behind lets each word be tried once, which keeps the search linear.
    "email": r"(?<![\w.%+'-])[\w.%+'-]++@[\w-]++(?:\.[\w-]++)+",
    # By shape, with no checksum: a mistyped card number is as private as a correct one.
    "card": (
        rf"(?<!\d)(?:\d{{13,19}}"
        rf"|\d{{4}}(?:{_GAP}\d{{4}}){{2,}}{_GAP}\d{{1,4}}"
        rf"|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}})(?!\d)"
    ),
}


class Redactor:
    def __init__(self, redactions: Iterable[Redact]) -> None:
        self._redactions = [_resolve(each) for each in redactions]

    def request(self, request: Request) -> Request:
        if not self._redactions:
            return request
        return replace(request, input=self._value(request.input))

    def text(self, text: str) -> str:
        for redaction in self._redactions:
            text = redaction.pattern.sub(f"[{redaction.name}]", text)
        return text

    def _value(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case list():
                return [self._value(item) for item in value]
            case dict():
                return self.mapping(value)
            case int() | float():
                redacted = self.text(str(value))
                return value if redacted == str(value) else redacted
        return value

    def mapping(self, mapping: dict[str, Any]) -> dict[str, Any]:
        redacted: dict[str, Any] = {}
        for position, (key, item) in enumerate(mapping.items(), 1):
            key = self.text(key)
            # Two addresses used as keys become the same text, and neither value may be lost.
            while key in redacted:
                key = f"{key} {position}"
            redacted[key] = self._value(item)
        return redacted


def _resolve(redact: Redact) -> Redaction:
    if isinstance(redact, Redaction):
        return redact
    if redact not in _BUILT_IN:
        raise InputError(f"Unknown redaction {redact!r}. Use email, card or a Redaction.")
    return Redaction(name=redact, pattern=re.compile(_BUILT_IN[redact]))
