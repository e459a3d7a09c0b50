"""Kafka keeps an erased person's records for days. The client hides their content meanwhile."""

from dataclasses import replace
from typing import Any, Self

from tidegate.client.feed import AsyncFeed, E, Record
from tidegate.client.link import Link
from tidegate.events import Approval, Result, keys
from tidegate.events.codec import SALT_HEADER
from tidegate.events.erasure import Erased, erased_approval, erased_result


class Erasures:
    """Each requester's latest erasure."""

    def __init__(self) -> None:
        self.marks: dict[str, Erased] = {}

    async def read(self, link: Link) -> None:
        async with AsyncFeed[Any](link, "erasures", until_end=True) as feed:
            async for record in feed:
                if mark := Erased.of_key(record.key):
                    self.marks[mark.requester] = max(mark, self.marks.get(mark.requester, mark))

    def covers(self, result: Result) -> bool:
        mark = self.marks.get(keys.requester_key(result.tenant, result.principal_id or ""))
        return mark is not None and mark.covers(result)


class HistoryFeed(AsyncFeed[E]):
    """`results` or `approvals` from the start, less what had been erased on entry."""

    def __init__(self, link: Link, topic: str, *, until_end: bool) -> None:
        super().__init__(link, topic, from_start=True, until_end=until_end)
        self._erasures = Erasures()
        # The offset of the last tombstone of each approval of an erased person.
        self._forgotten: dict[str | None, int] = {}

    async def __aenter__(self) -> Self:
        await self._erasures.read(self._link)
        if self._topic.name == "approvals" and self._erasures.marks:
            await self._find_forgotten()
        return await super().__aenter__()

    async def _find_forgotten(self) -> None:
        """Time would not do: an erasure leaves open a call whose outcome has become unknown."""

        def is_theirs(key: bytes | None) -> bool:
            return keys.router_key((key or b"").decode(errors="replace")) in self._erasures.marks

        async with AsyncFeed[Any](
            self._link, "approvals", until_end=True, wanted=is_theirs
        ) as feed:
            async for record in feed:
                if record.event is None and record.problem is None:
                    self._forgotten[record.key] = record.offset

    def _record(self, message: Any) -> Record[Any]:
        record: Record[Any] = super()._record(message)
        match record.event:
            case Result() if self._erasures.marks and self._erasures.covers(record.event):
                record.headers.pop(SALT_HEADER, None)
                return replace(record, event=erased_result(record.event))
            case Approval() if record.offset < self._forgotten.get(record.key, 0):
                return replace(record, event=erased_approval(record.event))
        return record
