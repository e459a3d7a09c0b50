"""Take declared patterns out of an input before it goes to a hosted provider."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tidegate.decisions.request import Request
from tidegate.errors import InputError
from tidegate.settings.redaction import Redact, Redaction

_GAP = r"[\s.\u2010-\u2015-]{1,3}"
_BREAK = r"[ \u00a0\u202f.\u2010-\u2015-]"
_DIGIT = rf"(?:(?:{_BREAK}|[()/]){{0,3}}\d)"
_DATE = r"\d\d[./-]\d\d?[./-](?:\d{4}|\d\d)(?![./-]?\d)"
_PHONE_WORD = r"(?i:phone|mobile|(?<![a-z])(?:tel|cell|fax)(?![a-z])|whatsapp|(?:call|text) me)"
_IBAN_GROUP = r"(?:[A-Z]{4}|(?=[A-Za-z]{0,3}\d)[A-Za-z\d]{4})"
# All go by shape, with no checksum: a mistyped number is as private as a correct one. Where a
# pattern has the group `private`, the rest of its match is only context.
_BUILT_IN = {
    # The look-behind lets each word be tried once, which keeps the search linear.
    "email": r"(?<![\w.%+'-])[.']*+(?P<private>[\w.%+'-]++@[\w-]++(?:\.[\w-]++)+)",
    "card": (
        rf"(?<!\d)(?:\d{{13,19}}"
        rf"|\d{{4}}(?:{_GAP}\d{{4}}){{2,}}{_GAP}\d{{1,4}}"
        rf"|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}})(?!\d)"
    ),
    "iban": (
        r"(?<![A-Za-z\d])(?:[A-Z]{2}\d\d[A-Z\d]{11,30}"
        r"|[A-Za-z]{2}\d\d(?:[A-Za-z]{4}\d{6}[A-Za-z\d]{4,20}|[A-Za-z]?\d{10}[A-Za-z\d]{0,19}\d)"
        rf"|[A-Za-z]{{2}}\d\d{_BREAK}[A-Za-z\d]{{4}}(?=.{{0,3}}\d)(?:{_BREAK}{_IBAN_GROUP}){{1,6}}"
        rf"{_BREAK}(?=[A-Za-z]{{0,3}}\d)[A-Za-z\d]{{1,4}})(?![A-Za-z\d])"
    ),
    "phone": (
        # With a country code, in North America's groups, with a leading zero, or called a phone.
        rf"(?:(?<![\d+])(?:\(\+|\+ ?|(?<![\w.:-])00)[1-9]{_DIGIT}{{7,14}}"
        rf"|(?<![\w-])(?:1{_BREAK})?(?:\(\d{{3}}\) ?|\d{{3}}{_BREAK})\d{{3}}{_BREAK}\d{{4}}"
        rf"|(?<![A-Za-z\d_])(?<!\d[.,:/-])(?!{_DATE})\(?0[1-9]{_DIGIT}{{7,11}}"
        rf"""|{_PHONE_WORD}s?(?i:[\s:.#"'=_\[]|number|no|is|at|on){{1,10}}"""
        rf"(?!{_DATE}|\d{{4}}-\d\d-\d\d)(?P<private>\(?\d{_DIGIT}{{6,14}}))(?!\d)"
    ),
}
_PHONE_KEY = re.compile(_PHONE_WORD)
_BARE_NUMBER = re.compile(rf"\(?\d{_DIGIT}{{6,14}}")
_HOLDS_JSON = re.compile(r'[{\[]\s*"')
# How JSON text writes a line break or a tab and, from Go or .NET, quotes and angle brackets.
_ESCAPE = re.compile(r"\\(?:[\\nrt]|u00(?:2[267]|3[cCeE]))")


class Span(NamedTuple):
    start: int
    end: int
    name: str


class Redactor:
    def __init__(self, redactions: Iterable[Redact]) -> None:
        redactions = list(redactions)
        self._redactions = [_resolve(each) for each in redactions]
        self._is_built_in = [isinstance(each, str) for each in redactions]
        self._hides_phones = "phone" in redactions

    def request(self, request: Request) -> Request:
        if not self._redactions:
            return request
        return replace(request, input=self._value(request.input))

    def text(self, text: str) -> str:
        return self._replace(text, self._spans(text))

    def _spans(self, text: str) -> Iterator[Span]:
        plain = text
        if "\\" in text and _HOLDS_JSON.search(text):
            # Or the letter of an escape would join the address after it, or hide a number's start.
            plain = _ESCAPE.sub(lambda escape: "\n" * len(escape[0]), text)
        for each, is_built_in in zip(self._redactions, self._is_built_in, strict=True):
            for match in each.pattern.finditer(plain if is_built_in else text):
                part = "private" if match.groupdict().get("private") else 0
                if match[part]:
                    yield Span(*match.span(part), each.name)

    def _replace(self, text: str, spans: Iterable[Span]) -> str:
        """Matches that overlap become one, so that no pattern leaves a piece of another's."""
        joined: list[Span] = []
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            if joined and span.start < joined[-1].end:
                joined[-1] = joined[-1]._replace(end=max(span.end, joined[-1].end))
            else:
                joined.append(span)
        pieces, position = [], 0
        for start, end, name in joined:
            pieces += [text[position:start], self._placeholder(name, text[start:end])]
            position = end
        return "".join([*pieces, text[position:]])

    def _placeholder(self, name: str, private: str) -> str:
        return f"[{name}]"

    def _value(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case list():
                return [self._value(item) for item in value]
            case dict():
                return self._mapping(value)
            case int() | float():
                redacted = self.text(str(value))
                return value if redacted == str(value) else redacted
        return value

    def _mapping(self, mapping: dict[str, Any], *, of_a_phone: bool = False) -> dict[str, Any]:
        redacted: dict[str, Any] = {}
        for position, (key, item) in enumerate(mapping.items(), 1):
            is_phone = self._hides_phones and (
                _PHONE_KEY.search(key) or (of_a_phone and key in ("number", "value"))
            )
            key = self.text(key)
            # Two addresses used as keys become the same text, and neither value may be lost.
            while key in redacted:
                key = f"{key} {position}"
            redacted[key] = self._phones(item) if is_phone else self._value(item)
        return redacted

    def _phones(self, value: Any) -> Any:
        """What stands under a key such as `phone`."""
        if isinstance(value, list):
            return [self._phones(item) for item in value]
        if isinstance(value, dict):
            return self._mapping(value, of_a_phone=True)
        if _BARE_NUMBER.fullmatch(str(value)):
            return self._placeholder("phone", str(value))
        return self._value(value)


def _resolve(redact: Redact) -> Redaction:
    if isinstance(redact, Redaction):
        return redact
    if redact not in _BUILT_IN:
        known = ", ".join(_BUILT_IN)
        raise InputError(f"Unknown redaction {redact!r}. Use {known} or a Redaction.")
    return Redaction(name=redact, pattern=re.compile(_BUILT_IN[redact]))
