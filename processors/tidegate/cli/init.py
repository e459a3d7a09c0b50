"""`tidegate init`: start a desk from the example, or from next to nothing."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from tidegate.errors import InputError
from tidegate.settings import EXAMPLE_DESK

app = typer.Typer(add_completion=False)
_EMPTY_DESK = EXAMPLE_DESK.parent.with_name("local") / "empty"


@app.command()
def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write it in.")],
    empty: Annotated[
        bool, typer.Option("--empty", help="A minimal desk, with tools and no models.")
    ] = False,
) -> None:
    """Write a copy of the example desk to edit. It overwrites nothing."""
    template = _EMPTY_DESK if empty else EXAMPLE_DESK.parent
    sources = [path for path in sorted(template.rglob("*")) if path.is_file()]
    targets = [directory / path.relative_to(template) for path in sources]
    if taken := [target for target in targets if target.exists()]:
        raise InputError(f"{taken[0]} exists already. Choose another folder.")
    try:
        for source, target in zip(sources, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    config = shlex.quote(str(directory / EXAMPLE_DESK.name))
    what = "a minimal desk" if empty else "the example desk"
    typer.echo(f"Wrote {what}. Edit it, then run: tidegate check --config {config}")
