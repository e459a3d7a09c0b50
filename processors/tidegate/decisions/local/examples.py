"""Labelled examples, as read from a user's file and checked before any slow work."""

import hashlib
import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from tidegate._support.rows import read_rows
from tidegate.core.desk import ModelRoute
from tidegate.core.messages import clean
from tidegate.core.names import name_key
from tidegate.decisions.local.model import REVIEW
from tidegate.decisions.local.text import MAX_CHARACTERS, unnumbered
from tidegate.errors import InputError
from tidegate.settings.questions import MAX_OPTIONS

# Training holds a square matrix with this side: 1.6 GB.
MAX_EXAMPLES = 20_000
MAX_INTENTS = 512
_FALLBACKS = (REVIEW, "oos", "out_of_scope", "other")
_YES_NO = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
# Raise this with any change to training that would change answers: it is part of each version.
_RECIPE = 3
# The same for the weights that only a multilingual encoder gets, so other versions can stay.
_MULTILINGUAL_RECIPE = 1


@dataclass(frozen=True, slots=True)
class Example:
    text: str = field(repr=False)
    label: str
    intent: str | None = None


class Examples:
    """A training set. Repeats are dropped and the rest sorted, so neither changes the model."""

    def __init__(self, given: Iterable[Example], fallback: str | None = None) -> None:
        distinct = {
            replace(each, text=" ".join(unnumbered(clean(each.text)).split())) for each in given
        }
        self.distinct = len(distinct)
        self.rows = _at_most(MAX_EXAMPLES, sorted(distinct, key=_digest))
        self.labels = tuple(sorted({each.label for each in self.rows}))
        self.intents = tuple(sorted({(each.label, each.intent) for each in self.rows}, key=_names))
        if not 2 <= len(self.labels) <= MAX_OPTIONS:
            raise InputError(
                f"Training needs 2 to {MAX_OPTIONS} different labels, not {len(self.labels)}."
            )
        if len(self.intents) > MAX_INTENTS:
            raise InputError(
                f"There are {len(self.intents):,} intents and the limit is {MAX_INTENTS}. "
                "An intent names a kind of request, so many rows should share each."
            )
        if fallback is not None and fallback not in self.labels:
            raise InputError(f"The fallback {fallback!r} is not the label of any example.")
        spelt = {name_key(label): label for label in self.labels}
        self.fallback = fallback or next(
            filter(None, (spelt.get(name_key(n)) for n in _FALLBACKS)), None
        )

    def version(self, encoder: str, *, multilingual: bool = False) -> str:
        recipe = [_RECIPE, _MULTILINGUAL_RECIPE] if multilingual else _RECIPE
        digest = hashlib.sha256(json.dumps([recipe, encoder, self.fallback]).encode())
        digest.update(b"".join(map(_digest, self.rows)))
        return f"local-{digest.hexdigest()[:12]}"

    def warnings(self) -> list[str]:
        found = []
        if self.distinct > len(self.rows):
            found.append(
                f"Training uses {len(self.rows):,} of {self.distinct:,} different examples, "
                "leaving out some of the commonest intents."
            )
        counts = Counter(each.label for each in self.rows)
        if few := [label for label in self.labels if counts[label] < 10]:
            found.append(f"Labels with fewer than 10 examples: {', '.join(map(repr, few))}.")
        texts = Counter(text for text, _ in {(each.text, each.label) for each in self.rows})
        if torn := sum(count > 1 for count in texts.values()):
            found.append(f"Texts with more than one label: {torn}.")
        return found


def read_examples(path: Path, fallback: str | None = None) -> Examples:
    rows = read_rows(path, ("text", "label"))
    # Spreadsheets write TRUE and FALSE.
    yes_no = all(name_key(row.require("label")) in _YES_NO for row in rows)
    labels = _spellings(row.require("label") for row in rows)
    intents = _spellings(filter(None, (row.get("intent") for row in rows)))
    examples = []
    for row in rows:
        text, label, intent = row.require("text"), row.require("label"), row.get("intent")
        if len(text) > MAX_CHARACTERS:
            raise row.error(f"`text` is over the limit of {MAX_CHARACTERS:,} characters.")
        if not (label + (intent or "")).isprintable():
            raise row.error("`label` or `intent` holds a line break or a control character.")
        label = (_YES_NO if yes_no else labels)[name_key(label)]
        examples.append(Example(text, label, intent and intents[name_key(intent)]))
    try:
        return Examples(examples, fallback and labels.get(name_key(fallback), fallback))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the one of its spellings that is used: Tidegate's own, or the commonest."""
    counts = Counter(unicodedata.normalize("NFC", name) for name in names)
    rarest_first = sorted(counts, key=lambda name: (counts[name], name))
    spellings = {name_key(name): name for name in rarest_first}
    if spellings.keys() <= set(get_args(ModelRoute)):
        return {route: route for route in spellings}
    return spellings


def _digest(example: Example) -> bytes:
    row = json.dumps([example.text, example.label, example.intent])
    return hashlib.sha256(row.encode()).digest()


def _names(intent: tuple[str, str | None]) -> tuple[str, str]:
    return intent[0], intent[1] or ""


def _at_most(limit: int, examples: list[Example]) -> list[Example]:
    """Take from each intent in turn, so that rare ones keep all their examples."""
    taken: dict[tuple[str, str | None], int] = defaultdict(int)

    def turn(example: Example) -> int:
        taken[example.label, example.intent] += 1
        return taken[example.label, example.intent]

    return sorted(examples, key=turn)[:limit]
