"""Follows what waits, and keeps one notice at a time under way for each channel."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from datetime import datetime
from typing import NamedTuple

from tidegate.events.approvals import Approval
from tidegate.notify.channel import Channel
from tidegate.notify.items import Item
from tidegate.notify.sending import place_of, send
from tidegate.notify.wording import console_address, write_notice
from tidegate.settings import Settings

log = logging.getLogger("tidegate.notify")


class _Sending(NamedTuple):
    items: list[Item]
    taken: Future[bool]


class Notifier:
    """A mark says that a channel was told of an item. `marks` are those on record.

    `keep` stores a mark or, given False, removes it. `count` is told how each notice fared.
    """

    def __init__(
        self,
        settings: Settings,
        marks: Iterable[str],
        keep: Callable[[str, bool], None],
        count: Callable[[str, bool], None] = lambda place, taken: None,
    ) -> None:
        self._settings = settings
        self._keep = keep
        self._count = count
        self._channels = {channel.id: channel for channel in map(Channel, settings.notify)}
        self._sending: dict[Channel, _Sending] = {}
        # Marks, by approval, that no record of `approvals` has accounted for yet.
        self._unclaimed: dict[str, list[str]] = {}
        for mark in marks:
            channel_id, _, approval_id = mark.partition("/")
            self._unclaimed.setdefault(approval_id, []).append(mark)
            if channel := self._channels.get(channel_id):
                channel.told.add(approval_id)

    def take(self, approval_id: str, approval: Approval | None) -> None:
        """A record of `approvals`. Its tombstone says that the id will not come again."""
        if approval is None:
            self._forget(approval_id)
            return
        self._unclaimed.pop(approval_id, None)
        item = Item.of(approval) if approval.state == "pending" else None
        for channel in self._channels.values():
            if item:
                channel.waits(item)
            else:
                channel.closed(approval_id)

    def caught_up(self) -> None:
        """Remove the marks of approvals that Kafka no longer has."""
        for approval_id, marks in self._unclaimed.items():
            for mark in marks:
                self._keep(mark, False)
            for channel in self._channels.values():
                channel.told.discard(approval_id)
        self._unclaimed = {}

    def turn(self, now: datetime) -> None:
        self._collect(now)
        for channel in self._channels.values():
            if channel not in self._sending and (items := channel.next_notice(now)):
                notice = write_notice(items, console_address(self._settings.console))
                taken = send(channel.entry.url, self._settings.base_dir, notice)
                self._sending[channel] = _Sending(items, taken)

    def drain(self, now: datetime, seconds: float) -> None:
        """Wait for the notices under way, so that the next notifier need not repeat them."""
        wait([sending.taken for sending in self._sending.values()], seconds)
        self._collect(now)

    def _collect(self, now: datetime) -> None:
        for channel, (items, taken) in list(self._sending.items()):
            if not taken.done():
                continue
            del self._sending[channel]
            place = place_of(channel.entry.url)
            self._count(place, taken.result())
            if taken.result():
                channel.delivered(items, now)
                for item in items:
                    self._keep(f"{channel.id}/{item.approval_id}", True)
            else:
                seconds = channel.failed(now).total_seconds()
                log.warning("The service in %s took no notice. Next try in %g s.", place, seconds)

    def _forget(self, approval_id: str) -> None:
        for channel in self._channels.values():
            channel.closed(approval_id)
            if approval_id in channel.told:
                channel.told.remove(approval_id)
                self._keep(f"{channel.id}/{approval_id}", False)
