"""The gateway's state of format 1, which marked no timer as a real-time one."""

import orjson


def ages_a_total(key: str, value: bytes) -> bool:
    """Whether this key's timer takes a call off a total. Any other only forgets the call."""
    reservations = orjson.loads(value).get("reservations", ()) if key.startswith("call:") else ()
    return any(held.get("ends_at") for held in reservations)
