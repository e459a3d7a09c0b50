"""Where a call is counted. All calls that share a counter share a partition key."""

from datetime import timedelta
from typing import Any, NamedTuple

from tidegate.core.desk.tools import Signature
from tidegate.core.policy.bundle import Bundle
from tidegate.events.base import Identity
from tidegate.events.keys import digest


class Counter(NamedTuple):
    """A call's claim on one running limit. `key` names the total that it adds to.

    With no `window`, the amount never ages.
    """

    limit: str
    key: str
    amount: int
    window: timedelta | None


def _key(by: str, who: Identity, arguments: dict[str, Any]) -> str:
    value = who.id if by == "principal" else None if by == "tenant" else arguments.get(by)
    return digest("key", who.tenant, by, value)[:32]


def partition_key(tool: Signature | None, who: Identity, arguments: dict[str, Any]) -> str:
    return _key(tool.partition_by if tool else "principal", who, arguments)


def amounts(tool: Signature, arguments: dict[str, Any], facts: dict[str, Any]) -> dict[str, int]:
    """What a call adds to each limit. One whose fact could not be had is left out, which denies."""
    return {
        name: (facts if limit.sum in tool.facts else arguments)[limit.sum] if limit.sum else 1
        for name, limit in tool.limits.items()
        if limit.sum not in tool.facts or limit.sum in facts
    }


def counters(
    name: str, tool: Signature, who: Identity, arguments: dict[str, Any], added: dict[str, int]
) -> list[Counter]:
    return [
        Counter(
            limit_name,
            f"{stored}:{_key(limit.per or tool.partition_by, who, arguments)}",
            added[limit_name],
            None if limit.window == "forever" else limit.window,
        )
        for limit_name, stored, limit in tool.stored_limits(name)
        if limit_name in added
    ]


def shapes(tools: dict[str, Signature]) -> dict[str, str]:
    """What each limit's stored totals mean. A change would make them wrong."""
    return {
        stored: (
            f"{'sum of ' + limit.sum if limit.sum else 'count'} "
            f"per {limit.per or tool.partition_by}, partitioned by {tool.partition_by}"
            f"{', for ever' if limit.window == 'forever' else ''}"
        )
        for name, tool in tools.items()
        for _, stored, limit in tool.stored_limits(name)
    }


def lost_totals(old: Bundle, new: Bundle) -> str | None:
    """Why `new` would miss calls that `old` has counted, unless it says that it means to.

    Dropping a limit counts too, or a rename could be made in two versions.
    """
    windows = _windows(new)
    for name, was in _windows(old).items():
        said_in = new.forget_totals.get(name, 0)
        if said_in == new.version or old.version < said_in < new.version:
            continue
        remedy = f"write `forget_totals: {{{name}: {new.version}}}` under `policy`"
        if name not in windows:
            return (
                f"the limit {name} is gone, and its totals would be forgotten. If you renamed it "
                f"or its tool, give it `continues: {name}`. To do without its totals, {remedy}."
            )
        if windows[name] > was:
            return (
                f"the limit {name} has a longer window, and earlier calls would still leave its "
                f"totals at the end of the old one. To accept that, {remedy}."
            )
    return None


def _windows(bundle: Bundle) -> dict[str, timedelta]:
    return {
        stored: timedelta.max if isinstance(limit.window, str) else limit.window
        for name, tool in bundle.tools.items()
        for _, stored, limit in tool.stored_limits(name)
    }
