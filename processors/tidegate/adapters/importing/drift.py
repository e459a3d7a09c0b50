"""Whether the desk's MCP tools still fit what their servers list.

A desk may be narrower than its server. It has drifted if it allows a call that the server does not.
"""

import asyncio
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from tidegate.core.desk import schemas
from tidegate.core.desk.adapters import Mcp
from tidegate.core.desk.schemas import Schema
from tidegate.core.desk.tools import Tool
from tidegate.errors import TidegateError

Finding = tuple[Literal["ok", "warning", "failed"], str]

_LISTING_SECONDS = 30
_MOST_DEPTH = 8


def findings(tools: Mapping[str, Tool], base_dir: Path) -> Iterator[Finding]:
    """Each server is asked once. One that cannot be reached is a warning."""
    servers: dict[str, dict[str, Mcp]] = {}
    for name, tool in tools.items():
        if isinstance(tool.adapter, Mcp):
            servers.setdefault(tool.adapter.server_id, {})[name] = tool.adapter
    for adapters in servers.values():
        from tidegate.adapters.importing import mcp  # The SDK takes a second to import.

        names, first = ", ".join(adapters), next(iter(adapters.values()))
        try:
            listed = asyncio.run(mcp.listed_tools(first, base_dir, _LISTING_SECONDS))
        except TidegateError as error:
            yield "warning", f"Not checked: {names}, because {error}."
            continue
        offered = {tool.name: tool.input_schema for tool in listed}
        problems: list[Finding] = [
            ("failed", f"{name} has drifted: {problem}.")
            for name, adapter in adapters.items()
            for problem in _problems(tools[name], adapter, adapter.tool or name, offered)
        ]
        yield from problems or [("ok", f"The MCP server still takes {names}.")]


def _problems(tool: Tool, adapter: Mcp, name: str, offered: Mapping[str, Schema]) -> list[str]:
    if name not in offered:
        return [f"the server lists no tool named {name!r}"]
    ours = tool.arguments
    if key := adapter.key_argument:
        properties = ours["properties"] | {key: {"type": "string"}}
        ours = ours | {"properties": properties, "required": [*ours["required"], key]}
    return list(dict.fromkeys(_Comparison(ours, offered[name]).of(ours, offered[name], ())))


class _Comparison:
    def __init__(self, our_root: Schema, their_root: Schema) -> None:
        self._our_root = our_root
        self._their_root = their_root

    def of(self, ours: Schema, theirs: Schema, path: tuple[str, ...]) -> list[str]:
        if len(path) > _MOST_DEPTH:
            return []
        options = schemas.alternatives(theirs, self._their_root)
        problems = []
        for own in schemas.alternatives(ours, self._our_root):
            fitting = [each for each in options if _type_fits(own, each)]
            if not fitting:
                kinds = " or ".join(sorted({ascii(each.get("type")) for each in options}))
                problems.append(
                    f"the server takes {_named(path)} as {kinds}, not {own.get('type')!r}"
                )
                continue
            if "enum" in own and all("enum" in each for each in fitting):
                taken = [value for each in fitting for value in each["enum"]]
                gone = [value for value in own["enum"] if value not in taken]
                problems += [f"the server does not take {v!r} for {_named(path)}" for v in gone]
            # Of a union of objects, the desk may have merged the fields.
            if len(fitting) == 1:
                problems += self._inside(own, fitting[0], path)
        return problems

    def _inside(self, own: Schema, theirs: Schema, path: tuple[str, ...]) -> Iterator[str]:
        if "items" in own and "items" in theirs and not isinstance(theirs["items"], list):
            yield from self.of(own["items"], theirs["items"], (*path, "[]"))
        if "properties" not in own:
            return
        for name in theirs.get("required", ()):
            if name not in own.get("required", ()):
                yield f"the server requires {_named((*path, name))}, and the desk does not"
        known = theirs.get("properties", {})
        is_open = theirs.get("additionalProperties", "properties" not in theirs) is not False
        for name, schema in own["properties"].items():
            if name in known:
                yield from self.of(schema, known[name], (*path, name))
            elif not (is_open or name in theirs.get("required", ()) or "allOf" in self._their_root):
                yield f"the server has no argument {_named((*path, name))}"


def _type_fits(own: Schema, theirs: Schema) -> bool:
    kinds = (own.get("type"), theirs.get("type"))
    return None in kinds or kinds[0] == kinds[1] or kinds == ("integer", "number")


def _named(path: tuple[str, ...]) -> str:
    return repr(".".join(path) or "its arguments")
