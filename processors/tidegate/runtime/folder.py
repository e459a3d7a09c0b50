"""A worker's folder on disk: its state, and the transactional id that it comes back under."""

import itertools
import re
import uuid
from pathlib import Path

from filelock import FileLock, Timeout

from tidegate.errors import InputError


class StateFolder:
    """The first of `home/0`, `home/1`, ... that no running worker holds."""

    def __init__(self, home: Path) -> None:
        try:
            self.path, self._lock = _claim(home.expanduser())
            self.worker_id = self._identify()
        except OSError as error:
            raise InputError(
                f"Cannot keep state in {home}: {error.strerror}. Choose another state_dir."
            ) from None

    def release(self) -> None:
        self._lock.release()

    def _identify(self) -> str:
        file = self.path / "worker-id"
        # A new id in place of a damaged one only leaves an open transaction to time out.
        if not (file.exists() and re.fullmatch(rb"[0-9a-f]{32}", file.read_bytes().strip())):
            file.write_text(uuid.uuid4().hex)
        return file.read_text().strip()


def _claim(home: Path) -> tuple[Path, FileLock]:
    for number in itertools.count():
        path = home / str(number)
        # State holds customers' text.
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(path / "lock", blocking=False, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            continue
        return path, lock
    raise AssertionError("unreachable")
