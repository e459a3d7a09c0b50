"""How long intake rests after a commit.

A transaction costs the broker as much as dozens of records do. Left alone, intake would make one
for each request at a moderate load, and set off as many in every later stage. Its rest lets the
requests that arrive meanwhile travel together, for one short wait at the door.
"""

_RESTS_A_COMMIT = 3
_LONGEST_SECONDS = 0.06


def rest_seconds(stepping: float, committing: float) -> float:
    """Time spent on steps counts as rest, so a backlog is worked off without any."""
    return max(0, min(_LONGEST_SECONDS, _RESTS_A_COMMIT * committing) - stepping)
