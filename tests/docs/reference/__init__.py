"""The reference pages that are made from the code. `python -m tests.docs.reference` writes them."""

from pathlib import Path

from tests.docs.reference import codes, commands, settings

FOLDER = Path(__file__).parents[3] / "docs/reference"
PAGES = {"settings.md": settings.page, "commands.md": commands.page, "reason-codes.md": codes.page}
