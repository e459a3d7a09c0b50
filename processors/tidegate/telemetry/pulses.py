"""How the stages that share a health port tell each other that they are alive.

Each keeps a small file locked, and rewrites it from its own loop. The kernel drops the lock however
the process ends, so a file that nobody has locked is left over, and is ignored.
"""

import fcntl
import os
import struct
import time
from pathlib import Path
from typing import NamedTuple

_SUFFIX = ".pulse"
# The phase, the last beat by the monotonic clock, which a host's processes share, and the loopback
# port of the stage's metrics, or 0.
_FORMAT = struct.Struct("16sdH")
_WRITE_SECONDS = 0.25
_CLAIM_TRIES, _CLAIM_PAUSE = 20, 0.01

STARTING = "starting"


class Reading(NamedTuple):
    phase: str
    silent_seconds: float
    metrics_port: int = 0


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Pulse:
    def __init__(self, folder: Path, stage: str, metrics_port: int) -> None:
        """Raises `FileExistsError` if a living process has this stage's file."""
        self._metrics_port = metrics_port
        self._file = os.open(folder / f"{stage}{_SUFFIX}", os.O_RDWR | os.O_CREAT, 0o600)
        # A reader holds a leftover file's lock for a moment.
        for _ in range(_CLAIM_TRIES):
            if try_lock(self._file):
                self.enter(STARTING)
                return
            time.sleep(_CLAIM_PAUSE)
        self.close()
        raise FileExistsError(stage)

    def enter(self, phase: str) -> None:
        self._phase, self._written = phase.encode(), time.monotonic()
        os.pwrite(self._file, _FORMAT.pack(self._phase, self._written, self._metrics_port), 0)

    def beat(self) -> None:
        if time.monotonic() - self._written >= _WRITE_SECONDS:
            self.enter(self._phase.decode())

    def close(self) -> None:
        os.close(self._file)


def read_pulses(folder: Path) -> dict[str, Reading]:
    readings = {}
    for path in sorted(folder.glob(f"*{_SUFFIX}")):
        with path.open("rb") as file:
            if try_lock(file.fileno(), fcntl.LOCK_SH):
                continue
            data = file.read()
        if len(data) == _FORMAT.size:
            phase, written, port = _FORMAT.unpack(data)
            silent = time.monotonic() - written
            readings[path.stem] = Reading(phase.rstrip(b"\0").decode(), silent, port)
        else:
            readings[path.stem] = Reading(STARTING, 0)
    return readings
