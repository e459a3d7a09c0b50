"""Tools from the list that an MCP server gives."""

import asyncio
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import Any

from mcp.types import Tool
from pydantic import ValidationError

from tidegate.adapters.credentials import Keyring, NoCredentialsError
from tidegate.adapters.importing.printing import SECRET_NAME, Imported, identifier, unused, variable
from tidegate.adapters.importing.schemas import Copier, followed
from tidegate.adapters.mcp_http import refusal_in
from tidegate.adapters.mcp_server import McpServer
from tidegate.adapters.runner import cause_of
from tidegate.core.desk.adapters import Mcp
from tidegate.errors import InputError, TidegateError

_LISTING_SECONDS = 60
# A shorter value of a variable could be a part of a command by chance.
_SHORTEST_SECRET = 8
_PASSWORD = re.compile(r"(?<=://)([^/:@\s]*:)[^/\s]+(?=@)")
_ASSIGNMENT = re.compile(r"([\w-]+)(=|: +)([^&\0]+)")
_ORIGIN = re.compile(r"https?://[^/?]*")
_LONG_PIECE = re.compile(r"(?<=[/=])[\w%+~:-][\w%+~:.-]{15,}=*(?=[/?&]|$)")
_WORDS = re.compile(r"[a-z]{1,20}[0-9]{0,2}|[0-9]{1,4}|")


async def listed_tools(settings: Mcp, base_dir: Path, seconds: float) -> list[Tool]:
    """It calls no tool. A fault's message quotes nothing, since a URL may hold a secret."""
    async with aclosing(McpServer(settings, Keyring(base_dir))) as server:
        try:
            async with asyncio.timeout(seconds):
                await server.authenticate()
                async with server.listing() as (_, tools):
                    return tools
        except NoCredentialsError as error:
            cause = error.reply.error
        except Exception as error:
            refusal = refusal_in(error)
            cause = f"HTTP {refusal.status}" if refusal else cause_of(error)
    raise TidegateError(f"the MCP server did not list its tools ({cause})")


def from_mcp(
    target: str,
    imported: Imported,
    *,
    secret_headers: Sequence[str],
    secret_env: Sequence[str],
    trust_reads: bool,
) -> None:
    """`target` is a URL or a command line. Each of `secret_headers` is HEADER=VARIABLE."""
    try:
        is_url = target.startswith(("http://", "https://"))
        reach: dict[str, Any] = {"kind": "mcp"}
        reach |= {"url": target} if is_url else {"command": shlex.split(target)}
        if secret_headers:
            reach["secret_headers"] = dict(each.partition("=")[::2] for each in secret_headers)
        if secret_env:
            reach["secret_env"] = list(secret_env)
        settings = Mcp.model_validate(reach)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"--mcp, --secret-header or --secret-env: {cause}.") from None
    except ValueError:
        raise InputError("--mcp: a quote in the command is not closed.") from None
    tools = asyncio.run(listed_tools(settings, Path(), _LISTING_SECONDS))
    hider = _Hider(imported, secret_env)
    if settings.command:
        words = settings.command
        reach["command"] = list(map(hider.word, words, ["", *words]))
    else:
        reach["url"] = hider.word(target, "")
    for tool in tools:
        imported.add(tool.name, partial(_tool, tool, reach, trust_reads))


def _tool(tool: Tool, reach: dict[str, Any], trust_reads: bool, name: str) -> dict[str, Any]:
    says_read = tool.annotations is not None and tool.annotations.read_only_hint is True
    return {
        "description": (tool.description or tool.title or tool.name).strip(),
        "arguments": arguments_of(tool),
        "promise": "read_only" if says_read and trust_reads else "none",
        "adapter": reach | ({} if name == tool.name else {"tool": tool.name}),
    }


def arguments_of(tool: Tool) -> dict[str, Any]:
    """Of a union at the top, each alternative's fields. The server checks which go together."""
    copier, schema = Copier(tool.input_schema), followed(tool.input_schema, tool.input_schema)
    unions = ("anyOf", "oneOf")
    shared = {
        key: value for key, value in schema.items() if key not in (*unions, "patternProperties")
    }
    properties, required = copier.fields(shared) or ({}, [])
    choices: dict[str, list[Any]] = {}
    for option in (each for key in unions for each in schema.get(key, ())):
        for name, each in (copier.fields(option) or ({}, []))[0].items():
            choices.setdefault(name, []).append(each)
    properties = {name: {"anyOf": each} for name, each in choices.items()} | properties
    properties |= {name: {} for name in required if name not in properties}
    return copier.arguments({n: copier.copy(each, n) for n, each in properties.items()}, required)


class _Hider:
    """Puts a variable in the place of whatever looks like a secret in a URL or a command."""

    def __init__(self, imported: Imported, secret_env: Sequence[str]) -> None:
        self._notes = imported.notes
        self._in_urls: list[str] = []
        self._known = {
            name: value
            for name, value in os.environ.items()
            if (name in secret_env or SECRET_NAME.search(name)) and len(value) >= _SHORTEST_SECRET
        }

    def word(self, word: str, before: str) -> str:
        for name, value in self._known.items():
            if value in word:
                word = word.replace(value, self._variable(name))
        is_flag = before.startswith("-") and "=" not in before and SECRET_NAME.search(before)
        if is_flag and not word.startswith(("-", "\0")):
            return self._variable(f"MCP_{identifier(before, 'secret').upper()}")
        if "\0" not in word:
            word = _PASSWORD.sub(lambda found: found[1] + self._variable("MCP_PASSWORD"), word)
        word = _ASSIGNMENT.sub(self._assignment, word)
        if origin := _ORIGIN.search(word):
            return word[: origin.end()] + _LONG_PIECE.sub(self._piece, word[origin.end() :])
        return word

    def _piece(self, found: re.Match[str]) -> str:
        """Some hosted servers have a key in their address: a long piece that is not plain words."""
        if all(map(_WORDS.fullmatch, re.split("[-_.]", found[0]))):
            return found[0]
        self._in_urls.append(name := unused("MCP_URL_SECRET", self._in_urls))
        return self._variable(name)

    def _assignment(self, found: re.Match[str]) -> str:
        name, sign, value = found.groups()
        if not SECRET_NAME.search(name):
            return name + sign + _ASSIGNMENT.sub(self._assignment, value)
        if found.string[found.end() :].startswith("\0"):
            return found[0]  # Such as "Bearer ", before a variable.
        return name + sign + self._variable(f"MCP_{identifier(name, 'secret').upper()}")

    def _variable(self, name: str) -> str:
        self._notes.append(f"Set {name}: its value looked like a secret, and is not printed.")
        return variable(name)
