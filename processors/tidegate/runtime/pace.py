"""Short waits that let requests share transactions.

A transaction costs the broker as much as dozens of records do, and a record that comes alone sets
off one in every later stage. So the stages that feed the router send in batches when they are busy.
"""

import asyncio
from contextlib import suppress

_RESTS_A_COMMIT = 6
_LONGEST_REST = 0.03
_SHARE_WAITED = 1 / 8
_LONGEST_WAIT = 0.25


def rest_seconds(stepping: float, committing: float) -> float:
    """Intake's rest after a commit. Input has gathered during its steps too, so they count."""
    return max(0, min(_LONGEST_REST, _RESTS_A_COMMIT * committing) - stepping)


class AnswerBatcher:
    """A model's answers leave together, once any has waited long enough or `most` are waiting."""

    def __init__(self, most: int) -> None:
        self._most, self._waiting = most, 0
        self._leaving = asyncio.Event()

    async def join(self, took: float, left: float) -> None:
        """Wait for at most a small share of the seconds that the answer took, or has left."""
        leaving = self._leaving
        self._waiting += 1
        if self._waiting < self._most:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_LONGEST_WAIT, _SHARE_WAITED * min(took, left))):
                    await leaving.wait()
        if leaving is self._leaving:
            self._leaving, self._waiting = asyncio.Event(), 0
            leaving.set()
            await asyncio.sleep(0)  # The others then reach the producer's batch in time.
