"""What another policy, or another margin, would have done with the recorded requests.

It calls no model and no person. Where one would have had to decide, it says so.
"""

from collections.abc import Callable
from datetime import datetime

from tidegate.audit.log import Log
from tidegate.audit.replay.calls import CallReplay
from tidegate.audit.replay.routes import RouteReplay
from tidegate.audit.replay.tally import UNKNOWN, Change, Tally
from tidegate.core.policy import Policy

__all__ = ["UNKNOWN", "Change", "Tally", "replay"]


def replay(
    log: Log,
    policy: Policy | None,
    *,
    margin: float | None = None,
    since: datetime | None = None,
    on_change: Callable[[Change], None],
) -> Tally:
    """With no `policy` or `margin`, each entry keeps its own. Before `since`, history stands."""
    tally = Tally(since, on_change)
    routes = RouteReplay(log, margin, tally)
    routes.run()
    CallReplay(log, policy, tally, routes.is_diverted).run()
    return tally
