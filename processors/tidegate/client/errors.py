"""What the client raises. A refusal or a denial is a result, never one of these."""

from tidegate.errors import TidegateError
from tidegate.events import Result


class BrokerError(TidegateError):
    """Kafka cannot be reached, lacks a topic, or refuses this user."""


class BarredError(BrokerError):
    """This Kafka user may not use the topic, or there is none. To ask again will not help."""


class WaitTimeoutError(TidegateError, TimeoutError):
    """The record was published and may yet be carried out. `last` is its latest known result."""

    def __init__(self, message: str, last: Result | None = None) -> None:
        super().__init__(message)
        self.last = last
