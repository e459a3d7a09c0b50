"""What the commands that publish share: who sends, and an operation's arguments."""

import json
import math
import os
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, NamedTuple

import typer

from tidegate.client.payloads import Token, checked
from tidegate.core.desk.schemas import alternatives
from tidegate.errors import InputError
from tidegate.events import Principal
from tidegate.settings import Settings
from tidegate.settings.loading import read_text

TOKEN_VARIABLE = "TIDEGATE_TOKEN"


def _sender(*names: str, **how: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Who sends", **how)


def _seconds(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise typer.BadParameter("give a number of seconds above 0")
    return value


As = Annotated[str | None, _sender("--as", "--principal", metavar="ID", help="The principal's id.")]
Roles = Annotated[list[str] | None, _sender("--role", help="A role. Repeat it, or use commas.")]
Tenant = Annotated[str | None, _sender("--tenant", help="The principal's tenant.")]
Attributes = Annotated[
    list[str] | None,
    _sender("--attribute", metavar="NAME=VALUE", help="An attribute, such as orders=1842,1843."),
]
TokenFile = Annotated[
    Path | None,
    _sender(
        "--token-file", help=f"A file with the token for jwt mode. Default: ${TOKEN_VARIABLE}."
    ),
]
Args = Annotated[
    list[str] | None,
    typer.Option("--arg", metavar="NAME=VALUE", help="An argument, typed by the tool's schema."),
]
Timeout = Annotated[float, typer.Option(callback=_seconds, help="Seconds to wait for an answer.")]
Note = Annotated[str | None, typer.Option(help="A note for the record.")]
CommandId = Annotated[
    str | None, typer.Option("--id", help="The command's id. A repeat gets the first answer.")
]


class Sender(NamedTuple):
    """The options of the "Who sends" panel."""

    id: str | None
    roles: list[str] | None
    tenant: str | None
    attributes: list[str] | None
    token_file: Path | None

    def principal(self, settings: Settings) -> Principal | None:
        if self.id is None:
            if self.roles or self.tenant or self.attributes:
                raise InputError("--role, --tenant and --attribute describe a principal: add --as.")
            return None
        kinds = settings.policy.attributes
        attributes = {
            name: _typed(f"--attribute {name}", text, kinds.get(name, "string"))
            for name, text in pairs("--attribute", self.attributes).items()
        }
        roles = _listed(",".join(self.roles or ()))
        claim = {"id": self.id, "tenant": self.tenant, "roles": roles, "attributes": attributes}
        return checked(Principal, claim)

    def required(self, settings: Settings) -> Principal | None:
        """The principal, which only a token may stand in for."""
        if settings.identity.mode == "jwt" and self.token is None:
            raise InputError(f"This desk checks tokens: set {TOKEN_VARIABLE}, or --token-file.")
        if self.id is None and self.token is None:
            raise InputError("Say who sends this, with --as ID and --role ROLE.")
        return self.principal(settings)

    @property
    def token(self) -> Token | None:
        if (path := self.token_file) is None:
            return os.environ.get(TOKEN_VARIABLE) or None
        # Read at each use, so that a long-lived process sees a renewed token.
        return lambda: read_text(path)


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise InputError(f"{option} takes NAME=VALUE, not {pair!r}.")
        if name in found:
            raise InputError(f"{option} gives {name!r} twice.")
        found[name] = value
    return found


def operation(
    settings: Settings, tool: str | None, args: list[str] | None
) -> dict[str, Any] | None:
    """Whether the tool exists and the arguments fit it is for the gateway to say."""
    if tool is None:
        if args:
            raise InputError("--arg needs --tool.")
        return None
    schema = settings.tools[tool].arguments if tool in settings.tools else {"properties": {}}
    arguments = {
        name: _typed(f"--arg {name}", text, _kind(schema, name))
        for name, text in pairs("--arg", args).items()
    }
    return {"tool": tool, "arguments": arguments}


def _kind(schema: dict[str, Any], name: str) -> str:
    if not isinstance(declared := schema["properties"].get(name), dict):
        return "string"
    options = alternatives(declared, schema)
    kinds = sorted({option["type"] for option in options if "type" in option})
    choices = [choice for option in options for choice in option.get("enum", ())]
    if "string" in kinds or any(isinstance(choice, str) for choice in choices):
        return "string"
    return " or ".join(kinds) or "value"


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _typed(place: str, text: str, kind: str) -> Any:
    if kind == "string":
        return text
    if kind == "strings" and not text.startswith("["):
        return _listed(text)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = text
    # "25.000" is twenty-five in one country and twenty-five thousand in another.
    whole = {"integer": (int,), "integer or null": (int, NoneType)}.get(kind)
    if value is text or (whole and type(value) not in whole):
        raise InputError(f"{place} must be a JSON {kind}, not {text!r}.")
    return value
