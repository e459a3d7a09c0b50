"""Watching a desk's folder, and taking up a higher version of its policy.

It compares the files' bytes, through every link. So it sees a swapped link as it sees an edit, on
any file system, and trusts no file's date.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tidegate.core.policy import Policy
from tidegate.errors import InputError, TidegateError
from tidegate.settings.cases import load_cases
from tidegate.settings.edits import Edition, left_for_restart, successor
from tidegate.settings.loading import load_policy, load_settings
from tidegate.settings.model import Settings

__all__ = ["PolicyWatch"]

log = logging.getLogger("tidegate.policy")

QUIET_SECONDS = 2.0
REMINDER_SECONDS = 60.0
_LOOK_SECONDS = 0.5
_SUFFIXES = (".cedar", ".yaml", ".yml", ".txt")

Admit = Callable[[Settings, Policy], Policy]
"""The last word on a new policy. It gives the one to run, or raises `TidegateError`."""


class PolicyWatch:
    """Read `current` at each use. `refusal` says why the folder's policy is not the one in force.

    Settings that came from no file have no folder to watch.
    """

    def __init__(
        self, settings: Settings, policy: Policy, admit: Admit = lambda _, policy: policy
    ) -> None:
        self.current = Edition(settings, policy, _count_cases(settings, policy))
        self.refusal: str | None = None
        self._source = settings.source
        self._directory = settings.policy.directory
        self._admit = admit
        self._seen: dict[str, str] | None = None
        self._judge_at: float | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Look on a thread, so that a slow disk or a large policy holds up no request."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(_LOOK_SECONDS):
                self.look(time.monotonic())

        threading.Thread(target=watch, name="policy-watch", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def look(self, now: float) -> None:
        """Judge the folder once it has been quiet. One that is refused is judged again later."""
        if (path := self._source.path) is None:
            return
        if (files := contents(path, self._directory)) != self._seen:
            self._seen, self._judge_at = files, now + QUIET_SECONDS
        elif self._judge_at is not None and now >= self._judge_at:
            try:
                self._judge(path)
            except Exception as error:  # Whatever is wrong with an edit, the work must go on.
                self.refusal, self._judge_at = str(error), now + REMINDER_SECONDS
                log.error(
                    "Refusing the edited desk, and keeping policy version %d: %s",
                    self.current.policy.version,
                    error,
                    exc_info=not isinstance(error, TidegateError),
                )

    def _judge(self, path: Path) -> None:
        edited = load_settings(path, **self._source.overrides)
        if edited.policy.directory != self._directory:
            self._directory, self._seen = edited.policy.directory, None
            return  # That folder has yet to be seen quiet.
        new = successor(self.current, edited, policy := load_policy(edited))
        if contents(path, self._directory) != self._seen:
            return
        if new:
            self.current = new._replace(policy=self._admit(new.settings, policy))
            log.warning("Policy version %d is now in force here.", policy.version)
        self.refusal = self._judge_at = None
        if names := left_for_restart(self.current.settings, edited):
            log.warning("These edited settings need a restart: %s.", ", ".join(names))


def require_whole(settings: Settings, policy: Policy) -> None:
    """Hold a starting worker's new policy to the same two tests: quiet, and passing its cases."""
    if path := settings.source.path:
        before = contents(path, settings.policy.directory)
        time.sleep(QUIET_SECONDS)
        reread = load_policy(load_settings(path, **settings.source.overrides))
        if reread.hash != policy.hash or contents(path, settings.policy.directory) != before:
            raise TidegateError(f"{path.parent} is still changing. Start again once it is whole.")
    Edition.tested(settings, policy)


def contents(path: Path, directory: str) -> dict[str, str]:
    """A digest of the settings file, and of each file that can be part of its policy."""
    paths = [path]
    with suppress(OSError):  # Loading the policy will say what is wrong.
        found = (path.parent / directory).glob("[!.]*")
        paths += [each for each in found if each.suffix.lower() in _SUFFIXES]
    return {str(each): _digest(each) for each in paths}


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        return str(error.strerror)


def _count_cases(settings: Settings, policy: Policy) -> dict[str, int]:
    """A file that cannot be read does not stop a start. It will stop the next version."""
    counts = {}
    with suppress(InputError):
        for file in load_cases(settings, policy):
            counts[file.name] = len(file.cases)
    return counts
