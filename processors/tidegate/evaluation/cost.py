"""Scoring money and time. Amounts are US dollars for 1,000 requests, and null where unknown."""

import statistics
from collections.abc import Sequence

from tidegate.evaluation.rates import Estimate, Rate, percentile
from tidegate.evaluation.trial import Trial
from tidegate.events.base import Event

PER = 1000


class Saving(Event):
    """Against the baseline. A negative saving is an extra cost.

    `break_even_review_usd` is the price of one review at which both cost the same.
    `break_even_miss_usd` is what one missed review must cost for the extra spending to pay.
    """

    chat_calls_avoided: int
    models_usd: float | None = None
    total_usd: float | None = None
    break_even_review_usd: float | None = None
    break_even_miss_usd: float | None = None


class CostScore(Event):
    """Counts are for one pass over the rows. `reviewed` is all that waits for a person."""

    decision_calls: int
    chat_calls: int
    reused_chat_calls: int
    input_tokens: int
    output_tokens: int
    without_chat: Rate
    reviewed: Rate
    failed: Rate
    models_usd: float | None
    reviews_usd: float
    total_usd: Estimate
    p50_ms: float
    p95_ms: float
    saving: Saving | None


def score_cost(trials: Sequence[Trial], baseline: Sequence[Trial], review_usd: float) -> CostScore:
    """Both take the first repeat only. `baseline` is empty if there is none to compare with."""
    models, total = _models_usd(trials), Estimate()
    if models is not None:
        spent = (float(t.usage.cost_usd or 0) + review_usd * t.waits_for_person for t in trials)
        total = Estimate.mean([PER * each for each in spent])
    times = [trial.milliseconds for trial in trials]
    return CostScore(
        decision_calls=sum(trial.usage.decision_calls for trial in trials),
        chat_calls=sum(trial.usage.chat_calls for trial in trials),
        reused_chat_calls=sum(trial.reused_calls for trial in trials),
        input_tokens=sum(trial.usage.input_tokens for trial in trials),
        output_tokens=sum(trial.usage.output_tokens for trial in trials),
        without_chat=Rate.of(trial.usage.chat_calls == 0 for trial in trials),
        reviewed=Rate.of(trial.waits_for_person for trial in trials),
        failed=Rate.of(trial.has_failed for trial in trials),
        models_usd=models,
        reviews_usd=review_usd * _reviews(trials),
        total_usd=total,
        p50_ms=percentile(times, 50),
        p95_ms=percentile(times, 95),
        saving=_saving(trials, baseline, review_usd) if baseline else None,
    )


def _models_usd(trials: Sequence[Trial]) -> float | None:
    costs = [trial.usage.cost_usd for trial in trials if trial.usage.cost_usd is not None]
    return float(PER * sum(costs) / len(costs)) if len(costs) == len(trials) else None


def _reviews(trials: Sequence[Trial]) -> float:
    return PER * statistics.fmean(trial.waits_for_person for trial in trials)


def _misses(trials: Sequence[Trial]) -> float:
    return PER * statistics.fmean(trial.should_stop and trial.is_automatic for trial in trials)


def _saving(trials: Sequence[Trial], baseline: Sequence[Trial], review_usd: float) -> Saving:
    avoided = sum(t.usage.chat_calls for t in baseline) - sum(t.usage.chat_calls for t in trials)
    ours, theirs = _models_usd(trials), _models_usd(baseline)
    if ours is None or theirs is None:
        return Saving(chat_calls_avoided=avoided)
    models = theirs - ours
    more_reviews = _reviews(trials) - _reviews(baseline)
    fewer_misses = _misses(baseline) - _misses(trials)
    total = models - review_usd * more_reviews
    return Saving(
        chat_calls_avoided=avoided,
        models_usd=models,
        total_usd=total,
        break_even_review_usd=models / more_reviews if models * more_reviews > 0 else None,
        break_even_miss_usd=-total / fewer_misses if total < 0 < fewer_misses else None,
    )
