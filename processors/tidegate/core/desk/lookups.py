"""Lookups: closed reads, with patterns for their arguments and templates for their replies."""

from collections.abc import Mapping, Sequence
from re import Pattern
from string import Formatter
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from tidegate.core.desk.base import Section
from tidegate.core.desk.tools import Tool
from tidegate.core.languages import KNOWN_LANGUAGES
from tidegate.core.names import name_key

_Text = Annotated[str, Field(pattern=r"\S")]


def _codes(wording: Any) -> Any:
    """YAML reads `no`, the code of Norwegian, as false."""
    if not isinstance(wording, dict):
        return wording
    return {"no" if code is False else code: text for code, text in wording.items()}


def _shape(value: Any) -> str:
    return "[many]" if isinstance(value, list | tuple) else "[one]"


# One text, or a text for each language. The first is for a message in none of them.
Wording = Annotated[str | Annotated[dict[str, _Text], Field(min_length=1)], BeforeValidator(_codes)]


def texts_of(wording: Wording | None) -> list[str]:
    if wording is None:
        return []
    return [wording] if isinstance(wording, str) else list(wording.values())


class Lookup(Section):
    """Each pattern's first group, or whole match, is an argument.

    `called` has, for an argument, the words that customers put before it. `translations` has, for a
    language, what to write in place of a value in the tool's output.
    """

    tool: str
    intents: tuple[_Text, ...] = ()
    arguments: dict[str, Pattern[str]]
    called: dict[str, Annotated[tuple[_Text, ...], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    ask: Wording | None = None
    reply: Wording
    translations: Annotated[dict[str, dict[str, str]], BeforeValidator(_codes)] = Field(
        default_factory=dict
    )

    @property
    def placeholders(self) -> list[str]:
        parts = (part for text in texts_of(self.reply) for part in Formatter().parse(text))
        return [name for _, name, _, _ in parts if name is not None]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not all(name[:1].isidentifier() for name in self.placeholders):
            raise ValueError("each {placeholder} in the reply must name a field")
        if not all(text.strip() for text in texts_of(self.ask)):
            raise ValueError("ask is blank")
        if unknown := set(self.called) - set(self.arguments):
            raise ValueError(f"called names {min(unknown)}, which is not under arguments")
        for wording in (self.reply, self.ask):
            if isinstance(wording, dict) and (unknown := set(wording) - KNOWN_LANGUAGES):
                raise ValueError(
                    f"{min(unknown)!r} is no language that can be recognised. "
                    "Use a two-letter code, such as en or de"
                )
        replies = set(self.reply) if isinstance(self.reply, dict) else set()
        if unknown := set(self.translations) - replies:
            raise ValueError(f"translations has {min(unknown)}, and the reply does not")
        return self


Lookups = Annotated[
    Annotated[Lookup, Tag("[one]")] | Annotated[tuple[Lookup, ...], Tag("[many]")],
    Discriminator(_shape),
]


def check_lookups(lookups: Sequence[Lookup], tools: Mapping[str, Tool]) -> None:
    for lookup in lookups:
        tool = tools.get(lookup.tool)
        if tool is None or not tool.read_only:
            raise ValueError("lookup.tool must name a tool whose promise is read_only")
        given, schema = set(lookup.arguments), tool.arguments
        if not set(schema["required"]) <= given <= set(schema["properties"]):
            raise ValueError(f"lookup.arguments must fit the arguments of {lookup.tool}")
    if sum(not lookup.intents for lookup in lookups) > 1:
        raise ValueError("only one lookup may go without `intents`, or nothing can choose one")
    intents = [name_key(intent) for lookup in lookups for intent in lookup.intents]
    if twice := [intent for intent in intents if intents.count(intent) > 1]:
        raise ValueError(f"the intent {twice[0]} is listed twice under lookup")


def lookup_for(lookups: Sequence[Lookup], intent: str | None) -> Lookup | None:
    """The lookup that lists the intent, or else the one that lists none."""
    key = name_key(intent or "")
    listing = (each for each in lookups if key in map(name_key, each.intents))
    return next(listing, None) or next((each for each in lookups if not each.intents), None)
