"""The repository's Markdown, parsed as GitHub reads it."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).parents[2]
_NOT_OURS = {"node_modules", "__pycache__", "target", "build", "dist", "venv"}


def _pages() -> Iterator[str]:
    for folder, folders, files in os.walk(ROOT):
        folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_OURS]
        yield from (str(Path(folder, f).relative_to(ROOT)) for f in files if f.endswith(".md"))


PAGES = sorted(_pages())


@cache
def tokens(path: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(path.read_text(encoding="utf-8"))


def inline(path: Path) -> list[Token]:
    return [child for token in tokens(path) for child in token.children or ()]


def blocks(path: Path, *languages: str) -> list[str]:
    return [t.content for t in tokens(path) if t.type == "fence" and t.info.strip() in languages]


def links(path: Path) -> list[str]:
    found = (token.attrs.get("href") or token.attrs.get("src") for token in inline(path))
    return [str(link) for link in found if link]


def anchors(path: Path) -> set[str]:
    """GitHub drops a heading's punctuation, and numbers the headings that repeat."""
    seen: Counter[str] = Counter()
    for token, title in zip(tokens(path), tokens(path)[1:], strict=False):
        if token.type == "heading_open":
            text = "".join(child.content for child in title.children or ())
            seen[re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")] += 1
    return {f"{name}-{n}" if n else name for name, count in seen.items() for n in range(count)}
