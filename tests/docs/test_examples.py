"""Every example in the repository's Markdown fits today's code.

Here a Python block is compiled, and its imports of Tidegate are run. Tests of some features also
run the programs on their pages: `git grep docs/ tests` finds those.
"""

import ast
import json
import re
import shlex
import tomllib
from collections.abc import Iterator

import cedarpy
import pytest
import yaml
from pydantic import TypeAdapter, ValidationError

from tests.docs.pages import PAGES, ROOT, blocks, inline, tokens
from tests.docs.reference.commands import command
from tidegate.cli.main import COMMANDS
from tidegate.core.desk.adapters import AdapterSettings, Rest
from tidegate.core.desk.tools import Tool
from tidegate.core.policy.cases import Cases
from tidegate.events.approvals import Command
from tidegate.events.requests import Envelope
from tidegate.settings import Settings
from tidegate.settings.decider import DeciderSettings

# A block is the whole of one of these, or some of its keys.
_SHAPES = (Settings, Tool, Rest, DeciderSettings, Cases)
# YAML that belongs to another program, by a key that only it has.
_FOREIGN = {"scrape_configs", "workloads", "nlu"}


def python_mistakes(source: str) -> Iterator[str]:
    try:
        compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import | ast.ImportFrom) and "tidegate" in ast.unparse(node):
                exec(ast.unparse(node), {})
    except (SyntaxError, ImportError) as error:
        yield str(error)


def yaml_mistakes(source: str) -> Iterator[str]:
    """An example may leave things out, so a missing key is no mistake."""
    values = yaml.safe_load(re.sub(r"\$\{\w+(?::-([^}]*))?\}", _variable, source))
    if _FOREIGN & set(values):
        return
    fitting = (shape for shape in _SHAPES if set(values) <= set(shape.model_fields))
    shape = AdapterSettings if "kind" in values else next(fitting, Settings)
    try:
        TypeAdapter(shape).validate_python(values)
    except ValidationError as error:
        for problem in error.errors():
            # These hold one section against another, which the example may not show.
            across = problem["type"] in ("value_error", "mistake") and not problem["loc"]
            absent = re.search(r"must name a tool whose|there is no provider", problem["msg"])
            if problem["type"] != "missing" and not across and not absent:
                yield f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"


def _variable(match: re.Match[str]) -> str:
    return match[1] or "http://127.0.0.1"


def json_mistakes(source: str) -> Iterator[str]:
    """A block may hold several values. Requests and commands must fit their events."""
    rest = source.strip()
    while rest:
        try:
            value, end = json.JSONDecoder().raw_decode(rest)
            if "request_id" in value and {"text", "operation"} & set(value):
                Envelope.model_validate(value)
            elif {"command_id", "type"} <= set(value) and "accepted" not in value:
                Command.model_validate(value)
        except ValueError as error:
            yield str(error)
            return
        rest = rest[end:].lstrip()


def cedar_mistakes(source: str) -> Iterator[str]:
    try:
        cedarpy.policies_to_json_str(source)
    except ValueError as error:
        yield str(error)


def toml_mistakes(source: str) -> Iterator[str]:
    try:
        tomllib.loads(source)
    except ValueError as error:
        yield str(error)


def command_mistakes(source: str) -> Iterator[str]:
    starts = r"(?:^|\$ |&& |\| |uv run |\$\()\s*(?:[A-Z_]+=\S+ )*tidegate ([a-z-].*)"
    for line in source.replace("\\\n", " ").splitlines():
        while match := re.search(starts, line):
            # Quoted text is an argument, whatever it looks like.
            unquoted = re.sub(r"""'[^']*(?:'|$)|"[^"]*(?:"|$)""", "TEXT", match[1])
            own = re.split(r" (?:&&|[|>#;])", unquoted)[0]
            yield from _usage_mistakes(*shlex.split(own.rstrip(")")))
            line = unquoted[len(own) :]


def _usage_mistakes(name: str, *words: str) -> Iterator[str]:
    if name in ("--help", "--version"):
        return
    if name not in COMMANDS:
        yield f"no command {name}"
        return
    leaf = command(name)
    if (below := getattr(leaf, "commands", None)) and words and words[0][0].islower():
        if words[0] not in below:
            yield f"no command {name} {words[0]}"
            return
        leaf = below[words[0]]
    known = {"--help", *(o for each in leaf.params for o in each.opts + each.secondary_opts)}
    for word in words:
        if (option := re.match(r"\[?(--?[a-z][\w-]*)", word)) and option[1] not in known:
            yield f"{name} has no {option[1]}"


_CHECKS = {
    "python": python_mistakes,
    "yaml": yaml_mistakes,
    "json": json_mistakes,
    "cedar": cedar_mistakes,
    "toml": toml_mistakes,
    **dict.fromkeys(("sh", "console", "text", ""), command_mistakes),
}


@pytest.mark.parametrize("page", PAGES)
def test_every_example_fits_the_code(page):
    path = ROOT / page
    languages = {token.info.strip() for token in tokens(path) if token.type == "fence"}
    assert languages <= {*_CHECKS, "mermaid"}, "Nothing checks a block in that language"
    examples = [(check, b) for language, check in _CHECKS.items() for b in blocks(path, language)]
    examples += [(command_mistakes, t.content) for t in inline(path) if t.type == "code_inline"]
    assert [f"{why} in {text[:60]!r}" for check, text in examples for why in check(text)] == []


@pytest.mark.parametrize(
    ("check", "example", "named"),
    [
        (python_mistakes, "from tidegate.client import Klient", "Klient"),
        (python_mistakes, "def f(:", "syntax"),
        (yaml_mistakes, "timing: {approval_tll: 4h}", "approval_tll"),
        (yaml_mistakes, "timing: {approval_ttl: 4}", "duration"),
        (yaml_mistakes, "timings: {}", "timings"),
        (yaml_mistakes, "adapter: {kind: rest, methd: GET}", "methd"),
        (json_mistakes, '{"request_id": "r", "text": "", "dedline": 1}', "dedline"),
        (cedar_mistakes, "permit (principal, action, resource)", "end of input"),
        (toml_mistakes, "a = ", "Invalid"),
        (command_mistakes, "tidegate topics apply && tidegate chek", "chek"),
        (command_mistakes, "$ tidegate audit verfy", "verfy"),
        (command_mistakes, "uv run tidegate send 'a --b' \\\n  --rol x", "--rol"),
    ],
)
def test_a_wrong_example_is_found(check, example, named):
    (mistake,) = check(example)
    assert named in mistake
