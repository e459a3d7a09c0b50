"""Where a call is counted. All calls that share a counter share a partition key."""

from datetime import timedelta
from typing import Any, NamedTuple

from tidegate.core.desk.tools import Signature
from tidegate.events.base import Identity
from tidegate.events.keys import digest


class Counter(NamedTuple):
    """A call's claim on one running limit. `key` names the total that it adds to."""

    limit: str
    key: str
    amount: int
    window: timedelta


def _key(by: str, who: Identity, arguments: dict[str, Any]) -> str:
    value = who.id if by == "principal" else None if by == "tenant" else arguments.get(by)
    return digest("key", who.tenant, by, value)[:32]


def partition_key(tool: Signature | None, who: Identity, arguments: dict[str, Any]) -> str:
    return _key(tool.partition_by if tool else "principal", who, arguments)


def counters(name: str, tool: Signature, who: Identity, arguments: dict[str, Any]) -> list[Counter]:
    return [
        Counter(
            limit_name,
            f"{name}.{limit_name}:{_key(limit.per or tool.partition_by, who, arguments)}",
            arguments[limit.sum] if limit.sum else 1,
            limit.window,
        )
        for limit_name, limit in tool.limits.items()
    ]


def shapes(tools: dict[str, Signature]) -> dict[str, str]:
    """What each limit's stored totals mean. A change would make them wrong."""
    return {
        f"{name}.{limit_name}": (
            f"{'sum of ' + limit.sum if limit.sum else 'count'} "
            f"per {limit.per or tool.partition_by}, partitioned by {tool.partition_by}"
        )
        for name, tool in tools.items()
        for limit_name, limit in tool.limits.items()
    }
