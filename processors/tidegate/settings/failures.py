"""The ways in which a question can go unanswered. Settings and scripts name them."""

from enum import StrEnum


class FailureKind(StrEnum):
    TIMEOUT = "timeout"
    CAPACITY = "capacity"
    UNAVAILABLE = "unavailable"
    REFUSED = "refused"
    UNPARSEABLE = "unparseable"
    OVERLONG = "overlong"
    INVALID = "invalid"
    UNSUPPORTED = "unsupported"
    """This provider cannot take the question: past its limits, or it has no examples for it."""
    NO_OPTION_FITS = "no_option_fits"
    INCONCLUSIVE = "inconclusive"
