"""What a run is to do, and where its inputs came from."""

import hashlib
import os
import platform
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from tidegate.core.policy import Policy
from tidegate.decisions import LocalSettings
from tidegate.evaluation.dataset import Dataset
from tidegate.evaluation.results import Provenance
from tidegate.evaluation.systems import Candidate
from tidegate.events import keys
from tidegate.models.prices import Prices
from tidegate.settings import Settings

# Not the bounds or the price of a review, which only score what was measured.
_MEASURED = ("routing", "lookup", "timing", "limits", "decision", "draft")


@dataclass(frozen=True, slots=True)
class Plan:
    settings: Settings
    policy: Policy
    dataset: Dataset
    systems: Sequence[Candidate]
    repeats: int = 2
    concurrency: int = 1
    chat_cache: bool = True

    @property
    def size(self) -> int:
        return len(self.dataset.examples) * len(self.systems) * self.repeats

    def fingerprint(self) -> str:
        """Trials may be combined only if this is the same for them all."""
        systems = {
            each.name: each.settings.model_dump_json(include=set(_MEASURED), fallback=str)
            for each in self.systems
        }
        files = {path for each in self.systems for path in _files(each.settings)}
        return keys.digest(
            version("tidegate"),
            [self.dataset.hash, self.dataset.split, self.policy.hash],
            [self.repeats, self.chat_cache, self.settings.evaluation.outputs],
            {name: tool.description for name, tool in self.settings.tools.items()},
            systems,
            sorted(map(_sha256, files)),
        )

    def provenance(self, commit: str | None) -> Provenance:
        data = self.dataset
        return Provenance(
            tidegate=version("tidegate"),
            commit=commit,
            data=data.name,
            data_version=data.version,
            data_hash=data.hash,
            split=data.split,
            rows=len(data.examples),
            repeats=self.repeats,
            policy_hash=self.policy.hash,
            prices_date=Prices().date,
            review_usd=self.settings.evaluation.review_usd,
            chat_cache=self.chat_cache,
            concurrency=self.concurrency,
            machine=f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs",
            load=round(os.getloadavg()[1] / (os.cpu_count() or 1), 2),
            finished_at=datetime.now(UTC),
        )


def commit_of(folder: Path) -> str | None:
    """None unless git tracks something in the folder."""

    def git(*arguments: str) -> str:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True, check=True
        )
        return done.stdout.decode(errors="replace").strip()

    try:
        if not git("ls-files", "."):
            return None
        changed = git("status", "--porcelain", "--untracked-files=no", ".")
        return git("rev-parse", "HEAD") + ("-dirty" if changed else "")
    except (OSError, subprocess.CalledProcessError):
        return None


def _files(settings: Settings) -> Iterator[Path]:
    """The examples, trained models and documents that the settings name."""
    local = [each for each in settings.decision.providers if isinstance(each, LocalSettings)]
    named = [source for each in local for source in each.questions.values()]
    if grounding := settings.draft.grounding:
        named += [folder.path for folder in grounding.folders.values()]
    for source in named:
        path = settings.base_dir / source.expanduser()
        yield from filter(Path.is_file, [path, *path.rglob("*")])


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
