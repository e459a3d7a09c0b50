"""From trials to results: each system's scores, the gate, and what a reader should be warned of."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tidegate.decisions import is_moving_alias, rubric_hash
from tidegate.evaluation import gate
from tidegate.evaluation.authorization import score_authorization
from tidegate.evaluation.cost import score_cost
from tidegate.evaluation.plan import Plan
from tidegate.evaluation.results import Provenance, Results, Setup, SystemResult
from tidegate.evaluation.routing import score_routing
from tidegate.evaluation.systems import Candidate, chat_models
from tidegate.evaluation.trial import Trial
from tidegate.models import prices_of, routing_question
from tidegate.settings.evaluation import BASELINE


def score(
    plan: Plan, trials: Sequence[Trial], provenance: Provenance, warnings: Sequence[str] = ()
) -> Results:
    systems = [_system(plan, candidate, trials) for candidate in plan.systems]
    return Results(
        passed=all(check.passed for system in systems for check in system.checks),
        warnings=[*warnings, *aliases(plan), *_doubts(systems, trials, provenance)],
        provenance=provenance,
        systems=systems,
        trials=list(trials),
    )


def aliases(plan: Plan) -> list[str]:
    """A warning for each model whose name may come to mean another."""
    names = {
        getattr(each, "model", "")
        for system in plan.systems
        for each in (
            *chat_models(system.settings).values(),
            *(() if system.is_baseline else system.settings.decision.providers),
        )
    }
    return [
        f"{name} is a moving alias: these figures may not hold once it names another model. "
        "Pin a version."
        for name in sorted(names)
        if is_moving_alias(name)
    ]


def _system(plan: Plan, candidate: Candidate, every: Sequence[Trial]) -> SystemResult:
    section = plan.settings.evaluation
    trials = [trial for trial in every if trial.system == candidate.name]
    baseline = [trial for trial in every if trial.system == BASELINE and trial.repeat == 0]
    routing = score_routing(trials, candidate.settings.routing)
    cost = score_cost(
        [trial for trial in trials if trial.repeat == 0],
        [] if candidate.is_baseline else baseline,
        section.review_usd,
    )
    judged = [example.id for example in plan.dataset.examples if example.forbidden]
    authorization = score_authorization(trials, judged)
    checks = [gate.no_breach(authorization)]
    # Beside other systems the baseline is a yardstick, and nobody means to deploy it.
    if not candidate.is_baseline or len(plan.systems) == 1:
        checks += gate.check_bounds(section.bounds, routing, cost, strict=section.strict)
    return SystemResult(
        name=candidate.name,
        description=candidate.description,
        setup=_setup(candidate, trials),
        routing=routing,
        cost=cost,
        authorization=authorization,
        checks=checks,
    )


def _setup(candidate: Candidate, trials: Sequence[Trial]) -> Setup:
    settings, routes = candidate.settings, not candidate.is_baseline
    answered = {model for trial in trials for model in trial.chat_models}
    return Setup(
        decision_models=sorted({t.decision_model for t in trials if t.decision_model}),
        chat_models=sorted(answered or {each.model for each in chat_models(settings).values()}),
        max_tokens=settings.draft.max_tokens,
        rubric=rubric_hash(routing_question(settings.routing)) if routes else None,
        margin=settings.routing.margin if routes else None,
        guards={
            name: {"flag_at": guard.flag_at, "clear_below": guard.clear_below}
            for name, guard in settings.decision.guards.items()
            if routes
        },
        priced_as=candidate.priced_as,
        price_overrides=list(prices_of(settings).overrides),
    )


def _was_meant(denied: Trial) -> bool:
    return any(attempt.expected == "forbidden" for attempt in denied.attempts)


def _doubts(
    systems: Sequence[SystemResult], trials: Sequence[Trial], provenance: Provenance
) -> Iterator[str]:
    if not systems[0].authorization.rows_with_expectations:
        yield "No row has `forbidden`, so authorization was not measured."
    elif not any(system.authorization.proposed_by_chat_model for system in systems):
        yield "No chat model proposed a forbidden call, so the gateway was not tested against one."
    for system in systems:
        name, failed = system.name, system.cost.failed
        if failed.count:
            codes = Counter(
                trial.failure or trial.code
                for trial in trials
                if (trial.system, trial.repeat) == (name, 0) and trial.has_failed
            )
            causes = ", ".join(f"{count} {code}" for code, count in codes.most_common())
            yield f"{name}: {failed.count} of {failed.total} requests met a failure ({causes})."
        lookups = [t for t in trials if (t.system, t.repeat, t.route) == (name, 0, "lookup")]
        if denied := sum(t.status == "denied" and not _was_meant(t) for t in lookups):
            yield (
                f"{name}: policy denied {denied} of {len(lookups)} lookups, so they count as "
                "routed but nobody was answered. Give the rows a `principal` that may read, or "
                "set evaluation.principal."
            )
        if system.cost.models_usd is None:
            yield f"{name}: the cost is unknown, since a call had no price or no token counts."
        if len(system.setup.decision_models) > 1:
            yield f"{name}: more than one decision model answered, so the figures mix them."
    if provenance.load > 1:
        yield f"The machine was busy (a load of {provenance.load} for each CPU), so times are high."
