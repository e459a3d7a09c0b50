"""What one entry of `notify` has yet to be told, and when its next notice may go.

An item is told once under its id, however often its snapshot is published, and even if it closes
and opens again. It counts as told only when the service has taken the notice.
"""

from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta

from tidegate.events import keys
from tidegate.events.approvals import SPOT_CHECK
from tidegate.notify.items import Item
from tidegate.settings.notify import NotifySettings

# More items than this within `WINDOW` are a flood. One summary goes, and then nothing for `WINDOW`.
MOST_SINGLES = 5
WINDOW = timedelta(minutes=1)
_FIRST_RETRY, _LONGEST_RETRY = timedelta(seconds=2), timedelta(minutes=5)


def channel_id(entry: NotifySettings) -> str:
    """It outlasts a new order of the entries and a new secret, and is not made from the URL."""
    place = entry.url.env or str(entry.url.file)
    after = entry.after and entry.after.total_seconds()
    return keys.digest(place, sorted(entry.kinds or ()), sorted(entry.roles or ()), after)[:16]


class Channel:
    def __init__(self, entry: NotifySettings) -> None:
        self.entry = entry
        self.id = channel_id(entry)
        self.told: set[str] = set()
        self._untold: dict[str, Item] = {}
        self._singles: deque[datetime] = deque(maxlen=MOST_SINGLES)
        self._not_before: datetime | None = None
        self._retry = _FIRST_RETRY

    def waits(self, item: Item) -> None:
        """Take an item's latest snapshot. A vote can change its roles, and so who is told."""
        if item.approval_id not in self.told and self._wants(item):
            self._untold[item.approval_id] = item
        else:
            self.closed(item.approval_id)

    def closed(self, approval_id: str) -> None:
        self._untold.pop(approval_id, None)

    def due(self, now: datetime) -> list[Item]:
        after = self.entry.after
        return [i for i in self._untold.values() if not after or i.opened_at + after <= now]

    def next_notice(self, now: datetime) -> list[Item]:
        """The items of the notice to send now: none, one, or many to sum up."""
        if self._not_before and now < self._not_before:
            return []
        due = sorted(self.due(now), key=lambda item: item.opened_at)
        return due if len(due) > self._singles_left(now) else due[:1]

    def delivered(self, items: Sequence[Item], now: datetime) -> None:
        for item in items:
            self.told.add(item.approval_id)
            self.closed(item.approval_id)
        self._retry = _FIRST_RETRY
        if len(items) == 1 and self._singles_left(now):
            self._singles.append(now)
        else:
            self._not_before = now + WINDOW

    def failed(self, now: datetime) -> timedelta:
        """Gives the time until the next try."""
        wait, self._retry = self._retry, min(2 * self._retry, _LONGEST_RETRY)
        self._not_before = now + wait
        return wait

    def _singles_left(self, now: datetime) -> int:
        return MOST_SINGLES - sum(now - sent < WINDOW for sent in self._singles)

    def _wants(self, item: Item) -> bool:
        kinds, roles = self.entry.kinds, self.entry.roles
        # An item that names no role might be for anyone, and must not go untold.
        for_them = not roles or not item.roles or not item.roles.isdisjoint(roles)
        return for_them and (item.kind in kinds if kinds else item.kind != SPOT_CHECK)
