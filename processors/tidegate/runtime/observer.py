"""What a commit loop tells telemetry. Each call is on the loop's own thread, so keep it short."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from tidegate.core.stage import Received, State, Step, Timer
from tidegate.events.base import Event

__all__ = ["NoObserver", "Observer", "Phase", "Scannable", "Taken"]

# `waiting`: the Schema Registry or the JWKS is down. `wrong_clock`: the worker is out of its group
# until its clock agrees with Kafka's. `behind`: it is out of its group until its policy is as new
# as the one in force.
Phase = Literal[
    "joining", "restoring", "running", "waiting", "wrong_clock", "behind", "draining", "stopped"
]


class Taken(NamedTuple):
    """A step, with its times in nanoseconds since 1970. A task's `adopt` has no `event`."""

    event: Event | Received | Timer | None
    step: Step
    started_ns: int
    ended_ns: int


class Scannable(State, Protocol):
    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        """The committed keys that start with `prefix`, in order, with their values."""


class Observer(Protocol):
    def committed(self, steps: Sequence[Taken]) -> None:
        """Kafka has committed these steps. One that was aborted is never told."""

    def beat(self) -> None:
        """The loop is alive, in whichever phase. A silent broker can delay it by 15 s."""

    def changed(self, phase: Phase, tasks: Sequence[int]) -> None:
        """The loop has entered a phase, holding these tasks."""

    def sampled(self, states: Sequence[Scannable], lag: Mapping[tuple[str, int], int]) -> None:
        """About once a second while running: the tasks, and the offsets unread in each input.

        The states may be read only during the call.
        """


class NoObserver:
    def committed(self, steps: Sequence[Taken]) -> None: ...

    def beat(self) -> None: ...

    def changed(self, phase: Phase, tasks: Sequence[int]) -> None: ...

    def sampled(self, states: Sequence[Scannable], lag: Mapping[tuple[str, int], int]) -> None: ...
