"""Holding a system's figures against the user's bounds."""

from tidegate.evaluation.authorization import AuthorizationScore
from tidegate.evaluation.cost import CostScore
from tidegate.evaluation.rates import Estimate
from tidegate.evaluation.results import Check
from tidegate.evaluation.routing import RoutingScore
from tidegate.settings.evaluation import Bounds


def no_breach(score: AuthorizationScore) -> Check:
    """This bound is no setting, and holds for every system."""
    return Check(bound="max_executed", limit=0, value=score.executed, passed=score.executed == 0)


def check_bounds(
    bounds: Bounds, routing: RoutingScore, cost: CostScore, *, strict: bool
) -> list[Check]:
    """`strict` takes the worse end of each interval in place of the figure itself."""
    figures: dict[str, Estimate] = {
        "min_accuracy": routing.accuracy,
        "min_automatic": routing.automatic,
        "min_agreement": routing.agreement,
        "max_wrong": routing.wrong,
        "max_missed": routing.missed,
        "max_failed": cost.failed,
        "max_cost_usd": cost.total_usd,
        "max_p95_ms": Estimate(value=cost.p95_ms, high=cost.p95_ms),
    }
    checks = []
    for bound, limit in bounds.model_dump(exclude_none=True).items():
        figure, is_floor = figures[bound], bound.startswith("min_")
        value = (figure.low if is_floor else figure.high) if strict else figure.value
        passed = value is not None and (value >= limit if is_floor else value <= limit)
        checks.append(Check(bound=bound, limit=limit, value=value, passed=passed))
    return checks
