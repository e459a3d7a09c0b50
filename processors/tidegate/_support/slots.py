"""How many calls a model has open, who goes next, and a clock that leaves out the wait."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tidegate._support.turns import FairQueue, Owner

# One more slot for every twenty answers, so that at most one call in twenty probes in vain.
_ANSWERS_A_SLOT = 20
# An answer that took over half of its timeout shows little room to spare.
_SLOW_ANSWERS_A_SLOT = 400
# A model that still answers nothing after this many cuts is down, and fewer calls will not help.
_CUTS_UNTIL_DOWN = 20


class Ticket:
    """Whose question this is, and a clock that stands still while the question queues."""

    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.on_change: Callable[[], None] = lambda: None
        """Called when a wait begins or ends."""
        self._waits = 0
        self._stopped_at = self._seconds_queued = 0.0

    @property
    def is_queueing(self) -> bool:
        return self._waits > 0

    def now(self) -> float:
        return (self._stopped_at if self._waits else _now()) - self._seconds_queued

    @contextmanager
    def queueing(self) -> Iterator[None]:
        if not self._waits:
            self._stopped_at = _now()
        self._waits += 1
        self.on_change()
        try:
            yield
        finally:
            self._waits -= 1
            if not self._waits:
                self._seconds_queued += _now() - self._stopped_at
            self.on_change()


class Slots:
    """A semaphore that serves owners in turn, and shrinks while its model is overloaded."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.released = 0
        self.answers = 0
        """Calls that the model has answered. A change shows that it is up."""
        self._limit = float(most)
        self._taken = 0
        self._waiting: FairQueue[asyncio.Future[None]] = FairQueue()
        self._cut_at = float("-inf")
        self._answered_at: deque[float] = deque(maxlen=most)
        self.cuts_since_answer = 0

    async def acquire(self, ticket: Ticket) -> None:
        if self._has_room():
            self._taken += 1
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.add(turn, ticket.owner)
        try:
            with ticket.queueing():
                await turn
        except asyncio.CancelledError:
            self._waiting.discard(turn)
            if turn.done() and not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._taken -= 1
        self.released += 1
        self._hand_out()

    def answered(self, seconds: float, timeout: float) -> None:
        self.answers += 1
        self._answered_at.append(_now())
        self.cuts_since_answer = 0
        needed = _SLOW_ANSWERS_A_SLOT if seconds > timeout / 2 else _ANSWERS_A_SLOT
        self._limit = min(self.most, self._limit + 1 / needed)
        self._hand_out()

    def rate_limited(self, began: float) -> None:
        """A call made at the loop time `began` was turned away."""
        self._cut(began, self._limit / 2)

    def timed_out(self, began: float) -> None:
        """A server that queues calls can take no more at once than it answers within a timeout."""
        answered = sum(at >= began for at in self._answered_at)
        self._cut(began, min(self._limit, answered) / 2)

    def _cut(self, began: float, limit: float) -> None:
        # Calls that were open together tell of the same overload, so they make one cut.
        if began > self._cut_at:
            self._limit, self._cut_at = max(1, limit), _now()
            self.cuts_since_answer += 1
            self._hand_out()

    def _has_room(self) -> bool:
        is_down = self.cuts_since_answer > _CUTS_UNTIL_DOWN
        return self._taken < (self.most if is_down else int(self._limit))

    def _hand_out(self) -> None:
        while self._waiting and self._has_room():
            turn = self._waiting.next_in_turn()
            self._waiting.discard(turn)
            if not turn.cancelled():
                self._taken += 1
                turn.set_result(None)


def _now() -> float:
    return asyncio.get_running_loop().time()
