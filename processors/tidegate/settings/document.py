"""A YAML file as people write it, with the line of every key."""

import os
import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from tidegate.errors import InputError

Place = tuple[str, ...]

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")
_MOST_VALUES = 100_000
_MOST_BYTES = 4 * 1024 * 1024
_TAG = "tag:yaml.org,2002:"
# YAML 1.1 reads `no` as false, `010` as 8, `1:30` as 90 and `2026-01-01` as a date. Here they
# are text, which a setting then reads as its own type.
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?",
    "merge": r"<<",
}


class Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + tag, re.compile(f"(?:{form})$")) for tag, form in _PLAIN_SCALARS.items()]
    }


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path}: the file is larger than {_MOST_BYTES:,} bytes.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8. Save it as UTF-8.") from None


class Document:
    """`values` has `${NAME}` filled in, and `variables` holds each such NAME.

    Errors quote no line of the file, which may hold a secret.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.variables: set[str] = set()
        self._lines: dict[Place, int] = {}
        text = read_text(path)
        try:
            self.values = self._parse(text)
        except yaml.MarkedYAMLError as error:
            raise self._broken(error, text) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise self._fault(line, "there is a control character here") from None
        except (ValueError, KeyError, AttributeError):  # PyYAML lets these through.
            raise InputError(f"{path}: a value does not fit its !! tag.") from None
        except RecursionError:
            raise InputError(f"{path}: it nests too deeply, or an alias holds itself.") from None

    def where(self, place: Place) -> str:
        """The file, and the line of `place` or of the nearest section around it."""
        for length in range(len(place), 0, -1):
            if line := self._lines.get(place[:length]):
                return f"{self.path}:{line}"
        return str(self.path)

    def _parse(self, text: str) -> dict[str, Any]:
        loader = Loader(text)
        root = loader.get_single_node()
        if root is None or root.tag == _TAG + "null":
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise self._fault(root.start_mark.line + 1, "settings are lines of `name: value`")
        self._index(root, ())
        values: dict[str, Any] = self._expanded(loader.construct_document(root), ())
        return values

    def _index(self, node: yaml.Node, place: Place) -> None:
        if len(self._lines) > _MOST_VALUES:
            raise InputError(f"{self.path}: it has more than {_MOST_VALUES:,} values.")
        if isinstance(node, yaml.SequenceNode):
            entries = [(str(number), item, item) for number, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            entries = [(self._name(key), key, item) for key, item in node.value]
        else:
            return
        for name, key, item in entries:
            inner, line = (*place, name), key.start_mark.line + 1
            if first := self._lines.get(inner):
                raise self._fault(line, f"{name!r} is given twice, first on line {first}")
            self._lines[inner] = line
            self._index(item, inner)

    def _name(self, key: yaml.Node) -> str:
        if not isinstance(key, yaml.ScalarNode):
            raise self._fault(key.start_mark.line + 1, "put a value that starts with { in quotes")
        return str(key.value)

    def _expanded(self, value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {key: self._expanded(item, (*place, str(key))) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expanded(item, (*place, str(n))) for n, item in enumerate(value)]
        if isinstance(value, str):
            return _VARIABLE.sub(lambda match: self._variable(match, place), value)
        return value

    def _variable(self, match: re.Match[str], place: Place) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        self.variables.add(name)
        value: str | None = os.environ.get(name) or default
        if value is None:
            raise InputError(f"{self.where(place)}: it uses ${{{name}}}, which is not set.")
        return value

    def _broken(self, error: yaml.MarkedYAMLError, text: str) -> InputError:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"the YAML is broken: {error.problem}"
        if error.context_mark and error.context_mark.line + 1 != line:
            cause += f" ({error.context} on line {error.context_mark.line + 1})"
        lines = text.split("\n")
        if "\t" in "".join(lines[line - 1 : line]):
            cause = "YAML takes spaces here, not tabs"
        elif "\N{NO-BREAK SPACE}" in "".join(lines[max(0, line - 2) : line]):
            cause = "this line or the one above has a no-break space. Retype the spaces"
        elif "mapping values" in cause:
            cause += ". Check the indentation, and put text that holds ': ' in quotes"
        elif "escape" in cause:
            cause += ". Put text that holds a backslash in single quotes"
        return self._fault(line, cause)

    def _fault(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}:{line}: {cause}.")
