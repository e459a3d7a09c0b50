"""Probabilities from the token with which a chat model names its answer."""

import math
from collections import defaultdict
from itertools import accumulate
from typing import Any

from tidegate.decisions.answers import Failure
from tidegate.decisions.provider import RawAnswer
from tidegate.decisions.providers import wire
from tidegate.decisions.providers.thinking import without_thinking
from tidegate.settings.failures import FailureKind
from tidegate.settings.questions import Choice, Question, Scale, YesNo

# No I: as the first word of "I cannot help", it would count as an answer.
LABELS = "ABCDEFGHJKLMNOPQ"
TOP_LOGPROBS = 20

_AROUND_A_LABEL = " \t\r\n\"'`*.:()[]"
_MALFORMED = Failure(
    FailureKind.INVALID,
    "The reply's logprobs are not log probabilities.",
    "Use another server, or `mode: json`.",
)
_ONLY_THINKING = Failure(
    FailureKind.UNPARSEABLE,
    "The model thought, and wrote no answer.",
    "Switch off the model's thinking, or raise max_tokens.",
)


def read_choice(question: Question, choice: Any) -> RawAnswer | Failure:
    """The answer in one of a completion's `choices`. Without logprobs, it is unmeasured."""
    outcomes = dict(zip(LABELS, question.outcomes, strict=False))
    tokens = wire.at(choice, "logprobs", "content")
    if not isinstance(tokens, list) or not tokens:
        said = without_thinking(wire.content_of(wire.at(choice, "message")) or "")
        return _unmeasured(question, outcomes.get(_label(said)))
    tokens = _after_thinking(tokens, wire.at(choice, "message"))
    if not tokens:
        return _ONLY_THINKING
    # Found among the tokens, which need not spell `content`: a server may strip some from it.
    token = next((each for each in tokens if _label(wire.at(each, "token"))), tokens[0])
    alternatives = _alternatives(token)
    if alternatives is None:
        return _MALFORMED
    masses: dict[str, float] = defaultdict(float)
    for text, p in alternatives:
        if (outcome := outcomes.get(_label(text))) is not None:
            masses[outcome] += p
    mass = math.fsum(masses.values())
    if mass < wire.MIN_LABEL_MASS:
        on_format = _label(token["token"]) in outcomes
        kind = FailureKind.INCONCLUSIVE if on_format else FailureKind.UNPARSEABLE
        return wire.low_label_mass(mass, kind)
    # A label that was not listed may hold all the unlisted mass. Leaving that share unassigned
    # keeps each probability, and the margin, a lower bound.
    unlisted = max(0.0, 1 - math.fsum(p for _, p in alternatives))
    total = mass if len(masses) == len(outcomes) else mass + unlisted
    probabilities = {outcome: p / total for outcome, p in masses.items()}
    return RawAnswer(question.kind, None, probabilities, details={"label_mass": min(mass, 1.0)})


def _after_thinking(tokens: list[Any], message: Any) -> list[Any]:
    """Thinking that starts "A customer asks" must not be measured as the answer A."""
    texts = [wire.text(token, "token") or "" for token in tokens]
    whole = "".join(texts)
    answer = without_thinking(whole)
    apart = wire.text(message, "reasoning_content") or wire.text(message, "reasoning") or ""
    if answer == whole and apart.strip():
        if not wire.content_of(message):
            return []
        answer = whole.lstrip().removeprefix(apart.strip())
    if answer == whole:
        return tokens
    begins = len(whole) - len(answer) if whole.endswith(answer) else 0
    ends = accumulate(map(len, texts))
    return [token for token, end in zip(tokens, ends, strict=True) if end > begins]


def _label(text: Any) -> str:
    return text.strip(_AROUND_A_LABEL).upper() if isinstance(text, str) else ""


def _alternatives(token: Any) -> list[tuple[str, float]] | None:
    """Each candidate for this position with its probability, or None if they make no sense."""
    listed = wire.at(token, "top_logprobs") or []
    if not isinstance(listed, list) or not isinstance(wire.at(token, "token"), str):
        return None
    if all(wire.at(each, "token") != token["token"] for each in listed):
        listed = [*listed, token]
    alternatives = []
    for each in listed:
        text, logprob = wire.at(each, "token"), wire.at(each, "logprob")
        if not isinstance(text, str) or type(logprob) not in (int, float) or not logprob <= 1e-4:
            return None
        alternatives.append((text, math.exp(max(logprob, -9999))))
    return alternatives if math.fsum(p for _, p in alternatives) <= 1.02 else None


def _unmeasured(question: Question, outcome: str | None) -> RawAnswer | Failure:
    if outcome is None:
        return Failure(
            FailureKind.UNPARSEABLE,
            "The reply has no logprobs, and is not one of the offered letters.",
            "Use a model that gives logprobs, or `mode: json`.",
        )
    match question:
        case YesNo():
            return RawAnswer(question.kind, outcome == "yes")
        case Choice():
            return RawAnswer(question.kind, outcome)
        case Scale():
            return RawAnswer(question.kind, int(outcome))
