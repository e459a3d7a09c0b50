"""Child processes that never outlive their parent.

Each child shares a process group with a keeper: a shell that blocks on a pipe from the parent and
kills the whole group when the pipe closes. The kernel closes it however the parent ends, so this
holds after kill -9, on Linux and macOS alike, and for grandchildren. The group is not the
terminal's, so Ctrl-C reaches only the parent, which can stop its children in order.

A child may be given time to drain when its parent alone is killed. A second shell, the witness,
then waits in the parent's own group, and tells the keeper if it outlives the parent. Killing that
whole group kills the witness too, so the child ends at once.
"""

import math
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from tidegate.errors import InputError, TidegateError

__all__ = ["LOOPBACK", "Child", "free_port", "require_free_port", "until_stopped"]

LOOPBACK = "127.0.0.1"
_KEEPER = """
trap '' HUP INT TERM
if read -r child seconds && kill -s TERM "$child"; then
  while [ "$seconds" -gt 0 ] && kill -0 "$child"; do sleep 1; seconds=$((seconds - 1)); done
fi
kill -s KILL 0
"""
_WITNESS = """trap '' HUP INT TERM; read -r _; echo "$0" "$1" """
_POLL_SECONDS = 0.03
_QUOTED_LINES = 15


class Child:
    """A process, started at once. Its output is appended to `log`, or else shared with ours.

    If this process is killed, the child gets SIGTERM and `drain` seconds to end, or else no time.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log: Path | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        drain: float = 0,
    ) -> None:
        self.name = name
        self._log = log
        self._witness: subprocess.Popen[bytes] | None = None
        # The keeper comes first, so that there is no moment at which the child has none.
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            with ExitStack() as files:
                output = files.enter_context(log.open("ab")) if log else None
                self._log_start = output.tell() if output else 0
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    cwd=cwd,
                    process_group=self._keeper.pid,
                )
            if drain:
                self._witness = subprocess.Popen(
                    ["/bin/sh", "-c", _WITNESS, str(self.pid), str(math.ceil(drain))],
                    stdin=subprocess.PIPE,
                    stdout=self._keeper.stdin,
                    stderr=subprocess.DEVNULL,
                )
        except BaseException:
            self._keeper.communicate()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def returncode(self) -> int | None:
        """None while it runs, and minus the signal's number if a signal ended it."""
        return self._process.poll()

    def output(self) -> str:
        """What this child has written to its log."""
        if self._log is None:
            return ""
        with self._log.open("rb") as file:
            file.seek(self._log_start)
            return file.read().decode(errors="replace")

    def wait(self, timeout: float | None = None) -> int:
        return self._process.wait(timeout)

    def wait_until(self, ready: Callable[[], bool], timeout: float) -> None:
        """Poll `ready`. If the child ends or time runs out first, kill it and quote its log."""
        give_up = time.monotonic() + timeout
        try:
            while not ready():
                if self.returncode is not None:
                    raise self.failure()
                if time.monotonic() > give_up:
                    raise self.failure(f"was not ready after {timeout:g} s")
                time.sleep(_POLL_SECONDS)
        except BaseException:
            self.kill()
            raise

    def failure(self, what: str | None = None) -> TidegateError:
        """An error to raise, which says how the child ended and quotes the end of its log."""
        message = f"{self.name} {what or f'ended with status {self.returncode}'}."
        # Indented lines are stack frames, which would crowd out the line that names the cause.
        lines = [line for line in self.output().splitlines() if line and not line[0].isspace()]
        if lines:
            message += f" The end of {self._log}:\n" + "\n".join(lines[-_QUOTED_LINES:])
        return TidegateError(message)

    def send_signal(self, number: int) -> None:
        """Signal the child alone. Nothing happens if it has ended."""
        self._process.send_signal(number)

    def stop(self, grace: float = 20) -> int:
        """Send SIGTERM, wait up to `grace` seconds, then kill what is left. Returns the status."""
        try:
            self.send_signal(signal.SIGTERM)
            self.send_signal(signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                self.wait(grace)
        finally:
            self.kill()
        return self.wait()

    def kill(self) -> None:
        """Kill the child and all that it started."""
        if self._keeper.returncode is None:
            # Until the keeper is reaped, no other group can have been given its id.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            if self._witness:
                self._witness.kill()
                self._witness.communicate()
            self._keeper.communicate()
        self._process.kill()
        self._process.wait()


@contextmanager
def until_stopped() -> Iterator[None]:
    """Leave the block quietly on Ctrl-C or SIGTERM. For the main thread of a command."""
    stops = (signal.SIGINT, signal.SIGTERM)
    previous = {number: signal.signal(number, signal.default_int_handler) for number in stops}
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def require_free_port(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {LOOPBACK}:{port}: {os.strerror(error.errno or 0)}. "
            "Stop what is using that port, or choose another."
        ) from None


def free_port() -> int:
    """A free loopback port below the ephemeral range, where no outgoing connection will take it."""
    # The system's generator, because processes that seed `random` alike would pick alike.
    for port in random.SystemRandom().sample(range(20000, 32000), 200):
        with suppress(InputError):
            require_free_port(port)
            return port
    raise TidegateError("Found no free port on loopback between 20000 and 32000.")
