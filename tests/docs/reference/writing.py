"""What the generated pages share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

NOTICE = "<!-- Do not edit: `python -m tests.docs.reference` writes this page. -->"


def meanings(name: str) -> dict[str, Any]:
    """The words for a page, with every key and value as text."""
    text = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return yaml.load(text, yaml.BaseLoader)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in cells) + " |"

    return "\n".join([line(heads), "|" + "---|" * len(heads), *map(line, rows)])


def document(title: str, parts: Iterable[str]) -> str:
    return "\n\n".join([f"# {title}", NOTICE, *filter(None, parts)]) + "\n"
