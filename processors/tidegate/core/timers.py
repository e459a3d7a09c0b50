"""When a timer may fire. The runtime and the in-memory driver both follow this rule.

An outage must delay work and change no answer. So a timer that ends a wait, or forgets a key, fires
only once its task has read everything that reached Kafka before the due time. The task's
*watermark* says how far that is. The router's also covers what intake has yet to pass on, and the
dispatcher's what intake and the router have, since a cancel or a pause comes that way.

A *real-time* timer, such as a retry's, is about the world outside, and waits for no watermark.
"""

from datetime import datetime

# The stages whose unread input holds back a stage's watermark, besides its own. They are in the
# order in which records pass through them, and the runtime waits for each in turn.
UPSTREAM: dict[str, tuple[str, ...]] = {"router": ("intake",), "dispatcher": ("intake", "router")}


def may_fire(due: datetime, *, real_time: bool, now: datetime, watermark: datetime) -> bool:
    return due <= now and (real_time or due <= watermark)
