"""The examples in a Rasa `nlu.yml`, as rows. An intent is a label, unless its metadata has one."""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from tidegate.errors import InputError

# An entity is marked as [text](name), [text]{"entity": ...} or [text][{...}, {...}].
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\s*\{[^\[\]]*\])")


def rasa_examples(path: Path, content: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each example's line and fields. Synonyms, regular expressions and tables are left out."""
    try:
        # Nodes know their lines, and leave an intent named `no` as text.
        items = _fields(yaml.compose(content, yaml.SafeLoader)).get("nlu")
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: this is not valid YAML. Check its indentation.") from None
    if not isinstance(items, yaml.SequenceNode):
        raise InputError(f"{path} has no list under `nlu`, as a Rasa training file does.")
    for item in items.value:
        fields = _fields(item)
        if fields.keys() & {"synonym", "regex", "lookup"}:
            continue
        if not (intent := _text(fields.get("intent"))) or "examples" not in fields:
            raise _mistake(path, item, "an item needs `intent` and `examples`.")
        label = _text(_fields(fields.get("metadata")).get("label"))
        names = {"label": label, "intent": intent} if label else {"label": intent}
        for line, text in _examples(path, fields["examples"]):
            yield line, {"text": _ENTITY.sub(r"\1", text), **names}


def _examples(path: Path, node: yaml.Node) -> Iterator[tuple[int, str]]:
    if isinstance(node, yaml.SequenceNode):
        for each in node.value:
            yield each.start_mark.line + 1, _text(_fields(each).get("text", each))
        return
    if not isinstance(node, yaml.ScalarNode) or node.style != "|":
        raise _mistake(path, node, "write `examples: |`, and below it one example on each line.")
    for line, source in enumerate(node.value.split("\n"), node.start_mark.line + 2):
        if (text := source.strip()).startswith("-"):
            yield line, text[1:].strip()
        elif text and not text.startswith("#"):
            raise InputError(f"{path}, line {line}: an example must begin with a dash.")


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return {_text(name): value for name, value in pairs}


def _text(node: yaml.Node | None) -> str:
    return str(node.value).strip() if isinstance(node, yaml.ScalarNode) else ""


def _mistake(path: Path, node: yaml.Node, problem: str) -> InputError:
    return InputError(f"{path}, line {node.start_mark.line + 1}: {problem}")
