"""The text of a notice."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC
from typing import NamedTuple
from urllib.parse import urlencode

from tidegate.events.approvals import WaitKind
from tidegate.notify.items import Item
from tidegate.settings.console import ConsoleSettings

_TITLES: dict[WaitKind, str] = {
    "tool_call": "a call waits for approval",
    "review": "a request waits for review",
    "unknown_outcome": "a call's outcome is unknown",
    "spot_check": "an automatic answer waits for a spot check",
}
_MOST_LINES = 10


class Notice(NamedTuple):
    title: str
    body: str


def console_address(console: ConsoleSettings) -> str:
    return console.origins[0] if console.origins else f"http://127.0.0.1:{console.port}"


def write_notice(items: Sequence[Item], console: str) -> Notice:
    """`items` come oldest first."""
    first, inbox = items[0], f"{console}/#inbox"
    since = f"{first.opened_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    if len(items) == 1:
        lines = [_about(first), f"Waiting since {since}."]
        if first.roles:
            lines.append(f"For: {', '.join(sorted(first.roles))}.")
        lines.append(f"{inbox}?{urlencode({'id': first.approval_id})}")
        return Notice(f"Tidegate: {_TITLES[first.kind]}", "\n".join(lines))

    counts = Counter((item.kind, _about(item)) for item in items)
    # Money may have moved on an unknown outcome, so a flood of other kinds must not hide one.
    groups = sorted(counts, key=lambda group: (group[0] != "unknown_outcome", -counts[group]))
    lines = [f"{counts[group]:,} x {group[1]}" for group in groups[:_MOST_LINES]]
    if others := sum(counts[group] for group in groups[_MOST_LINES:]):
        lines.append(f"{others:,} more.")
    lines += [f"The oldest has waited since {since}.", inbox]
    return Notice(f"Tidegate: {len(items):,} items wait for a person", "\n".join(lines))


def _about(item: Item) -> str:
    tool = f" of {item.tool}" if item.tool else ""
    why = "rule" if item.kind == "tool_call" else "reason"
    return f"{item.kind}{tool}, {why} {', '.join(item.rules)}."
