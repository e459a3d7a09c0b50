"""Several stages from one command: a process each, which start and stop together.

A child says how it fares through a status file: `ready`, or the cause of its end.
"""

import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tidegate._support.processes import Child
from tidegate.errors import InputError, TidegateError

__all__ = ["READY", "on_stop_signals", "supervise"]

READY = "ready"
_STARTING_POLL, _RUNNING_POLL = 0.03, 0.25


@contextmanager
def on_stop_signals(stop: Callable[[], None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous = {number: signal.signal(number, lambda *_: stop()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def supervise(
    commands: Mapping[str, Sequence[str]], ready: Callable[[], None], grace: float
) -> None:
    """Run each stage's command, with its status file as a last argument, until a signal comes.

    If a stage ends, the others are drained, and its cause is raised. A second signal cuts the
    drain short. If this process is killed, the stages still drain.
    """
    signals: list[None] = []
    with ExitStack() as stack:
        stack.enter_context(on_stop_signals(lambda: signals.append(None)))
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidegate-run-")))
        except OSError as error:
            raise TidegateError(
                f"Cannot make a temporary folder: {error.strerror}. Make room, or set TMPDIR."
            ) from None
        children = []
        for name, command in commands.items():
            children.append(Child(name, [*command, folder / name], drain=grace))
            stack.callback(children[-1].kill)

        announced, ended = False, None
        while not signals and ended is None:
            if not announced and all(_status(folder, child) == READY for child in children):
                announced = True
                ready()
            time.sleep(_RUNNING_POLL if announced else _STARTING_POLL)
            ended = next((child for child in children if child.returncode is not None), None)

        for child in children:
            child.send_signal(signal.SIGTERM)
        give_up = time.monotonic() + grace
        while any(child.returncode is None for child in children):
            if len(signals) > 1 or time.monotonic() > give_up:
                break
            time.sleep(_STARTING_POLL)
        # A service manager may signal the whole group, and a child may then end first.
        if signals:
            ended = next((child for child in children if (child.returncode or 0) > 0), None)
        if ended is not None:
            raise _failure(folder, ended)


def _status(folder: Path, child: Child) -> str:
    try:
        return (folder / child.name).read_text(encoding="utf-8")
    except FileNotFoundError:
        return ""


def _failure(folder: Path, child: Child) -> TidegateError:
    status, code = _status(folder, child), child.returncode or 0
    if status not in ("", READY):
        return (InputError if code == 2 else TidegateError)(f"{child.name}: {status}")
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
    return TidegateError(f"The {child.name} stage {how}, so the others were stopped.")
