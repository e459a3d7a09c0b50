"""From a message to probabilities: which pieces of it to read, and how their opinions add up.

    question   pieces                      answer
    routing    whole, and each clause      review if unfamiliar, mixed or a bare follow-up
    yes/no     whole, each sentence, and   the likeliest yes, since it may hide anywhere
               the same of earlier turns
    scale      whole, and each window      the highest
    choice     whole                       the fallback label, or no lead at all, if unfamiliar

All of this is pure: the caller embeds `Reading.pieces` and passes the vectors back.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from tidegate.core.messages import clean
from tidegate.decisions.local.model import Floats, Model, Opinion, Probabilities, step
from tidegate.decisions.local.text import (
    Standing,
    as_asked,
    clauses,
    faint_questions,
    is_code,
    is_substantial,
    may_speak_of_trouble,
    sentences,
    speaks_of_trouble,
    standing,
    unnumbered,
    windows,
)
from tidegate.decisions.request import Request
from tidegate.settings.questions import Kind

Doubt = Literal["unfamiliar", "mixed", "follow_up", "long", "code"]

_MAX_CLAUSES = 32
_MAX_FRAGMENTS = 64
_FRAGMENT_CHARACTERS = 10
# Another label is a second request only if it scores this share of the first one's score.
_RIVAL_SHARE = 0.57
# In another language scores lie closer together, and the clauses have to tell.
_FOREIGN_RIVAL_SHARE = 0.8
# Seen in the whole text and in no clause, it must also reach this score.
_RIVAL_SUPPORT = 0.3
# Clauses are less like the examples than whole texts are, so they have a lower floor.
_STRANGE = 0.3
_SURE = 0.8
# A clause asks for nothing more only if that is this likely.
_HARMLESS = 0.7
# With no fallback label, some of the lead is kept, so that the best guess still shows.
_MAX_SPREAD = 0.9


@dataclass(frozen=True, slots=True, repr=False)
class Message:
    text: str
    history: tuple[tuple[str, str], ...] = ()
    """Roles and texts, oldest first."""

    @classmethod
    def of(cls, request: Request) -> "Message":
        """Any mapping but `text` with `history` is read as its JSON, so that nothing is skipped."""
        match request.input:
            case {"text": str(text), **rest} if rest.keys() <= {"history"}:
                turns = rest.get("history") or []
                if isinstance(turns, list) and all(map(_is_turn, turns)):
                    history = tuple((turn["role"], clean(turn["text"])) for turn in turns)
                    return cls(clean(text), history)
        return cls(clean(request.text))


@dataclass(frozen=True, slots=True)
class Verdict:
    probabilities: Mapping[str, float]
    intent: str | None
    similarity: float
    doubt: Doubt | None
    """What took most of the probability away from the model's first opinion, if anything did."""
    other_intents: tuple[str, ...] = ()
    """Those that a clause clearly asks for, under the same label as the whole."""

    @property
    def choice(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)


@dataclass(frozen=True, slots=True)
class Reading:
    model: Model
    kind: Kind
    pieces: Sequence[str] = field(repr=False)
    """The whole text, then its parts."""
    doubt: Doubt | None = None
    """Set when the wording alone sends the message to review."""
    faint: int = 0
    """So many of the last pieces say too little to bear on the route, but may name an intent."""

    def verdict(self, vectors: Mapping[str, Floats]) -> Verdict:
        whole, *parts = (self.model.opinion(piece, vectors[piece]) for piece in self.pieces)
        parts, faint = parts[: len(parts) - self.faint], parts[len(parts) - self.faint :]
        labels = self.model.manifest.labels
        doubts: dict[Doubt, float] = {self.doubt: 1.0} if self.doubt else {}
        doubts["unfamiliar"] = 1 - whole.familiarity
        if self.kind == "choice" and self.model.routes:
            said = list(zip(self.pieces[1 : 1 + len(parts)], parts, strict=True))
            strange = [step(_STRANGE - part.similarity) for t, part in said if is_substantial(t)]
            doubts["unfamiliar"] = max([doubts["unfamiliar"], *strange])
            doubts.setdefault("follow_up", min(each.aside for each in (whole, *parts)))
            if labels[whole.probabilities.argmax()] == "lookup":
                said = [(t, p) for t, p in said if p.aside < _HARMLESS or may_speak_of_trouble(t)]
                parts = [part for _, part in said]
            doubts["mixed"] = 1.0 if self._says_more(whole, said) else self._mixed(whole, parts)
        doubt = max(doubts, key=doubts.__getitem__)
        readings = [(self._doubted(whole.probabilities, doubts[doubt]), whole)]
        if self.kind != "choice":
            readings += [(part.probabilities, part) for part in parts]
        heights = [self._height(label) for label in labels]
        probabilities, opinion = max(readings, key=lambda each: float(each[0] @ heights))
        doubted = opinion is whole and doubts[doubt] > 0.5
        return Verdict(
            dict(zip(labels, probabilities.tolist(), strict=True)),
            None if doubted else opinion.intent,
            whole.similarity,
            doubt if doubted else None,
            _other_intents(whole, parts, faint) if self.kind == "choice" else (),
        )

    def _height(self, label: str) -> int:
        return int(label) if self.kind == "scale" else label == "yes"

    def _says_more(self, whole: Opinion, said: Sequence[tuple[str, Opinion]]) -> bool:
        """Whether a lookup's reply, which closes the request, would leave a clause unanswered.

        "Wrong size" is too short to score as a second request. So a model that knows what a
        harmless remark looks like lets only those pass. Any other model goes by a list of words.
        """
        top = whole.probabilities.argmax()
        if self.model.manifest.labels[top] != "lookup":
            return False
        for text, part in said:
            if part.probabilities.argmax() == top:
                continue
            harmless = part.aside + (1 - part.aside) * part.probabilities[top]
            can_tell = self.model.knows_asides and not part.is_foreign
            is_doubtful = harmless < _HARMLESS or may_speak_of_trouble(text)
            if speaks_of_trouble(text) or (can_tell and is_doubtful):
                return True
        return False

    def _mixed(self, whole: Opinion, parts: Sequence[Opinion]) -> float:
        """How likely it is that some part asks for another route than the whole."""
        top = whole.probabilities.argmax()
        bar = _RIVAL_SHARE * float(whole.support[top])

        def second_best(values: Floats | Probabilities) -> float:
            return float(np.delete(values, top).max())

        whole_bar = _FOREIGN_RIVAL_SHARE * float(whole.support[top]) if whole.is_foreign else bar
        found = [step(second_best(whole.support) - max(whole_bar, _RIVAL_SUPPORT))]
        for part in parts:
            # Squared, so that a fragment must be fairly sure before it outweighs the whole.
            sure = (part.familiarity * second_best(part.probabilities)) ** 2
            part_bar = min(bar, _RIVAL_SUPPORT) if part.is_foreign else bar
            found.append(sure * step(second_best(part.support) - part_bar))
        return max(found)

    def _doubted(self, probabilities: Probabilities, doubt: float) -> Probabilities:
        labels, fallback = self.model.manifest.labels, self.model.manifest.fallback
        if fallback is None:
            doubt *= _MAX_SPREAD
            return (1 - doubt) * probabilities + doubt / len(labels)
        moved = (1 - doubt) * probabilities
        moved[labels.index(fallback)] += doubt
        return moved


def _other_intents(
    whole: Opinion, parts: Sequence[Opinion], faint: Sequence[Opinion]
) -> tuple[str, ...]:
    top = whole.probabilities.argmax()
    sure = [part for part in parts if part.familiarity * part.probabilities[top] > _SURE]
    # Small words never make the model sure, so it is enough that they lean the same way.
    sure += [part for part in faint if part.probabilities.argmax() == top]
    return tuple(sorted({part.intent for part in sure if part.intent} - {whole.intent or ""}))


def read(model: Model, kind: Kind, message: Message) -> Reading:
    if kind == "choice" and model.routes:
        return _route(model, message)
    parts = []
    if kind == "yes_no":
        for text in (message.text, *(text for _, text in message.history)):
            found = sentences(text) if model.manifest.by_sentence else []
            parts += [*windows(text), *_grouped(found)]
    elif kind == "scale":
        parts = windows(message.text)
    return Reading(model, kind, _distinct(message.text, parts))


def _route(model: Model, message: Message) -> Reading:
    text = _standing_request(message)
    if text and is_code(text):
        return Reading(model, "choice", _distinct(text, []), "code")
    if text is None:
        return Reading(model, "choice", _distinct(message.text, []), "follow_up")
    parts = clauses(text)
    if len(parts) > _MAX_CLAUSES:
        return Reading(model, "choice", _distinct(text, []), "long")
    pieces = _distinct(text, [*parts, *faint_questions(text)[:_MAX_CLAUSES]])
    return Reading(model, "choice", pieces, faint=len(pieces) - len(_distinct(text, parts)))


def _standing_request(message: Message) -> str | None:
    """The text that says what is wanted: the message, or the earlier request that it repeats."""
    latest = as_asked(message.text)
    said = list(_with_what_came_before([*message.history, ("user", message.text)]))
    match standing(latest, said.pop()[1]):
        case Standing.ALONE:
            return latest
        case Standing.POINTS_BACK if message.history:
            return latest
        case Standing.REPEATS:
            for text, after in reversed(said):
                earlier = as_asked(text)
                if (found := standing(earlier, after)) is not Standing.REPEATS:
                    return earlier if found is Standing.ALONE else None
    return None


def _with_what_came_before(turns: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Each of the customer's texts, and what the desk said just before it."""
    for (earlier_role, earlier), (role, text) in pairwise([("user", ""), *turns]):
        if role == "user":
            yield text, "" if earlier_role == "user" else earlier


def _grouped(found: list[str]) -> list[str]:
    """Join fragments, so that a text of a thousand tiny lines costs little more than prose.

    A sentence is never joined to others, because harmless neighbours would hide what it says.
    """
    fragments = [each for each in dict.fromkeys(found) if len(each) < _FRAGMENT_CHARACTERS]
    size = len(fragments) // _MAX_FRAGMENTS + 1
    joined = [" ".join(fragments[at : at + size]) for at in range(0, len(fragments), size)]
    return [each for each in found if len(each) >= _FRAGMENT_CHARACTERS] + joined


def _distinct(whole: str, parts: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(unnumbered, [whole, *parts])))


def _is_turn(turn: object) -> bool:
    match turn:
        case {"role": str(), "text": str(), **rest}:
            return not rest
    return False
