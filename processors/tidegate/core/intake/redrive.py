"""Whether a dead letter may be sent again. Sending one vouches for the principal inside it."""

from datetime import datetime

from tidegate.core.desk import Desk
from tidegate.events.approvals import Command
from tidegate.events.codec import Codec, UnreadableError
from tidegate.events.requests import DeadLetter, Envelope


def revived(
    letter: DeadLetter, desk: Desk, codec: Codec, now: datetime
) -> Envelope | Command | str:
    """The record to send, or why there is none."""
    if letter.origin.topic not in ("requests", "commands"):
        return "Only its stage may write the topic that it came from."
    if letter.truncated:
        return "Its value was cut, or had a token taken out."
    if now - letter.origin.at >= desk.timing.dedup_window:
        return "It is older than the dedup window, so it could repeat what its sender sent again."
    payload: Envelope | Command
    try:
        if letter.origin.topic == "requests":
            payload = codec.decode(Envelope, letter.value, letter.headers)
        else:
            payload = codec.decode(Command, letter.value, letter.headers)
    except UnreadableError as error:
        return f"It still cannot be read. {error}"
    if payload.principal is None:
        # With the token of whoever redrives, it would run under that person's own rights.
        return "It names no principal, and its token was not kept."
    return payload
