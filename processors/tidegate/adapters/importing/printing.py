"""Imported tools as YAML that a desk loads as it is."""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import count
from typing import Any

import yaml
from pydantic import ValidationError

from tidegate.core.desk.tools import Tool
from tidegate.errors import InputError
from tidegate.settings.document import Loader

SECRET_NAME = re.compile(
    r"secret|token|passw|credential|authorization|(api|access|^|[-_])[-_]?key$", re.I
)
_VARIABLE = re.compile(r"\$(?=\{\w+(:-[^}]*)?\})")
_OWN_VARIABLE = re.compile("\0(\\w+):([^\0]*)\0")
_NAME_CHARACTERS = 60


class UnfitError(Exception):
    """One operation cannot be a tool. The message says why."""


def identifier(text: str, fallback: str) -> str:
    """A name that settings, Cedar and CEL can all use."""
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
    )
    name = re.sub("[^A-Za-z0-9_]+", "_", letters).strip("_")
    name = name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")
    return name[:_NAME_CHARACTERS]


def unused(name: str, taken: Collection[str]) -> str:
    names = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(each for each in names if each not in taken)


def variable(name: str, default: str = "") -> str:
    """Prints as `${NAME:-default}`. In a target's own text, that would be escaped."""
    return f"\0{name}:{default}\0"


class _Dumper(yaml.SafeDumper):
    """Quotes text that either YAML 1.1 or the settings' loader would read as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _tag, _form in Loader.yaml_implicit_resolvers[None]:
    _Dumper.add_implicit_resolver(_tag, _form, None)


@dataclass
class Imported:
    """`notes` are for whoever pastes the tools, and `left_out` says what did not become one."""

    only: Collection[str] = ()
    tools: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    def add(self, given_name: str, write: Callable[[str], dict[str, Any]]) -> None:
        """`write` gets the tool's name in the desk. A tool that would not load is left out."""
        name = unused(identifier(given_name, "tool"), self.names)
        self.names.append(name)
        if self.only and not {name, given_name} & set(self.only):
            return
        try:
            tool = write(name)
            Tool.model_validate(
                _with_text(tool, lambda text: _OWN_VARIABLE.sub(lambda v: v[2] or "x", text))
            )
            self.tools[name] = tool
            return
        except UnfitError as error:
            why = str(error)
        except ValidationError as error:
            first = error.errors()[0]
            why = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".replace("Value error, ", "")
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            why = "its description does not have the shape that the standard gives"
        self.left_out.append(_one_line(f"Left out {name}: {why}."))

    def check_found(self) -> None:
        for wanted in self.only:
            if (name := identifier(wanted, "tool")) not in self.names:
                close = "".join(
                    f" Did you mean {n}?" for n in get_close_matches(name, self.names, 1)
                )
                raise InputError(f"--only: there is no tool named {wanted}.{close}")
        if not self.tools:
            raise InputError("There is nothing here that can be a tool.")

    def as_yaml(self) -> str:
        comments = [f"# {_one_line(note)}\n" for note in dict.fromkeys(self.notes + self.left_out)]
        blocks = (_block(name, tool) for name, tool in self.tools.items())
        return "".join(comments) + "tools:\n" + "\n".join(blocks)


def _block(name: str, tool: dict[str, Any]) -> str:
    # A variable that a target named would otherwise be filled in, and shown to a model.
    arguments = _with_text(tool["arguments"], _escaped)
    adapter = _with_text(
        tool["adapter"], lambda text: _OWN_VARIABLE.sub(r"${\1:-\2}", _escaped(text))
    )
    safe = {
        "description": _escaped(tool["description"]),
        "arguments": arguments,
        "adapter": adapter,
    }
    text = yaml.dump(
        {"tools": {name: tool | safe}},
        Dumper=_Dumper,
        sort_keys=False,
        default_flow_style=None,
        width=120,
        allow_unicode=True,
    )
    return text.removeprefix("tools:\n")


def _escaped(text: str) -> str:
    return _VARIABLE.sub("$$", text)


def _with_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _one_line(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)
