"""Writes that wait for their target to come back.

If each kept to its own backoff, a thousand of them would make over a million attempts in a day,
each with its audit entry. So they queue, and one tries for all. Each that gets through lets two
more go, which empties the queue quickly and stops as soon as the target falters again.
"""

from collections.abc import Iterator

from tidegate.core.desk.retry import Retry
from tidegate.core.dispatcher.delivery import Delivery
from tidegate.core.dispatcher.moves import backoff, is_overdue
from tidegate.core.dispatcher.queues import Lane, RetryQueue
from tidegate.core.stage import Step

_RELEASED_BY_A_SUCCESS = 2
# Cancelled writes can leave a long gap, and one step must stay short.
_PLACES_PER_STEP = 256


class Retries:
    """One tool's retry queues, for the length of one step."""

    def __init__(self, step: Step, lane: Lane, retry: Retry) -> None:
        self._step = step
        self._lane = lane
        self._retry = retry

    def join(self, delivery: Delivery) -> None:
        """A write that has had its turn goes to the back. Any other keeps its place."""
        step, key = self._step, RetryQueue.key_for(delivery.effect)
        queue = step.get(key, RetryQueue) or RetryQueue(key=key, failures=delivery.unsent)
        if delivery.retry_position is None:
            self._lane.retrying += 1
            queue.has_newcomers = True
        elif delivery.retry_position < queue.head:
            queue.leave(step, delivery.retry_position)
        else:
            return
        delivery.retry_position = queue.join(step, delivery.effect)
        queue.due = queue.due or step.now + backoff(queue.failures, self._retry)
        self._save(queue)

    def leave(self, delivery: Delivery) -> None:
        if delivery.retry_position is None:
            return
        queue = self._step.get(RetryQueue.key_for(delivery.effect), RetryQueue)
        assert queue is not None
        queue.leave(self._step, delivery.retry_position)
        delivery.retry_position = None
        self._lane.retrying -= 1
        self._save(queue)

    def on_timer(self, key: str) -> list[Delivery]:
        """The write whose turn it is to try."""
        step = self._step
        queue = step.get(key, RetryQueue)
        assert queue is not None
        if is_overdue(queue.due, step.now):
            self._lane.catch_up_to = step.now
        released = list(self._take(queue, 1))
        if released:
            queue.failures += 1
            queue.due = step.now + backoff(queue.failures, self._retry)
        else:
            queue.due = step.now if queue.head < queue.tail else None
        self._save(queue)
        return released

    def on_target_reached(self, delivery: Delivery) -> list[Delivery]:
        """The writes that may follow this one, which the target has answered."""
        if not self._lane.retrying:
            return []
        had_waited = delivery.retry_position is not None
        self.leave(delivery)
        queue = self._step.get(RetryQueue.key_for(delivery.effect), RetryQueue)
        if queue is None or not (had_waited or queue.has_newcomers):
            return []
        queue.failures, queue.has_newcomers = 0, False
        queue.due = self._step.now + self._retry.backoff
        released = list(self._take(queue, _RELEASED_BY_A_SUCCESS))
        self._save(queue)
        return released

    def _take(self, queue: RetryQueue, count: int) -> Iterator[Delivery]:
        for _ in range(_PLACES_PER_STEP):
            if not count or queue.head == queue.tail:
                return
            record = queue.next(self._step)
            # One with a job is making a try of its own, and joins again if that fails.
            if record and record.delivery and not record.delivery.job:
                count -= 1
                yield record.delivery

    def _save(self, queue: RetryQueue) -> None:
        if queue.waiting:
            self._step.put(queue.key, queue, queue.due, real_time=True)
        else:
            self._step.delete(queue.key)
