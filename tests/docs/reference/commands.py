"""The page of commands, from the same objects that give `--help`."""

import importlib
import inspect
from collections.abc import Iterator
from functools import cache
from typing import Any

import typer

from tests.docs.reference.writing import document, table
from tidegate.cli.main import COMMANDS

_OPENING = """\
`tidegate --help` lists the commands, and `tidegate --version` prints the release. A command exits
with 0 if all is well, 1 if a check failed, and 2 for bad usage or input.
[Settings files](settings-files.md) says how a command finds your desk."""


@cache
def command(name: str) -> Any:
    module = importlib.import_module(f"tidegate.cli.{name.replace('-', '_')}")
    return typer.main.get_command(module.app)


def leaves() -> Iterator[tuple[str, Any]]:
    """Every command that can be run, after its full name."""
    for name in COMMANDS:
        below = getattr(command(name), "commands", None) or {"": command(name)}
        for word, leaf in below.items():
            if not leaf.hidden:
                yield f"tidegate {name} {word}".strip(), leaf


def shown(leaf: Any) -> list[Any]:
    return [parameter for parameter in leaf.params if not parameter.hidden]


def _row(parameter: Any) -> tuple[str, str, str]:
    if parameter.param_type_name == "argument":
        names = [parameter.metavar or parameter.name.upper()]
    else:
        names = parameter.opts + parameter.secondary_opts
    default = parameter.default
    if parameter.required:
        default = "required"
    elif default is None or default is False or not parameter.show_default:
        default = ""
    else:
        default = f"`{default}`"
    meaning = parameter.help
    if parameter.multiple or parameter.nargs == -1:
        meaning += " (You can give several.)"
    return ", ".join(f"`{name}`" for name in names), default, meaning


def page() -> str:
    index = [(f"[`{name}`](#{_anchor(name)})", summary) for name, summary in COMMANDS.items()]
    parts = [_OPENING, table(("Command", "Does"), index)]
    for name, leaf in leaves():
        parts += [f"## `{name}`", inspect.cleandoc(leaf.help)]
        if parameters := shown(leaf):
            parts.append(table(("Argument or option", "Default", "Meaning"), map(_row, parameters)))
    return document("Commands", parts)


def _anchor(name: str) -> str:
    """A group's link leads to its first command."""
    return next(full for full, _ in leaves() if full.split()[1] == name).replace(" ", "-")
