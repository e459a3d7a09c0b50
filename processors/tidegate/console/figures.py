"""The overview's figures, from the requests that one person may see."""

import math
from collections import Counter
from datetime import datetime
from decimal import Decimal
from typing import Any, get_args

from tidegate.console.trail import Trail, is_spot_check
from tidegate.console.viewer import Viewer
from tidegate.events.base import Route

ROUTES: tuple[str, ...] = get_args(Route)
_COLUMNS = 30
_STEP_SECONDS = (10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400)
_MOST_DENIALS = 8
_ANSWERED = ("resolved", "rejected")


def overview(viewer: Viewer) -> dict[str, Any]:
    """Every open request is counted. The other figures are of those that arrived in the period.

    The start of an older request may lie before what a restarted console reads.
    """
    seen, since, now = viewer.trails(), viewer.period_start(), viewer.now
    trails = [trail for trail in seen if trail.started_at >= since]
    usages = [trail.usage for trail in trails if trail.usage]
    # These take in reviewers' calls, which are not for a requester.
    judged = trails if viewer.is_staff else []
    denials = Counter(rule for trail in judged for rule in trail.denials)
    observed = Counter(rule for trail in judged for rule, _ in trail.observed)
    still_open = sum(trail.is_open for trail in seen)
    return {
        "requests": len(usages) + still_open,
        "open": still_open,
        "observed": _ranked(observed),
        "wrong_routes": _wrong_routes(viewer),
        "finished": len(usages),
        "without_chat": sum(usage.chat_calls == 0 for usage in usages),
        "cost_usd": f"{sum((usage.cost_usd or 0 for usage in usages), Decimal(0)):f}",
        "unpriced": sum(usage.cost_usd is None for usage in usages),
        "latency": _latency(trails),
        "denied": denials.total(),
        "denials": _ranked(denials)[:_MOST_DENIALS],
        "routes": [_route(name, [t for t in trails if t.route == name]) for name in ROUTES],
        **_series(trails, since, now),
    }


def _wrong_routes(viewer: Viewer) -> dict[str, Any] | None:
    """A spot check that nobody answered says nothing either way."""
    states = [item.state for item in viewer.decided() if is_spot_check(item)]
    if not (wrong := [state == "rejected" for state in states if state in _ANSWERED]):
        return None
    # SciPy is large, and a desk with no spot checks need not load it.
    from tidegate.evaluation.rates import Rate

    return Rate.of(wrong).model_dump()


def _ranked(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))


def _route(name: str, trails: list[Trail]) -> dict[str, Any]:
    return {"route": name, "requests": len(trails), "latency": _latency(trails)}


def _latency(trails: list[Trail]) -> dict[str, float] | None:
    """Nearest-rank percentiles. A wait for a person would drown what the pipeline took."""
    seconds = sorted(
        (trail.ended_at - trail.started_at).total_seconds()
        for trail in trails
        if trail.ended_at and trail.routed_at and not trail.wait
    )
    if not seconds:
        return None
    return {f"p{rank}": seconds[math.ceil(len(seconds) * rank / 100) - 1] for rank in (50, 95)}


def _series(trails: list[Trail], since: datetime, now: datetime) -> dict[str, Any]:
    """Columns by time of arrival, as narrow as will reach back to the first request."""
    first = max(since, min((trail.started_at for trail in trails), default=now))
    least = (now - first).total_seconds() / (_COLUMNS - 1)
    step = next((s for s in _STEP_SECONDS if s >= least), math.ceil(least / 86_400) * 86_400)
    start = (int(now.timestamp()) // step - _COLUMNS + 1) * step
    routes: list[Counter[str]] = [Counter() for _ in range(_COLUMNS)]
    costs, chat_calls = [Decimal(0)] * _COLUMNS, [0] * _COLUMNS
    for trail in trails:
        column = min(max(int(trail.started_at.timestamp() - start) // step, 0), _COLUMNS - 1)
        if trail.route:
            routes[column][trail.route] += 1
        if trail.usage:
            costs[column] += trail.usage.cost_usd or 0
            chat_calls[column] += trail.usage.chat_calls
    columns = [
        {"at": start + n * step, "routes": routes[n], "cost_usd": float(cost), "chat_calls": calls}
        for n, (cost, calls) in enumerate(zip(costs, chat_calls, strict=True))
    ]
    return {"step_seconds": step, "columns": columns}
