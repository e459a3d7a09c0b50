"""Finished trials, on disk as they finish, so that an interrupted run can go on."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from tidegate.errors import InputError
from tidegate.evaluation.trial import Key, Trial
from tidegate.events.base import Event


class Header(Event):
    """`fingerprint` covers all that a trial depends on, bar the code and remote models."""

    format: Literal[1] = 1
    fingerprint: str
    commit: str | None


class Journal:
    """A header, then a trial on each line. `header` is that of the run's first start."""

    def __init__(self, path: Path, header: Header, *, fresh: bool) -> None:
        self._path = path
        self.header = header
        self.trials: dict[Key, Trial] = {}
        if path.exists() and not fresh:
            self._restore(header.fingerprint)

    def add(self, trial: Trial) -> None:
        # The header waits for the first trial, so a run that fails to start leaves nothing behind.
        lines = [trial] if self.trials else [self.header, trial]
        with self._path.open("a" if self.trials else "w", encoding="utf-8") as file:
            file.writelines(f"{line.model_dump_json()}\n" for line in lines)
        self.trials[trial.key] = trial

    def discard(self) -> None:
        """A finished run is never reused: a gate must measure the models as they are now."""
        self._path.unlink(missing_ok=True)

    def _restore(self, fingerprint: str) -> None:
        remedy = "Pass --fresh to discard it, or choose another --out."
        *lines, torn = self._path.read_bytes().split(b"\n")
        if len(lines) < 2:
            return
        try:
            header = Header.model_validate_json(lines[0])
            trials = [Trial.model_validate_json(line) for line in lines[1:]]
        except ValidationError:
            raise InputError(f"{self._path} is damaged, or of another format. {remedy}") from None
        if header.fingerprint != fingerprint:
            raise InputError(
                f"{self._path} holds an unfinished run with other data, settings or options. "
                + remedy
            )
        with self._path.open("r+b") as file:
            file.truncate(self._path.stat().st_size - len(torn))
        self.header, self.trials = header, {trial.key: trial for trial in trials}
