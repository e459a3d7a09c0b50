"""`tidegate init`: start a desk from the example."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from tidegate.errors import InputError
from tidegate.settings import EXAMPLE_DESK

app = typer.Typer(add_completion=False)


@app.command()
def init(directory: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write a copy of the example desk to edit. It overwrites nothing."""
    sources = [path for path in sorted(EXAMPLE_DESK.parent.rglob("*")) if path.is_file()]
    targets = [directory / path.relative_to(EXAMPLE_DESK.parent) for path in sources]
    if taken := [target for target in targets if target.exists()]:
        raise InputError(f"{taken[0]} exists already. Choose another folder.")
    try:
        for source, target in zip(sources, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    config = shlex.quote(str(directory / EXAMPLE_DESK.name))
    typer.echo(f"Wrote the example desk. Edit it, then run: tidegate check --config {config}")
