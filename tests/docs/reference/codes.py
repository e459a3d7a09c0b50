"""The page of reason codes. The source says which there are, and `codes.yaml` what they mean."""

import ast
from collections.abc import Iterator
from pathlib import Path

import tidegate
from tests.docs.reference.writing import document, meanings, table
from tidegate.settings.failures import FailureKind

GROUPS = meanings("codes.yaml")
# What the source fills into the codes that it builds from two parts.
_FILLINGS = {
    "model_{}": list(FailureKind),
    "guard_{}": ["flagged", "failed"],
    "lookup_argument_{}": ["missing", "ambiguous"],
    "{}_after_effect": ["expired", "rejected", "cancelled"],
}


def sources() -> list[ast.Module]:
    """All but the audit commands, whose findings are no reason codes."""
    root = Path(tidegate.__file__).parent
    paths = [path for path in root.rglob("*.py") if path.relative_to(root).parts[0] != "audit"]
    return [ast.parse(path.read_bytes()) for path in paths]


def _takers(nodes: list[ast.AST]) -> dict[str, int]:
    """The functions and classes that take a `code`, and the position at which they do."""
    named = [(node.name, node) for node in nodes if isinstance(node, ast.FunctionDef)]
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            named += [(node.name, f) for f in node.body if getattr(f, "name", "") == "__init__"]
    takers = {}
    for name, function in named:
        parameters = [each.arg for each in function.args.args if each.arg != "self"]
        if "code" in parameters and name != "__init__":
            takers[name] = parameters.index("code")
    return takers


def _spellings(value: ast.expr, constants: dict[str, ast.expr]) -> Iterator[str]:
    match value:
        case ast.Constant(str(code)):
            yield code
        case ast.IfExp(_, one, other):
            yield from _spellings(one, constants)
            yield from _spellings(other, constants)
        case ast.Name(name) if name in constants:
            yield from _spellings(constants[name], constants)
        case ast.JoinedStr(parts):
            form = "".join(p.value if isinstance(p, ast.Constant) else "{}" for p in parts)
            yield from map(form.format, _FILLINGS[form])


def given(modules: list[ast.Module]) -> set[str]:
    """Every code that a call passes as its `code`, by name or by position."""
    nodes = [node for module in modules for node in ast.walk(module)]
    takers = _takers(nodes)
    constants = {
        node.targets[0].id: node.value
        for node in nodes
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "").isupper()
    }
    values = []
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        values += [keyword.value for keyword in call.keywords if keyword.arg == "code"]
        position = takers.get(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))
        if position is not None:
            values += call.args[position : position + 1]
    return {code for value in values for code in _spellings(value, constants)}


def explained() -> set[str]:
    return {code for group in GROUPS.values() for code in group if code != "_"}


def page() -> str:
    parts = [
        "A `reason` has a `code` for programs and a `message` for people. Match on the code, which "
        "is stable.\nA later release can add codes. [Events](events.md) says which status each "
        "comes with."
    ]
    for title, group in GROUPS.items():
        rows = [(f"`{code}`", meaning) for code, meaning in group.items() if code != "_"]
        parts += [f"## {title}", group.get("_", ""), table(("Code", "Meaning"), rows)]
    return document("Reason codes", parts)
