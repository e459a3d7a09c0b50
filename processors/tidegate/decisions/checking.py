"""The one place where any provider's answers are checked, and margins and means are worked out.

A provider's reply is untrusted: it can echo the input anywhere, so no message here quotes it.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from tidegate.decisions.answers import (
    Answer,
    ChoiceAnswer,
    Failure,
    ScaleAnswer,
    Source,
    YesNoAnswer,
)
from tidegate.decisions.provider import ProviderError, RawAnswer, Reply
from tidegate.settings.failures import FailureKind
from tidegate.settings.questions import Choice, Question, Scale, YesNo

_REMEDY = "Check that the server speaks this provider's API, or use another model."
_FLOAT_ERROR = 1e-6
# Hosted models round to two decimals, so the chosen outcome can trail another on a near tie.
_NEAR_TIE = 0.02 + _FLOAT_ERROR


class _BadAnswerError(Exception):
    pass


def check_reply(
    questions: Mapping[str, Question], reply: Reply, source: Source
) -> tuple[dict[str, Answer | Failure], int]:
    """One result for each question, and the number of answers to questions never asked."""
    given = dict(reply.answers)
    if len(given) != len(reply.answers):
        raise ProviderError(
            FailureKind.INVALID, "The reply repeats a name.", _REMEDY, content=reply.content
        )
    results: dict[str, Answer | Failure] = {}
    for name, question in questions.items():
        raw = given.pop(name, None)
        if isinstance(raw, Failure):
            results[name] = replace(
                raw, source=_own(source, raw.source.model if raw.source else None)
            )
            continue
        try:
            results[name] = _checked(question, raw, source)
        except _BadAnswerError as error:
            results[name] = Failure(FailureKind.INVALID, str(error), _REMEDY, source)
    return results, len(given)


def _own(source: Source, model: str | None) -> Source:
    """The call's source, with the version that took one question if that is named."""
    return replace(source, model=model) if model else source


def _checked(question: Question, raw: RawAnswer | None, source: Source) -> Answer:
    if not isinstance(raw, RawAnswer):
        raise _BadAnswerError("The reply has no answer to this question.")
    if raw.kind != question.kind:
        raise _BadAnswerError(f"The answer is not of the kind asked, {question.kind}.")
    confidence = raw.reported_confidence
    common: dict[str, Any] = {
        "source": _own(source, raw.model),
        "details": raw.details,
        "reported_confidence": None if confidence is None else _unit(confidence, "confidence"),
    }
    outcome = None if raw.value is None else _outcome(question, raw.value)
    measured = None
    if raw.probabilities is not None:
        measured = _distribution(question, raw.probabilities)
        outcome = outcome or max(measured, key=measured.__getitem__)
        common |= {
            "probabilities": measured,
            "margin": _margin(outcome, measured, len(question.outcomes)),
            "top_probability": measured[outcome],
        }
    if outcome is None:
        raise _BadAnswerError("The answer has neither a value nor probabilities.")
    match question:
        case YesNo():
            return YesNoAnswer(value=outcome == "yes", p_yes=_p_yes(measured), **common)
        case Choice():
            return ChoiceAnswer(value=outcome, **common)
        case Scale():
            if raw.reported_mean is not None and not _within(
                raw.reported_mean, len(question.levels) - 1
            ):
                raise _BadAnswerError("The answer has a mean that is not on the scale.")
            return ScaleAnswer(value=int(outcome), mean=_mean(question, measured), **common)


def _outcome(question: Question, value: object) -> str:
    match question:
        case YesNo() if isinstance(value, bool):
            return "yes" if value else "no"
        case Choice() if isinstance(value, str) and value in question.options:
            return str(value)
        case Scale() if type(value) is int and 0 <= value < len(question.levels):
            return str(value)
    raise _BadAnswerError("The answer is not one of those offered.")


def _within(number: Any, highest: int) -> bool:
    is_number = isinstance(number, Real) and not isinstance(number, bool)
    return is_number and bool(0 <= number <= highest + _FLOAT_ERROR)  # False for NaN.


def _unit(number: Any, what: str) -> float:
    if not _within(number, 1):
        raise _BadAnswerError(f"The answer has a {what} that is not a number from 0 to 1.")
    return min(float(number), 1.0)


def _distribution(question: Question, given: object) -> dict[str, float]:
    outcomes = question.outcomes
    if not isinstance(given, Mapping) or not given:
        raise _BadAnswerError("The answer's probabilities are empty or malformed.")
    measured = {each: _unit(given[each], "probability") for each in outcomes if each in given}
    if len(measured) != len(given):
        raise _BadAnswerError("The answer gives a probability to something not offered.")
    total = math.fsum(measured.values())
    # Rounding moves each figure by up to 0.005. It can only have raised those above zero, which
    # keeps the upper bound meaningful for a question with hundreds of options.
    over = _tolerance(sum(p > 0 for p in measured.values()))
    under = _tolerance(len(outcomes)) if len(measured) == len(outcomes) else 1
    if total == 0 or not 1 - under <= total <= 1 + over:
        raise _BadAnswerError(f"The answer's probabilities sum to {total:.3f}, not 1.")
    # Scaled down but never up, so that rounding cannot flatter an answer.
    if total > 1 + _FLOAT_ERROR:
        return {each: p / total for each, p in measured.items()}
    return measured


def _tolerance(figures: int) -> float:
    return max(0.02, 0.005 * figures) + _FLOAT_ERROR


def _margin(outcome: str, measured: Mapping[str, float], offered: int) -> float:
    if outcome not in measured:
        raise _BadAnswerError("The answer has probabilities, but none for its own value.")
    rival = max((p for each, p in measured.items() if each != outcome), default=0.0)
    if rival - measured[outcome] > _NEAR_TIE:
        raise _BadAnswerError("The answer's value is not its most probable outcome.")
    if len(measured) < offered:
        # All the mass that is unaccounted for might belong to a single missing outcome.
        rival = max(rival, 1 - math.fsum(measured.values()))
    # Rounded, so that 0.7 - 0.3 meets a threshold of 0.4.
    return max(0.0, round(measured[outcome] - rival, 12))


def _p_yes(measured: Mapping[str, float] | None) -> float | None:
    if measured is None:
        return None
    return measured["yes"] if "yes" in measured else 1 - measured["no"]


def _mean(question: Scale, measured: Mapping[str, float] | None) -> float | None:
    if measured is None:
        return None
    total = math.fsum(measured.values())
    if 1 - total > _tolerance(len(question.levels)):
        return None
    return math.fsum(int(level) * p for level, p in measured.items()) / total
