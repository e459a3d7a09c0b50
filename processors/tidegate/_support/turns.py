"""A queue in which tenants take turns, and so do the requesters of one tenant."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)
V = TypeVar("V")


class Owner(NamedTuple):
    tenant: str = ""
    requester: str = ""


class _Ring(OrderedDict[str, V]):
    _served: str | None = None

    def next_in_turn(self) -> str:
        # The last one served goes to the back only now, behind any that have come since.
        if self._served is not None and self._served in self:
            self.move_to_end(self._served)
        self._served = next(iter(self))
        return self._served


class FairQueue(Generic[T]):
    """One requester's items keep their order."""

    def __init__(self) -> None:
        self._tenants: _Ring[_Ring[OrderedDict[T, None]]] = _Ring()
        self._owners: dict[T, Owner] = {}

    def __len__(self) -> int:
        return len(self._owners)

    def add(self, item: T, owner: Owner) -> None:
        requesters = self._tenants.setdefault(owner.tenant, _Ring())
        requesters.setdefault(owner.requester, OrderedDict())[item] = None
        self._owners[item] = owner

    def next_in_turn(self) -> T:
        """Use up a turn, and give the item whose turn it is. It stays until it is discarded."""
        requesters = self._tenants[self._tenants.next_in_turn()]
        return next(iter(requesters[requesters.next_in_turn()]))

    def discard(self, item: T) -> None:
        if (owner := self._owners.pop(item, None)) is None:
            return
        requesters = self._tenants[owner.tenant]
        del requesters[owner.requester][item]
        if not requesters[owner.requester]:
            del requesters[owner.requester]
        if not requesters:
            del self._tenants[owner.tenant]
