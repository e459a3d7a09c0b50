"""Writes that let Kafka compact away what an erasure has replaced.

Kafka never compacts a partition's open segment, and closes one only when a record comes after the
segment has reached the topic's `max.compaction.lag.ms`. An idle partition gets no such record. So
for that long after an erasure, the router has one written to each compacted partition every day.
"""

from datetime import datetime, timedelta

from tidegate.core.stage import Step, Stored
from tidegate.events.calls import Sweep

KEY = "sweep"
INTERVAL = timedelta(days=1)
# The `compaction_lag` of topics.yaml, and one more interval.
_SPAN = timedelta(days=8)


class Sweeping(Stored):
    due: datetime
    until: datetime


def begin(step: Step) -> None:
    """A task has one timer for all its erasures, and a new one never puts it off."""
    running = step.get(KEY, Sweeping)
    due = running.due if running else step.now + INTERVAL
    step.put(KEY, Sweeping(due=due, until=step.now + _SPAN), due, real_time=True)


def sweep(step: Step) -> None:
    """The change to this timer is the write to the router's own changelog."""
    for partition in range(step.state.task.partitions):
        step.send("approvals", KEY, None, partition=partition)
        for topic in ("tool-calls", "controls"):
            step.send(topic, KEY, Sweep(), partition=partition)
    sweeping = step.get(KEY, Sweeping)
    if sweeping is None or step.now >= sweeping.until:
        step.delete(KEY)
    else:
        sweeping.due = min(step.now + INTERVAL, sweeping.until)
        step.put(KEY, sweeping, sweeping.due, real_time=True)
