"""How long to wait before trying again."""

# Enough to reach any longest wait, and few enough not to overflow a float.
_MOST_DOUBLINGS = 40


def backoff_seconds(failures: int, first: float, longest: float, spread: float = 0) -> float:
    """The wait after this many failures in a row: `first`, doubling up to `longest`.

    `spread`, from 0 to 1, takes up to half of it off, so that callers do not all return at once.
    """
    doublings = min(max(failures - 1, 0), _MOST_DOUBLINGS)
    return min(first * 2.0**doublings, longest) * (1 - spread / 2)
