"""Why a server rejected a request, in its own words and with none of the customer's.

Servers quote requests in their errors: whole, cut short or escaped. So the explanation is read
word by word. A word is shown if it is one of the API's own, or is a plain word that neither begins
nor ends any word of the input.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tidegate.decisions.provider import ProviderError
from tidegate.decisions.providers import wire

_LONGEST = 400
_HIDDEN = "…"
_INPUT_FIELDS = ("messages", "input", "state")
# Not `input` or `failed_generation`, which hold the request and the model's text.
_EXPLAINING = ("error", "errors", "loc", "message", "msg", "detail", "param", "code")
_WORD = re.compile(r"[^\W_]+")
_PLAIN = re.compile(r"[A-Z]?[a-z]{1,20}(?:[A-Z][a-z]{2,20})*|[A-Z]{1,12}|[0-9]{1,6}")
_ESCAPED_OR_ADDRESS = re.compile(r"[\\%@]|&#?\w+;|://|[^ -~]")
_GAPS = re.compile(rf"{_HIDDEN}(?:\W*{_HIDDEN})+")
_API_WORDS = """
    a allowed an and api are argument arguments array assistant at back be body call calls can
    cannot chat choice completion completions content context defined does effort error expected
    extra field for format found function has have id in input inputs instead invalid is it json
    length level max message messages missing mode model must name no not object of on only or
    output parameter parameters passed permitted please properties reasoning request required
    response responses result role schema should signature string support supported system
    temperature text the thinking this thought to token tokens too tool tools top type unknown
    unsupported use user using v1 valid value when with
"""


def complains_of(error: ProviderError, *marks: str) -> bool:
    """Whether the server turned the request away for good, and its reply has one of the marks."""
    return not error.transient and any(mark in (error.content or "") for mark in marks)


def explanation(body: str, sent: Mapping[str, Any]) -> str:
    """Empty if the reply to `sent` explains nothing that can be shown."""
    try:
        said = " ".join(dict.fromkeys(_said(json.loads(body))))
    except (ValueError, RecursionError):
        said = "" if body.lstrip().startswith(("<", "{", "[")) else body
    # Field names count as input too: a mapping's keys can be a customer's.
    quoted = " ".join(_strings([sent.get(name) for name in _INPUT_FIELDS]))
    private = f" {' '.join(set(_WORD.findall(quoted.casefold())))} "
    tools = [wire.at(tool, "function") or tool for tool in sent.get("tools", ())]
    names = [_API_WORDS, str(sent.get("model")), *(str(wire.at(t, "name")) for t in tools)]
    public = set(_WORD.findall(" ".join(names).casefold()))

    def shown(match: re.Match[str]) -> str:
        word = match[0].casefold()
        forms = [f" {word}", f"{word} "] if len(word) > 1 else [f" {word} "]
        is_quoted = any(form in private for form in forms)
        is_safe = word in public or (_PLAIN.fullmatch(match[0]) and not is_quoted)
        return match[0] if is_safe else _HIDDEN

    pieces = (
        _HIDDEN if _ESCAPED_OR_ADDRESS.search(piece) else _WORD.sub(shown, piece)
        for piece in said[: _LONGEST * 4].split()
    )
    text = _GAPS.sub(_HIDDEN, " ".join(pieces))[:_LONGEST]
    return text if _WORD.search(text) else ""


def _said(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        # A gateway passes the provider's error on as JSON text.
        inner = wire.parse_object(value)
        yield from [value] if inner is None else _said(inner)
    elif isinstance(value, list):
        for item in value[:4]:
            yield from _said(item)
    elif isinstance(value, dict):
        for key in _EXPLAINING:
            yield from _said(value.get(key))
        yield from _said(wire.at(value, "metadata", "raw"))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from _strings(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, str | int | float):
        yield str(value)
