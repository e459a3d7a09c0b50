"""The desk's documents as passages, and the few that can help with a request."""

import re
import textwrap
from pathlib import Path

from tidegate.decisions import Failure
from tidegate.errors import InputError
from tidegate.models.question_context import Input, QuestionContext, failed
from tidegate.models.relevance import Ranker
from tidegate.settings.draft import Grounding
from tidegate.settings.loading import read_text

_SUFFIXES = (".md", ".txt")
_PASSAGE_CHARACTERS = 800
_HEADING = re.compile(r"^(#{1,6}[ \t].*)$", re.MULTILINE)
_BLANK_LINE = re.compile(r"\n\s*\n")


def passages_of(document: str) -> list[str]:
    """One passage a paragraph, each under its nearest heading."""
    passages: list[str] = []
    heading = ""
    for block in _BLANK_LINE.split(_HEADING.sub("\n\\1\n", document)):
        if _HEADING.fullmatch(block.strip()):
            heading = block.strip().strip("#").strip()
            continue
        pieces = textwrap.wrap(" ".join(block.split()), _PASSAGE_CHARACTERS, break_on_hyphens=False)
        passages += (f"{heading}: {piece}" if heading else piece for piece in pieces)
    return passages


def _read_folder(name: str, folder: Path) -> dict[str, str]:
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _SUFFIXES and path.is_file() and not path.name.startswith(".")
    ]
    passages = [passage for path in files for passage in passages_of(read_text(path))]
    if not passages:
        raise InputError(
            f"draft.grounding.folders.{name}: {folder} has no .md or .txt file with text in it."
        )
    return {f"{name}_{number}": passage for number, passage in enumerate(passages, 1)}


class Library:
    """Documents are read once, when the worker is built."""

    def __init__(
        self, settings: Grounding, base_dir: Path, folders: Ranker, passages: Ranker
    ) -> None:
        self.instructions = settings.instructions
        self._settings = settings
        self._folder_ranker, self._passage_ranker = folders, passages
        self._descriptions = {name: each.description for name, each in settings.folders.items()}
        self._folders = {
            name: _read_folder(name, base_dir / each.path)
            for name, each in settings.folders.items()
        }

    async def prepare(self) -> None:
        for passages in self._folders.values():
            await self._passage_ranker.prepare(passages)

    async def find(self, context: QuestionContext, input: Input) -> list[str]:
        """The best passages, best first."""
        folders = await self._folder_ranker.rank(context, input, self._descriptions)
        if isinstance(folders, Failure):
            return self._without(folders)
        passages = {key: text for name in folders for key, text in self._folders[name].items()}
        best = await self._passage_ranker.rank(context, input, passages)
        if isinstance(best, Failure):
            return self._without(best)
        return [passages[key] for key in best[: self._settings.keep]]

    def _without(self, failure: Failure) -> list[str]:
        if self._settings.on_failure == "fail":
            raise failed(failure, "No passages could be chosen")
        return []
